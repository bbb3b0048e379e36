//! A thread as codexd stores it: all that is needed to load it again just as it was.

use codexd_proto::ids::{Subject, ThreadId, WorkId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::access::callers::Origin;
use crate::error::Result;
use crate::policy::setup::Setup;
use crate::real_path::RealPath;
use crate::records::expiry::{Due, Kind};
use crate::store::{Read, Table, Txn};
use crate::turns::{TURNS, events};

pub const THREADS: Table<Thread> = Table::new("threads");

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub id: ThreadId,
    /// The origin of the last call that gave the thread work.
    #[serde(rename = "tether")]
    pub origin: Origin,
    pub setup: Setup,
    pub expires_at: Timestamp,
}

/// Names the thread's record, its latest turn and its events.
pub fn work_id(subject: &Subject, thread: &ThreadId) -> WorkId {
    WorkId::derive(subject, "thread", thread.as_ref())
}

impl Thread {
    pub fn find(store: &impl Read, subject: &Subject, id: &ThreadId) -> Result<Option<Self>> {
        store.get(THREADS, work_id(subject, id))
    }

    pub fn work(&self) -> WorkId {
        work_id(&self.origin.subject, &self.id)
    }

    pub fn save(&self, txn: &Txn) -> Result<()> {
        txn.get(THREADS, self.work())?.map_or(Ok(()), |before| before.due().cancel(txn))?;
        self.due().schedule(txn)?;
        txn.put(THREADS, self.work(), self)
    }

    pub fn remove(&self, txn: &Txn) -> Result<()> {
        self.due().cancel(txn)?;
        delete(txn, &self.work())
    }

    fn due(&self) -> Due {
        Due::new(self.expires_at, Kind::Thread, self.work())
    }
}

pub fn delete(txn: &Txn, work: &WorkId) -> Result<()> {
    events::remove(txn, work)?;
    txn.remove(TURNS, work)?;
    txn.remove(THREADS, work)
}

/// The paths below which turns with that setup can write, as far as its sandbox names them.
pub fn writes(setup: &Setup) -> Vec<RealPath> {
    setup.writable_directories().into_iter().map(RealPath::resolve_or_root).collect()
}
