//! A run as it is stored: what callers have recorded, and what checks have shown.

use std::collections::{BTreeMap, BTreeSet};

use codexd_proto::ids::{Oid, RecordId, RequestId};
use codexd_proto::replies::{Blocker, Code, Criterion, Evidence, Head, RunTerms};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::verify::Verification;
use crate::error::Result;
use crate::real_path::RealPath;
use crate::records::revised::Revised;
use crate::store::{Read, Table, Txn};
use crate::turns::meters::Meter;

/// The runs that have a thread to watch or checks to finish.
pub const WATCHED: Table<RecordId> = Table::new("runs_watched");

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    #[serde(flatten)]
    pub head: Head,
    #[serde(flatten)]
    pub terms: RunTerms,
    /// Where its checks run.
    pub workspace: RealPath,
    pub acceptance_criteria: Vec<Criterion>,
    pub evidence: Vec<Evidence>,
    /// How much old evidence has made room for new.
    pub evidence_dropped: u64,
    pub blockers: Vec<Blocker>,
    pub last_summary: Option<String>,
    pub next_action: Option<String>,
    #[serde(default)]
    pub last_request_id: Option<String>,
    #[serde(default)]
    pub last_correlation_id: Option<String>,
    /// What a caller sees only through the state and the budgets.
    pub ledger: Ledger,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    pub course: Course,
    /// The linked thread's meter when the run began, and when it ended.
    pub first_reading: Meter,
    pub last_reading: Option<Meter>,
    pub progress_at: Timestamp,
    pub plannings: u32,
    pub repository_digest: Option<String>,
    /// Each recorded turn, and whether it is open.
    pub turns: BTreeMap<String, bool>,
    pub approvals: BTreeSet<String>,
    /// How often each failure has happened, by the digest of its fingerprint.
    pub failures: BTreeMap<String, u64>,
    pub verification: Option<Verification>,
    pub verified_by: Option<RequestId>,
    /// Missing for a run of an earlier release, whose scope is not enforced.
    #[serde(default)]
    pub start: Option<Start>,
}

/// The repository when a run began.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    pub commit: Option<Oid>,
}

/// What callers have decided.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Course {
    #[default]
    Going,
    Paused,
    Completed(Timestamp),
    Cancelled(Timestamp),
}

impl Revised for Run {
    const TABLE: Table<Self> = Table::new("runs");
    const NOUN: &str = "run";
    const NOT_FOUND: Code = Code::RunNotFound;

    fn head(&self) -> &Head {
        &self.head
    }
}

impl Run {
    pub fn new(
        head: Head,
        terms: RunTerms,
        workspace: RealPath,
        acceptance_criteria: Vec<Criterion>,
    ) -> Self {
        Self {
            ledger: Ledger { progress_at: head.created_at, ..Ledger::default() },
            head,
            terms,
            workspace,
            acceptance_criteria,
            evidence: Vec::new(),
            evidence_dropped: 0,
            blockers: Vec::new(),
            last_summary: None,
            next_action: None,
            last_request_id: None,
            last_correlation_id: None,
        }
    }

    /// Each run in `WATCHED`, or the reason why it can't be read.
    pub fn watched(store: &impl Read) -> Result<Vec<Result<Self>>> {
        let ids = store.entries(WATCHED)?.into_iter().map(|(id, _)| id);
        Ok(ids.filter_map(|id| store.get(Self::TABLE, id).transpose()).collect())
    }

    pub fn ended_at(&self) -> Option<Timestamp> {
        match self.ledger.course {
            Course::Completed(at) | Course::Cancelled(at) => Some(at),
            Course::Going | Course::Paused => None,
        }
    }

    /// The linked thread's meter, which for the run stands still once it has ended.
    pub fn reading(&self, store: &impl Read) -> Result<Meter> {
        match (self.ledger.last_reading, &self.terms.thread_id) {
            (None, Some(thread)) => Meter::of(store, &self.head.subject, thread),
            (last, _) => Ok(last.unwrap_or_default()),
        }
    }

    pub fn save(&mut self, txn: &Txn) -> Result<()> {
        if self.ended_at().is_some() {
            self.ledger.last_reading = Some(self.reading(txn)?);
        }
        let id = &self.head.id;
        let has_thread_to_watch = self.terms.thread_id.is_some() && self.ended_at().is_none();
        if has_thread_to_watch || self.ledger.verification.is_some() {
            txn.put(WATCHED, id, id)?;
        } else {
            txn.remove(WATCHED, id)?;
        }
        txn.put(Self::TABLE, id, self)
    }
}
