//! The task that takes one job from the queue to its confirmed cleanup.
//!
//! A new daemon runs it again for every unfinished job. It skips the steps that are on record.

mod finish;
mod second_look;

use std::future::pending;
use std::sync::Arc;

use codexd_proto::replies::{CleanupMethod, Code};
use futures_util::FutureExt;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::launch::{self, Launched, Prepared};
use super::outcome::Outcome;
use super::queue::Place;
use super::record::{JOBS, Job, UNFINISHED};
use super::state::Event;
use super::{Jobs, Live, Stage, WAITING, isolated};
use crate::driver::writers::Writer;
use crate::environment::Environment;
use crate::error::{Error, Raise, Result};
use crate::services::Services;
use crate::store::Read;
use crate::threads::ThreadInUse;
use crate::time::if_some;
use crate::turns::{self, Halt, INTERRUPT_GRACE, TURNS, Turn, events};
use crate::{fault, text};

pub struct Run {
    pub jobs: Arc<Jobs>,
    pub live: Arc<Live>,
    pub job: Job,
    /// Or the reason why Codex is not to be given it.
    pub prompt: Result<String>,
    /// Missing after a crash, until the caller is back.
    pub environment: Option<Arc<Environment>>,
    pub place: Option<Place>,
    pub writer: Option<Writer>,
    /// A delegate's follow-ups use the same one, each in its turn.
    pub has_worktree: bool,
    /// An earlier daemon accepted the job, and this one has not counted its own attempt yet.
    pub is_relaunch: bool,
    /// Its turn can't be read, so nothing is known of its processes.
    pub is_lost: bool,
}

/// A job that brings the daemon down as it starts must not do so for ever.
const MAX_RELAUNCHES: u32 = 5;

impl Run {
    pub fn lose_track(&mut self, cause: Error) {
        self.prompt = Err(cause);
        self.is_lost = true;
    }

    pub async fn run(self, launched: Option<Launched>) {
        let (services, live, origin) =
            (self.jobs.services.clone(), self.live.clone(), self.job.origin.clone());
        // One watch for the job's whole life, since it follows an editor that comes back.
        let watch = async {
            services.callers.abandoned(&origin).await;
            live.abandoned.cancel();
            pending().await
        };
        tokio::select! {
            () = self.see_through(launched) => {}
            () = watch => {}
        }
    }

    /// The steps after the queue are boxed, so that a job in it does not hold room for them.
    async fn see_through(mut self, mut launched: Option<Launched>) {
        self.has_worktree = launched.is_some();
        let is_new = launched.is_none() && self.job.state.ended().is_none();
        if is_new && let Err(error) = self.prompt.clone() {
            Box::pin(self.finish(Outcome::unstarted(&self.job, error), None)).await;
        } else if is_new && self.prompt.as_ref().is_ok_and(String::is_empty) {
            Box::pin(self.finish(Outcome::unasked(&self.job), None)).await;
        } else if is_new {
            let (jobs, live) = (self.jobs.clone(), self.live.clone());
            let admitted = tokio::select! {
                biased;
                halt = live.halted(&jobs.services, pending()) => Err(halt),
                admitted = self.wait_in_line() => Ok(admitted),
            };
            launched = Box::pin(self.launch(admitted)).await;
        }
        Box::pin(self.conclude(launched)).await;
    }

    async fn conclude(mut self, launched: Option<Launched>) {
        let mut method =
            if self.is_lost { CleanupMethod::Forgotten } else { CleanupMethod::NeverStarted };
        if let Some(mut launched) = launched {
            if self.job.state.ended().is_none() {
                let outcome = self.follow(&mut launched).await;
                self.finish(outcome, Some(&launched)).await;
            }
            method = self.clean_up(launched).await;
        }
        if let Some(delegation) = self.job.delegation.as_ref().filter(|_| self.has_worktree) {
            self.log(
                delegation.release(self.services(), &self.environment(), method.confirms()).await,
            );
        }
        for part in &self.job.parts {
            self.jobs.reached(part, Stage::Closed).await;
        }
        fault::point("cleaned up").await;
        let (id, parts) = (self.job.id.clone(), self.job.parts.clone());
        let closed = self.services().store.insist(move |txn| {
            let mut method = method;
            for part in parts.iter().filter_map(|part| txn.get(JOBS, part).ok()?) {
                method = part.cleanup.filter(|theirs| !theirs.confirms()).unwrap_or(method);
                part.delete(txn)?;
            }
            if !Job::update(txn, &id, |job| job.cleanup = Some(method))? {
                events::remove(txn, &id)?;
            }
            txn.remove(TURNS, &id)?;
            txn.remove(UNFINISHED, &id)
        });
        self.log(closed.await);
        self.jobs.live.lock().remove(&self.job.id);
        self.live.advance(Stage::Closed);
    }

    /// Nothing if the job ended first.
    async fn launch(
        &mut self,
        admitted: Result<Result<Arc<Environment>>, Halt>,
    ) -> Option<Launched> {
        let (jobs, live, job) = (self.jobs.clone(), self.live.clone(), self.job.clone());
        let ready = match admitted {
            Ok(Ok(environment)) => Ok(self.prompt_to_send().await.map(|it| (it, environment))),
            Ok(Err(error)) => Ok(Err(error)),
            Err(halt) => Err(halt),
        };
        let outcome = match ready {
            Err(halt) => Outcome::halted(&job, halt),
            Ok(Err(error)) => Outcome::unstarted(&job, error),
            Ok(Ok((prompt, environment))) => {
                self.has_worktree = true;
                let mut preparing = Box::pin(Prepared::new(&jobs, &job, &environment));
                // As long as a turn that ignores its interrupt would get.
                let overdue = sleep(job.deadline() + INTERRUPT_GRACE);
                let prepared = tokio::select! {
                    biased;
                    halt = live.halted(&jobs.services, overdue) => {
                        if halt == Halt::Deadline {
                            launch::drain_if_silent(&jobs.services, &job, &environment).await;
                        }
                        self.finish(Outcome::halted(&job, halt), None).await;
                        // A thread that opens late must not stay loaded.
                        preparing.await.ok()?.discard(&job).await;
                        return None;
                    }
                    prepared = &mut preparing => prepared,
                };
                fault::point("thread opened").await;
                match async { prepared?.launch(&jobs, &job, &prompt).await }.await {
                    Ok(launched) => return Some(launched),
                    Err(error) => Outcome::unstarted(&job, error),
                }
            }
        };
        self.finish(outcome, None).await;
        None
    }

    /// A later daemon stores that it is about to try, and gives up after too many tries.
    async fn prompt_to_send(&mut self) -> Result<String> {
        if std::mem::take(&mut self.is_relaunch) && self.prompt.is_ok() {
            let id = self.job.id.clone();
            let counted = self.services().store.insist(move |txn| {
                let Some(mut unfinished) = txn.get(UNFINISHED, &id)? else { return Ok(0) };
                unfinished.relaunches += 1;
                txn.put(UNFINISHED, &id, &unfinished).map(|()| unfinished.relaunches)
            });
            if counted.await? > MAX_RELAUNCHES {
                return Err(Code::JobFailed.error(format_args!(
                    "codexd went down each time it started this job, and gave it up after \
                     {MAX_RELAUNCHES} more tries. The cause may be in {}",
                    self.services().home.log().display()
                )));
            }
        }
        self.prompt.clone()
    }

    /// Gives Codex the prompt, unless it has had it.
    async fn start(&mut self, launched: &mut Launched) -> Result<()> {
        let has_it = |turn: &Turn| turn.id.is_some() || turn.end.is_some();
        let turn = launched.turn.borrow().clone();
        if self.job.runs_in_exec(Some(&turn)) || has_it(&turn) {
            return Ok(());
        }
        if let Some(retry) = turn.retries.last() {
            launched.start(&self.job, retry.prompt());
            return Ok(());
        }
        match self.prompt_to_send().await {
            Ok(prompt) => {
                fault::point("turn committed").await;
                launched.start(&self.job, &prompt);
            }
            // An earlier daemon may have sent it, and then the keeper has Codex's answer.
            Err(error) => match timeout(INTERRUPT_GRACE, launched.turn.wait_for(has_it)).await {
                Ok(Ok(_)) => {}
                _ => return Err(error),
            },
        }
        Ok(())
    }

    async fn wait_in_line(&mut self) -> Result<Arc<Environment>> {
        let (services, job) = (&self.jobs.services, &self.job);
        if self.environment.is_none() {
            self.live.tell("waiting for its caller to reconnect");
            self.environment = services.callers.await_return(&job.origin.connection).await;
        }
        let environment = self.environment.clone().ok_or_else(|| {
            Code::JobFailed.error(
                "codexd went down before the job started, and its caller, whose environment it \
                 needs, did not come back. Nothing ran, so it can simply be asked again",
            )
        })?;
        if let Some(thread) = &job.thread {
            let writer = self.jobs.writers(job).acquire(thread);
            self.writer = Some(self.live.queue_for("the thread's earlier job", writer).await);
        }
        let (cleanup, cwd) = (services.supervisor.cleanup(), &job.workspace.path);
        while self.place.is_none() {
            self.live
                .queue_for("pending cleanup", cleanup.admitted(cwd, job.thread.as_ref()))
                .await;
            let place = self
                .live
                .queue_for("a free place", self.jobs.queue.join(&job.origin.connection))
                .await;
            self.place = place.ok().filter(|_| cleanup.admit(cwd, job.thread.as_ref()).is_ok());
        }
        self.live.tell("starting Codex");
        Ok(environment)
    }

    async fn follow(&mut self, launched: &mut Launched) -> Outcome {
        let mut turn = loop {
            if let Err(error) = self.start(launched).await {
                return Outcome::unstarted(&self.job, error);
            }
            self.prompt = Ok(String::new());
            let turn = self.await_end(launched).await;
            fault::point("turn ended").await;
            if !Box::pin(self.retry(launched, &turn)).await {
                break turn;
            }
        };
        turn.fall_back();
        let (services, job) = (self.services(), &self.job);
        if let Some(environment) =
            self.environment.as_ref().filter(|_| job.runs_in_exec(Some(&turn)))
        {
            let _ =
                timeout(INTERRUPT_GRACE, isolated::type_failure(services, &mut turn, environment))
                    .await;
        }
        let login_fault = timeout(INTERRUPT_GRACE, self.login_fault(&turn)).await.ok().flatten();
        let fault = login_fault.or(self.sandbox_fault(launched, &turn).await);
        let quota = services.supervisor.quota(&turn.claimant);
        Outcome::of_turn(job, &turn, fault, quota, &services.store)
    }

    /// The turn when it has ended, or when Codex has had its time to interrupt it.
    async fn await_end(&mut self, launched: &mut Launched) -> Turn {
        let (jobs, live, job) = (self.jobs.clone(), self.live.clone(), self.job.clone());
        let overdue = turns::overdue(launched.turn.clone(), job.deadline());
        let mut halted = Box::pin(live.halted(&jobs.services, overdue).fuse());
        let about = json!({"job_id": job.id});
        let mut asides = Box::pin(jobs.services.announce_asides(launched.turn.clone(), about));
        let (mut halt, mut give_up_at, mut recorded) = (None, None, None);
        let mut turn = loop {
            let turn = launched.turn.borrow_and_update().clone();
            if let Some(thread) = turn.thread.as_ref().filter(|_| self.writer.is_none()) {
                self.writer = jobs.writers(&job).take(thread);
            }
            if turn.end.is_some() {
                break turn;
            }
            if recorded.as_ref() != Some(&turn.thread) {
                recorded = Some(turn.thread.clone());
                self.record_start(&turn).await;
            }
            live.tell(&activity(&turn));
            if turn.halt.or(halt).is_some() {
                give_up_at.get_or_insert(Instant::now() + INTERRUPT_GRACE);
            }
            tokio::select! {
                changed = launched.turn.changed() => if changed.is_err() { break turn },
                why = &mut halted => {
                    halt = Some(why);
                    launched.process.iter().for_each(|process| process.halt(&job.id, why));
                }
                never = &mut asides, if job.setup.is_none() => never,
                () = if_some(give_up_at.map(sleep_until)) => break turn,
            }
        };
        if turn.end.is_none() {
            // Also where the wish to stop could not be stored.
            turn.halt = turn.halt.or(halt);
        }
        turn
    }

    async fn record_start(&mut self, turn: &Turn) {
        let (id, thread, began_at) = (self.job.id.clone(), turn.thread.clone(), turn.began_at);
        let recorded = self.services().store.insist(move |txn| {
            Job::update(txn, &id, |job| {
                job.state = job.state.after(Event::Began(began_at));
                job.thread = thread.clone().or(job.thread.take());
            })
        });
        self.log(recorded.await);
        self.live.advance(Stage::Running);
    }

    async fn clean_up(
        &mut self,
        Launched { mut turn, process, hold, thread, .. }: Launched,
    ) -> CleanupMethod {
        let (pool, ended) = (self.services().pool.clone(), turn.borrow().clone());
        let method = match (hold, thread.map(ThreadInUse::end)) {
            (Some(hold), _) => {
                let (runtime, job) = (hold.process.id(), &self.job);
                let start_ahead = || {
                    pool.start_ahead(&runtime, &job.workspace.path, job.options.model.as_deref())
                };
                // Unloading can take half a second. Of jobs that end together, the last one acts.
                start_ahead();
                let method = pool.clean_up(hold, turn).await;
                start_ahead();
                method
            }
            (None, Some(thread)) if ended.halt.is_some() || ended.termination.is_some() => {
                thread.release().await
            }
            (None, Some(thread)) => {
                // A command that a finished turn leaves running may be wanted by the next one.
                self.writer = None;
                let stop_helpers = async {
                    self.live.cancel.cancelled().await;
                    thread.process.halt(&self.job.id, Halt::Cancel);
                    pending().await
                };
                tokio::select! {
                    method = thread.without_commands(ended.may_have_left_processes()) => method,
                    never = stop_helpers => never,
                }
            }
            // Its thread has been released, which ends with confirmed cleanup.
            (None, None) if self.job.setup.is_some() && ended.termination.is_none() => {
                CleanupMethod::Attribution
            }
            (None, None) => turns::cleaned(&mut turn).await,
        };
        if let Some(process) = process {
            process.unfollow(&self.job.id).await;
        }
        method
    }

    /// For git, which any will do for.
    fn environment(&self) -> Arc<Environment> {
        self.environment.clone().unwrap_or_else(|| Environment::own().into())
    }

    fn services(&self) -> &Services {
        &self.jobs.services
    }

    fn log<T>(&self, stored: Result<T>) {
        if let Err(error) = stored {
            tracing::error!(job = %self.job.id, "{error}");
        }
    }
}

/// With the latest aside, for clients that show only progress.
fn activity(turn: &Turn) -> String {
    match turn.asides.last() {
        _ if !turn.pending.is_empty() => WAITING.to_owned(),
        Some(aside) => format!("{}; it said: {}", turn.activity, text::preview(&aside.text, 200)),
        None => turn.activity.clone(),
    }
}

impl Live {
    /// Returns when the job must stop, and why.
    async fn halted(&self, services: &Services, overdue: impl Future<Output = ()>) -> Halt {
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => Halt::Cancel,
            halt = services.limit(self.abandoned.cancelled(), overdue) => halt,
        }
    }

    /// Says what the job is waiting for, if it has to wait at all.
    async fn queue_for<T>(&self, what: &str, wait: impl Future<Output = T>) -> T {
        tokio::pin!(wait);
        if let Some(ready) = (&mut wait).now_or_never() {
            return ready;
        }
        self.tell(&format!("waiting for {what}"));
        self.advance(Stage::Queued);
        wait.await
    }
}
