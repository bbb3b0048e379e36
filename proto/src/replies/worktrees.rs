//! Leases and managed worktrees.

use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::ErrorBody;
use crate::ids::{AgentId, Oid, RecordId, RequestId, Subject, ThreadId};

/// The members of every record that several agents can change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Head {
    pub id: RecordId,
    pub subject: Subject,
    /// Counts the changes that calls have made. What the daemon observes does not raise it.
    pub revision: u64,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    #[schemars(with = "String")]
    pub updated_at: Timestamp,
}

impl Head {
    pub fn new(subject: Subject, now: Timestamp) -> Self {
        Self { id: RecordId::generate(), subject, revision: 1, created_at: now, updated_at: now }
    }

    pub fn advance(&mut self, now: Timestamp) {
        self.revision += 1;
        self.updated_at = now;
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LeaseView {
    #[serde(flatten)]
    pub head: Head,
    pub state: LeaseState,
    /// The top of a working tree, or a directory outside any.
    pub path: PathBuf,
    #[schemars(with = "String")]
    pub expires_at: Timestamp,
    #[serde(flatten)]
    pub holder: Holder,
    pub parent_lease_id: Option<RecordId>,
    pub branch: Option<String>,
    pub mode: LeaseMode,
    pub release_reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Holder {
    /// Your own name for the agent that is to write.
    pub agent_id: AgentId,
    /// The agent's thread. A turn of it that is running does not stand in the way.
    pub thread_id: Option<ThreadId>,
    pub run_id: Option<RecordId>,
    /// How long the lease lasts without a heartbeat.
    #[serde(default = "default_ttl")]
    #[schemars(range(min = 30, max = 86_400))]
    pub ttl_seconds: u64,
}

fn default_ttl() -> u64 {
    900
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LeaseState {
    Active,
    Released,
    Expired,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LeaseMode {
    #[default]
    Exclusive,
    IsolatedWorktree,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LeaseList {
    pub leases: Vec<LeaseView>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WorktreeView {
    #[serde(flatten)]
    pub head: Head,
    pub state: WorktreeState,
    pub path: PathBuf,
    /// The top of the working tree that it was planned from.
    pub source: PathBuf,
    pub branch: String,
    /// The commit that the latest plan is bound to.
    pub head_oid: Oid,
    #[serde(flatten)]
    pub holder: Holder,
    pub lease_id: Option<RecordId>,
    pub parent_lease_id: RecordId,
    #[schemars(with = "Option<String>")]
    pub plan_expires_at: Option<Timestamp>,
    pub last_error: Option<ErrorBody>,
    /// The call that began the latest step.
    pub request_id: Option<RequestId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub umask: Option<u32>,
    /// On the dependencies that the worktree lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WorktreeState {
    Planned,
    Provisioning,
    Active,
    RemovalPlanned,
    Removing,
    Removed,
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WorktreeList {
    pub worktrees: Vec<WorktreeView>,
}
