//! Acceptance runs: work is done when the evidence says so, and stops when its budget is spent.

pub mod calls;
pub mod change;
pub mod record;
mod scope;
mod tree;
mod verify;
mod view;

use std::sync::Arc;

use codexd_proto::ids::{ThreadId, WorkId};
use codexd_proto::replies::Code;
use tokio::sync::watch;

use self::record::Run;
use crate::driver::{ActiveWork, Recover, Task};
use crate::error::{Raise, Result};
use crate::policy::callers::Viewer;
use crate::services::Services;
use crate::threads::Threads;
use crate::time::{self, if_some};
use crate::turns::{Halt, Turn};

pub struct Runs {
    services: Arc<Services>,
    /// Changes after each commit of a run.
    changed: watch::Sender<()>,
}

impl Recover for Runs {
    fn unfinished(self: Arc<Self>) -> Result<Vec<Task>> {
        let resume = |run: Run| {
            let environment =
                self.services.callers.environment(&run.ledger.verification?.connection);
            Some(self.verification(run.head.id, environment))
        };
        Ok(Run::watched(&self.services.store)?.into_iter().flatten().filter_map(resume).collect())
    }
}

impl Runs {
    pub fn new(services: Arc<Services>) -> Arc<Self> {
        Arc::new(Self { services, changed: watch::Sender::default() })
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

    /// Stops each thread whose run has spent a budget. Without such runs it costs nothing.
    pub async fn enforce(self: Arc<Self>, threads: Arc<Threads>) {
        let services = &self.services;
        let mut changed = self.changed.subscribe();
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
        let Some(thread) = &run.terms.thread_id else { return };
        let loaded = threads.peek(&run.head.subject, thread);
        if let Some(loaded) = loaded.filter(|loaded| loaded.footprint().is_some()) {
            loaded.stop(Halt::Budget);
        }
        for (work, turn) in self.turns_of(run) {
            if !turn.kind.is_thread() && turn.is_working() && turn.halt.is_none() {
                self.services.supervisor.halt(&work, Halt::Budget);
            }
        }
    }

    /// The turns that are being followed on the run's thread.
    fn turns_of(&self, run: &Run) -> Vec<(WorkId, Turn)> {
        if run.terms.thread_id.is_none() || run.ended_at().is_some() {
            return Vec::new();
        }
        let mut turns = self.services.supervisor.turns();
        turns.retain(|(_, turn)| {
            turn.thread == run.terms.thread_id && turn.claimant.subject == run.head.subject
        });
        turns
    }
}
