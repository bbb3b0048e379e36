//! The audit trail: who called what, and how it went. Never what was said.
//!
//! Rows are written in batches just after the fact, so that no call waits for the disk twice.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use codexd_proto::replies::{AuditRow, Code};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::error::Result;
use crate::store::{Keys, Read, Store, Table};
use crate::time;

pub const AUDIT: Table<AuditRow> = Table::new("audit");
const GATHER: Duration = Duration::from_millis(200);

pub struct Audit {
    store: Store,
    limit: u64,
    state: Mutex<State>,
    written: Notify,
    flushing: tokio::sync::Mutex<()>,
}

struct State {
    last: u64,
    unsaved: BTreeMap<u64, AuditRow>,
}

impl Audit {
    pub fn start(store: Store, limit: usize) -> Result<Arc<Self>> {
        let last = store
            .first(AUDIT, Keys::all().backwards(), 1, |_| true)?
            .first()
            .map_or(0, |row| row.number);
        let state = Mutex::new(State { last, unsaved: BTreeMap::new() });
        let audit = Arc::new(Self {
            store,
            limit: limit as u64,
            state,
            written: Notify::new(),
            flushing: Default::default(),
        });
        let writer = audit.clone();
        tokio::spawn(async move {
            loop {
                writer.written.notified().await;
                tokio::time::sleep(GATHER).await;
                writer.flush().await;
            }
        });
        Ok(audit)
    }

    /// Adds a row whose number is 0, and otherwise replaces the row of that number.
    pub fn write(&self, row: &mut AuditRow) {
        let mut state = self.state.lock();
        if row.number == 0 {
            state.last += 1;
            row.number = state.last;
        }
        state.unsaved.insert(row.number, row.clone());
        if state.unsaved.len() as u64 > self.limit {
            state.unsaved.pop_first();
        }
        self.written.notify_one();
    }

    pub fn finish(&self, mut row: AuditRow, error: Option<Code>) {
        row.error = error;
        row.duration_ms = Some(time::millis_between(row.at, time::now()));
        self.write(&mut row);
    }

    /// The latest `wanted` rows, newest first. Rows that are not stored yet are flushed first.
    pub async fn newest(
        &self,
        limit: usize,
        wanted: impl Fn(&AuditRow) -> bool,
    ) -> Result<Vec<AuditRow>> {
        self.flush().await;
        self.store.first(AUDIT, Keys::all().backwards(), limit, wanted)
    }

    pub async fn flush(&self) {
        let _one_at_a_time = self.flushing.lock().await;
        let (rows, last) = {
            let mut state = self.state.lock();
            (Arc::new(std::mem::take(&mut state.unsaved)), state.last)
        };
        let saving = rows.clone();
        let oldest_kept = (last + 1).saturating_sub(self.limit);
        let saved = self.store.write(move |txn| {
            saving.iter().try_for_each(|(number, row)| txn.put(AUDIT, key(*number), row))?;
            txn.remove_all(AUDIT, Keys::all().backwards().after(Some(key(oldest_kept))))
        });
        if !rows.is_empty() && saved.await.is_err() {
            // Put the rows back, so that the next batch stores them.
            let mut state = self.state.lock();
            for (number, row) in rows.iter() {
                state.unsaved.entry(*number).or_insert(row.clone());
            }
        }
    }
}

fn key(number: u64) -> String {
    format!("{number:016x}")
}
