//! Jobs: durable work on a sealed thread, from acceptance to expiry.

pub mod answer;
pub mod delegate;
pub mod filters;
mod isolated;
mod launch;
mod offer;
pub mod outcome;
pub mod page;
mod queue;
pub mod record;
pub mod review;
mod run;
pub mod salvage;
pub mod state;

use std::collections::HashMap;
use std::sync::Arc;

use codexd_proto::ids::{RequestId, Subject, WorkId};
use codexd_proto::replies::Code;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::launch::Launched;
pub use self::offer::Offer;
use self::queue::Queue;
use self::record::{JOBS, Job, UNFINISHED, Unfinished};
use self::run::Run;
use crate::access::callers::Viewer;
use crate::codex::{Program, rpc};
use crate::driver::footprint::Footprint;
use crate::driver::writers::Writers;
use crate::environment::Environment;
use crate::error::{Error, Raise, Result};
use crate::fault;
use crate::locks::Locks;
use crate::records::receipts::TOMBSTONES;
use crate::services::Services;
use crate::store::Read;
use crate::threads::Threads;
use crate::turns::Turn;

/// The activity of a job that needs an answer.
pub const WAITING: &str = "waiting for an answer (see `codexctl approvals`)";

pub struct Jobs {
    services: Arc<Services>,
    threads: Arc<Threads>,
    queue: Queue,
    live: Mutex<HashMap<WorkId, Arc<Live>>>,
    /// Held from the look for an earlier job with an id to the commit of a new one.
    accepting: Locks<WorkId>,
    /// Held from a count of the jobs until new ones are part of it.
    counting: Mutex<()>,
}

/// What callers share with the task of an unfinished job. Its facts are in the store.
struct Live {
    subject: Subject,
    progress: watch::Sender<Progress>,
    cancel: CancellationToken,
    /// The disconnect policy has given up on the job's editor.
    abandoned: CancellationToken,
}

#[derive(Clone, Default)]
pub struct Progress {
    pub stage: Stage,
    pub activity: String,
}

/// How far a job's task has come. Each stage is reached after its commit.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Stage {
    #[default]
    Accepted,
    /// It has had to wait for something.
    Queued,
    Running,
    Ended,
    /// Its cleanup is over too.
    Closed,
}

impl Live {
    fn advance(&self, stage: Stage) {
        self.progress.send_modify(|progress| progress.stage = stage);
    }

    fn tell(&self, activity: &str) {
        self.progress.send_if_modified(|progress| {
            activity != std::mem::replace(&mut progress.activity, activity.to_owned())
        });
    }
}

pub enum Accepted {
    New,
    /// The same call has been made before.
    Again,
}

impl Jobs {
    /// Takes up every job that an earlier daemon left unfinished.
    pub fn recover(services: Arc<Services>, threads: Arc<Threads>) -> Result<Arc<Self>> {
        let (queue, snapshot) =
            (Queue::new(services.settings.max_running_jobs.get()), services.store.read()?);
        let jobs = Arc::new(Self {
            services,
            threads,
            queue,
            live: Mutex::default(),
            accepting: Default::default(),
            counting: Mutex::default(),
        });
        let readable = |(id, record): (String, Result<Unfinished>)| match record {
            Ok(Unfinished { job, is_lost: true, .. }) => Some((job, Err(salvage::lost()))),
            Ok(Unfinished { job, prompt, .. }) => Some((job, Ok(prompt))),
            Err(error) => Some((snapshot.get(JOBS, id).ok()??, Err(error))),
        };
        let mut unfinished: Vec<_> =
            snapshot.entries(UNFINISHED)?.into_iter().filter_map(readable).collect();
        unfinished.sort_by_key(|(job, _)| job.created_at);
        let mut runs = Vec::new();
        for (mut job, prompt) in unfinished {
            let consumed =
                job.state.after(state::Event::Ended(job.created_at, state::Ending::Answered));
            job.state =
                snapshot.get(JOBS, &job.id).ok().flatten().map_or(consumed, |job| job.state);
            let environment = jobs.services.callers.environment(&job.origin.connection);
            let mut run = jobs.enter(job, prompt, environment);
            run.is_relaunch = true;
            let launched = Launched::find(&jobs, &run.job).unwrap_or_else(|error| {
                run.lose_track(error);
                None
            });
            run.is_lost |= launched.is_none() && run.prompt.is_err();
            if run.job.state.ended().is_some() {
                run.live.advance(Stage::Ended);
            }
            if let Some(launched) = &launched {
                run.place = run.job.state.ended().is_none().then(|| jobs.queue.occupy());
                run.writer = launched
                    .turn
                    .borrow()
                    .thread
                    .as_ref()
                    .and_then(|id| jobs.writers(&run.job).take(id));
            }
            runs.push(run.run(launched));
        }
        // Only now that the running jobs hold their places and threads.
        runs.into_iter().for_each(|run| jobs.services.activity.spawn(run));
        Ok(jobs)
    }

    /// Returns once the job is on disk.
    pub async fn accept(
        self: &Arc<Self>,
        offer: Offer,
        environment: Arc<Environment>,
    ) -> Result<Accepted> {
        let job = offer.job();
        let _accepting = self.accepting.of(&job.id).lock_owned().await;
        if self.is_repeat(job)? {
            return Ok(Accepted::Again);
        }
        let (services, settings) = (&self.services, &self.services.settings);
        job.claimant(
            &services.store,
            &Program::locate(settings, &environment, &job.workspace.path)?,
        )?;
        services.supervisor.cleanup().admit(&job.workspace.path, job.thread.as_ref())?;
        let runs = self.take_in(&offer, &environment)?;
        fault::point("job offered").await;
        let settings = settings.clone();
        // The offer comes back, to be dropped only after the commit.
        let stored =
            services.store.write(move |txn| offer.save(txn, &settings).map(|()| offer)).await;
        stored.inspect_err(|_| {
            runs.iter().for_each(|run| _ = self.live.lock().remove(&run.job.id))
        })?;
        fault::point("job committed").await;
        runs.into_iter().for_each(|run| services.activity.spawn(run.run(None)));
        Ok(Accepted::New)
    }

    /// Gives the offer's jobs their places in the count, if it has room for them.
    fn take_in(
        self: &Arc<Self>,
        offer: &Offer,
        environment: &Arc<Environment>,
    ) -> Result<Vec<Run>> {
        let (_counting, settings) = (self.counting.lock(), &self.services.settings);
        let (running, queued) = self.load(Viewer::Owner);
        let room = settings.max_running_jobs.get().saturating_add(settings.max_queued_jobs.get());
        if running + queued + offer.jobs.len() > room {
            let message = "The queue is full. Wait for some jobs, or cancel them.";
            return Err(Code::QueueFull
                .error(message)
                .repair("codex_job_list", json!({"status": "queued"})));
        }
        let enter = |Unfinished { job, prompt, .. }: &Unfinished| {
            self.enter(job.clone(), Ok(prompt.clone()), Some(environment.clone()))
        };
        Ok(offer.jobs.iter().map(enter).collect())
    }

    /// Whether this very job was accepted before. Fails if its id was used otherwise.
    pub fn is_repeat(&self, job: &Job) -> Result<bool> {
        let snapshot = self.services.store.read()?;
        let stored = snapshot.get(JOBS, &job.id)?.map(|earlier| earlier.arguments);
        match (stored, snapshot.get(TOMBSTONES, &job.id)?) {
            (None, None) => Ok(false),
            (Some(arguments), _) if arguments == job.arguments => Ok(true),
            (None, Some(arguments)) if arguments == job.arguments => Err(Code::IdempotencyResultUnavailable
                .error("This job has run, and its result was consumed or has expired. Use a new key to run it again.")),
            _ => Err(Code::IdempotencyConflict.error("That idempotency_key was used with other arguments. Use a new key.")),
        }
    }

    /// Changes while the job's task lives. Afterwards the stage is `Closed`.
    pub fn progress(&self, id: &WorkId) -> watch::Receiver<Progress> {
        let closed = || watch::channel(Progress { stage: Stage::Closed, ..Progress::default() }).1;
        self.live.lock().get(id).map_or_else(closed, |live| live.progress.subscribe())
    }

    async fn reached(&self, id: &WorkId, stage: Stage) {
        let _ = self.progress(id).wait_for(|progress| progress.stage >= stage).await;
    }

    pub fn cancel(&self, id: &WorkId) {
        let parts = self
            .services
            .store
            .get(JOBS, id)
            .ok()
            .flatten()
            .map(|job| job.parts)
            .unwrap_or_default();
        for id in parts.iter().chain([id]) {
            self.live.lock().get(id).inspect(|live| live.cancel.cancel());
        }
    }

    /// Adds a message to a job's turn, once for each request. False if the turn ended first.
    pub async fn steer(&self, job: &Job, request: &RequestId, message: &str) -> Result<bool> {
        let Some(Launched { mut turn, process: Some(process), .. }) = Launched::find(self, job)?
        else {
            return Ok(false);
        };
        let begun = turn.wait_for(|turn| turn.running_id.is_some() || turn.end.is_some()).await;
        let params = begun.ok().filter(|turn| turn.end.is_none() && turn.halt.is_none()).map(|turn| {
            json!({"threadId": turn.thread, "expectedTurnId": turn.running_id, "input": rpc::input(message)})
        });
        let key = request.as_ref();
        let answered = |turn: &Turn| turn.reply(key).cloned();
        if let Some(params) = params {
            process.request_once(&job.id, key, "turn/steer", params);
            let _ =
                turn.wait_for(|turn| answered(turn).is_some() || turn.termination.is_some()).await;
        }
        let answer = answered(&turn.borrow());
        match answer.map(|reply| reply.map_err(Error::from)) {
            Some(Ok(_)) => Ok(true),
            Some(Err(error)) if error.code == Code::InputTooLarge => Err(error),
            Some(Err(_)) | None => Ok(false),
        }
    }

    /// How many jobs run, and how many wait to.
    pub fn load(&self, viewer: Viewer) -> (usize, usize) {
        let stages: Vec<_> = self
            .live
            .lock()
            .values()
            .filter(|live| viewer.sees(&live.subject))
            .map(|live| live.progress.borrow().stage)
            .collect();
        let count = |wanted: fn(&&Stage) -> bool| stages.iter().filter(wanted).count();
        (count(|stage| **stage == Stage::Running), count(|stage| **stage < Stage::Running))
    }

    pub fn footprints(&self) -> Vec<Footprint> {
        let jobs = self
            .unfinished()
            .into_iter()
            .filter_map(|id| self.services.store.get(JOBS, id).ok()?);
        let footprint = |job: Job| Footprint {
            subject: job.origin.subject,
            thread: job.thread,
            cwd: Some(job.workspace.path),
            writes: job.setup.map(|setup| setup.writes()).unwrap_or_default(),
        };
        jobs.filter(|job| job.state.ended().is_none()).map(footprint).collect()
    }

    pub fn unfinished(&self) -> Vec<WorkId> {
        self.live.lock().keys().cloned().collect()
    }

    /// A live thread's own writer is its steward, so there jobs only take turns among themselves.
    fn writers(&self, job: &Job) -> &Writers {
        if job.setup.is_some() { &self.threads.job_turns } else { &self.services.writers }
    }

    fn enter(
        self: &Arc<Self>,
        job: Job,
        prompt: Result<String>,
        environment: Option<Arc<Environment>>,
    ) -> Run {
        let live = Arc::new(Live {
            subject: job.origin.subject.clone(),
            progress: watch::Sender::default(),
            cancel: CancellationToken::new(),
            abandoned: CancellationToken::new(),
        });
        self.live.lock().insert(job.id.clone(), live.clone());
        Run {
            jobs: self.clone(),
            live,
            job,
            prompt,
            environment,
            place: None,
            writer: None,
            has_worktree: false,
            is_relaunch: false,
            is_lost: false,
        }
    }
}
