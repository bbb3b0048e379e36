//! Jobs: durable work that ends with a result, from acceptance to expiry.

pub mod answer;
mod backend;
pub mod conversation;
pub mod delegate;
mod filters;
mod limits;
pub mod listing;
pub mod live;
mod offer;
pub mod outcome;
mod queue;
pub mod record;
pub mod reply;
pub mod result;
pub mod review;
mod round;
pub mod salvage;
mod state;
pub mod status;
mod step;
pub mod submit;
mod task;
pub mod wait;

use std::sync::Arc;

use codexd_proto::ids::WorkId;
use codexd_proto::replies::Code;
use parking_lot::Mutex;
use serde_json::json;

use self::limits::Limits;
pub use self::offer::Offer;
use self::queue::Queue;
use self::record::{JOBS, Job, UNFINISHED, Unfinished};
use self::state::{State, Transition};
use self::step::Step;
use self::task::JobTask;
use crate::codex::Program;
use crate::driver::{Recover, Task};
use crate::environment::Environment;
use crate::error::{Raise, Result};
use crate::fault;
use crate::locks::Locks;
use crate::policy::callers::Viewer;
use crate::records::receipts::TOMBSTONES;
use crate::services::Services;
use crate::store::Read;
use crate::threads::Threads;
use crate::turns::Ending;

pub struct Jobs {
    services: Arc<Services>,
    threads: Arc<Threads>,
    queue: Queue,
    limits: Limits,
    /// Held from the look for an earlier job with an id to the commit of a new one.
    accepting: Locks<WorkId>,
    /// Held from a count of the jobs until new ones are part of it.
    counting: Mutex<()>,
}

#[derive(PartialEq)]
enum Accepted {
    New,
    /// The same call has been made before.
    Again,
}

impl Recover for Jobs {
    fn unfinished(self: Arc<Self>) -> Result<Vec<Task>> {
        let snapshot = self.services.store.read()?;
        let readable = |(id, record): (String, Result<Unfinished>)| match record {
            Ok(it) if it.is_lost => Some((it.job, Err(salvage::lost()), Step::default())),
            Ok(it) => Some((it.job, Ok(it.prompt), it.step)),
            Err(error) => Some((snapshot.get(JOBS, id).ok()??, Err(error), Step::default())),
        };
        let mut unfinished: Vec<_> =
            snapshot.entries(UNFINISHED)?.into_iter().filter_map(readable).collect();
        unfinished.sort_by_key(|(job, ..)| job.created_at);
        let resume = |(mut job, prompt, step): (Job, _, _)| {
            // A job whose record has gone was consumed before its cleanup was over.
            let consumed = State::Queued.after(Transition::Ended(job.created_at, Ending::Answered));
            job.state = snapshot.get(JOBS, &job.id).ok().flatten().map_or(consumed, |it| it.state);
            JobTask::resume(&self, job, prompt, step)
        };
        Ok(unfinished.into_iter().map(resume).collect())
    }
}

impl Jobs {
    pub fn new(services: Arc<Services>, threads: Arc<Threads>) -> Arc<Self> {
        let queue = Queue::new(services.settings.max_running_jobs.get());
        let accepting = Locks::default();
        Arc::new(Self {
            services,
            threads,
            queue,
            limits: Limits::default(),
            accepting,
            counting: Mutex::default(),
        })
    }

    /// Returns once the job is on disk.
    async fn accept(
        self: &Arc<Self>,
        offer: Offer,
        environment: &Arc<Environment>,
    ) -> Result<Accepted> {
        let services = &self.services;
        let job = offer.job();
        let _accepting = self.accepting.of(&job.id).lock_owned().await;
        if self.is_repeat(job)? {
            return Ok(Accepted::Again);
        }
        let program = Program::locate(&services.settings, environment, &job.workspace.path)?;
        job.claimant(&services.store, &program)?;
        services.supervisor.cleanup().admit(&job.workspace.path, job.thread.as_ref())?;
        let tasks = self.enter(&offer, environment)?;
        fault::point("job offered").await;
        let settings = services.settings.clone();
        // The offer comes back, so that it is dropped only after the commit.
        services.store.write(move |txn| offer.save(txn, &settings).map(|()| offer)).await?;
        fault::point("job committed").await;
        for task in tasks {
            services.driver.start(task.run(Step::default()));
        }
        Ok(Accepted::New)
    }

    /// Enters the offer's jobs in the registry, if the queue has room for them.
    fn enter(
        self: &Arc<Self>,
        offer: &Offer,
        environment: &Arc<Environment>,
    ) -> Result<Vec<JobTask>> {
        let _counting = self.counting.lock();
        let queue = live::queue(&self.services, Viewer::Owner);
        let room = queue.max_running.saturating_add(queue.max_queued);
        if queue.running + queue.queued + offer.jobs.len() > room {
            return Err(Code::QueueFull
                .error("The queue is full. Wait for some jobs, or cancel them.")
                .repair("codex_job_list", json!({"status": "queued"})));
        }
        let enter = |Unfinished { job, prompt, .. }: &Unfinished| {
            JobTask::new(self, job.clone(), Ok(prompt.clone()), Some(environment.clone()))
        };
        Ok(offer.jobs.iter().map(enter).collect())
    }

    /// Whether this very job was accepted before. Fails if its id was used otherwise.
    fn is_repeat(&self, job: &Job) -> Result<bool> {
        let snapshot = self.services.store.read()?;
        let is_same = |earlier: &Job| match &earlier.arguments {
            Some(_) => earlier.arguments == job.arguments,
            None => earlier.preview == job.preview,
        };
        match (snapshot.get(JOBS, &job.id)?, snapshot.get(TOMBSTONES, &job.id)?) {
            (None, None) => Ok(false),
            (Some(earlier), _) if is_same(&earlier) => Ok(true),
            (None, arguments) if arguments == job.arguments => {
                Err(Code::IdempotencyResultUnavailable.error(
                    "This job has run, and its result was consumed or has expired. Use a new key \
                     to run it again.",
                ))
            }
            _ => Err(Code::IdempotencyConflict
                .error("That idempotency_key was used with other arguments. Use a new key.")),
        }
    }
}
