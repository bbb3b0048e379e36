//! Subjects, their threads, and the audit trail.

use std::fmt;
use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::Code;
use crate::ids::{Subject, ThreadId};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Profile {
    ReadOnly,
    Standard,
    Full,
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SubjectView {
    pub name: Subject,
    pub profile: Profile,
    /// If there are any, the subject works nowhere else.
    pub workspaces: Vec<PathBuf>,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AddedSubject {
    #[serde(flatten)]
    pub subject: SubjectView,
    pub token: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SubjectList {
    pub subjects: Vec<SubjectView>,
}

/// Says which subject a Codex thread belongs to.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Claim {
    pub thread_id: ThreadId,
    pub subject: Subject,
    pub codex_home: PathBuf,
    #[schemars(with = "String")]
    pub claimed_at: Timestamp,
    /// A sealed job started the thread, so it stays read-only until a caller asks for more.
    pub began_sealed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClaimList {
    pub threads: Vec<Claim>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TransferredThread {
    pub thread_id: ThreadId,
    pub subject: Subject,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AuditRow {
    pub number: u64,
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// Missing for a caller whose token is not valid.
    pub subject: Option<Subject>,
    pub profile: Profile,
    /// A digest of the subject, the profile and the workspace.
    pub scope: String,
    pub pid: Option<i32>,
    pub operation: String,
    pub decision: Decision,
    pub error: Option<Code>,
    /// Missing while the call is under way, or if a crash ended it.
    pub duration_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Allowed,
    Denied,
    /// The arguments were not valid, so there was nothing to decide.
    Invalid,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AuditTrail {
    pub rows: Vec<AuditRow>,
}
