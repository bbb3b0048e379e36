//! The only ways in which a run changes.

use codexd_proto::ids;
use codexd_proto::replies::{
    Blocker, BlockerCode, Code, Criterion, CriterionState, Evidence, EvidenceSource,
};
use jiff::Timestamp;

use super::record::{Course, Run};
use super::view::Observed;
use crate::error::{Raise, Result};

const MAX_EVIDENCE: usize = 200;
const MAX_BLOCKERS: usize = 50;
/// The most open approvals, and the most different failures, that a run keeps track of.
const MAX_TRACKED: usize = 1000;
const PLANNINGS: u32 = 3;

#[derive(Clone, Debug)]
pub enum Change {
    Planning,
    Turn {
        id: String,
        is_open: bool,
    },
    RepositoryChanged(Evidence),
    Progress,
    CommandCompleted(Evidence),
    Failure {
        fingerprint: String,
        summary: String,
        is_external: bool,
    },
    /// Somebody's word on a criterion, or with `verified` evidence the outcome of its check.
    Judged {
        criterion: String,
        evidence: Evidence,
    },
    Approval {
        id: String,
        is_open: bool,
    },
    Blocker {
        summary: String,
        is_external: bool,
    },
    /// A completed child's evidence.
    Reconciled {
        criterion: String,
        evidence: Vec<Evidence>,
        passes: bool,
    },
    Accept(Observed),
    Pause,
    Resume,
    Cancel,
}

impl Run {
    pub fn after(mut self, change: Change, now: Timestamp) -> Result<Self> {
        if self.ended_at().is_some() {
            return Err(
                Code::InvalidTransition.error("The run has ended, and takes no more changes.")
            );
        }
        self.blockers.retain(|blocker| !blocker.code.is_of_acceptance());
        let is_progress = !matches!(
            change,
            Change::Planning | Change::Failure { .. } | Change::Blocker { .. } | Change::Accept(_)
        );
        let ledger = &mut self.ledger;
        match change {
            Change::Planning => {
                ledger.plannings += 1;
                if ledger.plannings >= PLANNINGS {
                    self.block(
                        BlockerCode::PlanningLoop.because(
                            "It has planned three times with no change to the repository.",
                        ),
                    );
                }
            }
            Change::Turn { id, is_open }
                if ledger.turns.len() as u64 <= self.terms.max_turns
                    || ledger.turns.contains_key(&id) =>
            {
                ledger.turns.insert(id, is_open);
            }
            Change::Turn { .. } | Change::Progress => {}
            Change::RepositoryChanged(evidence) => {
                if ledger.repository_digest != evidence.repository_digest {
                    ledger.repository_digest = evidence.repository_digest.clone();
                    ledger.plannings = 0;
                    self.blockers.retain(|blocker| blocker.code != BlockerCode::PlanningLoop);
                }
                self.add(evidence, None);
            }
            Change::CommandCompleted(evidence) => self.add(evidence, None),
            Change::Failure { fingerprint, summary, is_external } => {
                if ledger.failures.len() >= MAX_TRACKED {
                    ledger.failures.retain(|_, count| *count > 1);
                }
                let count =
                    ledger.failures.entry(ids::digest([fingerprint])[..16].to_owned()).or_default();
                *count += 1;
                if *count >= self.terms.max_repeated_failures {
                    self.block(Blocker {
                        external: is_external,
                        ..BlockerCode::RepeatedFailure.because(summary)
                    });
                }
            }
            Change::Judged { criterion, evidence } => {
                let is_verified = evidence.source == EvidenceSource::Verified;
                let judged = self.criterion(&criterion, !evidence.is_failure && !is_verified)?;
                judged.state = if evidence.is_failure {
                    CriterionState::Failed
                } else {
                    CriterionState::Passed
                };
                judged.repository_digest =
                    evidence.repository_digest.clone().filter(|_| is_verified);
                self.add(evidence, Some(&criterion));
            }
            Change::Approval { id, is_open: true } if ledger.approvals.len() < MAX_TRACKED => {
                _ = ledger.approvals.insert(id)
            }
            Change::Approval { id, is_open } => {
                ledger.approvals.retain(|other| is_open || *other != id)
            }
            Change::Blocker { summary, is_external } => self
                .block(Blocker { external: is_external, ..BlockerCode::Blocker.because(summary) }),
            Change::Reconciled { criterion, evidence, passes } => {
                if passes && evidence.iter().all(|evidence| evidence.is_failure) {
                    return Err(
                        Code::InvalidArguments.error("Evidence of a failure passes no criterion.")
                    );
                }
                let judged = self.criterion(&criterion, passes)?;
                judged.state = if passes { CriterionState::Passed } else { judged.state };
                evidence.into_iter().for_each(|evidence| self.add(evidence, Some(&criterion)));
            }
            Change::Accept(observed) => {
                self.blockers.extend(self.unmet(&observed));
                if self.blockers.is_empty() {
                    self.ledger.course = Course::Completed(now);
                }
            }
            Change::Pause => ledger.course = Course::Paused,
            Change::Resume => {
                ledger.course = Course::Going;
                ledger.plannings = 0;
                ledger.failures.clear();
                self.blockers.clear();
            }
            Change::Cancel => ledger.course = Course::Cancelled(now),
        }
        if is_progress {
            self.ledger.progress_at = now;
        }
        self.head.advance(now);
        Ok(self)
    }

    /// Finds a criterion. With `on_somebodys_word`, fails if the criterion has a check, since only
    /// the check can pass it.
    pub fn criterion(&mut self, id: &str, on_somebodys_word: bool) -> Result<&mut Criterion> {
        match self.acceptance_criteria.iter_mut().find(|criterion| criterion.id == id) {
            None => Err(Code::InvalidArguments
                .error("The run has no such criterion.")
                .detail("field", "criterion_id")),
            Some(Criterion { check: Some(_), .. }) if on_somebodys_word => {
                Err(Code::VerificationRequired
                    .error("That criterion has a check, and passes only by codex.run.verify."))
            }
            Some(criterion) => Ok(criterion),
        }
    }

    fn block(&mut self, blocker: Blocker) {
        if !self.blockers.contains(&blocker) && self.blockers.len() < MAX_BLOCKERS {
            self.blockers.push(blocker);
        }
    }

    fn add(&mut self, mut evidence: Evidence, criterion: Option<&str>) {
        evidence.id =
            format!("evidence-{}", self.evidence_dropped + self.evidence.len() as u64 + 1);
        for criterion in
            self.acceptance_criteria.iter_mut().filter(|other| Some(&*other.id) == criterion)
        {
            // Only a check's latest output is worth its room.
            let earlier = self
                .evidence
                .iter_mut()
                .filter(|earlier| criterion.evidence_ids.contains(&earlier.id));
            earlier
                .filter(|_| evidence.output_tail.is_some())
                .for_each(|earlier| earlier.output_tail = None);
            criterion.evidence_ids.push(evidence.id.clone());
        }
        self.evidence.push(evidence);
        let is_needed = |(index, old): &(usize, &Evidence)| {
            let is_later = |new: &Evidence| new.kind == old.kind && !new.is_failure;
            self.acceptance_criteria
                .iter()
                .any(|criterion| criterion.evidence_ids.last() == Some(&old.id))
                || self.terms.required_evidence_kinds.contains(&old.kind)
                    && !self.evidence[index + 1..].iter().any(is_later)
        };
        if self.evidence.len() > MAX_EVIDENCE
            && let Some((oldest, _)) =
                self.evidence.iter().enumerate().find(|each| !is_needed(each))
        {
            let dropped = self.evidence.remove(oldest).id;
            self.acceptance_criteria
                .iter_mut()
                .for_each(|criterion| criterion.evidence_ids.retain(|id| *id != dropped));
            self.evidence_dropped += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::real_path::RealPath;
    use codexd_proto::ids::Subject;
    use codexd_proto::replies::Head;

    fn run() -> Run {
        let terms = serde_json::from_value(
            json!({"objective": "o", "accepted_scope": "s", "required_evidence_kinds": ["test"]}),
        );
        let criteria = [None, Some("true".to_owned())].into_iter().enumerate();
        let criteria =
            criteria.map(|(index, check)| Criterion::new(index, String::new(), check, None));
        Run::new(
            Head::new(Subject::local(), Timestamp::now()),
            terms.unwrap(),
            RealPath::assumed("/"),
            criteria.collect(),
        )
    }

    fn judged(number: u8, is_failure: bool, tree: Option<u8>) -> Change {
        let source =
            if tree.is_some() { EvidenceSource::Verified } else { EvidenceSource::Claimed };
        let kind = "test".to_owned();
        let evidence = Evidence {
            kind,
            source,
            is_failure,
            repository_digest: tree.map(|tree| tree.to_string()),
            ..Evidence::default()
        };
        Change::Judged { criterion: format!("criterion-{number}"), evidence }
    }

    fn accept(tree: u8) -> Change {
        Change::Accept(Observed { tree: Some(tree.to_string()), ..Observed::default() })
    }

    fn changes() -> impl Strategy<Value = Change> {
        (0..14u8, 0..2u8, any::<bool>()).prop_map(|(kind, n, is_open)| {
            match (kind, n.to_string()) {
                (0, _) => Change::Planning,
                (1, id) => Change::Turn { id, is_open },
                (2, id) => Change::Approval { id, is_open },
                (3, fingerprint) => {
                    Change::Failure { fingerprint, summary: String::new(), is_external: false }
                }
                (4, summary) => Change::Blocker { summary, is_external: false },
                (5, _) => {
                    if is_open {
                        Change::Pause
                    } else {
                        Change::Resume
                    }
                }
                (6 | 7, _) => judged(n + 1, is_open, None),
                (8 | 9, _) => judged(2, is_open, Some(n)),
                (10, _) => Change::Reconciled {
                    criterion: format!("criterion-{}", n + 1),
                    evidence: vec![Evidence::default()],
                    passes: true,
                },
                _ => accept(n),
            }
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_a_passed_check_on_the_present_tree_completes_a_run_and_one_always_can(
            changes in collection::vec(changes(), 0..30),
        ) {
            let mut run = run();
            let mut passed_on = None;
            let now = Timestamp::now();
            for change in changes {
                let Ok(next) = run.clone().after(change.clone(), now) else { continue };
                prop_assert!(run.ended_at().is_none());
                prop_assert_eq!(next.head.revision, run.head.revision + 1);
                match change {
                    Change::Judged { criterion, evidence } if criterion == "criterion-2" => {
                        passed_on = evidence.repository_digest.filter(|_| !evidence.is_failure);
                    }
                    Change::Accept(observed) if next.ended_at().is_some() => {
                        prop_assert_eq!(&passed_on, &observed.tree);
                    }
                    _ => {}
                }
                run = next;
            }
            if run.ended_at().is_none() {
                let close = |id: &str| [
                    Change::Turn { id: id.into(), is_open: false },
                    Change::Approval { id: id.into(), is_open: false },
                ];
                let rest =
                    [Change::Resume, judged(1, false, None), judged(2, false, Some(7)), accept(7)];
                let mut ending = ["0", "1"].into_iter().flat_map(close).chain(rest);
                let ended = ending.try_fold(run, |run, change| run.after(change, now));
                prop_assert_eq!(ended.unwrap().ledger.course, Course::Completed(now));
            }
        }
    }

    #[test]
    fn old_evidence_makes_room_unless_acceptance_rests_on_it() {
        let noise = std::iter::repeat_n(Change::CommandCompleted(Evidence::default()), 300);
        let all = [judged(1, false, None), judged(2, false, Some(1))]
            .into_iter()
            .chain(noise)
            .chain([accept(1)]);
        let run = all.fold(run(), |run, change| run.after(change, Timestamp::now()).unwrap());
        assert_eq!(
            (run.evidence.len(), run.evidence_dropped, run.ended_at().is_some()),
            (200, 102, true)
        );
    }
}
