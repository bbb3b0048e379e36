//! How a call fails.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidArguments,
    InvalidWorkspaceRoot,
    InputTooLarge,
    PermissionDenied,
    NestedCall,
    ProviderDisabled,
    QueueFull,
    DiskFull,
    CleanupPending,
    DaemonStopped,
    StoreUnavailable,
    StoreDamaged,
    InternalError,

    CodexNotFound,
    CodexAuthRequired,
    CodexRateLimited,
    CodexFailed,
    CodexPolicyRefused,
    CodexSandboxBroken,
    UserConfigRejected,
    CliContractChanged,
    ThreadBusy,
    ThreadNotFound,
    SubjectExists,
    SubjectNotFound,

    InvalidBase,
    InvalidCommit,
    InvalidPaths,
    NotAGitRepo,
    GitUnavailable,
    WorktreeError,
    PatchConflict,

    IdempotencyConflict,
    IdempotencyResultUnavailable,
    JobNotFound,
    JobRunning,
    ApprovalPending,
    TaskNotFound,
    JobFailed,
    JobCancelled,
    JobTimeout,
    JobNotSteerable,
    JobHasNoPatch,
    JobResultIncompatible,

    RevisionConflict,
    InvalidTransition,
    LeaseConflict,
    LeaseStale,
    LeaseNotFound,
    PlanExpired,
    BranchExists,
    HostServicesUnavailable,
    WorktreeNotFound,
    WorktreeDirty,
    WorktreeBusy,
    RunNotFound,
    BudgetExhausted,
    VerificationRequired,
    VerificationRunning,
    ImportConflict,

    #[serde(rename = "codex.exec.session_unknown")]
    ExecSessionUnknown,
    #[serde(rename = "codex.exec.not_finished")]
    ExecNotFinished,
    #[serde(rename = "codex.exec.already_finished")]
    ExecAlreadyFinished,
    #[serde(rename = "codex.exec.cleanup_unconfirmed")]
    ExecCleanupUnconfirmed,
    #[serde(rename = "codex.exec.session_limit")]
    ExecSessionLimit,
    #[serde(rename = "codex.exec.stopped")]
    ExecStopped,
    #[serde(rename = "codex.exec.launch_failed")]
    ExecLaunchFailed,
    #[serde(rename = "codex.exec.non_zero_exit")]
    ExecNonZeroExit,
    #[serde(rename = "codex.exec.resume_target_not_found")]
    ExecResumeTargetNotFound,
    #[serde(rename = "codex.exec.output_capture_limit")]
    ExecOutputCaptureLimit,

    #[serde(rename = "codex.app.history_page_too_large")]
    HistoryPageTooLarge,
    #[serde(rename = "codex.app.response_too_large")]
    ResponseTooLarge,
    #[serde(rename = "codex.app.handoff_still_loaded")]
    HandoffStillLoaded,
    #[serde(rename = "codex.app.turn_active")]
    TurnActive,
    #[serde(rename = "codex.app.turn_unknown")]
    TurnUnknown,
    #[serde(rename = "codex.app.requests_pending")]
    RequestsPending,
    #[serde(rename = "codex.app.approval_unknown")]
    ApprovalUnknown,
    #[serde(rename = "codex.app.approval_not_pending")]
    ApprovalNotPending,
    #[serde(rename = "codex.app.runtime_unknown")]
    RuntimeUnknown,
    #[serde(rename = "codex.app.method_unavailable")]
    MethodUnavailable,
    #[serde(rename = "codex.app.outcome_unknown")]
    OutcomeUnknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ErrorBody {
    pub code: Code,
    pub message: String,
    pub temporary: bool,
    pub retry_after_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub details: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<Repair>,
}

/// The call to make after an error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Repair {
    #[serde(default)]
    pub next_step: NextStep,
    #[serde(flatten)]
    pub call: NextCall,
}

/// What a suggested call is for, as a label that a program can branch on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NextStep {
    CorrectArguments,
    ReduceInput,
    PollJobStatus,
    ListJobs,
    StartNewJob,
    #[default]
    InspectAndRetry,
}

/// A tool call, ready to be made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NextCall {
    pub tool: String,
    pub arguments: Value,
}

impl NextCall {
    pub fn new(tool: &str, arguments: Value) -> Self {
        Self { tool: tool.to_owned(), arguments }
    }
}
