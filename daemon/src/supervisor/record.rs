//! A Codex process as it is stored.

use std::collections::BTreeSet;
use std::time::Duration;

use codexd_proto::ids::{ProcessId, WorkId};
use codexd_proto::replies::{CleanupMethod, Exit};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::process::{Identity, Mark};
use crate::records::expiry::{Due, Kind};
use crate::store::{Table, Txn};
use crate::time;
use crate::turns::claims::Claimant;
use crate::turns::termination::{Capture, Termination};

/// A record lasts until its process's cleanup is confirmed.
pub const PROCESSES: Table<ProcessRecord> = Table::new("processes");

pub const ENDED_RUNTIMES: Table<ProcessRecord> = Table::new("ended_runtimes");

#[derive(Clone, Serialize, Deserialize)]
pub struct ProcessRecord {
    pub id: ProcessId,
    pub role: Role,
    pub claimant: Claimant,
    pub keeper: Identity,
    pub(super) mark: Mark,
    pub started_at: Timestamp,
    /// The number of the last report that has taken effect.
    pub(super) position: u64,
    pub works: BTreeSet<WorkId>,
    /// Known once an App Server has answered the handshake.
    pub version: Option<String>,
    pub(super) capture: Capture,
    pub exit: Option<Exit>,
    pub cleanup: Option<CleanupMethod>,
    /// The process's cleanup is pending, which a later daemon must know before it admits work.
    pub(super) overdue: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// One `codex exec`, with one turn.
    Exec,
    /// A `codex app-server`. Callers with the same `sharing` use the newest `generation`.
    Runtime { sharing: String, generation: String },
}

impl ProcessRecord {
    pub(super) fn new(
        id: ProcessId,
        role: Role,
        claimant: Claimant,
        keeper: Identity,
        mark: Mark,
    ) -> Self {
        Self {
            id,
            role,
            claimant,
            keeper,
            mark,
            started_at: time::now(),
            position: 0,
            works: BTreeSet::new(),
            version: None,
            capture: Capture::default(),
            exit: None,
            cleanup: None,
            overdue: false,
        }
    }

    /// Deletes the record after cleanup. A runtime leaves a short entry in `ENDED_RUNTIMES`.
    pub(super) fn retire(&self, txn: &Txn, keep: Duration) -> Result<()> {
        if self.role != Role::Exec {
            txn.put(
                ENDED_RUNTIMES,
                &self.id,
                &Self { capture: Capture::default(), ..self.clone() },
            )?;
            Due::new(time::now() + keep, Kind::Runtime, &self.id).schedule(txn)?;
        }
        txn.remove(PROCESSES, &self.id)
    }

    pub fn termination(&self) -> Option<Termination> {
        Some(Termination { exit: self.exit.clone()?, capture: self.capture.clone() })
    }
}
