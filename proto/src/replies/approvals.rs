//! Codex's requests for an approval or an answer.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::error::NextCall;
use crate::ids::{ApprovalId, ThreadId};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalKind {
    Command,
    FileChange,
    Permissions,
    UserInput,
    Elicitation,
}

impl ApprovalKind {
    pub fn is_question(self) -> bool {
        matches!(self, Self::UserInput | Self::Elicitation)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalState {
    Pending,
    Approved,
    Denied,
    Cancelled,
    TimedOut,
    // The request's turn, or its Codex, ended before anyone answered.
    Interrupted,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ApprovalView {
    pub id: ApprovalId,
    pub kind: ApprovalKind,
    pub method: String,
    pub state: ApprovalState,
    pub thread_id: ThreadId,
    pub turn_id: Option<String>,
    /// Codex's own request.
    pub details: Value,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    #[schemars(with = "String")]
    pub expires_at: Timestamp,
}

/// A request that waits, with the calls that answer it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PendingApproval {
    #[serde(flatten)]
    pub approval: ApprovalView,
    pub reply: NextCall,
    pub decline: NextCall,
    /// The command with which a person approves or answers it.
    pub command: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ApprovalList {
    pub approvals: Vec<ApprovalView>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct QuestionList {
    pub requests: Vec<ApprovalView>,
}
