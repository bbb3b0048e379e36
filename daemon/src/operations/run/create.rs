//! Beginning a run.

use std::path::PathBuf;

use codexd_proto::replies::{Criterion, Profile, RunTerms, RunView};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::operations::{Operation, Risk, Set};
use crate::policy::Need;

/// Begin a run: an objective with criteria and budgets, which counts as done only when its evidence
/// says so. Give a criterion a check, and codexd runs that itself.
#[derive(Deserialize, JsonSchema)]
pub struct Create {
    #[serde(flatten)]
    terms: RunTerms,
    #[schemars(length(min = 1, max = 100))]
    acceptance_criteria: Vec<Wanted>,
    workspace_root: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
enum Wanted {
    Text(#[schemars(length(min = 1, max = 2000))] String),
    Checked {
        #[schemars(length(min = 1, max = 2000))]
        description: String,
        /// A shell command that exits with 0 when the criterion is met.
        #[schemars(length(max = 20_000), regex(pattern = "^[^\\x00]*[^\\x00-\\x20][^\\x00]*$"))]
        check: Option<String>,
        /// The kind of evidence that the check gives. Default test.
        #[schemars(length(min = 1, max = 64))]
        evidence_kind: Option<String>,
    },
}

impl Operation for Create {
    const NAME: &str = "codex.run.create";
    const SET: Set = Set::Runs;
    const RISK: Risk = Risk::Record;
    const PROFILE: Profile = Profile::Standard;
    type Output = RunView;

    async fn needs(&mut self, call: &Call, _: &Daemon) -> Result<Need> {
        let workspace = call.project(self.workspace_root.as_deref())?;
        Ok(Need::new(Self::PROFILE, Self::NAME).owning("A run", [workspace]))
    }

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<RunView> {
        let workspace = call.project(self.workspace_root.as_deref())?;
        let criterion = |(index, wanted)| match wanted {
            Wanted::Text(description) => Criterion::new(index, description, None, None),
            Wanted::Checked { description, check, evidence_kind } => {
                Criterion::new(index, description, check, evidence_kind)
            }
        };
        let criteria = self.acceptance_criteria.into_iter().enumerate().map(criterion).collect();
        daemon.runs.create(call, self.terms, workspace, criteria).await
    }
}
