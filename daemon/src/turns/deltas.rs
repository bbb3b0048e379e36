//! Text that Codex sends in pieces. It is let through only where no secret can be cut in two.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::redact;

/// Notifications with all of a text's pieces that have not become events yet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Deltas(Vec<Value>);

impl Deltas {
    /// Gives the notification back if it is not a delta.
    pub fn add(&mut self, notification: Value) -> Option<Value> {
        let Some(more) = notification["params"]["delta"].as_str() else {
            return Some(notification);
        };
        match self.0.iter_mut().find(|held| same_text(held, &notification)).and_then(text) {
            Some(text) => text.push_str(more),
            None => self.0.push(notification),
        }
        None
    }

    /// Takes out the text that is ready, as notifications. All text of an `ended` item is ready.
    pub fn take(&mut self, ended: impl Fn(&Value) -> bool) -> Vec<Value> {
        let mut ready = Vec::new();
        self.0.retain_mut(|held| {
            let ended = ended(&held["params"]["itemId"]);
            let Some(text) = text(held) else { return false };
            let settled = if ended { std::mem::take(text) } else { redact::take_settled(text) };
            let is_left = !text.is_empty();
            if !settled.is_empty() {
                let mut notification = held.clone();
                notification["params"]["delta"] = settled.into();
                ready.push(notification);
            }
            is_left
        });
        ready
    }

    /// A copy that is safe to store. A daemon that goes on from the copy still redacts the rest of
    /// a secret.
    pub fn redacted(&self) -> Self {
        let mut copy = self.clone();
        for held in &mut copy.0 {
            redact::json(held);
        }
        copy
    }

    /// The text of the model's message that is still held back.
    pub fn of_message(&self) -> &str {
        let held = self.0.iter().rfind(|held| held["method"] == MESSAGE);
        held.and_then(|held| held["params"]["delta"].as_str()).unwrap_or_default()
    }
}

pub const MESSAGE: &str = "item/agentMessage/delta";

fn text(notification: &mut Value) -> Option<&mut String> {
    match &mut notification["params"]["delta"] {
        Value::String(text) => Some(text),
        _ => None,
    }
}

fn same_text(a: &Value, b: &Value) -> bool {
    let same = |name: &&str| a["params"][name] == b["params"][name];
    a["method"] == b["method"] && ["itemId", "summaryIndex", "contentIndex"].iter().all(same)
}
