//! The task that takes one job through its steps, from the queue to its confirmed cleanup.

mod check;
mod clean_up;
mod compare;
mod conclude;
mod faults;
mod hold;
mod start;
mod work;

use std::future::pending;
use std::sync::Arc;

use tokio::task::JoinHandle;

use super::Jobs;
use super::backend::{Launched, Prepared};
use super::live::LiveJob;
use super::queue::Place;
use super::record::{Job, Unfinished};
use super::round::Round;
use super::state::Transition;
use super::step::{Conclusion, Event, Step};
use crate::driver::writers::{Writer, Writers};
use crate::driver::{Registration, Task};
use crate::environment::Environment;
use crate::error::{Error, Result};
use crate::fault;
use crate::services::Services;
use crate::settings::OnRateLimit;
use crate::threads::Reservation;
use crate::turns::Halt;

/// What the task holds while it goes from step to step. None of this survives a crash.
pub struct JobTask {
    jobs: Arc<Jobs>,
    services: Arc<Services>,
    live: Arc<LiveJob>,
    registration: Registration,
    /// The job as it was accepted.
    job: Job,
    prompt: Prompt,
    /// The caller's environment. After a crash it is `None` until the caller is back.
    environment: Option<Arc<Environment>>,
    place: Option<Place>,
    /// Keeps other work off the job's thread.
    writer: Option<Writer>,
    /// Keeps other turns off the job's live thread, from a hold until the next round.
    reservation: Option<Reservation>,
    launched: Option<Launched>,
    /// A backend that was still getting ready when the job was stopped.
    unwanted: Option<JoinHandle<Result<Prepared>>>,
    /// A delegate's follow-ups use the same worktree, one after another.
    has_worktree: bool,
    /// An earlier daemon accepted the job, and this one has not counted its own attempt yet.
    is_relaunch: bool,
    /// The job's turn can't be read, so nothing is known of its processes.
    is_lost: bool,
}

/// The caller's prompt.
enum Prompt {
    Unsent(String),
    /// Codex has it. It can have megabytes, and so is not kept.
    Sent,
    /// A review has found no changes, or the job only compares attempts.
    Nothing,
    /// Why Codex must not be given it.
    Withheld(Error),
}

impl From<Result<String>> for Prompt {
    fn from(stored: Result<String>) -> Self {
        match stored {
            Ok(text) if text.is_empty() => Self::Nothing,
            Ok(text) => Self::Unsent(text),
            Err(error) => Self::Withheld(error),
        }
    }
}

impl JobTask {
    /// Enters the job in the registry.
    pub fn new(
        jobs: &Arc<Jobs>,
        job: Job,
        prompt: Result<String>,
        environment: Option<Arc<Environment>>,
    ) -> Self {
        let services = jobs.services.clone();
        let live = Arc::new(LiveJob::new(&job, services.store.clone()));
        Self {
            jobs: jobs.clone(),
            registration: services.driver.registry.enter(job.id.clone(), live.clone()),
            services,
            live,
            job,
            prompt: prompt.into(),
            environment,
            place: None,
            writer: None,
            reservation: None,
            launched: None,
            unwanted: None,
            has_worktree: false,
            is_relaunch: false,
            is_lost: false,
        }
    }

    /// The task of a job that an earlier daemon left at the `stored` step. A job whose turn is on
    /// record takes its place and its thread again.
    pub fn resume(jobs: &Arc<Jobs>, job: Job, prompt: Result<String>, stored: Step) -> Task {
        let environment = jobs.services.callers.environment(&job.origin.connection);
        let mut task = Self::new(jobs, job, prompt, environment);
        task.is_relaunch = true;
        match Launched::find(&jobs.services, &jobs.threads, &task.job) {
            Ok(launched) => task.launched = launched,
            Err(error) => task.prompt = Prompt::Withheld(error),
        }
        task.is_lost = task.launched.is_none() && matches!(task.prompt, Prompt::Withheld(_));
        let has_ended = task.job.state.ended().is_some();
        let turn = task.launched.as_ref().map(|launched| launched.turn.borrow().clone());
        let step = stored.resume(has_ended, turn.as_ref().map(|turn| turn.kind.round()));
        let mut process = turn.as_ref().map(|turn| &turn.process);
        if let Step::Held(held) = &step {
            jobs.limits.note(&held.limit);
            process = Some(&held.runtime);
        }
        // A check or a later round needs an environment, and the job's caller may never come back.
        let may_go_on =
            task.job.terms().is_some() || task.job.options.on_rate_limit == OnRateLimit::Wait;
        if task.environment.is_none() && may_go_on && !has_ended {
            let codex = process.and_then(|id| jobs.services.supervisor.process(id));
            task.environment = codex.and_then(|codex| codex.environment()).map(Arc::new);
        }
        if let Some(turn) = &turn {
            task.has_worktree = true;
            task.place = step.holds_place().then(|| jobs.queue.occupy());
            task.writer = turn.thread.as_ref().and_then(|id| task.writers().take(id));
        }
        task.run(step)
    }

    pub fn run(self, first: Step) -> Task {
        let services = self.services.clone();
        let live = self.live.clone();
        Box::pin(async move {
            // One watch for the job's whole life, since it follows an editor that comes back.
            let watch = async {
                services.callers.abandoned(&live.origin).await;
                live.abandoned.cancel();
                pending().await
            };
            tokio::select! {
                () = self.take_steps(first) => {}
                () = watch => {}
            }
        })
    }

    /// The steps after the queue are boxed, so that a queued job holds no room for them.
    async fn take_steps(mut self, mut step: Step) {
        loop {
            let event = match &step {
                Step::Queued(round) => self.wait_in_line(round).await,
                Step::Starting(round) => Box::pin(self.start(round)).await,
                Step::Working(round) => Box::pin(self.work(round)).await,
                Step::Held(held) => Box::pin(self.hold(held)).await,
                Step::Checking(trial) => Box::pin(self.check(trial)).await,
                Step::Comparing => Box::pin(self.compare()).await,
                Step::Concluding(why) => Box::pin(self.conclude(why)).await,
                Step::CleaningUp => Box::pin(self.clean_up()).await,
                Step::Closed => break,
            };
            step = step.after(event);
            if !step.holds_place() {
                self.place = None;
            }
            if !matches!(step, Step::Queued(_) | Step::Starting(_)) {
                self.reservation = None;
            }
            if step.must_be_stored() {
                self.store(step.clone()).await;
            }
        }
        drop(self.registration);
        self.live.progress.send_modify(|progress| progress.is_closed = true);
    }

    async fn store(&self, step: Step) {
        let id = self.job.id.clone();
        let stored = self.services.store.insist(move |txn| {
            Unfinished::update(txn, &id, |unfinished| unfinished.step = step.clone())
        });
        self.log(stored.await);
        fault::point("step committed").await;
    }

    /// How a step ends that was stopped. A job that has had a turn keeps what that has done.
    fn halted(&self, round: &Round, halt: Halt) -> Event {
        Event::Concluded(match self.launched {
            Some(_) => Conclusion::TurnEnded { round: round.clone(), halt: Some(halt) },
            None => Conclusion::Halted(halt),
        })
    }

    /// Stores a change of the job's state, along with `more`, and then tells callers.
    async fn transition(
        &self,
        transition: Transition,
        more: impl Fn(&mut Job) + Send + Sync + 'static,
    ) {
        let id = self.job.id.clone();
        let stored = self.services.store.insist(move |txn| {
            Job::update(txn, &id, |job| {
                job.state = job.state.after(transition);
                more(job);
            })
        });
        self.log(stored.await);
        self.publish(transition);
    }

    /// Tells callers of a transition that is stored.
    fn publish(&self, transition: Transition) {
        self.live.progress.send_modify(|now| now.state = now.state.after(transition));
    }

    /// A live thread's own task holds its writer lock, so jobs there queue only among themselves.
    fn writers(&self) -> &Writers {
        match self.job.setup {
            Some(_) => &self.jobs.threads.job_turns,
            None => &self.services.writers,
        }
    }

    /// The caller's environment. After a crash this waits a moment for the caller to come back.
    async fn callers_environment(&self) -> Option<Arc<Environment>> {
        match &self.environment {
            Some(environment) => Some(environment.clone()),
            None => self.services.callers.await_return(&self.job.origin.connection).await,
        }
    }

    /// Any environment will do to run git.
    fn git_environment(&self) -> Arc<Environment> {
        self.environment.clone().unwrap_or_else(|| Environment::own().into())
    }

    fn log<T>(&self, stored: Result<T>) {
        if let Err(error) = stored {
            tracing::error!(job = %self.job.id, "{error}");
        }
    }
}
