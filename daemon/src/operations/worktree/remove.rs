use std::path::PathBuf;
use std::sync::Arc;

use codexd_proto::ids::Oid;
use codexd_proto::replies::Profile;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ReadOne, load, require_consent};
use crate::access::Need;
use crate::error::Result;
use crate::operations::{Call, Operation, Risk, Set};
use crate::records::revised::Revised;
use crate::time;
use crate::worktrees::managed::head_has_moved;
use crate::worktrees::receipt::{Event, Receipt};
use crate::worktrees::steps;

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
        let _lock = steps::lock(call.core()).await?;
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
        let (core, lock) = (call.core(), steps::lock(call.core()).await?);
        let mut receipt = load(call, &self.which.managed_worktree_id)?;
        let mut cleared = None;
        if receipt.request_id.as_ref() != Some(&call.request) {
            receipt.expect_revision(self.expected_revision)?;
            let Cleared { head, .. } = cleared.insert(clear(call, &receipt).await?);
            if head.as_ref().is_some_and(|head| *head != receipt.head_oid) {
                return Err(head_has_moved());
            }
            receipt = steps::begin(core, receipt, Event::Remove, &call.request).await?;
        }
        steps::finish(core, receipt, &call.caller.environment, &lock).await
    }
}

async fn clear(call: &Call, receipt: &Receipt) -> Result<Cleared> {
    let closed = call.daemon.leases().await?.close(&receipt.path, &call.daemon.occupants())?;
    let head = match receipt.open_source(&call.caller.environment).await? {
        Some(source) => receipt.removable_head(&source).await?,
        None => None,
    };
    Ok(Cleared { head, _closed: closed })
}
