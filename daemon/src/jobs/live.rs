//! What the task of an unfinished job shares with callers. The job's facts are in the store.

use std::sync::Arc;

use codexd_proto::ids::{ConnectionId, ThreadId, WorkId};
use codexd_proto::replies::QueueView;
use futures_util::FutureExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::record::{JOBS, Job};
use super::state::State;
use crate::access::callers::Origin;
use crate::driver::{ActiveWork, Footprint};
use crate::error::Result;
use crate::policy::callers::Viewer;
use crate::services::Services;
use crate::store::{Read, Store};
use crate::turns::{Activity, Halt, Phase, Turn};
use crate::{blocking, text, time};

pub struct LiveJob {
    pub id: WorkId,
    pub origin: Origin,
    store: Store,
    /// The job only compares attempts, and so counts as neither running nor queued.
    is_comparing: bool,
    parts: Vec<WorkId>,
    /// The end of the latest hold that the person has been told of.
    announced_hold: Mutex<Option<Timestamp>>,
    pub(super) progress: watch::Sender<Progress>,
    pub(super) cancelled: CancellationToken,
    /// The disconnect policy has given up on the job's editor.
    pub(super) abandoned: CancellationToken,
}

/// What callers wait on. It changes only after the commit that it reports.
#[derive(Clone)]
pub struct Progress {
    pub state: State,
    pub activity: Activity,
    /// The job has had to wait for something before it could start.
    pub has_waited: bool,
    /// Codex waits for an approval or an answer.
    pub needs_answer: bool,
    /// The job has ended, and its cleanup is over.
    pub is_closed: bool,
}

impl Progress {
    fn new(state: State) -> Self {
        let activity = Activity::default();
        Self { state, activity, has_waited: false, needs_answer: false, is_closed: false }
    }

    pub fn has_left_the_queue(&self) -> bool {
        match self.state {
            State::Queued | State::Held { .. } => self.is_closed,
            State::Running { .. } | State::Ended { .. } => true,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.state.ended().is_some() || self.is_closed
    }
}

/// Follows a job's task. A job that has none counts as closed.
pub fn progress(services: &Services, id: &WorkId) -> watch::Receiver<Progress> {
    match services.driver.registry.find::<LiveJob>(id) {
        Some(live) => live.progress.subscribe(),
        None => watch::channel(Progress { is_closed: true, ..Progress::new(State::Queued) }).1,
    }
}

/// The job that `part` is a part or an attempt of.
pub(super) fn whole_of(services: &Services, part: &Job) -> Option<Arc<LiveJob>> {
    services.driver.registry.all::<LiveJob>().into_iter().find(|it| it.parts.contains(&part.id))
}

/// The job whose turn is on the thread, and that has not ended. It may be a part, which no list has.
pub fn working_on(services: &Services, thread: &ThreadId) -> Option<Job> {
    let on_it = services.supervisor.turns_on(thread);
    let mut jobs = on_it.filter_map(|(work, _)| services.store.get(JOBS, &work).ok()?);
    jobs.find(|job| job.state.ended().is_none())
}

/// The job that is at work on the thread, or else its newest.
pub fn current_on(services: &Services, viewer: Viewer, thread: &ThreadId) -> Result<Option<Job>> {
    match working_on(services, thread) {
        Some(job) => Ok(Some(job)),
        None => blocking::run(|| Job::latest_on(&services.store, viewer, thread)),
    }
}

/// Tells a job's task to stop, and those of a review's further parts.
pub fn cancel(services: &Services, id: &WorkId) {
    let job = services.store.get(JOBS, id).ok().flatten();
    let parts = job.map(|job| job.parts).unwrap_or_default();
    for id in parts.iter().chain([id]) {
        if let Some(live) = services.driver.registry.find::<LiveJob>(id) {
            live.cancelled.cancel();
        }
    }
}

/// How many of the jobs that `viewer` sees are running, and how many wait to.
pub fn queue(services: &Services, viewer: Viewer) -> QueueView {
    let mut queue = QueueView {
        running: 0,
        queued: 0,
        max_running: services.settings.max_running_jobs.get(),
        max_queued: services.settings.max_queued_jobs.get(),
    };
    let all = services.driver.registry.all::<LiveJob>();
    for live in all.iter().filter(|live| viewer.sees(&live.origin.subject) && !live.is_comparing) {
        match live.progress.borrow().state {
            State::Queued | State::Held { .. } => queue.queued += 1,
            State::Running { .. } => queue.running += 1,
            State::Ended { .. } => {}
        }
    }
    queue
}

impl ActiveWork for LiveJob {
    /// A check, or a further round, may follow a turn.
    fn needs_its_runtime(&self) -> bool {
        true
    }

    fn footprint(&self) -> Option<Footprint> {
        let job = self.store.get(JOBS, &self.id).ok()??;
        job.state.ended().is_none().then(|| Footprint {
            subject: job.origin.subject,
            thread: job.thread,
            cwd: Some(job.workspace.path),
            writes: job.setup.as_ref().map(crate::threads::record::writes).unwrap_or_default(),
        })
    }

    fn connection(&self) -> Option<ConnectionId> {
        Some(self.origin.connection.clone())
    }
}

impl LiveJob {
    pub(super) fn new(job: &Job, store: Store) -> Self {
        Self {
            id: job.id.clone(),
            origin: job.origin.clone(),
            store,
            is_comparing: job.compares_attempts(),
            parts: job.parts.clone(),
            announced_hold: Mutex::new(None),
            progress: watch::Sender::new(Progress::new(job.state)),
            cancelled: CancellationToken::new(),
            abandoned: CancellationToken::new(),
        }
    }

    /// Returns when the job has been told to stop, and why.
    pub(super) async fn halted(&self) -> Halt {
        tokio::select! {
            biased;
            () = self.cancelled.cancelled() => Halt::Cancel,
            () = self.abandoned.cancelled() => Halt::Disconnect,
        }
    }

    /// Says what the job is doing between turns.
    pub(super) fn tell(&self, activity: &str) {
        self.show(Activity::new(activity), false);
    }

    /// Notes a hold. False if one that was noted before still lasts.
    pub(super) fn is_newly_held(&self, until: Timestamp) -> bool {
        self.announced_hold.lock().replace(until).is_none_or(|earlier| earlier <= time::now())
    }

    /// Codex can't get through to its model meanwhile, which a person who waits is told at once.
    pub(super) fn tell_of_limit(&self, until: Timestamp) {
        let text = format!("waiting until {until:.0} for a usage limit to reset");
        self.show(Activity { text, is_outage: true }, false);
        self.progress.send_modify(|progress| progress.has_waited = true);
    }

    /// Says what the turn is doing, with its latest aside for clients that show only progress.
    pub(super) fn tell_of(&self, turn: &Turn) {
        let needs_answer = turn.phase() == Phase::Waiting;
        let mut activity = turn.activity.clone();
        if needs_answer {
            activity = Activity::new("waiting for an answer (see `codexctl approvals`)");
        } else if let Some(aside) = turn.messages.asides.last() {
            activity.text += &format!("; it said: {}", text::preview(&aside.text, 200));
        }
        self.show(activity, needs_answer);
    }

    /// Says what the job is waiting for, if it has to wait at all.
    pub(super) async fn wait_for<T>(&self, what: &str, wait: impl Future<Output = T>) -> T {
        tokio::pin!(wait);
        if let Some(ready) = (&mut wait).now_or_never() {
            return ready;
        }
        self.tell(&format!("waiting for {what}"));
        self.progress.send_modify(|progress| progress.has_waited = true);
        wait.await
    }

    fn show(&self, activity: Activity, needs_answer: bool) {
        self.progress.send_if_modified(|progress| {
            let is_new = progress.activity != activity || progress.needs_answer != needs_answer;
            progress.activity = activity;
            progress.needs_answer = needs_answer;
            is_new
        });
    }
}
