//! One writer for each thread, among this daemon's work. Codex's own lock keeps others out.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::error::{Code, Result};
use crate::ids::ThreadId;

pub type Writer = tokio::sync::OwnedMutexGuard<()>;

#[derive(Default)]
pub struct Writers(Mutex<HashMap<ThreadId, Weak<tokio::sync::Mutex<()>>>>);

impl Writers {
    /// Waits in line for the thread.
    pub async fn acquire(&self, thread: &ThreadId) -> Writer {
        self.lock(thread).lock_owned().await
    }

    /// Waits only as long as it takes to clean up after work that has just ended.
    pub async fn acquire_soon(&self, thread: &ThreadId) -> Result<Writer> {
        let busy = |_| {
            Code::ThreadBusy.error("Other work is writing that thread. Wait for it, or cancel it.")
        };
        tokio::time::timeout(Duration::from_secs(2), self.acquire(thread)).await.map_err(busy)
    }

    /// For work that is already writing the thread.
    pub fn take(&self, thread: &ThreadId) -> Option<Writer> {
        self.lock(thread).try_lock_owned().ok()
    }

    fn lock(&self, thread: &ThreadId) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = self.0.lock();
        locks.get(thread).and_then(Weak::upgrade).unwrap_or_else(|| {
            let lock = Arc::default();
            locks.retain(|_, lock| lock.strong_count() > 0);
            locks.insert(thread.clone(), Arc::downgrade(&lock));
            lock
        })
    }
}
