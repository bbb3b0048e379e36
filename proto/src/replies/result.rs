//! A finished job's result.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::CheckReport;
use super::error::ErrorBody;
use super::events::Aside;
use super::jobs::JobKind;
use super::review::{DiffSummary, ReviewReport, ReviewedRange};
use super::usage::{RateLimit, Usage};
use crate::ids::{RequestId, ThreadId, WorkId};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobResult {
    pub ok: bool,
    pub tool: JobKind,
    #[serde(flatten)]
    pub review: Option<ReviewReport>,
    /// A job has either this or an `error`.
    #[serde(flatten)]
    pub answer: Option<JobAnswer>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<ErrorBody>,
    /// What the model had written before the `error`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partial_output: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<CheckReport>,
    #[serde(flatten)]
    pub patch: Option<ShownPatch>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<Aside>,
    pub meta: JobMeta,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobAnswer {
    pub summary: String,
    pub findings: Vec<Finding>,
    pub questions: Vec<String>,
    pub assumptions: Vec<String>,
    pub next_steps: Vec<String>,
    pub raw_response: RawResponse,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RawResponse {
    /// Only with `detail: "full"`.
    pub text: Option<String>,
    pub session_id: Option<ThreadId>,
    pub model: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// Only in a review, where it lasts across rounds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub severity: Severity,
    pub title: String,
    pub file: Option<String>,
    pub line: Option<u64>,
    pub line_end: Option<u64>,
    #[serde(default)]
    pub evidence: String,
    #[serde(default)]
    pub risk: String,
    #[serde(default)]
    pub recommendation: String,
    /// Set by codexd, whatever the model says.
    #[serde(default)]
    pub location_verified: bool,
}

/// The worst comes first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    #[serde(alias = "Critical", alias = "CRITICAL")]
    Critical,
    #[serde(alias = "High", alias = "HIGH")]
    High,
    #[serde(alias = "Medium", alias = "MEDIUM")]
    Medium,
    #[serde(alias = "Low", alias = "LOW")]
    Low,
    #[serde(alias = "Nit", alias = "NIT")]
    Nit,
}

/// The copy of a delegate's patch that a result carries. Both members are null if it is empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ShownPatch {
    // Required though it may be null, so that other results read as having no patch.
    #[serde(deserialize_with = "Option::deserialize")]
    pub diff: Option<String>,
    pub diffstat: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobMeta {
    pub job_id: WorkId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session_id: Option<ThreadId>,
    pub cwd: PathBuf,
    pub workspace_source: WorkspaceSource,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace_warning: Option<String>,
    pub tier: String,
    pub sandbox: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    pub isolation: Isolation,
    pub timeout_seconds: u64,
    pub elapsed_ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<RateLimit>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revisions: Option<ReviewedRange>,
    /// Of a review, counted from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub round: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context_summary: Option<DiffSummary>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub redacted_paths: Vec<String>,
    /// Whether `diff` is the stored patch, byte for byte.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff_exact: Option<bool>,
    /// How a follow-up's `diff` relates to those of the jobs before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff_note: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub compat_warnings: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub security_warnings: Vec<String>,
    #[serde(flatten)]
    pub reading: Reading,
}

impl JobMeta {
    /// Adds a warning, unless it is there already.
    pub fn warn(&mut self, warning: String) {
        self.compat_warnings.retain(|other| *other != warning);
        self.compat_warnings.push(warning);
    }
}

/// The members of `meta` that describe the call which read the result. They are never stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Reading {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_id: Option<RequestId>,
    /// More pages follow.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_cursor: Option<String>,
    /// Whether `codex_job_consume_result` has deleted the job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consumed: Option<bool>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub idempotency_replayed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WorkspaceSource {
    /// `workspace_root` on the call.
    Param,
    /// `--workspace`.
    Flag,
    /// The editor's project directory or MCP roots.
    Roots,
    /// The directory that the client was started in.
    Cwd,
    /// There is none, so an empty directory stands in.
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Isolation {
    #[default]
    Inherit,
    IgnoreConfig,
    IgnoreRules,
}
