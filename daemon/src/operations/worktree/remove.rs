use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ReadOne, begin, conclude, end, load, lock, require_consent};
use crate::access::{Need, Profile};
use crate::error::{Code, Result};
use crate::git::{Oid, Repository};
use crate::operations::{Call, Operation, Risk, Set};
use crate::time;
use crate::worktrees::managed::require_nothing_to_lose;
use crate::worktrees::receipt::{Event, Receipt, State};

/// Plan the removal of a managed worktree in which nothing is uncommitted, leased or running. It
/// changes nothing in git, and holds for five minutes.
#[derive(Deserialize, JsonSchema)]
pub struct Plan {
    #[serde(flatten)]
    which: ReadOne,
}

/// Remove a worktree as planned, its ignored files included. Its branch stays.
#[derive(Deserialize, JsonSchema)]
pub struct Perform {
    #[serde(flatten)]
    which: ReadOne,
    expected_revision: u64,
    confirm_remove: bool,
}

/// A worktree that can go, and that nobody can enter meanwhile.
struct Cleared {
    /// Nothing if the repository itself has gone.
    source: Option<Repository>,
    /// Nothing if the worktree is no longer at its path.
    head: Option<Oid>,
    _closed: Arc<PathBuf>,
}

impl Operation for Plan {
    const NAME: &str = "codex.worktree.remove.plan";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Record;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let _lock = lock(call).await?;
        let mut receipt =
            load(call, &self.which.managed_worktree_id)?.after(Event::PlanRemoval, time::now())?;
        receipt.head_oid = clear(call, &receipt).await?.head.unwrap_or(receipt.head_oid);
        call.transact(move |txn| receipt.save(txn).map(|()| json!(receipt))).await
    }
}

impl Operation for Perform {
    const NAME: &str = "codex.worktree.remove.perform";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Destructive;
    type Output = Receipt;

    async fn needs(&mut self, _: &Call) -> Result<Need> {
        Ok(Need::new(Profile::Standard, "Removing a worktree"))
    }

    async fn run(self, call: &Call) -> Result<Receipt> {
        require_consent(call, "confirm_remove", self.confirm_remove)?;
        let lock = lock(call).await?;
        let mut receipt = load(call, &self.which.managed_worktree_id)?;
        let is_resent = receipt.request_id.as_ref() == Some(&call.request);
        if is_resent && receipt.state != State::Removing {
            return conclude(receipt);
        }
        if !is_resent {
            receipt.head.expect(self.expected_revision)?;
        }
        let cleared = clear(call, &receipt).await?;
        if cleared.head.as_ref().is_some_and(|head| *head != receipt.head_oid) {
            return Err(Code::PlanExpired
                .error("The worktree's HEAD has moved since the plan. Plan again."));
        }
        if !is_resent {
            receipt = begin(call, receipt, Event::Remove).await?;
        }
        let outcome = match &cleared.source {
            Some(source) => receipt.remove(source, &lock).await,
            None => Ok(()),
        };
        end(call, receipt, outcome, |_, _| Ok(())).await
    }
}

async fn clear(call: &Call, receipt: &Receipt) -> Result<Cleared> {
    let closed = call.daemon.leases().await?.close(&receipt.path, &call.daemon.occupants())?;
    let open = |path| Repository::open(&call.caller.environment, path);
    // A worktree that git can't read is not gone, and the error says why.
    let source =
        if receipt.path.join(".git").is_file() { Some(open(&receipt.path).await?) } else { None };
    let source = if receipt.source.is_dir() { Some(open(&receipt.source).await?) } else { source };
    let mut head = None;
    if let Some(source) = &source
        && let Some(worktree) = receipt.find(source).await
    {
        require_nothing_to_lose(&worktree).await?;
        head = worktree.head;
    }
    Ok(Cleared { source, head, _closed: closed })
}
