//! A thread that is loaded on a runtime, as calls and its own task share it.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use codexd_proto::ids::{ConnectionId, ThreadId, WorkId};
use codexd_proto::replies::{CleanupMethod, Code, ThreadState, ThreadView};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, watch};
use tokio_util::sync::CancellationToken;

use super::record::{self, Thread};
use crate::driver::{ActiveWork, Footprint};
use crate::error::{Raise, Result};
use crate::json::members;
use crate::policy::setup::Setup;
use crate::real_path::RealPath;
use crate::supervisor::Handle;
use crate::supervisor::strays::{self, Findings};
use crate::turns::{Halt, Phase, Turn};

pub struct LoadedThread {
    pub id: ThreadId,
    pub work: WorkId,
    pub process: Handle,
    pub turn: watch::Receiver<Turn>,
    pub record: watch::Sender<Thread>,
    pub(super) users: watch::Sender<usize>,
    /// Where work that may still be running can write, beside what the setup says now.
    also_writes: Mutex<BTreeSet<RealPath>>,
    /// The setup that the thread was loaded with. `None` once Codex may have been given another.
    pub(super) only_setup: Mutex<Option<Setup>>,
    /// The thread has a runtime to itself.
    pub(super) private: bool,
    /// Whether Codex really has the thread loaded, which a crash can leave in doubt.
    verified: OnceCell<bool>,
    /// The job that waits to go on with its request on the thread.
    reserved_by: Mutex<Option<WorkId>>,
    pub(super) closing: CancellationToken,
    /// Why the thread is closing, if that is not a plain release.
    pub(super) reason: OnceLock<Halt>,
    pub(super) closed: watch::Sender<Option<CleanupMethod>>,
}

impl ActiveWork for LoadedThread {
    /// `None` unless a turn or a command of the thread is at work.
    fn footprint(&self) -> Option<Footprint> {
        let is_working = self.turn.borrow().is_working();
        if !is_working && !self.has_commands() {
            return None;
        }
        let Thread { id, origin, setup, .. } = self.record.borrow().clone();
        let mut writes = record::writes(&setup);
        writes.extend(self.also_writes.lock().iter().cloned());
        Some(Footprint { subject: origin.subject, thread: Some(id), cwd: Some(setup.cwd), writes })
    }

    fn connection(&self) -> Option<ConnectionId> {
        Some(self.record.borrow().origin.connection.clone())
    }

    fn needs_its_runtime(&self) -> bool {
        self.record.borrow().setup.is_ephemeral()
    }
}

impl LoadedThread {
    /// A thread that this daemon is loading.
    pub(super) fn opened(
        thread: Thread,
        process: Handle,
        turn: watch::Receiver<Turn>,
    ) -> Arc<Self> {
        let setup = thread.setup.clone();
        let loaded = Self::found(thread, process, turn);
        *loaded.only_setup.lock() = Some(setup);
        let _ = loaded.verified.set(true);
        loaded
    }

    /// A thread that an earlier daemon has loaded, or was about to.
    pub(super) fn found(thread: Thread, process: Handle, turn: watch::Receiver<Turn>) -> Arc<Self> {
        Arc::new(Self {
            id: thread.id.clone(),
            work: thread.work(),
            process,
            turn,
            private: thread.setup.policy.is_unconfined(),
            only_setup: Mutex::default(),
            record: watch::Sender::new(thread),
            users: watch::Sender::new(0),
            also_writes: Mutex::default(),
            verified: OnceCell::new(),
            reserved_by: Mutex::default(),
            closing: CancellationToken::new(),
            reason: OnceLock::new(),
            closed: watch::Sender::new(None),
        })
    }

    pub fn view(&self) -> ThreadView {
        let turn = self.turn.borrow();
        let is_working = turn.is_working();
        let state = match turn.phase() {
            Phase::Waiting => ThreadState::Waiting,
            _ if is_working && turn.has_active_goal() => ThreadState::Goal,
            Phase::Running | Phase::Stopping => ThreadState::Running,
            Phase::Ended(_) => ThreadState::Idle,
        };
        ThreadView {
            thread_id: self.id.clone(),
            work_id: self.work.clone(),
            state,
            subject: turn.claimant.subject.clone(),
            cwd: turn.workspace.to_path_buf(),
            loaded_at: turn.began_at,
            started_at: is_working.then_some(turn.clock.busy_since),
            activity: is_working.then(|| turn.activity.text.clone()),
            turn_id: turn.running_id().filter(|_| turn.end.is_none()).map(str::to_owned),
            total_tokens: turn.tokens.usage.map(|usage| usage.total_tokens),
        }
    }

    /// Asks for a turn, once for each key. The request carries the setup's permissions, unless the
    /// thread has already run with this setup and no other. Repeating them costs Codex 8 ms.
    pub fn start_turn(&self, work: &WorkId, key: &str, setup: &Setup, mut params: Value) {
        let mut only_setup = self.only_setup.lock();
        only_setup.take_if(|only| only != setup);
        // Loading the thread sent the permissions too, but only an accepted turn shows that Codex
        // has taken them.
        if only_setup.is_none() || !self.turn.borrow().has_seen_a_turn() {
            setup.impose(&mut params);
        }
        self.process.request_once(work, key, "turn/start", params);
    }

    /// Another turn would come between a held job's request and its answer.
    pub fn require_unreserved(&self) -> Result<()> {
        let Some(job) = self.reserved_by.lock().clone() else { return Ok(()) };
        Err(Code::TurnActive
            .error(format_args!(
                "Job {job} waits on this thread for a usage limit to reset. Wait for it, or cancel it."
            ))
            .repair("codex_job_status", json!({"job_id": job})))
    }

    /// To be called before any other request that could change the thread's permissions.
    pub fn doubt_setup(&self) {
        *self.only_setup.lock() = None;
    }

    /// Stops what runs on the thread, unloads it and ends its commands.
    pub async fn release(&self) -> CleanupMethod {
        self.closing.cancel();
        self.closed().await
    }

    /// Begins a release, for a reason of the daemon's own.
    pub fn stop(&self, reason: Halt) {
        let _ = self.reason.set(reason);
        self.closing.cancel();
    }

    /// Counts the thread as writing there, until it is next found at rest.
    pub fn writes_too(&self, places: impl IntoIterator<Item = RealPath>) {
        self.also_writes.lock().extend(places);
    }

    /// Call this before new work. The places that the earlier work could write in stay in the
    /// footprint only if some of that work still runs.
    pub(super) fn carry_writes_over(&self, next: &Setup) {
        let same = record::writes(&self.record.borrow().setup) == record::writes(next)
            && self.also_writes.lock().is_empty();
        if !same {
            let carried = self.footprint().into_iter().flat_map(|work| work.writes).collect();
            *self.also_writes.lock() = carried;
        }
    }

    /// Waits until the thread is closed, and returns how its cleanup was confirmed.
    pub async fn closed(&self) -> CleanupMethod {
        let closed =
            self.closed.subscribe().wait_for(Option::is_some).await.ok().and_then(|closed| *closed);
        closed.unwrap_or(CleanupMethod::Forgotten)
    }

    pub async fn is_usable(&self) -> bool {
        let verify = async {
            let loaded = self.process.request("thread/loaded/list", json!({})).await;
            loaded.is_ok_and(|loaded| members(&loaded["data"]).any(|id| *id == self.id.0))
        };
        !self.closing.is_cancelled()
            && self.process.record.borrow().exit.is_none()
            && *self.verified.get_or_init(|| verify).await
    }

    /// Whether a reload would disturb nothing. The caller must itself be using the thread.
    pub(super) fn can_be_reloaded(&self) -> bool {
        *self.users.borrow() == 1
            && !self.turn.borrow().is_working()
            && !self.would_lose_something()
    }

    /// Whether any process could be a command of the thread.
    fn has_commands(&self) -> bool {
        let turn = self.turn.borrow().clone();
        let keeper = self.process.record.borrow().keeper.clone();
        let is_empty = |found: Findings| found.commands.is_empty() && found.strays.is_empty();
        turn.may_have_left_processes() && !strays::find(&keeper, &turn).is_ok_and(is_empty)
    }

    /// Returns when none of the thread's commands and sub-agents runs, or at once if `any_ran` is
    /// false.
    pub async fn without_commands(&self, any_ran: bool) -> CleanupMethod {
        let mut turn = self.turn.clone();
        let has_sub_agents = || !self.turn.borrow().sub_agents.running.is_empty();
        while any_ran && (has_sub_agents() || self.has_commands()) {
            tokio::select! {
                method = self.closed() => return method,
                Ok(()) = turn.changed() => {}
            }
        }
        CleanupMethod::Attribution
    }

    pub(super) fn would_lose_something(&self) -> bool {
        let is_unsaved =
            self.record.borrow().setup.is_ephemeral() || self.turn.borrow().id().is_none();
        is_unsaved || self.has_commands()
    }
}

/// Keeps a thread from being released as idle.
pub struct ThreadInUse(Arc<LoadedThread>);

impl ThreadInUse {
    pub(super) fn new(thread: Arc<LoadedThread>) -> Self {
        thread.users.send_modify(|users| *users += 1);
        Self(thread)
    }

    pub fn reserve(&self, job: &WorkId) -> Reservation {
        *self.reserved_by.lock() = Some(job.clone());
        Reservation(self.0.clone())
    }

    /// Goes on following the thread without keeping it loaded.
    pub fn end(self) -> Arc<LoadedThread> {
        self.0.clone()
    }
}

impl Deref for ThreadInUse {
    type Target = LoadedThread;

    fn deref(&self) -> &LoadedThread {
        &self.0
    }
}

impl Drop for ThreadInUse {
    fn drop(&mut self) {
        self.0.users.send_modify(|users| *users -= 1);
    }
}

/// Keeps a thread for one job's next turn.
pub struct Reservation(Arc<LoadedThread>);

impl Drop for Reservation {
    fn drop(&mut self) {
        *self.0.reserved_by.lock() = None;
    }
}
