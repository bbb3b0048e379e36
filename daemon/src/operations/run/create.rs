use std::path::PathBuf;

use codexd_proto::replies::{Code, Criterion, Head, RunTerms, RunView};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{load, observe};
use crate::error::{Raise, Result};
use crate::git::Repository;
use crate::operations::{Call, Operation, Risk, Set};
use crate::runs::record::Run;
use crate::time;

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
    type Output = RunView;

    async fn run(self, call: &Call) -> Result<RunView> {
        let workspace = call.project(self.workspace_root.as_deref())?;
        Repository::open_for_work(&call.caller.environment, &workspace).await?;
        let parent =
            self.terms.parent_run_id.as_ref().map(|parent| load(call, parent)).transpose()?;
        if parent.is_some_and(|parent| parent.ended_at().is_some()) {
            return Err(Code::InvalidTransition.error("The parent run has ended."));
        }
        if self.terms.thread_id.as_ref().is_some_and(|thread| !thread.is_canonical()) {
            return Err(Code::InvalidArguments
                .error("thread_id is not the id of a Codex thread.")
                .detail("field", "thread_id"));
        }
        let criterion = |(index, wanted)| match wanted {
            Wanted::Text(description) => Criterion::new(index, description, None, None),
            Wanted::Checked { description, check, evidence_kind } => {
                Criterion::new(index, description, check, evidence_kind)
            }
        };
        let criteria = self.acceptance_criteria.into_iter().enumerate().map(criterion).collect();
        let mut run = Run::new(
            Head::new(call.subject().clone(), time::now()),
            self.terms,
            workspace,
            criteria,
        );
        let observed = observe(call, &run)?;
        run.ledger.first_reading = observed.reading;
        let created = call.transact(move |txn| run.save(txn).map(|()| run.view(&observed))).await;
        created.inspect(|_| call.daemon.runs.changed.send_replace(()))
    }
}
