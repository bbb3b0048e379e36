//! Reviews: a diff cut into parts, and the parts' answers merged into one verdict.
//!
//! The job itself reviews the first part. Each further part is a job that no list shows.

pub mod brief;
mod selection;
mod verdict;

use std::path::PathBuf;

use codexd_proto::replies::{Coverage, CoverageStatus, DiffSummary, OmitReason, Omitted};
use serde::{Deserialize, Serialize};

pub use self::selection::Selection;
pub use self::verdict::{conclude, has_verdict, verdict_schema};
use crate::git::changes::Revisions;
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
}

impl Material {
    /// The material for a follow-up, whose thread has seen only the first part.
    pub fn first_part(mut self) -> Self {
        (1..self.parts.len()).for_each(|part| self.omit(part, OmitReason::OtherPart));
        self.parts.truncate(1);
        self
    }

    pub fn coverage(&self) -> Coverage {
        let mut omitted = self.omitted.clone();
        omitted.sort();
        omitted.dedup_by(|a, b| a.path == b.path);
        let is_whole =
            |path: &&String| omitted.binary_search_by(|other| other.path.cmp(path)).is_err();
        let reviewed: std::collections::HashSet<_> =
            self.parts.iter().flatten().filter(is_whole).collect();
        let status =
            if omitted.is_empty() { CoverageStatus::Complete } else { CoverageStatus::Partial };
        Coverage { status, files_reviewed: reviewed.len(), omitted }
    }

    fn omit(&mut self, part: usize, reason: OmitReason) {
        self.omitted.extend(self.parts[part].iter().map(|path| reason.of(path)));
    }
}
