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
    /// Since Codex was last known to have taken everything.
    sent: usize,
    /// The id of the request that is to show that, while it has no answer.
    probe: Option<String>,
    waiting: VecDeque<Write>,
}

impl Window {
    pub fn push(&mut self, write: Write) {
        self.waiting.push_back(write);
    }

    /// For when it is not known what Codex has been sent, or whether the probe has reached it.
    pub fn close(&mut self) {
        (self.sent, self.probe) = (SIZE, None);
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
            return self.waiting.pop_front().inspect(|_| self.sent += 1);
        }
        self.probe.is_none().then(|| {
            let id = self.probe.insert(ids::random());
            let line = rpc::request(id, "thread/loaded/list", json!({"limit": 1}));
            Write { data: line.into(), key: String::new() }
        })
    }
}
