//! What is to be deleted when. One index and one timer serve every table.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::store::{Keys, Read, Store, Table, Txn};
use crate::time;

pub const EXPIRY: Table<Due> = Table::new("expiry");
/// So that a long absence doesn't become one long write.
const BATCH: usize = 200;

#[derive(Serialize, Deserialize)]
pub struct Due {
    pub at: Timestamp,
    pub kind: Kind,
    pub key: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Job,
    Lineage,
    Lease,
    Thread,
    Approval,
    Runtime,
    Receipt,
    Tombstone,
}

impl Due {
    pub fn new(at: Timestamp, kind: Kind, key: impl AsRef<str>) -> Self {
        Self { at, kind, key: key.as_ref().to_owned() }
    }

    pub fn schedule(&self, txn: &Txn) -> Result<()> {
        txn.put(EXPIRY, self.index(), self)
    }

    pub fn cancel(&self, txn: &Txn) -> Result<()> {
        txn.remove(EXPIRY, self.index())
    }

    fn index(&self) -> String {
        format!("{:016} {:?} {}", self.at.as_millisecond(), self.kind, self.key)
    }
}

/// Hands each entry to `delete` when its time has come.
pub async fn run(store: Store, delete: fn(&Txn, &Due) -> Result<()>) {
    let mut changes = store.commits_to(EXPIRY);
    loop {
        changes.mark_unchanged();
        let next = store.read().and_then(|snapshot| earliest(&snapshot, 1));
        let next = next.ok().and_then(|mut due| due.pop());
        tokio::select! {
            _ = changes.changed() => continue,
            () = time::if_some(next.map(|due| time::sleep_until(due.at))) => {}
        }
        let swept = store.insist(move |txn| {
            for due in earliest(txn, BATCH)?.iter().filter(|due| due.at <= Timestamp::now()) {
                due.cancel(txn)?;
                if let Err(error) = delete(txn, due) {
                    tracing::error!("expiring {}: {error}", due.key);
                }
            }
            Ok(())
        });
        if let Err(error) = swept.await {
            return tracing::error!("nothing expires until the next start: {error}");
        }
    }
}

fn earliest(store: &impl Read, count: usize) -> Result<Vec<Due>> {
    store.first(EXPIRY, Keys::all(), count, |_| true)
}
