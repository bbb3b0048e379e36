//! A run's state, which follows from its record and from what the daemon sees for itself.

use std::time::Duration;

use codexd_proto::replies::{
    Blocker, BlockerCode, BudgetUsed, Criterion, CriterionState, Evidence, EvidenceSource,
    RunState, RunView,
};
use jiff::Timestamp;

use super::record::{Course, Run};
use crate::turns::meters::Meter;
use crate::{text, time};

#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub now: Timestamp,
    pub reading: Meter,
    /// The linked thread's approvals and questions.
    pub pending: usize,
    /// Whether the linked thread, or anything that can write in the workspace, is at work.
    pub is_busy: bool,
    /// When Codex last said anything about the linked thread.
    pub heard_at: Timestamp,
    /// The digest of the working tree, where git was asked.
    pub tree: Option<String>,
    pub uncommitted: Vec<String>,
    /// The changed files that `accepted_scope` does not name.
    pub outside_scope: Vec<String>,
}

impl Run {
    pub fn view(&self, observed: &Observed) -> RunView {
        let as_it_stands = |criterion: &Criterion| Criterion {
            state: self.standing(criterion, observed),
            ..criterion.clone()
        };
        let mut blockers = self.blockers.clone();
        blockers.extend(self.spent(observed.reading, observed.now));
        blockers.extend(self.stall(observed));
        let verification = self.ledger.verification.as_ref();
        RunView {
            head: self.head.clone(),
            terms: self.terms.clone(),
            workspace: self.workspace.to_path_buf(),
            acceptance_criteria: self.acceptance_criteria.iter().map(as_it_stands).collect(),
            evidence: Some(self.evidence.clone()),
            evidence_dropped: self.evidence_dropped,
            blockers,
            last_summary: self.last_summary.clone(),
            last_request_id: self.last_request_id.clone(),
            last_correlation_id: self.last_correlation_id.clone(),
            next_action: self.next_action.clone(),
            state: self.state(observed),
            used: self.used(observed.reading, observed.now),
            pending_approvals: self.open_approvals(observed),
            verifying: verification.map(|all| all.criteria.clone()).unwrap_or_default(),
        }
    }

    pub fn state(&self, observed: &Observed) -> RunState {
        match self.ledger.course {
            Course::Completed(_) => RunState::Completed,
            Course::Cancelled(_) => RunState::Cancelled,
            _ if self.spent(observed.reading, observed.now).is_some() => RunState::BudgetLimited,
            _ if !self.blockers.is_empty() || self.stall(observed).is_some() => RunState::Blocked,
            Course::Going if self.open_approvals(observed) == 0 => RunState::Active,
            Course::Going | Course::Paused => RunState::Paused,
        }
    }

    pub fn deadline(&self) -> Timestamp {
        self.head.created_at + Duration::from_secs(self.terms.max_duration_seconds)
    }

    /// The budget that is used up, if one is. The last turn that is allowed may finish.
    pub fn spent(&self, reading: Meter, now: Timestamp) -> Option<Blocker> {
        let BudgetUsed { turns, tokens, .. } = self.used(reading, now);
        let terms = &self.terms;
        let turn_limit = terms.max_turns + u64::from(reading.is_running || self.has_open_turn());
        if self.ended_at().is_some() {
            None
        } else if terms.max_tokens.is_some_and(|most| tokens >= most) {
            Some(BlockerCode::TokenBudget.because("max_tokens is used up."))
        } else if now >= self.deadline() {
            Some(BlockerCode::TimeBudget.because("max_duration_seconds is used up."))
        } else if turns >= turn_limit {
            Some(BlockerCode::TurnBudget.because("max_turns is used up."))
        } else {
            None
        }
    }

    /// All that keeps the run from being accepted.
    pub(super) fn unmet(&self, observed: &Observed) -> Vec<Blocker> {
        let open = self
            .acceptance_criteria
            .iter()
            .filter(|criterion| self.standing(criterion, observed) != CriterionState::Passed);
        let counts = |evidence: &&Evidence| {
            let is_own_check =
                evidence.source == EvidenceSource::Verified && evidence.child_run_id.is_none();
            !evidence.is_failure && (!is_own_check || evidence.repository_digest == observed.tree)
        };
        let is_missing = |kind: &&String| {
            !self.evidence.iter().filter(counts).any(|evidence| evidence.kind == **kind)
        };
        let lists = [
            (
                BlockerCode::AcceptanceOpen,
                "Not passed",
                open.map(|criterion| &criterion.id).collect::<Vec<_>>(),
            ),
            (
                BlockerCode::AcceptanceMissingEvidence,
                "No evidence of the kind",
                self.terms.required_evidence_kinds.iter().filter(is_missing).collect(),
            ),
            (
                BlockerCode::AcceptanceDirtyWorktree,
                "Uncommitted",
                observed.uncommitted.iter().collect(),
            ),
            (
                BlockerCode::AcceptanceOutOfScope,
                "Changed outside accepted_scope",
                observed.outside_scope.iter().collect(),
            ),
        ];
        let listed = lists.into_iter().filter(|(.., names)| !names.is_empty());
        let is_busy =
            observed.is_busy || self.ledger.verification.is_some() || self.has_open_turn();
        listed
            .map(|(obstacle, what, names)| {
                obstacle.because(format_args!("{what}: {}.", text::some_of(&names)))
            })
            .chain(is_busy.then(|| {
                BlockerCode::AcceptanceActiveTurn.because("A turn or a check is under way.")
            }))
            .chain(
                (self.open_approvals(observed) > 0).then(|| {
                    BlockerCode::AcceptancePendingApproval.because("An approval is pending.")
                }),
            )
            .collect()
    }

    /// What a check has shown holds only for the tree that it ran on.
    fn standing(&self, criterion: &Criterion, observed: &Observed) -> CriterionState {
        let has_changed = observed.tree.is_some()
            && criterion.repository_digest.is_some()
            && observed.tree != criterion.repository_digest;
        if has_changed && self.ended_at().is_none() {
            CriterionState::Open
        } else {
            criterion.state
        }
    }

    fn stall(&self, observed: &Observed) -> Option<Blocker> {
        let quiet = time::between(
            self.ledger.progress_at.max(observed.reading.changed_at).max(observed.heard_at),
            observed.now,
        );
        let is_stalled = self.ledger.course == Course::Going
            && self.ledger.verification.is_none()
            && self.open_approvals(observed) == 0
            && quiet.as_secs() >= self.terms.max_no_progress_seconds;
        is_stalled.then(|| {
            BlockerCode::NoProgress
                .because(format_args!("There has been no progress for {} s.", quiet.as_secs()))
        })
    }

    fn has_open_turn(&self) -> bool {
        self.ledger.turns.values().any(|is_open| *is_open)
    }

    fn open_approvals(&self, observed: &Observed) -> usize {
        self.ledger.approvals.len().max(observed.pending)
    }

    /// A caller may record the very turns that the daemon counts, so the larger number stands.
    fn used(&self, reading: Meter, now: Timestamp) -> BudgetUsed {
        let first = self.ledger.first_reading;
        BudgetUsed {
            turns: reading.turns.saturating_sub(first.turns).max(self.ledger.turns.len() as u64),
            tokens: reading.tokens.saturating_sub(first.tokens),
            duration_seconds: time::between(self.head.created_at, self.ended_at().unwrap_or(now))
                .as_secs(),
        }
    }
}
