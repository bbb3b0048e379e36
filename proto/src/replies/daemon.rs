//! The daemon as a whole, for the person.
//!
//! `codexctl` must be able to look at an older daemon and to replace it, so the members that a
//! release has lacked have defaults.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::access::Profile;
use super::approvals::ApprovalView;
use super::error::ErrorBody;
use super::jobs::JobView;
use super::processes::{CleanupMethod, PendingCleanup, RuntimeView};
use super::sessions::{RunningSession, ThreadView};
use super::usage::RateLimit;
use crate::ids::{Subject, WorkId};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    pub daemon: DaemonView,
    /// Whether any work is under way.
    pub busy: bool,
    pub queue: QueueView,
    pub runtimes: Vec<RuntimeView>,
    pub rate_limit: Option<RateLimit>,
    pub jobs: Vec<JobView>,
    pub exec_sessions: Vec<RunningSession>,
    pub threads: Vec<ThreadView>,
    #[serde(default)]
    pub damaged_records: Vec<String>,
    pub cleanup_pending: Vec<PendingCleanup>,
    /// Left out of `codexd.watch`, because measuring it is too slow for each change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk: Option<DiskUsage>,
}

/// What `codexd.watch` sends on each change.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LiveOverview {
    #[serde(flatten)]
    pub overview: Overview,
    pub recent_jobs: Vec<JobView>,
    pub memory_bytes: u64,
    pub requests: Vec<ApprovalView>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DaemonView {
    pub pid: u32,
    pub version: String,
    /// Missing only in the reply of an older daemon.
    pub program: Option<String>,
    pub open_files_limit: Option<u64>,
    #[serde(default)]
    pub is_short_of_files: bool,
    #[serde(default)]
    pub max_idle_runtimes: usize,
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    pub stopping: bool,
    pub connections: usize,
    pub state_directory: String,
    pub cleanup_method: CleanupMethod,
    pub notify: Option<NotifyCommand>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NotifyCommand {
    pub program: String,
    /// Missing if the daemon can't find the program.
    pub path: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct QueueView {
    pub running: usize,
    pub queued: usize,
    pub max_running: usize,
    pub max_queued: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct DiskUsage {
    pub total_bytes: u64,
    pub store_bytes: u64,
    pub snapshots_bytes: u64,
    /// The worktrees of delegates, in use or spare.
    pub copies_bytes: u64,
    /// Work that could not be delivered as a patch.
    pub kept_bytes: u64,
    pub other_bytes: u64,
    pub free_bytes: u64,
    /// For the snapshots and the copies together.
    pub budget_bytes: u64,
}

impl DiskUsage {
    pub fn is_over_budget(&self) -> bool {
        self.snapshots_bytes + self.copies_bytes > self.budget_bytes
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pruned {
    pub freed_bytes: u64,
    pub disk: DiskUsage,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct VerifiedStore {
    pub damaged_records: Vec<String>,
}

/// What `codexd salvage` prints.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SalvageReport {
    /// Where the damaged file is now.
    pub old_store: PathBuf,
    pub saved: usize,
    /// The records that were found damaged, each as `table/key`.
    pub damaged: Vec<String>,
    /// The tables of which an unknown part could not be reached.
    pub incomplete: Vec<String>,
    /// The file had no checksums, so a saved record may be wrong.
    pub unverified: bool,
    /// Patches that were saved without their jobs, as files.
    pub patches: Vec<PathBuf>,
    /// The files of delegates that were running, and whose turns are lost.
    pub copies: Vec<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Restarted {
    pub pid: u32,
    pub version: String,
}

/// The whole of an id, from the start that a person has typed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CompletedId {
    pub kind: IdKind,
    pub id: String,
    /// Names the events of what has that id.
    pub work_id: WorkId,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum IdKind {
    Job,
    Session,
    Thread,
    Approval,
    Lease,
    // A job, an exec session or a thread.
    Work,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ImportReport {
    pub subject: Subject,
    pub applied: bool,
    /// How many rows each table gains.
    pub new: BTreeMap<String, usize>,
    pub identical: usize,
    pub plan_digest: String,
}

/// Whether codexd and Codex are ready for work.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Readiness {
    pub ready: bool,
    /// Why not, and the way to mend it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<ErrorBody>,
    /// Each thing that a job needs, as far as it could be looked at.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<ReadinessCheck>,
    #[serde(flatten)]
    pub codex: InstalledCodex,
    pub daemon_version: String,
    pub subject: Subject,
    pub profile: Profile,
    pub queue: QueueView,
    pub cleanup_pending: Vec<PendingCleanup>,
    pub rate_limit: RateLimit,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct InstalledCodex {
    pub codex_found: bool,
    pub codex_path: Option<PathBuf>,
    pub codex_version: Option<String>,
    pub codex_authenticated: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReadinessCheck {
    pub name: Requirement,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<ErrorBody>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Requirement {
    Codex,
    Login,
    Policy,
    Sandbox,
}

/// How to start Codex's terminal on a thread that codexd keeps.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TerminalLaunch {
    pub socket: PathBuf,
    pub codex: PathBuf,
    pub cwd: PathBuf,
}
