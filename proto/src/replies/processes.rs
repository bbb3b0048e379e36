//! Codex's processes: runtimes, how processes end, and their cleanup.

use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ids::{ProcessId, Subject, ThreadId};
use crate::keeper::exit;

/// How it was shown that no process is left.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CleanupMethod {
    /// The kernel told the keeper that it has no children.
    Keeper,
    /// The keeper was killed, so the daemon inherited its children, and none is left.
    Subreaper,
    /// No process carries the keeper's mark or descends from one that does.
    Mark,
    /// A keeper that lives on has no descendant that could be one of the work's commands.
    Attribution,
    /// The machine was restarted.
    Reboot,
    /// Nothing was started.
    NeverStarted,
    /// It was not shown: a person wrote the case off.
    Forgotten,
}

impl CleanupMethod {
    pub fn confirms(self) -> bool {
        self != Self::Forgotten
    }
}

/// How a Codex process has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
    NotStarted(String),
    Mute,
    Stuck,
    Abandoned,
    KeeperLost,
    Reboot,
}

impl From<exit::Exit> for Exit {
    fn from(exit: exit::Exit) -> Self {
        match exit {
            exit::Exit::Code(code) => Self::Code(code),
            exit::Exit::Signal(signal) => Self::Signal(signal),
            exit::Exit::NotStarted(cause) => Self::NotStarted(cause),
            exit::Exit::Mute(_) => Self::Mute,
            exit::Exit::Stuck(_) => Self::Stuck,
            exit::Exit::Abandoned(_) => Self::Abandoned,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ProcessView {
    pub pid: i32,
    pub age_seconds: u64,
    pub command: String,
}

/// Processes that should have ended and have not. Their workspaces and threads take no new work.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PendingCleanup {
    pub runtime_id: ProcessId,
    /// The method that is being tried.
    pub method: CleanupMethod,
    #[schemars(with = "String")]
    pub since: Timestamp,
    pub workspaces: Vec<PathBuf>,
    pub threads: Vec<ThreadId>,
    pub processes: Vec<ProcessView>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CleanupList {
    pub cleanup_pending: Vec<PendingCleanup>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RuntimeView {
    pub id: ProcessId,
    pub state: RuntimeState,
    pub subject: Subject,
    pub keeper_pid: i32,
    pub codex_version: Option<String>,
    pub codex_home: PathBuf,
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    pub exit: Option<Exit>,
    pub cleanup_method: Option<CleanupMethod>,
    pub threads: Vec<ThreadId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RuntimeState {
    Idle,
    Running,
    /// It gets no new work, and stops when its present work has ended.
    Draining,
    Stopping,
    Stopped,
}
