//! Acceptance runs: work is done when the evidence says so, and stops when its budget is spent.

pub mod change;
pub mod record;
pub mod verify;
pub mod view;

use std::path::Path;
use std::sync::Arc;

use codexd_proto::ids::{self, Subject, ThreadId};
use codexd_proto::replies::Code;
use tokio::sync::watch;

use self::record::Run;
use crate::access::callers::Viewer;
use crate::driver::footprint::Footprint;
use crate::environment::Environment;
use crate::error::{Raise, Result};
use crate::git::Repository;
use crate::services::Services;
use crate::threads::Threads;
use crate::time::{self, if_some};
use crate::turns::Halt;

pub struct Runs {
    services: Arc<Services>,
    /// Changes after each commit of a run.
    pub changed: watch::Sender<()>,
}

impl Runs {
    pub fn recover(services: Arc<Services>, threads: Arc<Threads>) -> Result<Arc<Self>> {
        let runs = Arc::new(Self { services, changed: watch::Sender::default() });
        for run in Run::watched(&runs.services.store)?.into_iter().flatten() {
            if let Some(verification) = &run.ledger.verification {
                runs.verify(
                    run.head.id,
                    runs.services.callers.environment(&verification.connection),
                );
            }
        }
        tokio::spawn(runs.clone().enforce(threads));
        Ok(runs)
    }

    /// Refuses more work on a thread whose run has spent a budget.
    pub fn admit(&self, viewer: Viewer, thread: &ThreadId) -> Result<()> {
        let is_linked = |run: &&Run| {
            viewer.sees(&run.head.subject) && run.terms.thread_id.as_ref() == Some(thread)
        };
        let runs: Vec<_> =
            Run::watched(&self.services.store)?.into_iter().collect::<Result<_>>()?;
        for run in runs.iter().filter(is_linked) {
            if let Some(spent) = run.spent(run.reading(&self.services.store)?, time::now()) {
                let message = format!(
                    "This thread's run allows no more work: {} Accept the run, or cancel it.",
                    spent.summary
                );
                return Err(Code::BudgetExhausted.error(message).detail("run_id", &run.head.id));
            }
        }
        Ok(())
    }

    /// The runs whose checks are under way.
    pub fn footprints(&self) -> Vec<Footprint> {
        let verifying = Run::watched(&self.services.store)
            .unwrap_or_default()
            .into_iter()
            .flatten()
            .filter(|run| run.ledger.verification.is_some());
        verifying
            .map(|run| Footprint {
                subject: run.head.subject,
                thread: None,
                cwd: None,
                writes: vec![run.workspace],
            })
            .collect()
    }

    /// Stops each thread whose run has spent a budget. Without such runs it costs nothing.
    async fn enforce(self: Arc<Self>, threads: Arc<Threads>) {
        let (services, mut changed) = (&self.services, self.changed.subscribe());
        let mut news = services.supervisor.news();
        loop {
            let watched = Run::watched(&services.store).unwrap_or_default();
            let mut runs: Vec<_> = watched.into_iter().flatten().collect();
            runs.retain(|run| run.terms.thread_id.is_some() && run.ended_at().is_none());
            while !changed.has_changed().unwrap_or(true) {
                let now = time::now();
                let is_spent = |run: &&Run| {
                    run.reading(&services.store)
                        .is_ok_and(|reading| run.spent(reading, now).is_some())
                };
                runs.iter().filter(is_spent).for_each(|run| self.interrupt(run, &threads));
                let deadline =
                    runs.iter().map(Run::deadline).filter(|deadline| *deadline > now).min();
                tokio::select! {
                    _ = changed.changed() => break,
                    _ = news.changed(), if !runs.is_empty() => {}
                    () = if_some(deadline.map(time::sleep_until)) => {}
                }
            }
            changed.mark_unchanged();
        }
    }

    fn interrupt(&self, run: &Run, threads: &Threads) {
        let (supervisor, subject) = (&self.services.supervisor, &run.head.subject);
        for (work, turn) in supervisor.turns() {
            let Some(thread) = turn.thread.as_ref().filter(|_| turn.thread == run.terms.thread_id)
            else {
                continue;
            };
            match threads.peek(subject, thread).filter(|_| turn.lasting) {
                _ if turn.claimant.subject != *subject => {}
                Some(loaded) if loaded.footprint().is_some() => loaded.stop(Halt::Budget),
                Some(_) => {}
                None if turn.halt.is_some() || !turn.is_working() => {}
                None => {
                    _ = supervisor
                        .process(&turn.process)
                        .inspect(|process| process.halt(&work, Halt::Budget))
                }
            }
        }
    }
}

/// Of the content of a working tree and its submodules, so a commit does not change it.
pub async fn digest(
    services: &Services,
    subject: &Subject,
    environment: &Environment,
    workspace: &Path,
) -> Result<String> {
    let (mut pending, mut trees) =
        (vec![Repository::open(environment, workspace).await?], Vec::new());
    while let Some(repository) = pending.pop() {
        let shadow = services.shadows.of(subject, &repository).await?;
        let snapshot = shadow.snapshot(&repository, services.shadows.room()).await?;
        trees.push(snapshot.tree.0);
        for (path, commit) in snapshot.submodules {
            match repository.inner(&path).await {
                Some(inner) => pending.push(inner),
                None => trees.push(commit.0),
            }
        }
    }
    Ok(ids::digest(trees))
}
