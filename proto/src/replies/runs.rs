//! Acceptance runs.

use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::worktrees::Head;
use crate::ids::{RecordId, ThreadId};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunView {
    #[serde(flatten)]
    pub head: Head,
    #[serde(flatten)]
    pub terms: RunTerms,
    /// Where the run's checks run.
    pub workspace: PathBuf,
    pub acceptance_criteria: Vec<Criterion>,
    /// Left out of lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Vec<Evidence>>,
    /// How much old evidence has made room for new.
    pub evidence_dropped: u64,
    pub blockers: Vec<Blocker>,
    pub last_summary: Option<String>,
    pub next_action: Option<String>,
    /// The caller's ids of the last recorded event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_request_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_correlation_id: Option<String>,
    pub state: RunState,
    pub used: BudgetUsed,
    pub pending_approvals: usize,
    /// The criteria whose checks are still to finish.
    pub verifying: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunList {
    pub runs: Vec<RunView>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Active,
    Paused,
    Blocked,
    BudgetLimited,
    Completed,
    Cancelled,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BudgetUsed {
    pub turns: u64,
    pub tokens: u64,
    pub duration_seconds: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunTerms {
    #[schemars(length(min = 1, max = 20_000))]
    pub objective: String,
    /// What the work may touch. Where it names paths, a change outside them blocks acceptance.
    pub accepted_scope: AcceptedScope,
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

fn default_kinds() -> Vec<String> {
    ["build", "git_status", "test"].map(str::to_owned).into()
}

fn number<const N: u64>() -> u64 {
    N
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum AcceptedScope {
    Many(#[schemars(length(min = 1, max = 200), inner(length(max = 2000)))] Vec<String>),
    One(#[schemars(length(min = 1, max = 20_000))] String),
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Criterion {
    pub id: String,
    pub description: String,
    pub check: Option<String>,
    /// The kind of evidence that its check gives.
    pub evidence_kind: String,
    pub state: CriterionState,
    pub evidence_ids: Vec<String>,
    /// The tree on which its check last ran.
    pub repository_digest: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CriterionState {
    Open,
    Passed,
    Failed,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    pub id: String,
    pub kind: String,
    pub summary: String,
    pub source: EvidenceSource,
    /// Evidence of a failure counts for no required kind.
    pub is_failure: bool,
    pub repository_digest: Option<String>,
    #[schemars(with = "String")]
    pub recorded_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifact: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_status: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_tail: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub child_run_id: Option<RecordId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EvidenceSource {
    #[default]
    Claimed,
    Verified,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Blocker {
    pub code: BlockerCode,
    pub summary: String,
    /// The caller has said that the cause lies outside the work.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub external: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BlockerCode {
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
    AcceptanceOutOfScope,
    AcceptanceActiveTurn,
    AcceptancePendingApproval,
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
            state: CriterionState::Open,
            evidence_ids: Vec::new(),
            repository_digest: None,
        }
    }
}

impl BlockerCode {
    pub fn because(self, summary: impl ToString) -> Blocker {
        Blocker { code: self, summary: summary.to_string(), external: false }
    }

    /// Whether the blocker is the answer to one `accept`. Such a blocker means nothing once
    /// anything has changed.
    pub fn is_of_acceptance(self) -> bool {
        use BlockerCode::*;
        matches!(
            self,
            AcceptanceOpen
                | AcceptanceMissingEvidence
                | AcceptanceDirtyWorktree
                | AcceptanceOutOfScope
                | AcceptanceActiveTurn
                | AcceptancePendingApproval
        )
    }
}
