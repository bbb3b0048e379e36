//! What the daemon finds out about a run for itself.

use codexd_proto::ids::Label;
use codexd_proto::replies::{Profile, RunView};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Which;
use crate::calls::Call;
use crate::calls::project::Intent;
use crate::calls::tasks::Awaited;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::operations::{Operation, Risk, Set};
use crate::policy::Need;
use crate::runs::calls::load;

/// Run the checks of a run's criteria in Codex's sandbox, with no model, and keep what they show as
/// verified evidence. They go on after wait_seconds; `verifying` lists those that are left.
#[derive(Deserialize, JsonSchema)]
pub struct Verify {
    #[serde(flatten)]
    which: Which,
    /// Default: all that have a check.
    criterion_id: Option<Label>,
    /// Default: what your client allows.
    #[schemars(range(max = 3600))]
    wait_seconds: Option<u64>,
}

/// Judge a run now against its budgets and the working tree. It changes nothing.
#[derive(Deserialize, JsonSchema)]
pub struct Evaluate {
    #[serde(flatten)]
    which: Which,
}

/// Complete a run if all its criteria have passed, its evidence is there, git finds the tree clean
/// and nothing is under way. Otherwise its state is blocked, and blockers says why.
#[derive(Deserialize, JsonSchema)]
pub struct Accept {
    #[serde(flatten)]
    which: Which,
    /// False blocks. True proves nothing: codexd asks git.
    worktree_clean: Option<bool>,
}

impl Operation for Verify {
    const NAME: &str = "codex.run.verify";
    const SET: Set = Set::Runs;
    const RISK: Risk = Risk::FullShell;
    type Output = RunView;

    async fn needs(&mut self, call: &Call, _: &Daemon) -> Result<Need> {
        let workspace = call.granted(self.which.run.load(call, Intent::Change).await?.workspace)?;
        let need = Need::none().owning("A check", [workspace.clone()]);
        Ok(need.entering(workspace.clone()).writing([workspace]))
    }

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<RunView> {
        let id = &self.which.run.run_id;
        let criterion = self.criterion_id.as_ref();
        daemon.runs.verify(call, id, self.which.expected_revision, criterion).await?;
        let seconds = self.wait_seconds.unwrap_or(call.client.default_wait);
        if call.wait_as_asked(call.inline(seconds), daemon.runs.verified(call, id)).await.is_none()
        {
            call.defer(seconds, Awaited::Checks(id.clone()));
        }
        daemon.runs.view(call, &load(call, id)?).await
    }
}

impl Operation for Evaluate {
    const NAME: &str = "codex.run.evaluate";
    const SET: Set = Set::Runs;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = RunView;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<RunView> {
        daemon.runs.view(call, &self.which.load(call, Intent::Read).await?).await
    }
}

impl Operation for Accept {
    const NAME: &str = "codex.run.accept";
    const SET: Set = Set::Runs;
    const RISK: Risk = Risk::Record;
    const PROFILE: Profile = Profile::Standard;
    type Output = RunView;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<RunView> {
        daemon
            .runs
            .accept(
                call,
                self.which.load(call, Intent::Change).await?,
                self.worktree_clean != Some(false),
            )
            .await
    }
}
