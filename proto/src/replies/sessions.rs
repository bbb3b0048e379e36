//! Exec sessions and live threads.

use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::processes::CleanupMethod;
use crate::ids::{Subject, ThreadId, WorkId};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SessionView {
    pub session_id: WorkId,
    pub operation: SessionOperation,
    pub state: SessionState,
    pub cancellation_requested: bool,
    pub cleanup_confirmed: bool,
    pub cleanup_method: Option<CleanupMethod>,
    pub upstream_session_id: Option<ThreadId>,
    pub model: Option<String>,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    #[schemars(with = "String")]
    pub updated_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SessionOperation {
    Start,
    Resume,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SessionState {
    Running,
    CancellationRequested,
    Completed,
    Failed,
    Cancelled,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunningSession {
    #[serde(flatten)]
    pub session: SessionView,
    pub cwd: PathBuf,
    pub activity: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ThreadView {
    pub thread_id: ThreadId,
    /// Names the thread's events.
    pub work_id: WorkId,
    pub state: ThreadState,
    pub subject: Subject,
    pub cwd: PathBuf,
    #[schemars(with = "String")]
    pub loaded_at: Timestamp,
    /// Missing while the thread is idle, as is `activity`.
    #[schemars(with = "Option<String>")]
    pub started_at: Option<Timestamp>,
    pub activity: Option<String>,
    /// The turn that runs.
    #[serde(default)]
    pub turn_id: Option<String>,
    pub total_tokens: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ThreadState {
    Waiting,
    Goal,
    Running,
    Idle,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReleasedThread {
    pub thread_id: ThreadId,
    pub externally_claimable: bool,
    pub affected_threads: Vec<ThreadId>,
    /// Missing if Codex has no history of the thread.
    pub resume_command: Option<String>,
    /// For a delegate's thread, the directory that has its files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub directory: Option<std::path::PathBuf>,
}
