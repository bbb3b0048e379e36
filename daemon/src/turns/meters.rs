//! What each thread has used, counted in the same commit as the turns themselves.

use codexd_proto::ids::{Subject, ThreadId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::store::{Read, Table, Txn};

pub const METERS: Table<Meter> = Table::new("meters");

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Meter {
    /// How many turns have begun.
    pub turns: u64,
    pub tokens: u64,
    pub is_running: bool,
    pub changed_at: Timestamp,
}

impl Meter {
    pub fn of(store: &impl Read, subject: &Subject, thread: &ThreadId) -> Result<Self> {
        Ok(store.get(METERS, key(subject, thread))?.unwrap_or_default())
    }

    pub fn save(&self, txn: &Txn, subject: &Subject, thread: &ThreadId) -> Result<()> {
        txn.put(METERS, key(subject, thread), self)
    }
}

pub fn key(subject: &Subject, thread: &ThreadId) -> String {
    format!("{subject} {thread}")
}
