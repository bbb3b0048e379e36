//! The task that looks after one loaded thread: its deadline, its unanswered requests, its release.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use codexd_proto::ids::{ThreadId, WorkId};
use codexd_proto::replies::{ApprovalState, CleanupMethod};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::record::{Setup, Thread};
use super::{ThreadInUse, Threads};
use crate::driver::footprint::Footprint;
use crate::driver::writers::Writer;
use crate::json::members;
use crate::pool::runtime::Hold;
use crate::services::Services;
use crate::supervisor::{Handle, strays};
use crate::time::{self, if_some};
use crate::turns::approval::Answer;
use crate::turns::{self, Halt, INTERRUPT_GRACE, Turn};

/// How long an old Codex keeps a thread loaded after its last subscriber has left.
const UNLOAD_DELAY: Duration = Duration::from_secs(62);

pub struct LoadedThread {
    pub id: ThreadId,
    pub work: WorkId,
    pub process: Handle,
    pub turn: watch::Receiver<Turn>,
    pub record: watch::Sender<Thread>,
    pub(super) users: watch::Sender<usize>,
    /// Where work that may still be running can write, beside what the setup says now.
    also_writes: Mutex<BTreeSet<PathBuf>>,
    /// The setup that it was loaded with, unless Codex may have been told anything else since.
    pub(super) only_setup: Mutex<Option<Setup>>,
    private: bool,
    /// Whether Codex really has it, which a crash can leave in doubt.
    verified: OnceCell<bool>,
    closing: CancellationToken,
    /// Why, if it is not a plain release.
    reason: OnceLock<Halt>,
    closed: watch::Sender<Option<CleanupMethod>>,
}

pub fn spawn(
    threads: &Arc<Threads>,
    thread: Thread,
    hold: Hold,
    writer: Option<Writer>,
    turn: watch::Receiver<Turn>,
    is_new: bool,
) -> ThreadInUse {
    let loaded = Arc::new(LoadedThread {
        id: thread.id.clone(),
        work: thread.work(),
        process: hold.process.clone(),
        turn,
        private: thread.setup.policy.is_unconfined(),
        only_setup: Mutex::new(is_new.then(|| thread.setup.clone())),
        record: watch::Sender::new(thread),
        users: watch::Sender::new(0),
        also_writes: Mutex::default(),
        verified: OnceCell::new_with(is_new.then_some(true)),
        closing: CancellationToken::new(),
        reason: OnceLock::new(),
        closed: watch::Sender::new(None),
    });
    let first_use = ThreadInUse::new(loaded.clone());
    threads.loaded.lock().insert(loaded.work.clone(), loaded.clone());
    let (threads, services) = (threads.clone(), threads.services.clone());
    threads.services.clone().activity.spawn(async move {
        let halt = tokio::select! {
            halt = loaded.limit(&services) => halt,
            () = loaded.closing.cancelled() => loaded.reason.get().copied().unwrap_or(Halt::Cancel),
            () = loaded.process.exited() => Halt::Cancel,
            () = loaded.idle(&services) => Halt::Cancel,
            never = loaded.decline_unanswered() => never,
            never = loaded.drain_on_refused_login(&hold) => never,
            never = loaded.announce_requests(&services) => never,
            never = services.announce_asides(loaded.turn.clone(), json!({"thread_id": loaded.id})) => never,
        };
        loaded.closing.cancel();
        let closed = loaded.close(&threads, hold, halt).await;
        loaded.process.unfollow(&loaded.work).await;
        threads.loaded.lock().remove(&loaded.work);
        drop(writer);
        loaded.closed.send_replace(Some(closed));
    });
    first_use
}

impl LoadedThread {
    /// Asks for a turn, once for each key. Its permissions go with it, unless the thread has run
    /// with these and never with others: saying them again costs Codex 8 ms.
    pub fn start_turn(&self, work: &WorkId, key: &str, setup: &Setup, mut params: Value) {
        let mut only_setup = self.only_setup.lock();
        only_setup.take_if(|only| only != setup);
        // The load has sent them too, but only an accepted turn shows that they have been taken.
        if only_setup.is_none() || !self.turn.borrow().has_seen_a_turn() {
            setup.impose(&mut params);
        }
        self.process.request_once(work, key, "turn/start", params);
    }

    /// Before any other request that could change the thread's permissions.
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

    /// Nothing, unless a turn or a command of it is at work.
    pub fn footprint(&self) -> Option<Footprint> {
        let (is_working, Thread { id, origin, setup, .. }) =
            (self.turn.borrow().is_working(), self.record.borrow().clone());
        (is_working || self.has_commands()).then(|| Footprint {
            subject: origin.subject,
            thread: Some(id),
            writes: setup.writes().into_iter().chain(self.also_writes.lock().clone()).collect(),
            cwd: Some(setup.cwd),
        })
    }

    /// Counts the thread as writing there, until it is next found at rest.
    pub fn writes_too(&self, places: impl IntoIterator<Item = PathBuf>) {
        self.also_writes.lock().extend(places);
    }

    /// Before new work: what the earlier work could write counts only if some of it still runs.
    pub(super) fn carry_writes_over(&self, next: &Setup) {
        let same = self.record.borrow().setup.writes() == next.writes()
            && self.also_writes.lock().is_empty();
        if !same {
            let carried = self.footprint().into_iter().flat_map(|work| work.writes).collect();
            *self.also_writes.lock() = carried;
        }
    }

    /// Returns how its cleanup was shown.
    pub async fn closed(&self) -> CleanupMethod {
        let closed =
            self.closed.subscribe().wait_for(Option::is_some).await.ok().and_then(|closed| *closed);
        closed.unwrap_or(CleanupMethod::Forgotten)
    }

    pub(super) fn is_private(&self) -> bool {
        self.private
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

    /// For a caller that is itself using the thread.
    pub(super) fn can_be_reloaded(&self) -> bool {
        *self.users.borrow() == 1
            && !self.turn.borrow().is_working()
            && !self.would_lose_something()
    }

    /// Whether any process could be a command of the thread.
    fn has_commands(&self) -> bool {
        let (turn, keeper) =
            (self.turn.borrow().clone(), self.process.record.borrow().keeper.clone());
        let find = || {
            strays::find(&keeper, &turn)
                .is_ok_and(|found| found.commands.is_empty() && found.strays.is_empty())
        };
        turn.may_have_left_processes() && !tokio::task::block_in_place(find)
    }

    /// Returns when none of the thread's commands and sub-agents runs, or at once if `any_ran` is
    /// false.
    pub async fn without_commands(&self, any_ran: bool) -> CleanupMethod {
        let mut turn = self.turn.clone();
        let has_helpers = || !self.turn.borrow().helper_turns.is_empty();
        while any_ran && (has_helpers() || self.has_commands()) {
            tokio::select! {
                method = self.closed() => return method,
                Ok(()) = turn.changed() => {}
            }
        }
        CleanupMethod::Attribution
    }

    fn would_lose_something(&self) -> bool {
        let is_unsaved =
            self.record.borrow().setup.is_ephemeral() || self.turn.borrow().id.is_none();
        is_unsaved || self.has_commands()
    }

    /// The deadline and the disconnect policy bind the thread only while it works.
    async fn limit(&self, services: &Services) -> Halt {
        let (mut record, mut turn) = (self.record.subscribe(), self.turn.clone());
        loop {
            let origin = record.borrow_and_update().origin.clone();
            let overdue = turns::overdue(self.turn.clone(), services.settings.job_deadline);
            let limit = async {
                let halt = services.limit(services.callers.abandoned(&origin), overdue).await;
                if halt == Halt::Disconnect {
                    let _ = turn.wait_for(Turn::is_working).await;
                }
                halt
            };
            tokio::select! {
                biased;
                Ok(()) = record.changed() => {}
                halt = limit => return halt,
            }
        }
    }

    /// Returns when the thread has been idle long enough, or other work wants it.
    async fn idle(&self, services: &Services) {
        let (mut turn, mut users) = (self.turn.clone(), self.users.subscribe());
        loop {
            let is_idle = *users.borrow_and_update() == 0 && !turn.borrow_and_update().is_working();
            let wait = async {
                tokio::select! {
                    () = sleep(services.settings.idle_thread) => {}
                    () = services.writers.wanted(&self.id) => {}
                }
                if self.would_lose_something() {
                    sleep(services.settings.job_deadline).await;
                }
            };
            tokio::select! {
                () = wait, if is_idle => return,
                Ok(()) = turn.changed() => {}
                _ = users.changed() => {}
            }
        }
    }

    async fn announce_requests<T>(&self, services: &Services) -> T {
        let (mut turn, mut known) = (self.turn.clone(), Vec::new());
        while let Ok(now) = turn.wait_for(|turn| turn.pending != known).await {
            for request in now.pending.iter().filter(|request| !known.contains(*request)) {
                let event = json!({
                    "event": "answer_needed", "approval_id": request.id, "kind": request.kind,
                    "thread_id": self.id, "expires_at": request.expires_at, "cwd": now.workspace,
                });
                services.notify(
                    &format!("Codex needs an answer to {}", request.id),
                    &now.workspace,
                    event,
                );
            }
            known = now.pending.clone();
        }
        std::future::pending().await
    }

    /// A running Codex keeps the login that it began with.
    async fn drain_on_refused_login<T>(&self, hold: &Hold) -> T {
        let mut turn = self.turn.clone();
        let is_refused = |turn: &Turn| turn.has_seen_a_turn() && turn.was_refused_its_login();
        if turn.wait_for(is_refused).await.is_ok() {
            hold.drain();
        }
        std::future::pending().await
    }

    async fn decline_unanswered<T>(&self) -> T {
        let mut turn = self.turn.clone();
        loop {
            let next = turn
                .borrow_and_update()
                .pending
                .iter()
                .min_by_key(|request| request.expires_at)
                .cloned();
            tokio::select! {
                () = if_some(next.as_ref().map(|request| time::sleep_until(request.expires_at))) => {}
                Ok(()) = turn.changed() => continue,
            }
            let Some(request) = next else { continue };
            let answer =
                Answer { response: request.refusal(), state: ApprovalState::TimedOut, by: None };
            if !self.process.answer(&request.id, answer).await && turn.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    async fn close(&self, threads: &Threads, hold: Hold, halt: Halt) -> CleanupMethod {
        let mut turn = self.turn.clone();
        if turn.borrow().goal_active
            && matches!(halt, Halt::Deadline | Halt::Disconnect | Halt::Budget)
        {
            let _ = hold
                .request("thread/goal/set", json!({"threadId": self.id, "status": "paused"}))
                .await;
        }
        let interrupted = turn.wait_for(|turn| {
            if turn.can_be_halted() && turn.halt.is_none() {
                self.process.halt(&self.work, halt);
            }
            !turn.can_be_halted()
        });
        let _ = timeout(INTERRUPT_GRACE, interrupted).await.map(drop);
        let unloaded = hold.unload(&self.id).await;
        let was_unconfined = self.private || self.record.borrow().setup.policy.is_unconfined();
        if !unloaded || was_unconfined {
            hold.drain();
        }
        if (!unloaded || was_unconfined) && !hold.has_other_users() {
            drop(hold);
            return turns::cleaned(&mut turn).await;
        }
        if !unloaded {
            threads.lingering.lock().push((
                self.id.clone(),
                self.process.clone(),
                time::now() + UNLOAD_DELAY,
            ));
        }
        threads.services.pool.clean_up(hold, turn).await
    }
}
