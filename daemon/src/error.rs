//! The one error type. Serialized, it is the `error` member of a failed tool result.

use std::fmt::{self, Display};
use std::io;
use std::ops::Deref;
use std::time::Duration;

use rustix::io::Errno;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::redact;

pub const OUT_OF_FILES: &str = "codexd has reached its limit of open files. Close some editors, or \
    raise the hard limit (`ulimit -Hn`, or LimitNOFILE for the service) and run `codexctl stop`.";

pub type Result<T, E = Error> = std::result::Result<T, E>;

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

impl Code {
    /// Whether the same call may succeed later with nothing changed.
    fn is_temporary(self) -> bool {
        use Code::*;
        matches!(
            self,
            QueueFull
                | CleanupPending
                | DaemonStopped
                | StoreUnavailable
                | CodexRateLimited
                | ThreadBusy
                | JobRunning
                | LeaseConflict
                | WorktreeBusy
                | VerificationRunning
                | ExecNotFinished
                | ExecCleanupUnconfirmed
                | ExecSessionLimit
        )
    }

    /// The message says what failed, on what, and what to do next.
    pub fn error(self, message: impl Display) -> Error {
        let mut message = redact::text(&message.to_string()).into_owned();
        // This can strike anywhere, and the system's own words don't say what to do.
        if message.contains(&io::Error::from(Errno::MFILE).to_string())
            && !message.contains(OUT_OF_FILES)
        {
            message = format!("{}. {OUT_OF_FILES}", message.trim_end_matches('.'));
        }
        Error(Box::new(Body {
            code: self,
            message,
            temporary: self.is_temporary(),
            retry_after_ms: None,
            details: Map::new(),
            repair: None,
        }))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error(Box<Body>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Body {
    pub code: Code,
    pub message: String,
    pub temporary: bool,
    retry_after_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    details: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    repair: Option<NextCall>,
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

impl Error {
    pub fn internal(cause: impl Display) -> Self {
        Code::InternalError.error(cause)
    }

    pub fn stopping() -> Self {
        Code::DaemonStopped.error("codexd was stopped. The next call starts it again.")
    }

    /// Whether Codex refused a request, as opposed to never answering it.
    pub fn is_rejection(&self) -> bool {
        self.details.contains_key("rpc_code")
    }

    /// Adds a member to `details`, unless its value is null.
    pub fn detail(mut self, name: &str, value: impl Serialize) -> Self {
        let mut value = json!(value);
        redact::json(&mut value);
        if !value.is_null() {
            self.0.details.insert(name.to_owned(), value);
        }
        self
    }

    pub fn repair(mut self, tool: &str, arguments: Value) -> Self {
        self.0.repair = Some(NextCall::new(tool, arguments));
        self
    }

    /// Where the code alone does not say.
    pub fn temporary(mut self, is_temporary: bool) -> Self {
        self.0.temporary = is_temporary;
        self
    }

    pub fn retry_after(mut self, wait: Option<Duration>) -> Self {
        self.0.retry_after_ms = wait.map(|wait| wait.as_millis() as u64);
        self
    }
}

impl Deref for Error {
    type Target = Body;

    fn deref(&self) -> &Body {
        &self.0
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Names what was being done when a library call failed.
pub trait Context<T> {
    fn context(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|cause| Error::internal(format_args!("{doing}: {cause}")))
    }
}
