//! A run's state, which follows from its record and from what the daemon sees for itself.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::record::{Blocker, Course, Criterion, Evidence, Obstacle, Run, Source, Standing};
use crate::store::meters::Meter;
use crate::{text, time};

#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub now: Timestamp,
    pub reading: Meter,
    /// The linked thread's approvals and questions.
    pub pending: usize,
    /// Whether the linked thread, or anything that can write in the workspace, is at work.
    pub is_busy: bool,
    /// When its thread last said anything.
    pub heard_at: Timestamp,
    /// The digest of the working tree, where git was asked.
    pub tree: Option<String>,
    pub uncommitted: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Active,
    Paused,
    Blocked,
    BudgetLimited,
    Completed,
    Cancelled,
}

#[derive(Serialize)]
struct Used {
    turns: u64,
    tokens: u64,
    duration_seconds: u64,
}

impl Run {
    pub fn view(&self, observed: &Observed) -> Value {
        let mut shown = self.clone();
        shown
            .acceptance_criteria
            .iter_mut()
            .for_each(|criterion| criterion.state = self.standing(criterion, observed));
        shown.blockers.extend(
            self.spent(observed.reading, observed.now).into_iter().chain(self.stall(observed)),
        );
        let mut view = json!(shown);
        view.as_object_mut().map(|view| view.shift_remove("ledger"));
        view["state"] = json!(self.state(observed));
        view["used"] = json!(self.used(observed.reading, observed.now));
        view["pending_approvals"] = json!(self.open_approvals(observed));
        view["verifying"] = json!(
            self.ledger.verification.iter().flat_map(|all| &all.criteria).collect::<Vec<_>>()
        );
        view
    }

    pub fn state(&self, observed: &Observed) -> State {
        match self.ledger.course {
            Course::Completed(_) => State::Completed,
            Course::Cancelled(_) => State::Cancelled,
            _ if self.spent(observed.reading, observed.now).is_some() => State::BudgetLimited,
            _ if !self.blockers.is_empty() || self.stall(observed).is_some() => State::Blocked,
            Course::Going if self.open_approvals(observed) == 0 => State::Active,
            Course::Going | Course::Paused => State::Paused,
        }
    }

    pub fn deadline(&self) -> Timestamp {
        self.head.created_at + Duration::from_secs(self.terms.max_duration_seconds)
    }

    /// The budget that is used up, if one is. The last turn that is allowed may finish.
    pub fn spent(&self, reading: Meter, now: Timestamp) -> Option<Blocker> {
        let (Used { turns, tokens, .. }, terms) = (self.used(reading, now), &self.terms);
        match () {
            () if self.ended_at().is_some() => None,
            () if terms.max_tokens.is_some_and(|most| tokens >= most) => {
                Some(Obstacle::TokenBudget.because("max_tokens is used up."))
            }
            () if now >= self.deadline() => {
                Some(Obstacle::TimeBudget.because("max_duration_seconds is used up."))
            }
            () if turns
                >= terms.max_turns + u64::from(reading.is_running || self.has_open_turn()) =>
            {
                Some(Obstacle::TurnBudget.because("max_turns is used up."))
            }
            () => None,
        }
    }

    /// All that keeps the run from being accepted.
    pub(super) fn unmet(&self, observed: &Observed) -> Vec<Blocker> {
        let open = self
            .acceptance_criteria
            .iter()
            .filter(|criterion| self.standing(criterion, observed) != Standing::Passed);
        let counts = |evidence: &&Evidence| {
            let is_own_check =
                evidence.source == Source::Verified && evidence.child_run_id.is_none();
            !evidence.is_failure && (!is_own_check || evidence.repository_digest == observed.tree)
        };
        let is_missing = |kind: &&String| {
            !self.evidence.iter().filter(counts).any(|evidence| evidence.kind == **kind)
        };
        let lists = [
            (
                Obstacle::AcceptanceOpen,
                "Not passed",
                open.map(|criterion| &criterion.id).collect::<Vec<_>>(),
            ),
            (
                Obstacle::AcceptanceMissingEvidence,
                "No evidence of the kind",
                self.terms.required_evidence_kinds.iter().filter(is_missing).collect(),
            ),
            (
                Obstacle::AcceptanceDirtyWorktree,
                "Uncommitted",
                observed.uncommitted.iter().collect(),
            ),
        ];
        let listed = lists.into_iter().filter(|(.., names)| !names.is_empty());
        let is_busy =
            observed.is_busy || self.ledger.verification.is_some() || self.has_open_turn();
        listed
            .map(|(obstacle, what, names)| {
                obstacle.because(format_args!("{what}: {}.", text::some_of(&names)))
            })
            .chain(
                is_busy.then(|| {
                    Obstacle::AcceptanceActiveTurn.because("A turn or a check is under way.")
                }),
            )
            .chain(
                (self.open_approvals(observed) > 0).then(|| {
                    Obstacle::AcceptancePendingApproval.because("An approval is pending.")
                }),
            )
            .collect()
    }

    /// What a check has shown holds only for the tree that it ran on.
    fn standing(&self, criterion: &Criterion, observed: &Observed) -> Standing {
        let has_changed = observed.tree.is_some()
            && criterion.repository_digest.is_some()
            && observed.tree != criterion.repository_digest;
        if has_changed && self.ended_at().is_none() { Standing::Open } else { criterion.state }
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
            Obstacle::NoProgress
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
    fn used(&self, reading: Meter, now: Timestamp) -> Used {
        let first = self.ledger.first_reading;
        Used {
            turns: reading.turns.saturating_sub(first.turns).max(self.ledger.turns.len() as u64),
            tokens: reading.tokens.saturating_sub(first.tokens),
            duration_seconds: time::between(self.head.created_at, self.ended_at().unwrap_or(now))
                .as_secs(),
        }
    }
}
