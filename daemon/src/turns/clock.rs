//! The time that counts towards a deadline. It stands still while Codex waits for an answer.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::time;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clock {
    /// When the work began, moved on by each wait. A Goal's turns count as one piece of work.
    pub busy_since: Timestamp,
    waiting_since: Option<Timestamp>,
}

impl Clock {
    pub fn start() -> Self {
        Self { busy_since: time::now(), waiting_since: None }
    }

    pub fn restart(&mut self) {
        self.busy_since = time::now();
    }

    /// Takes back the time from `since` until now.
    pub fn leave_out(&mut self, since: Timestamp) {
        self.busy_since += time::between(since, time::now());
    }

    pub fn set_waiting(&mut self, is_waiting: bool) {
        match (self.waiting_since, is_waiting) {
            (None, true) => self.waiting_since = Some(time::now()),
            (Some(since), false) => {
                self.leave_out(since);
                self.waiting_since = None;
            }
            (None, false) | (Some(_), true) => {}
        }
    }

    /// When the work will have taken `limit`. `None` while the clock stands still.
    pub fn deadline(&self, limit: Duration) -> Option<Timestamp> {
        self.waiting_since.is_none().then(|| self.busy_since + limit)
    }
}
