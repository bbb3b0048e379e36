//! A job's status, and the replies of the operations on jobs.

use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::approvals::PendingApproval;
use super::checks::{AppliedCheck, CheckStatus};
use super::error::{ErrorBody, NextCall};
use super::events::Aside;
use super::processes::CleanupMethod;
use super::result::JobResult;
use super::{Isolation, NextStep, WorkspaceSource};
use crate::ids::{Oid, Subject, ThreadId, WorkId};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum JobKind {
    #[serde(rename = "codex_consult")]
    Consult,
    #[serde(rename = "codex_review_changes")]
    Review,
    #[serde(rename = "codex_delegate")]
    Delegate,
    #[serde(rename = "codex")]
    Codex,
    #[serde(rename = "codex-reply")]
    CodexReply,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobStatus {
    Queued,
    Running,
    Waiting,
    Done,
    Failed,
    Cancelled,
    Timeout,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobView {
    pub job_id: WorkId,
    pub kind: JobKind,
    pub subject: Subject,
    pub status: JobStatus,
    /// The start of what was asked.
    pub prompt: String,
    pub cwd: PathBuf,
    pub workspace: WorkspaceView,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    #[schemars(with = "Option<String>")]
    pub started_at: Option<Timestamp>,
    pub elapsed_ms: u64,
    pub deadline_seconds: u64,
    /// For how long the job is kept after its end.
    pub ttl_seconds: u64,
    #[schemars(with = "Option<String>")]
    pub expires_at: Option<Timestamp>,
    /// When a job that is held for a usage limit goes on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub resumes_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub poll_after_ms: Option<u64>,
    pub result_available: bool,
    /// Missing until the job has ended.
    pub result_ok: Option<bool>,
    /// The job has ended, and nobody has read its result.
    #[serde(default)]
    pub unread: bool,
    /// Whether the job's patch was taken. Missing if it has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check_status: Option<CheckStatus>,
    pub activity: Option<String>,
    /// For how long Codex has been silent.
    pub event_age_ms: Option<u64>,
    pub total_tokens: Option<u64>,
    pub pending: Vec<PendingApproval>,
    /// What the model has asked or said during its turn. `codex_job_reply` answers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<Aside>,
    pub cleanup_confirmed: bool,
    pub cleanup_method: Option<CleanupMethod>,
    pub session_id: Option<ThreadId>,
    /// Left out of lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follow_up: Option<FollowUp>,
    /// All the jobs that the caller asked about, if there were several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<JobInBrief>,
    /// Only in the reply of the call that has started the job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meta: Option<CallMeta>,
}

/// How to wait for a job.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FollowUp {
    pub next_step: NextStep,
    #[serde(flatten)]
    pub call: NextCall,
    /// For callers that can wait in a background shell.
    pub command: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobInBrief {
    pub job_id: WorkId,
    pub status: JobStatus,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WorkspaceView {
    pub cwd: PathBuf,
    pub workspace_source: WorkspaceSource,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace_warning: Option<String>,
}

/// The `meta` of a job tool's reply that carries no result: of a job's handle, or of an error.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CallMeta {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_id: Option<WorkId>,
    #[serde(flatten)]
    pub workspace: WorkspaceView,
    pub tier: String,
    pub sandbox: String,
    pub isolation: Isolation,
    pub timeout_seconds: u64,
    pub elapsed_ms: u64,
    /// An idempotency key has led to a job that was there already.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub idempotency_replayed: bool,
}

/// The `details` of the error `job_running`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StillRunning {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<Aside>,
    pub status: JobStatus,
    pub pending: Vec<PendingApproval>,
}

/// The reply of a call that starts a job: its result if it has ended within the call's wait.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum JobReply {
    Result(Box<JobResult>),
    Status(Box<JobView>),
}

impl JobReply {
    pub fn job_id(&self) -> &WorkId {
        match self {
            Self::Result(result) => &result.meta.job_id,
            Self::Status(status) => &status.job_id,
        }
    }

    /// The job's own error, if it has ended with one.
    pub fn error(&self) -> Option<&ErrorBody> {
        match self {
            Self::Result(result) => result.error.as_ref(),
            Self::Status(_) => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobList {
    pub jobs: Vec<JobView>,
    /// The caller's workspace.
    pub workspace: WorkspaceView,
    /// There are older jobs, which `next_cursor` leads to.
    pub truncated: bool,
    pub next_cursor: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AppliedPatch {
    pub job_id: WorkId,
    /// False after a check.
    pub applied: bool,
    pub repository: PathBuf,
    pub files: Vec<String>,
    /// The files that have conflict markers now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<Oid>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<AppliedCheck>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PatchPage {
    pub base64: String,
    pub next_offset: Option<usize>,
}
