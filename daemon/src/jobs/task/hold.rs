//! The step `Held`, and the two ways into it.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time::timeout;

use super::JobTask;
use crate::codex::{Program, quota};
use crate::jobs::limits::Limit;
use crate::jobs::round::Round;
use crate::jobs::state::Transition;
use crate::jobs::step::{Event, Held};
use crate::settings::OnRateLimit;
use crate::time;
use crate::turns::{End, Turn};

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
        let End::Failed(failure) = turn.end.as_ref()? else { return None };
        let program = self.program().filter(|_| failure.is_passing_limit())?;
        let reset = quota::spent_until(&self.services.supervisor.quota(&turn.claimant)?)?;
        // A service that goes on refusing after its reset is asked ever less often.
        let pause = MARGIN * 2u32.saturating_pow(round.limits_met()).min(1800);
        let limit = Limit::new(&program, (reset + MARGIN).max(time::now() + pause));
        self.jobs.limits.note(&limit);
        self.hold_for(round.after_limit(turn), limit).await
    }

    pub(super) async fn hold(&mut self, held: &Held) -> Event {
        let Held { round, limit: Limit { until, .. }, runtime } = held;
        let _runtime = self.services.pool.hold_of(runtime);
        let is_news = self.live.progress.borrow().state.resumes_at() != Some(*until);
        if is_news {
            if let Some(turn) = self.launched.as_ref().map(|it| it.turn.borrow().clone()) {
                self.record_start(&turn).await;
            }
            self.transition(Transition::HeldUntil(*until), |_| ()).await;
            self.announce(*until);
        }
        self.live.tell_of_limit(*until);
        let reset = async { while timeout(WAKE, time::sleep_until(*until)).await.is_err() {} };
        tokio::select! {
            biased;
            halt = self.services.driver.interruption(self.live.halted()) => return self.halted(round, halt),
            () = reset => {}
        }
        self.transition(Transition::Released, |_| ()).await;
        Event::Done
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

    fn announce(&self, until: Timestamp) {
        if !self.job.is_part {
            let (id, cwd) = (&self.job.id, &self.job.workspace.path);
            let event = json!({"event": "job_held", "job_id": id, "resumes_at": until, "cwd": cwd});
            self.services.notify(
                &format!("Job {id} waits until {until:.0} for a usage limit"),
                cwd,
                event,
            );
        }
    }
}
