//! A run as it is stored: what callers have recorded, and what checks have shown.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::verify::Verification;
use crate::error::{Code, Result};
use crate::ids::{RecordId, RequestId, ThreadId};
use crate::store::meters::Meter;
use crate::store::{Read, Table, Txn};
use crate::work::revised::{Head, Revised};

/// The runs that have a thread to watch or checks to finish.
pub const WATCHED: Table<RecordId> = Table::new("runs_watched");

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    #[serde(flatten)]
    pub head: Head,
    #[serde(flatten)]
    pub terms: Terms,
    /// Where its checks run.
    pub workspace: PathBuf,
    pub acceptance_criteria: Vec<Criterion>,
    pub evidence: Vec<Evidence>,
    /// How much old evidence has made room for new.
    pub evidence_dropped: u64,
    pub blockers: Vec<Blocker>,
    pub last_summary: Option<String>,
    pub next_action: Option<String>,
    /// What a caller sees only through the state and the budgets.
    pub ledger: Ledger,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Terms {
    #[schemars(length(min = 1, max = 20_000))]
    pub objective: String,
    /// What the work may touch.
    pub accepted_scope: Scope,
    /// Each needs a piece of evidence before the run can be accepted.
    #[serde(default = "default_kinds")]
    #[schemars(length(max = 20), inner(length(min = 1, max = 64)))]
    pub required_evidence_kinds: Vec<String>,
    #[schemars(length(max = 200))]
    pub phase: Option<String>,
    pub parent_run_id: Option<RecordId>,
    /// The thread that does the work. codexd counts what it uses, and stops it at the budgets.
    pub thread_id: Option<ThreadId>,
    #[serde(default)]
    pub official_goal_linked: bool,
    #[serde(default = "number::<100>")]
    #[schemars(range(min = 1, max = 10_000))]
    pub max_turns: u64,
    #[serde(default = "number::<86_400>")]
    #[schemars(range(min = 1, max = 31_536_000))]
    pub max_duration_seconds: u64,
    #[serde(default = "number::<900>")]
    #[schemars(range(min = 1))]
    pub max_no_progress_seconds: u64,
    #[serde(default = "number::<3>")]
    #[schemars(range(min = 1))]
    pub max_repeated_failures: u64,
    #[schemars(range(min = 1))]
    pub max_tokens: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Scope {
    Many(#[schemars(length(min = 1, max = 200), inner(length(max = 2000)))] Vec<String>),
    One(#[schemars(length(min = 1, max = 20_000))] String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Criterion {
    pub id: String,
    pub description: String,
    pub check: Option<String>,
    /// The kind of evidence that its check gives.
    pub evidence_kind: String,
    pub state: Standing,
    pub evidence_ids: Vec<String>,
    /// The tree on which its check last ran.
    pub repository_digest: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Open,
    Passed,
    Failed,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Evidence {
    pub id: String,
    pub kind: String,
    pub summary: String,
    pub source: Source,
    /// Evidence of a failure counts for no required kind.
    pub is_failure: bool,
    pub repository_digest: Option<String>,
    pub recorded_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifact: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_status: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_tail: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub child_run_id: Option<RecordId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    #[default]
    Claimed,
    Verified,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blocker {
    pub code: Obstacle,
    pub summary: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    Blocker,
    PlanningLoop,
    RepeatedFailure,
    NoProgress,
    TurnBudget,
    TimeBudget,
    TokenBudget,
    AcceptanceOpen,
    AcceptanceMissingEvidence,
    AcceptanceDirtyWorktree,
    AcceptanceActiveTurn,
    AcceptancePendingApproval,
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
    /// By the digests of their fingerprints.
    pub failures: BTreeMap<String, u64>,
    pub verification: Option<Verification>,
    pub verified_by: Option<RequestId>,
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

fn default_kinds() -> Vec<String> {
    ["build", "git_status", "test"].map(str::to_owned).into()
}

fn number<const N: u64>() -> u64 {
    N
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
        terms: Terms,
        workspace: PathBuf,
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
        }
    }

    /// Each of them, or the reason why it can't be read.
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
        match self.terms.thread_id.is_some() && self.ended_at().is_none()
            || self.ledger.verification.is_some()
        {
            true => txn.put(WATCHED, id, id),
            false => txn.remove(WATCHED, id),
        }?;
        txn.put(Self::TABLE, id, self)
    }
}

impl Criterion {
    pub fn new(
        index: usize,
        description: String,
        check: Option<String>,
        evidence_kind: Option<String>,
    ) -> Self {
        Self {
            id: format!("criterion-{}", index + 1),
            description,
            check,
            evidence_kind: evidence_kind.unwrap_or_else(|| "test".to_owned()),
            state: Standing::Open,
            evidence_ids: Vec::new(),
            repository_digest: None,
        }
    }
}

impl Obstacle {
    pub fn because(self, summary: impl ToString) -> Blocker {
        Blocker { code: self, summary: summary.to_string() }
    }

    /// It was the answer to one `accept`, and says nothing once anything has changed.
    pub fn is_of_acceptance(self) -> bool {
        use Obstacle::*;
        matches!(
            self,
            AcceptanceOpen
                | AcceptanceMissingEvidence
                | AcceptanceDirtyWorktree
                | AcceptanceActiveTurn
                | AcceptancePendingApproval
        )
    }
}
