//! A turn that is being followed, with its events that are not stored yet.

use std::collections::HashMap;

use codexd_proto::ids::WorkId;
use codexd_proto::replies::{Code, LogEvent};
use serde_json::Value;
use tokio::sync::watch;

use super::approval::Approval;
use super::deltas::Deltas;
use super::events::{self, Limits};
use super::meters::Meter;
use super::tokens::Tally;
use super::{Kind, START, TURNS, Turn};
use crate::error::Result;
use crate::store::Txn;
use crate::{redact, text, time};

/// Longer text in an event is cut. Answers are kept whole apart from the events.
const TEXT_BYTES: usize = 64 << 10;
/// The redactor sees this much beyond a cut, so that it knows a secret that straddles it.
const MARGIN_BYTES: usize = 4 << 10;

/// The most text in a delta's event. The store gives a large row a power of two bytes, so this leaves
/// room for escapes and the rest of the event below 64 KiB.
const DELTA_BYTES: usize = 56 << 10;

pub const NOTIFICATION: &str = "notification";

pub struct Track {
    pub turn: Turn,
    /// The turn as it is in the store. Nobody learns of a change before it is there.
    pub stored: watch::Sender<Turn>,
    deltas: Deltas,
    unsaved: Vec<LogEvent>,
    /// Approvals that are new, or have been settled.
    pub approvals: Vec<Approval>,
    /// The file changes that Codex is about to make, by their items.
    pub changes: HashMap<String, Value>,
}

/// What one commit holds of a track.
pub struct Change {
    pub work: WorkId,
    pub turn: Turn,
    /// The turn's tally at the commit before.
    tallied: Tally,
    events: Vec<LogEvent>,
    approvals: Vec<Approval>,
}

impl Track {
    pub fn new(turn: Turn) -> Self {
        Self {
            stored: watch::Sender::new(turn.clone()),
            deltas: turn.held.clone(),
            turn,
            unsaved: Vec::new(),
            approvals: Vec::new(),
            changes: HashMap::new(),
        }
    }

    pub fn record(&mut self, kind: &str, payload: Value) {
        self.turn.heard_at = time::now();
        if let Some(mut payload) = self.deltas.add(payload) {
            self.note_changes(&payload);
            self.settle(
                (payload["method"] == "item/completed").then(|| &payload["params"]["item"]["id"]),
            );
            let truncated = text::cut_strings(&mut payload, TEXT_BYTES + MARGIN_BYTES);
            let redacted = redact::json(&mut payload);
            let truncated = text::cut_strings(&mut payload, TEXT_BYTES) || truncated;
            self.unsaved.push(LogEvent { truncated, redacted, ..events::new(kind, &payload) });
        }
    }

    /// Keeps the changes of a notification's item for as long as Codex may ask about them.
    pub fn note_changes(&mut self, notification: &Value) {
        let item = &notification["params"]["item"];
        if let Some(id) = item["id"].as_str().filter(|_| item["type"] == "fileChange") {
            self.changes.remove(id);
            if notification["method"] == "item/started" {
                self.changes.insert(id.to_owned(), item["changes"].clone());
            }
        }
    }

    /// Whether somebody may be waiting for what has changed.
    pub fn is_urgent(&self) -> bool {
        let new = &self.turn;
        let old = self.stored.borrow();
        new.end.is_some() && new.end != old.end
            || new.halt != old.halt
            || new.has_active_goal() != old.has_active_goal()
            || new.thread != old.thread
            || new.pending() != old.pending()
            || new.messages.asides != old.messages.asides
            || new.sub_agents.running != old.sub_agents.running
            || new
                .replies()
                .last()
                .is_some_and(|last| !last.0.starts_with(START) && old.reply(&last.0).is_none())
    }

    pub fn take_change(&mut self, work: &WorkId) -> Option<Change> {
        self.settle(None);
        self.turn.held = self.deltas.redacted();
        let changed = !self.unsaved.is_empty() || self.turn != *self.stored.borrow();
        changed.then(|| Change {
            work: work.clone(),
            turn: self.turn.clone(),
            tallied: self.stored.borrow().tokens.tally,
            events: std::mem::take(&mut self.unsaved),
            approvals: std::mem::take(&mut self.approvals),
        })
    }

    /// Makes events of the deltas that are ready. All deltas of the `completed` item are ready.
    fn settle(&mut self, completed: Option<&Value>) {
        for mut notification in
            self.deltas.take(|item| self.turn.end.is_some() || Some(item) == completed)
        {
            let redacted = redact::json(&mut notification);
            let text = notification["params"]["delta"].take();
            let mut rest = text.as_str().unwrap_or_default();
            while !rest.is_empty() {
                let piece;
                (piece, rest) = rest.split_at(rest.floor_char_boundary(DELTA_BYTES));
                notification["params"]["delta"] = piece.into();
                self.unsaved
                    .push(LogEvent { redacted, ..events::new(NOTIFICATION, &notification) });
            }
        }
    }
}

impl Change {
    pub fn save(&self, txn: &Txn, limits: Limits) -> Result<()> {
        for thread in self.turn.thread.iter().chain(&self.turn.sub_agents.threads) {
            unless_damaged(
                self.turn.claimant.claim(txn, thread, self.turn.kind.is_sealed()).map(drop),
            )?;
        }
        self.approvals.iter().try_for_each(|approval| approval.save(txn))?;
        unless_damaged(self.append_events(txn, limits))?;
        self.measure(txn)?;
        txn.put(TURNS, &self.work, &self.turn)
    }

    fn append_events(&self, txn: &Txn, limits: Limits) -> Result<()> {
        let Self { work, turn, events, .. } = self;
        let last = events::append(txn, work, events, limits)?;
        if turn.kind.outlives_turns() {
            events::index(txn, &turn.claimant.subject, work, last, events.len(), limits)?;
        }
        Ok(())
    }

    fn measure(&self, txn: &Txn) -> Result<()> {
        let Self { turn, tallied, .. } = self;
        // A job on a live thread has a second track, which must not count again.
        let Some(thread) =
            turn.thread.as_ref().filter(|_| !matches!(turn.kind, Kind::ThreadJob { .. }))
        else {
            return Ok(());
        };
        // A damaged meter stays as it is, and fails whoever asks it about a budget.
        let Ok(before) = Meter::of(txn, &turn.claimant.subject, thread) else { return Ok(()) };
        // `codex exec` tells only the thread's total, and only at the end.
        let total = turn.tokens.usage.map_or(0, |usage| usage.total_tokens);
        let meter = Meter {
            turns: before.turns + turn.tokens.tally.turns - tallied.turns,
            tokens: before
                .tokens
                .saturating_add(turn.tokens.tally.tokens - tallied.tokens)
                .max(total),
            is_running: turn.can_be_halted(),
            ..before
        };
        if meter == before {
            return Ok(());
        }
        Meter { changed_at: time::now(), ..meter }.save(txn, &turn.claimant.subject, thread)
    }
}

/// Ignores a damaged record, which must not hold up the commit of a whole runtime. The calls that
/// read the record report the damage.
fn unless_damaged(saved: Result<()>) -> Result<()> {
    saved.or_else(|error| if error.code == Code::StoreDamaged { Ok(()) } else { Err(error) })
}
