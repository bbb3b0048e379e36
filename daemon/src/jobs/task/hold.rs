//! The step `Held`, and the two ways into it.

use std::future::pending;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time::timeout;

use super::JobTask;
use crate::codex::Program;
use crate::jobs::backend::{Backend, Launched};
use crate::jobs::limits::Limit;
use crate::jobs::live;
use crate::jobs::round::Round;
use crate::jobs::state::Transition;
use crate::jobs::step::{Conclusion, Event, Held};
use crate::settings::OnRateLimit;
use crate::time;
use crate::turns::{End, Halt, Turn};

/// The service's clock may be behind ours.
const MARGIN: Duration = Duration::from_secs(1);
/// A timer stands still while the machine sleeps, so the clock is read again this often.
const WAKE: Duration = Duration::from_mins(1);

impl JobTask {
    /// Holds a round that would be sent into a limit which another job has met.
    pub(super) async fn hold_before(&self, round: &Round) -> Option<Event> {
        if self.jobs.limits.is_empty() {
            return None;
        }
        let limit = self.jobs.limits.of(&self.program()?)?;
        self.hold_for(round.clone(), limit).await
    }

    /// Holds the job if its turn has met a limit that will reset.
    pub(super) async fn hold_after(&self, round: &Round, turn: &Turn) -> Option<Event> {
        let End::Failed(failure) = turn.end.as_ref()? else {
            if !self.jobs.limits.is_empty() && turn.end == Some(End::Completed) {
                self.jobs.limits.lift(&self.program()?, turn.began_at);
            }
            return None;
        };
        let program = self.program().filter(|_| failure.is_passing_limit())?;
        let reset = turn.limit_resets_at?;
        // A service that goes on refusing after its reset is asked ever less often.
        let pause = MARGIN * 2u32.saturating_pow(round.limits_met()).min(1800);
        let limit = Limit::new(&program, (reset + MARGIN).max(time::now() + pause));
        self.jobs.limits.note(&limit);
        self.hold_for(round.after_limit(turn), limit).await
    }

    pub(super) async fn hold(&mut self, held: &Held) -> Event {
        let Held { round, limit: Limit { until, .. }, runtime } = held;
        let _runtime = self.services.pool.hold_of(runtime);
        if let Some(Launched { backend: Backend::Thread(thread), .. }) = &self.launched {
            self.reservation = Some(thread.reserve(&self.job.id));
        }
        let is_news = self.live.progress.borrow().state.resumes_at() != Some(*until);
        self.live.tell_of_limit(*until);
        if is_news {
            if let Some(turn) = self.launched.as_ref().map(|it| it.turn.borrow().clone()) {
                self.record_start(&turn).await;
            }
            self.transition(Transition::HeldUntil(*until), |_| ()).await;
            self.announce(*until);
        }
        let reset = async { while timeout(WAKE, time::sleep_until(*until)).await.is_err() {} };
        tokio::select! {
            biased;
            halt = self.services.driver.interruption(self.live.halted()) => return self.halted(round, halt),
            halt = self.thread_lost() => return Event::Concluded(Conclusion::TurnEnded { round: round.clone(), halt }),
            () = reset => {}
        }
        self.transition(Transition::Released, |_| ()).await;
        Event::Done
    }

    /// Returns when the job's thread has been released, which cancels the job, or when its runtime
    /// has ended.
    async fn thread_lost(&self) -> Option<Halt> {
        match self.launched.as_ref().map(|launched| &launched.backend) {
            Some(Backend::Sealed { runtime, .. }) => runtime.process.exited().await,
            Some(Backend::Thread(thread)) => {
                thread.closed().await;
                return thread.process.record.borrow().exit.is_none().then_some(Halt::Cancel);
            }
            Some(Backend::Detached) => {}
            Some(Backend::Exec) | None => pending().await,
        }
        None
    }

    /// `None` if the job is not to wait, or not for so long.
    async fn hold_for(&self, round: Round, limit: Limit) -> Option<Event> {
        let round = round.held_until(limit.until);
        let may_wait = self.job.options.on_rate_limit == OnRateLimit::Wait
            && round.held_for <= self.services.settings.max_rate_limit_wait;
        let program = self.program().filter(|_| may_wait)?;
        let turn = self.launched.as_ref().map(|launched| launched.turn.borrow().process.clone());
        let runtime = match turn.and_then(|process| self.services.pool.hold_of(&process)) {
            Some(runtime) => runtime,
            None => self.services.pool.hold(&self.job.origin.subject, &program).await.ok()?,
        };
        Some(Event::ToHold(Held { round, limit, runtime: runtime.process.id() }.into()))
    }

    fn program(&self) -> Option<Program> {
        let environment = self.environment.as_ref()?;
        Program::locate(&self.services.settings, environment, &self.job.workspace.path).ok()
    }

    /// Of a job's parts or attempts, only the first that is held says so.
    fn announce(&self, until: Timestamp) {
        let whole = live::whole_of(&self.services, &self.job).unwrap_or(self.live.clone());
        if whole.is_newly_held(until) {
            let (id, cwd) = (&whole.id, &self.job.workspace.path);
            let event = json!({"event": "job_held", "job_id": id, "resumes_at": until, "cwd": cwd});
            let text = format!("Job {id} waits until {until:.0} for a usage limit");
            self.services.notify(&text, cwd, event);
        }
    }
}
