//! The step `Working`.

use futures_util::FutureExt;
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout};

use super::{JobTask, Prompt};
use crate::error::{Error, Result};
use crate::jobs::backend::{Backend, Launched};
use crate::jobs::record::Job;
use crate::jobs::round::Round;
use crate::jobs::state::{State, Transition};
use crate::jobs::step::{Conclusion, Event};
use crate::turns::{End, Halt, INTERRUPT_GRACE, Turn};
use crate::{fault, time};

impl JobTask {
    pub(super) async fn work(&mut self, round: &Round) -> Event {
        let Some(mut launched) = self.launched.take() else {
            let error = Error::internal("The job's turn is not on record.");
            return Event::Concluded(Conclusion::NotStarted(error));
        };
        let event = match self.send_prompt(&mut launched, round).await {
            Ok(()) => self.follow(&mut launched, round).await,
            Err(error) => Event::Concluded(Conclusion::NotStarted(error)),
        };
        self.launched = Some(launched);
        event
    }

    /// Gives Codex the prompt, unless it has had it.
    async fn send_prompt(&mut self, launched: &mut Launched, round: &Round) -> Result<()> {
        let has_prompt = |turn: &Turn| turn.id().is_some() || turn.end.is_some();
        let turn = launched.turn.borrow().clone();
        if matches!(launched.backend, Backend::Exec) || has_prompt(&turn) {
            return Ok(());
        }
        match self.prompt_to_send(round).await {
            Ok(prompt) => {
                fault::point("turn committed").await;
                launched.backend.start(&self.services, &self.job, &turn, round, &prompt);
                Ok(())
            }
            // An earlier daemon may have sent it, and then the keeper has Codex's answer.
            Err(error) => {
                let answered = timeout(INTERRUPT_GRACE, launched.turn.wait_for(has_prompt)).await;
                if matches!(answered, Ok(Ok(_))) { Ok(()) } else { Err(error) }
            }
        }
    }

    async fn follow(&mut self, launched: &mut Launched, round: &Round) -> Event {
        self.prompt = Prompt::Sent;
        let (turn, halt) = self.await_end(launched).await;
        fault::point("turn ended").await;
        if turn.end.is_none() {
            return Event::Concluded(Conclusion::TurnEnded { round: round.clone(), halt });
        }
        let turn = self.with_typed_failure(turn).await;
        if turn.halt.or(halt).is_none()
            && let Some(hold) = self.hold_after(round, &turn).await
        {
            return hold;
        }
        if let Some(next) = round.next(self.job.kind, &turn) {
            return Event::AnotherRound(next);
        }
        let has_answered = turn.end == Some(End::Completed) && turn.halt.or(halt).is_none();
        if !has_answered || self.job.terms().is_none() {
            return Event::Done;
        }
        let is_queued = self.live.progress.borrow().state == State::Queued;
        if is_queued {
            self.record_start(&turn).await;
        }
        // If no patch can be made, the next step says so.
        self.propose(launched, round).await.map_or(Event::Done, |it| Event::ToCheck(it.into()))
    }

    /// Returns when the turn has ended, or when Codex has had its time to interrupt it. Also
    /// returns why the turn was told to stop, since a full disk can keep that out of its record.
    async fn await_end(&mut self, launched: &mut Launched) -> (Turn, Option<Halt>) {
        let services = self.services.clone();
        let live = self.live.clone();
        let limit =
            services.driver.limit(launched.turn.clone(), self.job.deadline(), live.halted());
        let mut limit = Box::pin(limit.fuse());
        let about = json!({"job_id": self.job.id});
        let mut asides = Box::pin(services.announce_asides(launched.turn.clone(), about));
        let mut halt = None;
        let mut give_up_at = None;
        let mut recorded_thread = None;
        loop {
            let turn = launched.turn.borrow_and_update().clone();
            if let Some(thread) = turn.thread.as_ref().filter(|_| self.writer.is_none()) {
                self.writer = self.writers().take(thread);
            }
            if turn.end.is_some() {
                return (turn, halt);
            }
            if recorded_thread.as_ref() != Some(&turn.thread) {
                recorded_thread = Some(turn.thread.clone());
                self.record_start(&turn).await;
            }
            live.tell_of(&turn);
            if turn.halt.or(halt).is_some() {
                give_up_at.get_or_insert(Instant::now() + INTERRUPT_GRACE);
            }
            tokio::select! {
                changed = launched.turn.changed() => if changed.is_err() { return (turn, halt) },
                why = &mut limit => {
                    halt = Some(why);
                    launched.backend.stop(&services, &self.job, why);
                }
                // A live thread's own task announces its asides.
                never = &mut asides, if self.job.setup.is_none() => never,
                () = time::if_some(give_up_at.map(sleep_until)) => return (turn, halt),
            }
        }
    }

    pub(super) async fn record_start(&self, turn: &Turn) {
        let thread = turn.thread.clone();
        let keep_thread = move |job: &mut Job| job.thread = thread.clone().or(job.thread.take());
        self.transition(Transition::Began(turn.began_at), keep_thread).await;
    }
}
