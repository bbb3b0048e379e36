//! The records that could not be read. They stay in the store, and are reported from here.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use codexd_proto::replies::Code;
use parking_lot::Mutex;

use crate::error::{Error, Raise};

/// The error for a store that is damaged, with the way out.
pub(super) fn error(cause: impl Display) -> Error {
    Code::StoreDamaged.error(format_args!(
        "{cause}. `codexctl stop` and `codexctl salvage` make a new store of all that can be read."
    ))
}

#[derive(Default)]
pub struct Damage {
    records: Mutex<BTreeSet<String>>,
    failed_reads: AtomicU64,
}

impl Damage {
    /// Notes a record that can't be read, and returns the error for whoever wanted it.
    pub(super) fn found(&self, table: &str, key: &str) -> Error {
        let record = format!("{table}/{}", key.escape_debug());
        let error = error(format_args!(
            "The stored record {record} can't be read: it is damaged, or from a newer codexd. \
             It is kept"
        ));
        self.failed_reads.fetch_add(1, Relaxed);
        if self.records.lock().insert(record) {
            tracing::error!("{error}");
        }
        error
    }

    /// The damaged records, each as `table/key`.
    pub fn records(&self) -> Vec<String> {
        self.records.lock().iter().cloned().collect()
    }

    /// Grows whenever a damaged record is met, also by a list that goes on without it.
    pub fn failed_reads(&self) -> u64 {
        self.failed_reads.load(Relaxed)
    }
}
