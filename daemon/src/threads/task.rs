//! The task of one loaded thread: its deadline, its unanswered requests, and its release.

use std::sync::Arc;
use std::time::Duration;

use codexd_proto::replies::{ApprovalState, CleanupMethod};
use futures_util::FutureExt;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::Threads;
use super::loaded::LoadedThread;
use crate::driver::Task;
use crate::driver::writers::Writer;
use crate::pool::runtime::Hold;
use crate::services::Services;
use crate::time::{self, if_some};
use crate::turns::approval::Answer;
use crate::turns::{self, Halt, INTERRUPT_GRACE, Turn};

/// How long an old Codex keeps a thread loaded after its last subscriber has left.
const UNLOAD_DELAY: Duration = Duration::from_secs(62);

/// Enters the thread in the registry, and returns its task.
pub fn new(
    threads: Arc<Threads>,
    loaded: Arc<LoadedThread>,
    hold: Hold,
    writer: Option<Writer>,
) -> Task {
    let registration = threads.services.driver.registry.enter(loaded.work.clone(), loaded.clone());
    Box::pin(async move {
        let services = &threads.services;
        let about = json!({"thread_id": loaded.id});
        let halt = tokio::select! {
            halt = loaded.limit(services) => halt,
            () = loaded.closing.cancelled() => loaded.reason.get().copied().unwrap_or(Halt::Cancel),
            () = loaded.process.exited() => Halt::Cancel,
            () = loaded.idle(services) => Halt::Cancel,
            never = loaded.decline_unanswered() => never,
            never = loaded.drain_on_refused_login(&hold) => never,
            never = loaded.announce_requests(services) => never,
            never = services.announce_asides(loaded.turn.clone(), about) => never,
        };
        loaded.closing.cancel();
        let closed = loaded.close(&threads, hold, halt).await;
        loaded.process.unfollow(&loaded.work).await;
        drop(registration);
        drop(writer);
        loaded.closed.send_replace(Some(closed));
    })
}

impl LoadedThread {
    /// Returns when the thread must stop, and why. The deadline and the disconnect policy apply
    /// only while the thread works.
    async fn limit(&self, services: &Services) -> Halt {
        let mut record = self.record.subscribe();
        let mut turn = self.turn.clone();
        loop {
            let origin = record.borrow_and_update().origin.clone();
            let limit = async {
                let abandoned = services.callers.abandoned(&origin).map(|()| Halt::Disconnect);
                let time = services.settings.job_deadline;
                let halt = services.driver.limit(self.turn.clone(), time, abandoned).await;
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
        let mut turn = self.turn.clone();
        let mut users = self.users.subscribe();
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
        let mut turn = self.turn.clone();
        let mut known = Vec::new();
        while let Ok(now) = turn.wait_for(|turn| turn.pending() != known).await {
            for request in now.pending().iter().filter(|request| !known.contains(*request)) {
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
            known = now.pending().to_vec();
        }
        std::future::pending().await
    }

    /// Retires the runtime after a refused login, since a running Codex never reads a new login.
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
                .pending()
                .iter()
                .min_by_key(|request| request.expires_at)
                .cloned();
            let expiry = next.as_ref().map(|request| request.expires_at);
            tokio::select! {
                () = if_some(expiry.map(time::sleep_until)) => {}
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
        if turn.borrow().has_active_goal()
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
