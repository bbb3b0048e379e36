//! The steps `Queued` and `Starting`.

use super::Prompt;
use codexd_proto::replies::Code;
use tokio::time::sleep;

use super::JobTask;
use crate::codex::Program;
use crate::error::{Context, Error, Raise, Result};
use crate::fault;
use crate::jobs::backend::{Launched, Prepared};
use crate::jobs::record::{Job, Unfinished};
use crate::jobs::round::Round;
use crate::jobs::step::{Conclusion, Event};
use crate::turns::{Halt, INTERRUPT_GRACE};

/// A job that brings the daemon down as it starts must not do so for ever.
const MAX_RELAUNCHES: u32 = 5;

/// Why a job's first turn has not begun.
enum Unlaunched {
    Halted(Halt),
    Failed(Error),
}

impl From<Error> for Unlaunched {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl JobTask {
    pub(super) async fn wait_in_line(&mut self, round: &Round) -> Event {
        match &self.prompt {
            Prompt::Withheld(error) => {
                return Event::Concluded(Conclusion::NotStarted(error.clone()));
            }
            Prompt::Nothing if self.job.compares_attempts() => return Event::ToCompare,
            Prompt::Nothing => return Event::Concluded(Conclusion::NothingToAsk),
            Prompt::Unsent(_) | Prompt::Sent => {}
        }
        let services = self.services.clone();
        let live = self.live.clone();
        tokio::select! {
            biased;
            halt = services.driver.interruption(live.halted()) => self.halted(round, halt),
            event = self.take_place(round) => event,
        }
    }

    pub(super) async fn start(&mut self, round: &Round) -> Event {
        if let Some(hold) = self.hold_before(round).await {
            return hold;
        }
        let Some(Launched { turn, backend }) = &self.launched else {
            return match self.launch(round).await {
                Ok(()) => Event::Done,
                Err(Unlaunched::Halted(halt)) => Event::Concluded(Conclusion::Halted(halt)),
                Err(Unlaunched::Failed(error)) => Event::Concluded(Conclusion::NotStarted(error)),
            };
        };
        let environment = self.callers_environment();
        let next =
            backend.continue_with(&self.services, &self.job, turn.clone(), round, environment);
        match (next.await, &mut self.launched) {
            (Some(next), Some(launched)) => {
                launched.turn = next;
                Event::Done
            }
            _ => Event::Concluded(Conclusion::TurnEnded { round: round.clone(), halt: None }),
        }
    }

    /// The round's prompt. A later daemon first stores that it is about to send the caller's, and
    /// gives up after too many tries.
    pub(super) async fn prompt_to_send(&mut self, round: &Round) -> Result<String> {
        if let Some(prompt) = round.prompt() {
            return Ok(prompt);
        }
        let prompt = match &self.prompt {
            Prompt::Unsent(prompt) => prompt.clone(),
            Prompt::Withheld(error) => return Err(error.clone()),
            Prompt::Sent | Prompt::Nothing => {
                return Err(Error::internal("The job has no prompt."));
            }
        };
        if std::mem::take(&mut self.is_relaunch) {
            let id = self.job.id.clone();
            let counted = self.services.store.insist(move |txn| {
                Unfinished::update(txn, &id, |unfinished| {
                    unfinished.relaunches += 1;
                    unfinished.relaunches
                })
            });
            if counted.await? > Some(MAX_RELAUNCHES) {
                return Err(Code::JobFailed.error(format_args!(
                    "codexd went down each time it started this job, and gave it up after \
                     {MAX_RELAUNCHES} more tries. The cause may be in {}",
                    self.services.home.log().display()
                )));
            }
        }
        Ok(prompt)
    }

    async fn take_place(&mut self, round: &Round) -> Event {
        if self.environment.is_none() {
            self.live.tell("waiting for its caller to reconnect");
        }
        self.environment = self.callers_environment().await;
        if self.environment.is_none() {
            return Event::Concluded(match self.launched {
                Some(_) => Conclusion::TurnEnded { round: round.clone(), halt: None },
                None => Conclusion::NotStarted(caller_is_gone()),
            });
        }
        let Job { thread, workspace, origin, .. } = &self.job;
        if let Some(thread) = thread.as_ref().filter(|_| self.writer.is_none()) {
            let writer = self.writers().acquire(thread);
            self.writer = Some(self.live.wait_for("the thread's earlier job", writer).await);
        }
        let cleanup = self.services.supervisor.cleanup();
        while self.place.is_none() {
            let admitted = cleanup.admitted(&workspace.path, thread.as_ref());
            self.live.wait_for("pending cleanup", admitted).await;
            let place = self.jobs.queue.join(&origin.connection);
            let place = self.live.wait_for("a free place", place).await.ok();
            self.place = place.filter(|_| cleanup.admit(&workspace.path, thread.as_ref()).is_ok());
        }
        self.live.tell("starting Codex");
        Event::Done
    }

    /// Gets a backend ready, and puts the turn on record.
    async fn launch(&mut self, round: &Round) -> Result<(), Unlaunched> {
        let prompt = self.prompt_to_send(round).await?;
        self.has_worktree = true;
        let prepared = self.prepare().await?;
        fault::point("thread opened").await;
        let launched = prepared.launch(&self.services, &self.job, round, &prompt).await;
        self.launched = Some(launched?);
        Ok(())
    }

    async fn prepare(&mut self) -> Result<Prepared, Unlaunched> {
        let environment = self.environment.clone();
        let environment = environment.ok_or_else(caller_is_gone)?;
        let mut preparing = tokio::spawn({
            let jobs = self.jobs.clone();
            let job = self.job.clone();
            let environment = environment.clone();
            async move { Prepared::new(&jobs.services, &jobs.threads, &job, &environment).await }
        });
        let halt = tokio::select! {
            biased;
            halt = self.services.driver.interruption(self.live.halted()) => halt,
            prepared = &mut preparing => {
                return prepared.context("starting Codex").flatten().map_err(Unlaunched::Failed);
            }
            // Starting gets as much time as a turn that ignores its interrupt would.
            () = sleep(self.job.deadline() + INTERRUPT_GRACE) => Halt::Deadline,
        };
        self.unwanted = Some(preparing);
        // The next job is not to wait for the same Codex.
        if halt == Halt::Deadline
            && let Ok(program) =
                Program::locate(&self.services.settings, &environment, &self.job.workspace.path)
        {
            self.services.pool.drain_if_silent(&self.job.origin.subject, &program).await;
        }
        Err(Unlaunched::Halted(halt))
    }
}

fn caller_is_gone() -> Error {
    Code::JobFailed.error(
        "codexd went down before the job started, and its caller, whose environment it needs, did \
         not come back. Nothing ran, so it can simply be asked again",
    )
}
