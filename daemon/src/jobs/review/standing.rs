//! Where a review stands after a round, and the verdict that follows from that.

use std::collections::BTreeSet;

use codexd_proto::replies::{
    Confidence, Coverage, CoverageStatus, ReviewReport, ReviewStatus, Severity, Verdict,
};
use serde::{Deserialize, Serialize};

use super::findings::Ledger;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Standing {
    pub ledger: Ledger,
    /// `None` if no model has judged anything.
    pub judgement: Option<Judgement>,
    pub summary: String,
    /// The files of parts that have failed, or have not passed and named no finding. No fix can be
    /// checked there, so the next round reviews them whole.
    pub unsettled: BTreeSet<String>,
    /// A part has failed, so the same tree is worth another try.
    pub has_failed_part: bool,
}

/// The worst that the parts of a round have said.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Judgement {
    /// What rests on findings, and so goes when those are excused.
    pub for_findings: Verdict,
    /// What was said with no finding to show for it.
    pub for_other_reasons: Verdict,
    pub confidence: Confidence,
    /// Each part has answered in the form asked for.
    pub is_structured: bool,
}

impl Judgement {
    pub const BEST: Self = Self {
        for_findings: Verdict::Pass,
        for_other_reasons: Verdict::Pass,
        confidence: Confidence::High,
        is_structured: true,
    };
}

impl Standing {
    /// `fail_on` is the least severity that keeps the review from passing. Without it the model
    /// decides, but for a high or critical finding.
    pub fn report(&self, coverage: Coverage, fail_on: Option<Severity>) -> ReviewReport {
        let resolved = self.ledger.resolved();
        let Some(judgement) = self.judgement else {
            let (verdict, confidence) = (Verdict::Unknown, Confidence::Low);
            return ReviewReport {
                verdict,
                confidence,
                review_status: ReviewStatus::NotRun,
                coverage,
                resolved,
            };
        };
        let for_findings = match (self.worst(), fail_on) {
            (Some(worst), _) if worst <= fail_on.unwrap_or(Severity::High) => {
                judgement.for_findings.max(Verdict::Concerns)
            }
            (Some(_), None) => judgement.for_findings,
            (Some(_), Some(_)) | (None, _) => Verdict::Pass,
        };
        let for_coverage = match coverage.status {
            CoverageStatus::Complete => Verdict::Pass,
            CoverageStatus::Partial => Verdict::Unknown,
        };
        let review_status = if judgement.is_structured {
            ReviewStatus::Completed
        } else {
            ReviewStatus::Unstructured
        };
        let verdict = judgement.for_other_reasons.max(for_findings).max(for_coverage);
        ReviewReport {
            verdict,
            confidence: judgement.confidence,
            review_status,
            coverage,
            resolved,
        }
    }

    /// Whether the same tree would get the same verdict.
    pub fn is_conclusive(&self) -> bool {
        !self.has_failed_part && self.judgement.is_none_or(|judgement| judgement.is_structured)
    }

    /// Whether a finding is open that has held the review up, and so goes on doing that until it is
    /// closed, whatever the model says of the rest.
    pub fn is_still_held_up(&self, before: &Self) -> bool {
        let was_held_up = before.judgement.is_some_and(|it| it.for_findings > Verdict::Pass);
        let mut weighty = before.ledger.open.iter().filter(|it| it.severity <= Severity::Medium);
        was_held_up && weighty.any(|old| self.ledger.open.iter().any(|it| it.id == old.id))
    }

    /// The worst verdict that the open findings explain once those are fixed.
    pub fn verdict_without(&self, fixed: &[String]) -> Verdict {
        let mut rest = Self { ledger: self.ledger.clone(), ..Self::default() };
        rest.ledger.record(fixed, Vec::new());
        let said = self.judgement.map_or(Verdict::Pass, |judgement| judgement.for_findings);
        match rest.worst() {
            None => Verdict::Pass,
            Some(Severity::Low | Severity::Nit) => said.min(Verdict::Concerns),
            Some(Severity::Critical | Severity::High | Severity::Medium) => Verdict::Fail,
        }
    }

    fn worst(&self) -> Option<Severity> {
        self.ledger.open.iter().map(|finding| finding.severity).min()
    }
}
