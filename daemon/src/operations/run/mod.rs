//! `codex.run.*`: acceptance runs.

mod create;
mod judge;
mod record;

use std::collections::HashMap;
use std::path::PathBuf;

use codexd_proto::ids::RecordId;
use codexd_proto::replies::{RunList, RunView};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Call, Entry, Limit, Operation, Risk, Set, entry};
use crate::access::callers::Viewer;
use crate::error::Result;
use crate::records::revised::Revised;
use crate::runs::record::Run;
use crate::runs::view::Observed;
use crate::turns::Turn;
use crate::{runs, time};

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

/// The runs without their evidence, newest first.
#[derive(Deserialize, JsonSchema)]
struct List {
    #[serde(flatten)]
    limit: Limit,
}

/// One run as it stands now, with its criteria, evidence, blockers and budgets.
#[derive(Deserialize, JsonSchema)]
struct ReadOne {
    run_id: RecordId,
    #[expect(dead_code, reason = "callers send it with every operation")]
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
    type Output = RunList;

    async fn run(self, call: &Call) -> Result<RunList> {
        Ok(RunList { runs: newest(call, self.limit.get()).await? })
    }
}

impl Operation for ReadOne {
    const NAME: &str = "codex.run.read";
    const SET: Set = Set::Runs;
    const RISK: Risk = Risk::Inspect;
    type Output = RunView;

    async fn run(self, call: &Call) -> Result<RunView> {
        let run = load(call, &self.run_id)?;
        Ok(run.view(&observe_with_tree(call, &run).await?))
    }
}

impl Which {
    fn load(&self, call: &Call) -> Result<Run> {
        let run = load(call, &self.run.run_id)?;
        run.expect_revision(self.expected_revision).map(|()| run)
    }
}

pub async fn newest(call: &Call, limit: usize) -> Result<Vec<RunView>> {
    let (mut views, mut trees) = (Vec::new(), Trees::default());
    for run in Run::newest(&call.services().store, call.viewer(), limit)? {
        let mut view = run.view(&trees.observe(call, &run).await?);
        view.evidence = None;
        views.push(view);
    }
    Ok(views)
}

fn load(call: &Call, id: &RecordId) -> Result<Run> {
    Run::load(&call.services().store, call.viewer(), id)
}

/// Changes a run if nobody else has since it was loaded, and returns it as it then stands.
async fn change(
    call: &Call,
    run: Run,
    observed: Observed,
    change: impl FnOnce(Run) -> Result<Run> + Send + 'static,
) -> Result<RunView> {
    let changed = call.transact(move |txn| {
        let current = Run::load(txn, Viewer::Owner, &run.head.id)?;
        current.expect_revision(run.head.revision)?;
        let mut changed = change(current)?;
        changed.save(txn).map(|()| changed.view(&observed))
    });
    changed.await.inspect(|_| call.daemon.runs.changed.send_replace(()))
}

fn observe(call: &Call, run: &Run) -> Result<Observed> {
    let mut turns: Vec<Turn> = Vec::new();
    if run.terms.thread_id.is_some() && run.ended_at().is_none() {
        turns.extend(call.services().supervisor.turns().into_iter().map(|(_, turn)| turn));
        turns.retain(|turn| {
            turn.thread == run.terms.thread_id && turn.claimant.subject == run.head.subject
        });
    }
    Ok(Observed {
        now: time::now(),
        reading: run.reading(&call.services().store)?,
        pending: turns.iter().map(|turn| turn.pending.len()).max().unwrap_or(0),
        heard_at: turns.iter().map(|turn| turn.heard_at).max().unwrap_or_default(),
        is_busy: turns.iter().any(Turn::is_working),
        ..Observed::default()
    })
}

async fn observe_with_tree(call: &Call, run: &Run) -> Result<Observed> {
    Trees::default().observe(call, run).await
}

/// The digests that one call has taken, so that many runs in one workspace cost one look.
#[derive(Default)]
struct Trees(HashMap<PathBuf, String>);

impl Trees {
    /// Git is asked only where a check has run. A tree that can't be read counts as changed.
    async fn observe(&mut self, call: &Call, run: &Run) -> Result<Observed> {
        let was_checked = run.ended_at().is_none()
            && run.acceptance_criteria.iter().any(|it| it.repository_digest.is_some());
        if was_checked && !self.0.contains_key(&run.workspace) {
            let (subject, environment) = (&run.head.subject, &call.caller.environment);
            let digest = runs::digest(call.services(), subject, environment, &run.workspace).await;
            self.0.insert(run.workspace.clone(), digest.unwrap_or_default());
        }
        let tree = self.0.get(&run.workspace).filter(|_| was_checked).cloned();
        Ok(Observed { tree, ..observe(call, run)? })
    }
}
