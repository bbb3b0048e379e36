//! What callers can do with a run.

use std::collections::HashMap;
use std::sync::Arc;

use codexd_proto::ids::{Label, RecordId};
use codexd_proto::replies::{Code, Criterion, Head, RunTerms, RunView};

use super::change::Change;
use super::record::{Run, Start};
use super::verify::Verification;
use super::view::Observed;
use super::{Runs, tree};
use crate::calls::Call;
use crate::calls::project::Reach;
use crate::error::{Raise, Result};
use crate::git::Repository;
use crate::policy::callers::Viewer;
use crate::real_path::RealPath;
use crate::records::revised::Revised;
use crate::time;
use crate::turns::{Activity, Turn};

/// The digests that one call has taken, so that many runs in one workspace cost one look.
type Digests = HashMap<RealPath, String>;

pub fn load(call: &Call, id: &RecordId) -> Result<Run> {
    Run::load(&call.services.store, call.viewer(), id)
}

impl Runs {
    pub async fn create(
        &self,
        call: &Call,
        terms: RunTerms,
        workspace: RealPath,
        criteria: Vec<Criterion>,
    ) -> Result<RunView> {
        let repository = Repository::open_for_work(&call.caller.environment, &workspace).await?;
        if let Some(parent) = &terms.parent_run_id {
            let parent = load(call, parent)?;
            call.require_own_parent(&parent.workspace, &workspace).await?;
            if parent.ended_at().is_some() {
                return Err(Code::InvalidTransition.error("The parent run has ended."));
            }
        }
        if terms.thread_id.as_ref().is_some_and(|thread| !thread.is_canonical()) {
            return Err(Code::InvalidArguments
                .error("thread_id is not the id of a Codex thread.")
                .detail("field", "thread_id"));
        }
        let head = Head::new(call.subject().clone(), time::now());
        let mut run = Run::new(head, terms, workspace, criteria);
        run.ledger.start = Some(Start { commit: repository.head });
        let observed = self.observe(call, &run, &mut Digests::new()).await?;
        run.ledger.first_reading = observed.reading;
        let created = call.transact(move |txn| run.save(txn).map(|()| run.view(&observed))).await;
        created.inspect(|_| self.changed.send_replace(()))
    }

    pub async fn view(&self, call: &Call, run: &Run) -> Result<RunView> {
        Ok(run.view(&self.observe(call, run, &mut Digests::new()).await?))
    }

    /// The newest runs, without their evidence.
    pub async fn newest(&self, call: &Call, reach: &Reach, limit: usize) -> Result<Vec<RunView>> {
        let mut views = Vec::new();
        let mut digests = Digests::new();
        for run in Run::newest(&self.services.store, call.viewer(), limit, |it| {
            reach.covers(&it.workspace)
        })? {
            let view = run.view(&self.observe(call, &run, &mut digests).await?);
            views.push(RunView { evidence: None, ..view });
        }
        Ok(views)
    }

    /// Makes a change, after `note` has put the caller's words into the run.
    pub async fn change(
        &self,
        call: &Call,
        run: Run,
        change: Change,
        note: impl FnOnce(&mut Run) + Send + 'static,
    ) -> Result<RunView> {
        let observed = self.observe(call, &run, &mut Digests::new()).await?;
        self.commit(call, run, observed, change, note).await
    }

    /// `is_said_clean` is false if the caller says that the tree has uncommitted work.
    pub async fn accept(&self, call: &Call, run: Run, is_said_clean: bool) -> Result<RunView> {
        let repository = Repository::open(&call.caller.environment, &run.workspace).await?;
        let top = RealPath::resolve(&repository.top, "The run's repository")?;
        let registry = &self.services.driver.registry;
        let is_written = || registry.footprints().iter().any(|work| work.writes_in(&top));
        // Check for writers before and after, so that none ends or begins unseen while git looks.
        let was_written = is_written();
        let mut digests = Digests::new();
        let (mut observed, uncommitted) =
            tokio::try_join!(self.observe(call, &run, &mut digests), repository.uncommitted())?;
        observed.is_busy |= was_written || is_written();
        observed.uncommitted =
            uncommitted.iter().map(|path| path.to_string_lossy().into_owned()).collect();
        observed.outside_scope = run.outside_scope(&repository).await?;
        if !is_said_clean {
            observed.uncommitted.push("whatever made the caller say so".to_owned());
        }
        self.commit(call, run, observed.clone(), Change::Accept(observed), |_| ()).await
    }

    /// Starts the checks of one criterion, or of all, unless this call has done so before.
    pub async fn verify(
        self: &Arc<Self>,
        call: &Call,
        id: &RecordId,
        expected_revision: u64,
        criterion: Option<&Label>,
    ) -> Result<()> {
        let run = load(call, id)?;
        if run.ledger.verified_by.as_ref() == Some(&call.request) {
            return Ok(());
        }
        run.expect_revision(expected_revision)?;
        let verification = Verification {
            connection: call.caller.id.clone(),
            criteria: criteria_to_check(&run, criterion)?,
            running: None,
        };
        let request = call.request.clone();
        let begin = move |run: &mut Run| {
            run.ledger.verification = Some(verification);
            run.ledger.verified_by = Some(request);
        };
        self.commit(call, run, Observed::default(), Change::Progress, begin).await?;
        let environment = Some(call.caller.environment.clone());
        self.services.driver.start(self.verification(id.clone(), environment));
        Ok(())
    }

    /// Returns when none of the run's checks is left.
    pub async fn verified(&self, call: &Call, id: &RecordId) {
        call.report(&Activity::new("running the checks"));
        let is_verifying = || load(call, id).is_ok_and(|run| run.ledger.verification.is_some());
        let _ = self.changed.subscribe().wait_for(|()| !is_verifying()).await;
    }

    /// Changes the run if nobody else has since it was loaded, and returns it as it then stands.
    async fn commit(
        &self,
        call: &Call,
        run: Run,
        observed: Observed,
        change: Change,
        note: impl FnOnce(&mut Run) + Send + 'static,
    ) -> Result<RunView> {
        let changed = call.transact(move |txn| {
            let mut current = Run::load(txn, Viewer::Owner, &run.head.id)?;
            current.expect_revision(run.head.revision)?;
            note(&mut current);
            let mut changed = current.after(change, time::now())?;
            changed.save(txn).map(|()| changed.view(&observed))
        });
        changed.await.inspect(|_| self.changed.send_replace(()))
    }

    /// Git is asked only where a check has run. A tree that can't be read counts as changed.
    async fn observe(&self, call: &Call, run: &Run, digests: &mut Digests) -> Result<Observed> {
        let was_checked = run.ended_at().is_none()
            && run.acceptance_criteria.iter().any(|it| it.repository_digest.is_some());
        if was_checked && !digests.contains_key(&run.workspace) {
            let environment = &call.caller.environment;
            let digest =
                tree::digest(&self.services, &run.head.subject, environment, &run.workspace);
            digests.insert(run.workspace.clone(), digest.await.unwrap_or_default());
        }
        let turns: Vec<_> = self.turns_of(run).into_iter().map(|(_, turn)| turn).collect();
        Ok(Observed {
            now: time::now(),
            reading: run.reading(&self.services.store)?,
            pending: turns.iter().map(|turn| turn.pending().len()).max().unwrap_or(0),
            heard_at: turns.iter().map(|turn| turn.heard_at).max().unwrap_or_default(),
            is_busy: turns.iter().any(Turn::is_working),
            tree: digests.get(&run.workspace).filter(|_| was_checked).cloned(),
            uncommitted: Vec::new(),
            outside_scope: Vec::new(),
        })
    }
}

fn criteria_to_check(run: &Run, only: Option<&Label>) -> Result<Vec<String>> {
    if run.ledger.verification.is_some() {
        return Err(Code::VerificationRunning
            .error("The run's checks are under way. Read it until `verifying` is empty."));
    }
    let is_wanted = |criterion: &&Criterion| {
        criterion.check.is_some() && only.is_none_or(|wanted| wanted.0 == criterion.id)
    };
    let wanted = run.acceptance_criteria.iter().filter(is_wanted);
    let ids: Vec<_> = wanted.map(|criterion| criterion.id.clone()).collect();
    if ids.is_empty() {
        return Err(Code::InvalidArguments
            .error("The run has no such criterion with a check.")
            .detail("field", "criterion_id"));
    }
    Ok(ids)
}
