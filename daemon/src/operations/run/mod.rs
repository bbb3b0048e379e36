//! `codex.run.*`: acceptance runs.

mod create;
mod judge;
mod record;

use std::path::PathBuf;

use codexd_proto::ids::RecordId;
use codexd_proto::replies::{Profile, RunList, RunView};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Entry, Operation, ProjectList, Risk, Set, entry};
use crate::calls::Call;
use crate::calls::project::Intent;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::records::revised::Revised;
use crate::runs::calls::load;
use crate::runs::record::Run;

pub fn entries() -> Vec<Entry> {
    vec![
        entry::<create::Create>(),
        entry::<List>(),
        entry::<ReadOne>(),
        entry::<record::Record>(),
        entry::<judge::Verify>(),
        entry::<judge::Evaluate>(),
        entry::<judge::Accept>(),
        entry::<record::Transition>(),
        entry::<record::Reconcile>(),
    ]
}

/// This repository's runs without their evidence, newest first.
#[derive(Deserialize, JsonSchema)]
struct List {
    #[serde(flatten)]
    list: ProjectList,
}

/// One run as it stands now, with its criteria, evidence, blockers and budgets.
#[derive(Deserialize, JsonSchema)]
struct ReadOne {
    run_id: RecordId,
    workspace_root: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
struct Which {
    #[serde(flatten)]
    run: ReadOne,
    expected_revision: u64,
}

impl Operation for List {
    const NAME: &str = "codex.run.list";
    const SET: Set = Set::Runs;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = RunList;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<RunList> {
        Ok(RunList {
            runs: daemon
                .runs
                .newest(call, &self.list.reach(call).await?, self.list.limit.get())
                .await?,
        })
    }
}

impl Operation for ReadOne {
    const NAME: &str = "codex.run.read";
    const SET: Set = Set::Runs;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = RunView;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<RunView> {
        daemon.runs.view(call, &self.load(call, Intent::Read).await?).await
    }
}

impl ReadOne {
    async fn load(&self, call: &Call, intent: Intent) -> Result<Run> {
        let run = load(call, &self.run_id)?;
        call.require_own(&run.workspace, self.workspace_root.as_deref(), intent).await?;
        Ok(run)
    }
}

impl Which {
    async fn load(&self, call: &Call, intent: Intent) -> Result<Run> {
        let run = self.run.load(call, intent).await?;
        run.expect_revision(self.expected_revision).map(|()| run)
    }
}
