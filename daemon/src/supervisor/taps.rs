//! Copies of Codex's notifications about a thread, for those who watch it live.

use std::collections::HashMap;
use std::sync::Arc;

use codexd_proto::ids::ThreadId;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::broadcast;

/// A watcher that falls further behind is told so, and holds up nobody.
const BACKLOG: usize = 8192;

#[derive(Default)]
pub struct Taps(Mutex<HashMap<String, broadcast::Sender<Arc<Value>>>>);

impl Taps {
    /// Gets the notifications from now on, on whichever runtime the thread is loaded.
    pub fn open(&self, thread: &ThreadId) -> broadcast::Receiver<Arc<Value>> {
        let mut taps = self.0.lock();
        taps.retain(|_, tap| tap.receiver_count() > 0);
        taps.entry(thread.0.clone()).or_insert_with(|| broadcast::Sender::new(BACKLOG)).subscribe()
    }

    pub(super) fn feed(&self, thread: &str, notification: &Value) {
        let mut taps = self.0.lock();
        if taps.get(thread).is_some_and(|tap| tap.send(notification.clone().into()).is_err()) {
            taps.remove(thread);
        }
    }
}
