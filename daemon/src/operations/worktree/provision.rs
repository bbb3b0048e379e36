//! Making a managed worktree.

use std::path::PathBuf;

use codexd_proto::ids::RecordId;
use codexd_proto::replies::{Holder, Profile, WorktreeView};
use schemars::JsonSchema;
use serde::Deserialize;

use super::require_consent;
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::operations::{Operation, Risk, Set};
use crate::policy::Need;
use crate::worktrees::managed::{self, WorktreeRequest};

/// Plan a git worktree on a new branch for another agent. It changes nothing in git, and holds for
/// five minutes.
#[derive(Deserialize, JsonSchema)]
pub struct Plan {
    #[serde(flatten)]
    holder: Holder,
    /// A branch that does not exist yet.
    #[schemars(regex(pattern = "^[^\\x00-\\x1f]{1,200}$"))]
    branch: String,
    /// A live lease of this workspace.
    parent_lease_id: RecordId,
    /// Any revision. Default HEAD.
    #[schemars(regex(pattern = "^[^\\x00-\\x1f]{1,1000}$"))]
    start_point: Option<String>,
    workspace_root: Option<PathBuf>,
}

/// Make a planned worktree, and take its lease.
#[derive(Deserialize, JsonSchema)]
pub struct Perform {
    plan_id: RecordId,
    expected_revision: u64,
    confirm_provision: bool,
    workspace_root: Option<PathBuf>,
}

impl Operation for Plan {
    const NAME: &str = "codex.worktree.provision.plan";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Record;
    const PROFILE: Profile = Profile::Standard;
    type Output = WorktreeView;

    async fn run(self, call: &Call, _: &Daemon) -> Result<WorktreeView> {
        let request = WorktreeRequest {
            holder: self.holder,
            branch: self.branch,
            parent_lease_id: self.parent_lease_id,
            start_point: self.start_point.unwrap_or("HEAD".to_owned()),
        };
        managed::plan(call, &call.project(self.workspace_root.as_deref())?, request).await
    }
}

impl Operation for Perform {
    const NAME: &str = "codex.worktree.provision.perform";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Record;
    type Output = WorktreeView;

    async fn needs(&mut self, call: &Call, _: &Daemon) -> Result<Need> {
        Ok(Need::none().owning("A worktree", [managed::load(call, &self.plan_id)?.source]))
    }

    async fn run(self, call: &Call, _: &Daemon) -> Result<WorktreeView> {
        require_consent(call, "confirm_provision", self.confirm_provision)?;
        let workspace = call.project(self.workspace_root.as_deref())?;
        managed::provision(call, &self.plan_id, self.expected_revision, &workspace).await
    }
}
