//! Keeps an App Server's input from overflowing.
//!
//! Codex queues 128 messages. Past that it refuses a request, or drops it without a word. It takes
//! them in order, so its answer to one small request shows that all before that have been taken.

use std::collections::VecDeque;

use codexd_proto::ids;
use codexd_proto::keeper::Write;
use serde_json::json;

use crate::codex::rpc;

const SIZE: usize = 96;

#[derive(Default)]
pub struct Window {
    /// How many writes were sent since Codex was last known to have taken everything.
    sent: usize,
    /// The id of the small request whose answer will show that Codex has caught up, until it comes.
    probe: Option<String>,
    waiting: VecDeque<Write>,
}

impl Window {
    pub fn push(&mut self, write: Write) {
        self.waiting.push_back(write);
    }

    /// Holds back all writes until Codex answers a new probe. Call this when it is not known what
    /// Codex has been sent, or whether the last probe has reached it.
    pub fn close(&mut self) {
        self.sent = SIZE;
        self.probe = None;
    }

    pub fn answered(&mut self, id: &str) {
        if self.probe.take_if(|probe| probe == id).is_some() {
            self.sent = 0;
        }
    }
}

/// What can be written now.
impl Iterator for Window {
    type Item = Write;

    fn next(&mut self) -> Option<Write> {
        if self.sent < SIZE {
            let write = self.waiting.pop_front()?;
            self.sent += 1;
            return Some(write);
        }
        self.probe.is_none().then(|| {
            let id = self.probe.insert(ids::random());
            let line = rpc::request(id, "thread/loaded/list", json!({"limit": 1}));
            Write { data: line.into(), key: String::new() }
        })
    }
}
