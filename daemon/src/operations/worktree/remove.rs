//! Removing a managed worktree.

use codexd_proto::replies::{Profile, WorktreeView};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{ReadOne, require_consent};
use crate::calls::Call;
use crate::calls::project::Intent;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::operations::{Operation, Risk, Set};
use crate::policy::Need;
use crate::worktrees::managed;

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

impl Operation for Plan {
    const NAME: &str = "codex.worktree.remove.plan";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Record;
    const PROFILE: Profile = Profile::Standard;
    type Output = WorktreeView;

    async fn run(self, call: &Call, _: &Daemon) -> Result<WorktreeView> {
        self.which.load(call, Intent::Change).await?;
        managed::plan_removal(call, &self.which.managed_worktree_id).await
    }
}

impl Operation for Perform {
    const NAME: &str = "codex.worktree.remove.perform";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Destructive;
    type Output = WorktreeView;

    async fn needs(&mut self, _: &Call, _: &Daemon) -> Result<Need> {
        Ok(Need::new(Profile::Standard, "Removing a worktree"))
    }

    async fn run(self, call: &Call, _: &Daemon) -> Result<WorktreeView> {
        require_consent(call, "confirm_remove", self.confirm_remove)?;
        self.which.load(call, Intent::Change).await?;
        managed::remove(call, &self.which.managed_worktree_id, self.expected_revision).await
    }
}
