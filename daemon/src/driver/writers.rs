//! One writer for each thread, among this daemon's work. Codex's own lock keeps others out.

use std::sync::{Arc, Weak};
use std::time::Duration;

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::Code;
use tokio::sync::watch;

use crate::error::{Raise, Result};
use crate::locks::Locks;

pub type Writer = tokio::sync::OwnedMutexGuard<()>;

#[derive(Default)]
pub struct Writers {
    locks: Locks<ThreadId>,
    /// A token for each wait, by the thread that it is for.
    waiting: watch::Sender<Vec<(ThreadId, Weak<()>)>>,
}

impl Writers {
    /// Waits in line for the thread.
    pub async fn acquire(&self, thread: &ThreadId) -> Writer {
        if let Some(writer) = self.take(thread) {
            return writer;
        }
        let token = Arc::new(());
        self.waiting.send_modify(|waiting| {
            waiting.retain(|(_, token)| token.strong_count() > 0);
            waiting.push((thread.clone(), Arc::downgrade(&token)));
        });
        self.locks.of(thread).lock_owned().await
    }

    /// Returns when somebody waits for the thread.
    pub async fn wanted(&self, thread: &ThreadId) {
        let waits = |(id, token): &(ThreadId, Weak<()>)| id == thread && token.strong_count() > 0;
        let _ = self.waiting.subscribe().wait_for(|waiting| waiting.iter().any(waits)).await;
    }

    /// Waits only as long as it takes to clean up after work that has just ended.
    pub async fn acquire_soon(&self, thread: &ThreadId) -> Result<Writer> {
        let busy = |_| {
            Code::ThreadBusy.error("Other work is writing that thread. Wait for it, or cancel it.")
        };
        tokio::time::timeout(Duration::from_secs(2), self.acquire(thread)).await.map_err(busy)
    }

    /// Takes the lock without waiting, for work that is already writing the thread. `None` if other
    /// work has the lock.
    pub fn take(&self, thread: &ThreadId) -> Option<Writer> {
        self.locks.of(thread).try_lock_owned().ok()
    }
}
