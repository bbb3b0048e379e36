//! A turn that is being followed, with its events that are not stored yet.

use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::watch;

use super::turn::{TURNS, Turn};
use crate::error::{Code, Result};
use crate::ids::WorkId;
use crate::store::Txn;
use crate::store::events::{self, Event, Limits};
use crate::time;

/// Longer text in an event is cut. Answers are kept whole apart from the events.
const TEXT_BYTES: usize = 64 << 10;

pub struct Track {
    pub turn: Turn,
    /// The turn as it is in the store. Nobody learns of a change before it is there.
    pub stored: watch::Sender<Turn>,
    unsaved: Vec<Draft>,
}

struct Draft {
    timestamp: Timestamp,
    kind: String,
    payload: Value,
}

/// What one commit holds of a track.
pub struct Change {
    pub work: WorkId,
    pub turn: Turn,
    events: Vec<Event>,
}

impl Track {
    pub fn new(turn: Turn) -> Self {
        Self { stored: watch::Sender::new(turn.clone()), turn, unsaved: Vec::new() }
    }

    /// Adds an event, or merges it into the one before if both are deltas of the same text.
    pub fn record(&mut self, kind: &str, payload: Value) {
        if let Some(last) = self.unsaved.last_mut()
            && let Some(more) = payload["params"]["delta"].as_str()
            && same_text(&last.payload, &payload)
            && let Value::String(text) = &mut last.payload["params"]["delta"]
            && text.len() + more.len() <= TEXT_BYTES
        {
            return text.push_str(more);
        }
        self.turn.heard_at = time::now();
        self.unsaved.push(Draft { timestamp: self.turn.heard_at, kind: kind.to_owned(), payload });
    }

    /// Whether somebody may be waiting for what has changed.
    pub fn is_urgent(&self) -> bool {
        let (new, old) = (&self.turn, self.stored.borrow());
        new.end != old.end
            || new.halt != old.halt
            || new.thread != old.thread
            || new
                .replies
                .keys()
                .any(|key| key != super::turn::START && !old.replies.contains_key(key))
    }

    pub fn take_change(&mut self, work: &WorkId) -> Option<Change> {
        if self.unsaved.is_empty() && self.turn == *self.stored.borrow() {
            return None;
        }
        let events = self.unsaved.drain(..).map(Draft::finish).collect();
        Some(Change { work: work.clone(), turn: self.turn.clone(), events })
    }
}

impl Change {
    pub fn save(&self, txn: &Txn, limits: Limits) -> Result<()> {
        if let Some(thread) = &self.turn.thread {
            match self.turn.claimant.claim(txn, thread) {
                // The claim was transferred during the turn, which is no reason to lose the turn.
                Err(error) if error.code == Code::PermissionDenied => {}
                claimed => claimed?,
            }
        }
        events::append(txn, &self.work, &self.events, limits)?;
        txn.put(TURNS, &self.work, &self.turn)
    }
}

impl Draft {
    fn finish(mut self) -> Event {
        let truncated = cut(&mut self.payload);
        let payload = serde_json::value::to_raw_value(&self.payload).unwrap_or_default();
        Event { cursor: 0, timestamp: self.timestamp, kind: self.kind, payload, truncated }
    }
}

fn same_text(a: &Value, b: &Value) -> bool {
    let same = |name: &&str| a["params"][name] == b["params"][name];
    a["method"] == b["method"] && ["itemId", "summaryIndex", "contentIndex"].iter().all(same)
}

/// Returns whether anything was cut.
fn cut(value: &mut Value) -> bool {
    match value {
        Value::String(text) if text.len() > TEXT_BYTES => {
            text.truncate(text.floor_char_boundary(TEXT_BYTES));
            true
        }
        Value::Array(items) => items.iter_mut().fold(false, |any, item| cut(item) | any),
        Value::Object(members) => members.values_mut().fold(false, |any, member| cut(member) | any),
        _ => false,
    }
}
