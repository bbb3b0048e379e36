//! What a review has covered, and its verdict.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ids::{Oid, WorkId};

/// What a review's result has beside the members of every answer.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReviewReport {
    pub verdict: Verdict,
    pub confidence: Confidence,
    pub review_status: ReviewStatus,
    pub coverage: Coverage,
    /// The findings of earlier rounds that are no longer open.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resolved: Vec<Resolved>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Resolved {
    pub id: String,
    pub title: String,
    pub state: Resolution,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Resolution {
    Fixed,
    Dismissed,
}

impl ReviewReport {
    /// Also if there was nothing that needs a review.
    pub fn has_passed(&self) -> bool {
        self.verdict == Verdict::Pass
            || self.review_status == ReviewStatus::NotRun
                && self.coverage.status == CoverageStatus::Complete
    }
}

/// From best to worst.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Unknown,
    Concerns,
    Fail,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Confidence {
    Low,
    Medium,
    High,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReviewStatus {
    Completed,
    NotRun,
    Unstructured,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Coverage {
    pub status: CoverageStatus,
    pub files_reviewed: usize,
    pub omitted: Vec<Omitted>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CoverageStatus {
    /// Nothing is left out that needs a review.
    Complete,
    Partial,
}

/// A file that something leaves out, which is never done silently.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Omitted {
    pub path: String,
    pub reason: OmitReason,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum OmitReason {
    Submodule,
    NestedRepository,
    Unreadable,
    OutsideSparseCheckout,
    Untracked,
    /// Or too large for git to compare as text.
    Binary,
    SecretFile,
    /// A git filter encrypts or replaces it.
    Filtered,
    /// Whole lines of it were masked as a secret.
    MaskedLines,
    TooManyParts,
    PartFailed,
    /// A follow-up continues the thread of the first part alone.
    OtherPart,
    /// An image, a font, a sound or a film.
    Asset,
    /// By the base's attributes; or minified, a tool's cache, or a notebook's outputs.
    Generated,
    LockFile,
    /// An untracked directory of packages.
    Dependency,
}

impl OmitReason {
    /// Whether no person would read such a file line by line, so that a review can pass without it.
    pub fn is_harmless(self) -> bool {
        matches!(self, Self::Asset | Self::Generated | Self::LockFile | Self::Dependency)
    }

    pub fn of(self, path: impl AsRef<Path>) -> Omitted {
        Omitted { path: path.as_ref().to_string_lossy().into_owned(), reason: self }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReviewedRange {
    /// Missing where the changes start from an empty tree.
    pub base: Option<Oid>,
    /// The branch that the work has left at `base`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_name: Option<String>,
    /// Missing for the working tree and the index.
    pub head: Option<Oid>,
    /// The changes lead to the index.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub staged: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct DiffSummary {
    pub files_changed: usize,
    pub lines_added: usize,
    pub lines_removed: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReviewPreview {
    pub tool: String,
    pub cwd: PathBuf,
    pub sandbox: String,
    pub would_call_model: bool,
    pub prompt_bytes: usize,
    pub revisions: ReviewedRange,
    pub context_summary: DiffSummary,
    pub coverage: Coverage,
    pub redacted_paths: Vec<String>,
    pub parts: Vec<PartPreview>,
    /// Missing for Codex's default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    pub round: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PartPreview {
    pub files: Vec<String>,
    pub prompt_bytes: usize,
    /// Only with `detail: "full"`.
    pub prompt: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GateReply {
    /// The review that has been started. Missing if nothing has changed that needs one.
    pub job_id: Option<WorkId>,
    /// How many findings of earlier rounds are open, if they keep the review from passing.
    pub open_findings: usize,
}
