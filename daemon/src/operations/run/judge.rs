//! What the daemon finds out about a run for itself.

use codexd_proto::ids::Label;
use codexd_proto::replies::{Code, RunView};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Which, change, load, observe_with_tree};
use crate::access::Need;
use crate::error::{Raise, Result};
use crate::git::Repository;
use crate::operations::{Call, Operation, Risk, Set};
use crate::runs::change::Change;
use crate::runs::record::Run;
use crate::runs::verify::Verification;
use crate::time;

/// Run the checks of a run's criteria in Codex's sandbox, with no model, and keep what they show as
/// verified evidence. They go on after wait_seconds; `verifying` lists those that are left.
#[derive(Deserialize, JsonSchema)]
pub struct Verify {
    #[serde(flatten)]
    which: Which,
    /// Default: all that have a check.
    criterion_id: Option<Label>,
    /// Default 50.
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

    async fn needs(&mut self, call: &Call) -> Result<Need> {
        let workspace = load(call, &self.which.run.run_id)?.workspace;
        let need = call.need_to_own(&call.granted(workspace.clone())?, "A check").await;
        Ok(need.max(call.need_to_enter(&workspace).await).writing([workspace]))
    }

    async fn run(self, call: &Call) -> Result<RunView> {
        let (id, runs) = (&self.which.run.run_id, &call.daemon.runs);
        if load(call, id)?.ledger.verified_by.as_ref() != Some(&call.request) {
            let (run, request) = (self.which.load(call)?, call.request.clone());
            let verification = Verification {
                connection: call.caller.id.clone(),
                criteria: self.criteria(&run)?,
                running: None,
            };
            let begin = move |run: Run| {
                let mut run = run.after(Change::Progress, time::now())?;
                (run.ledger.verification, run.ledger.verified_by) =
                    (Some(verification), Some(request));
                Ok(run)
            };
            change(call, run, Default::default(), begin).await?;
            runs.verify(id.clone(), Some(call.caller.environment.clone()));
        }
        call.report("running the checks");
        let mut changed = runs.changed.subscribe();
        let is_over = |(): &()| !load(call, id).is_ok_and(|run| run.ledger.verification.is_some());
        call.wait_as_asked(self.wait_seconds.unwrap_or(50), async {
            changed.wait_for(is_over).await.is_ok()
        })
        .await;
        self.which.run.run(call).await
    }
}

impl Verify {
    fn criteria(&self, run: &Run) -> Result<Vec<String>> {
        if run.ledger.verification.is_some() {
            return Err(Code::VerificationRunning
                .error("The run's checks are under way. Read it until `verifying` is empty."));
        }
        let checked = run
            .acceptance_criteria
            .iter()
            .filter(|criterion| criterion.check.is_some())
            .map(|criterion| criterion.id.clone());
        let wanted: Vec<_> = checked
            .filter(|id| self.criterion_id.as_ref().is_none_or(|wanted| wanted.0 == *id))
            .collect();
        if wanted.is_empty() {
            return Err(Code::InvalidArguments
                .error("The run has no such criterion with a check.")
                .detail("field", "criterion_id"));
        }
        Ok(wanted)
    }
}

impl Operation for Evaluate {
    const NAME: &str = "codex.run.evaluate";
    const SET: Set = Set::Runs;
    const RISK: Risk = Risk::Inspect;
    type Output = RunView;

    async fn run(self, call: &Call) -> Result<RunView> {
        self.which.load(call)?;
        self.which.run.run(call).await
    }
}

impl Operation for Accept {
    const NAME: &str = "codex.run.accept";
    const SET: Set = Set::Runs;
    const RISK: Risk = Risk::Record;
    type Output = RunView;

    async fn run(self, call: &Call) -> Result<RunView> {
        let run = self.which.load(call)?;
        let repository = Repository::open(&call.caller.environment, &run.workspace).await?;
        let is_written =
            || call.daemon.footprints().iter().any(|work| work.writes_in(&repository.top));
        // Before and after, so that no writer ends or begins unseen while git looks.
        let was_written = is_written();
        let (mut observed, uncommitted) =
            tokio::try_join!(observe_with_tree(call, &run), repository.uncommitted())?;
        observed.is_busy |= was_written || is_written();
        observed.uncommitted =
            uncommitted.iter().map(|path| path.to_string_lossy().into_owned()).collect();
        if self.worktree_clean == Some(false) {
            observed.uncommitted.push("whatever made the caller say so".to_owned());
        }
        let accept = Change::Accept(observed.clone());
        change(call, run, observed, move |run| run.after(accept, time::now())).await
    }
}
