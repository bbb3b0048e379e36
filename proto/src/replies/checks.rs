//! What codexd has seen of a delegate's check.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::jobs::JobStatus;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckStatus {
    Passed,
    Failed,
    Timeout,
    NotRun,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckReport {
    pub command: String,
    pub status: CheckStatus,
    pub exit_code: Option<i32>,
    /// The end of what the check printed. If it did not come to its end, the last line says why.
    pub output: String,
    /// The turns that Codex has had.
    pub rounds: usize,
    /// Whether the check passes on the tree without the patch. Known only after a failure.
    pub passed_before: Option<bool>,
    /// The patch's files that are tests, or that say what the check runs.
    pub changed_tests: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<Attempt>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    /// From 1.
    pub attempt: usize,
    /// Whether the result is this attempt's.
    pub chosen: bool,
    pub job_status: JobStatus,
    pub status: CheckStatus,
    pub rounds: usize,
}

/// How a check stands to the tree that an apply leaves.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AppliedCheck {
    pub status: CheckStatus,
    /// Whether the check ran on just those files.
    pub speaks_for_tree: bool,
}
