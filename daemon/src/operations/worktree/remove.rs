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
use crate::worktrees::record::{Event, ManagedWorktree};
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
        let _lock = steps::lock(call.services()).await?;
        let mut worktree =
            load(call, &self.which.managed_worktree_id)?.after(Event::PlanRemoval, time::now())?;
        worktree.head_oid = clear(call, &worktree).await?.head.unwrap_or(worktree.head_oid);
        call.transact(move |txn| worktree.save(txn).map(|()| json!(worktree))).await
    }
}

impl Operation for Perform {
    const NAME: &str = "codex.worktree.remove.perform";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Destructive;
    type Output = ManagedWorktree;

    async fn needs(&mut self, _: &Call) -> Result<Need> {
        Ok(Need::new(Profile::Standard, "Removing a worktree"))
    }

    async fn run(self, call: &Call) -> Result<ManagedWorktree> {
        require_consent(call, "confirm_remove", self.confirm_remove)?;
        let (services, lock) = (call.services(), steps::lock(call.services()).await?);
        let mut worktree = load(call, &self.which.managed_worktree_id)?;
        let mut cleared = None;
        if worktree.request_id.as_ref() != Some(&call.request) {
            worktree.expect_revision(self.expected_revision)?;
            let Cleared { head, .. } = cleared.insert(clear(call, &worktree).await?);
            if head.as_ref().is_some_and(|head| *head != worktree.head_oid) {
                return Err(head_has_moved());
            }
            worktree = steps::begin(services, worktree, Event::Remove, &call.request).await?;
        }
        steps::finish(services, worktree, &call.caller.environment, &lock).await
    }
}

async fn clear(call: &Call, worktree: &ManagedWorktree) -> Result<Cleared> {
    let closed = call.daemon.leases().await?.close(&worktree.path, &call.daemon.footprints())?;
    let head = match worktree.open_source(&call.caller.environment).await? {
        Some(source) => worktree.removable_head(&source).await?,
        None => None,
    };
    Ok(Cleared { head, _closed: closed })
}
