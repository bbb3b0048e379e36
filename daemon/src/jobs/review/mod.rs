//! Reviews: a diff cut into parts, and the parts' answers merged into one verdict.
//!
//! The job itself reviews the first part. Each further part is a job that no list shows. A later
//! round is a job of its own, which starts from what an earlier one has stored.

mod brief;
mod findings;
mod gather;
mod notebook;
mod parts;
mod paths;
mod prompt;
mod reading;
mod reviewer;
mod rounds;
mod selection;
mod snapshot;
mod standing;
mod triage;
mod verdict;

use std::collections::HashSet;
use std::path::PathBuf;

use codexd_proto::replies::{Coverage, CoverageStatus, DiffSummary, OmitReason, Omitted, Verdict};
use serde::{Deserialize, Serialize};

pub use self::gather::{Gathered, gather};
pub use self::reading::{has_verdict, verdict_schema};
use self::rounds::Round;
pub use self::selection::Selection;
pub use self::snapshot::{SNAPSHOTS, Snapshot};
pub use self::standing::Standing;
pub use self::verdict::conclude;
use crate::git::revisions::Revisions;
use crate::store::Table;

/// Each review's material, keyed by the id of its job and deleted with that job.
pub const MATERIALS: Table<Material> = Table::new("review_plans");

/// What a review is about, and what of that the model is given.
#[derive(Clone, Serialize, Deserialize)]
pub struct Material {
    pub repository: PathBuf,
    pub revisions: Revisions,
    /// The files of each part. A large file is in several.
    pub parts: Vec<Vec<String>>,
    pub omitted: Vec<Omitted>,
    pub redacted_paths: Vec<String>,
    pub summary: DiffSummary,
    #[serde(default)]
    pub warnings: Vec<String>,
    /// `None` in a review of a release that had no rounds.
    #[serde(default)]
    pub round: Option<Round>,
}

impl Material {
    /// The material for a follow-up, whose thread has seen only the first part. `reached` is where
    /// the job that is followed up has left the review.
    pub fn for_follow_up(mut self, reached: Option<Standing>) -> Self {
        (1..self.parts.len()).for_each(|part| self.omit(part, OmitReason::OtherPart));
        self.parts.truncate(1);
        if let Some((round, reached)) = self.round.as_mut().zip(reached) {
            let ledger = std::mem::take(&mut round.before.ledger);
            round.before.ledger = ledger.reconsidering(reached.ledger);
        }
        self
    }

    /// Those that the round starts with, if they keep it from passing.
    pub fn open_findings(&self) -> usize {
        let holds_up = |round: &&Round| {
            round.before.report(self.coverage(), None).verdict >= Verdict::Concerns
        };
        self.round.as_ref().filter(holds_up).map_or(0, |round| round.before.ledger.open.len())
    }

    pub fn coverage(&self) -> Coverage {
        let mut omitted = self.omitted.clone();
        // Of a file's reasons, one that keeps the review from passing sorts first.
        omitted.sort();
        omitted.dedup_by(|a, b| a.path == b.path);
        let missed: HashSet<_> =
            omitted.iter().filter(|it| !it.reason.is_harmless()).map(|it| &it.path).collect();
        let reviewed: HashSet<_> =
            self.parts.iter().flatten().filter(|it| !missed.contains(it)).collect();
        let status =
            if missed.is_empty() { CoverageStatus::Complete } else { CoverageStatus::Partial };
        Coverage { status, files_reviewed: reviewed.len(), omitted }
    }

    fn omit(&mut self, part: usize, reason: OmitReason) {
        self.omitted.extend(self.parts[part].iter().map(|path| reason.of(path)));
    }
}
