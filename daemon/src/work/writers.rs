//! One writer for each thread, among this daemon's work. Codex's own lock keeps others out.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::ids::ThreadId;

pub type Writer = tokio::sync::OwnedMutexGuard<()>;

#[derive(Default)]
pub struct Writers(Mutex<HashMap<ThreadId, Weak<tokio::sync::Mutex<()>>>>);

impl Writers {
    /// Waits in line for the thread.
    pub async fn acquire(&self, thread: &ThreadId) -> Writer {
        self.lock(thread).lock_owned().await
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
