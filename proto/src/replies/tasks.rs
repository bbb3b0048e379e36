//! MCP tasks, and the work that a new conversation is told of.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskView {
    pub task_id: String,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    #[schemars(with = "String")]
    pub updated_at: Timestamp,
    pub message: String,
    pub state: TaskState,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    Working,
    /// The parameters of MCP elicitations, by their ids.
    InputRequired(BTreeMap<String, Value>),
    /// The result of the call that the task stands for.
    Completed {
        json: Value,
        failed: bool,
        texts: Vec<String>,
    },
    Cancelled,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OutstandingList {
    pub items: Vec<Outstanding>,
}

/// Something that waits for a caller or for the person.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Outstanding {
    pub kind: OutstandingKind,
    /// Of the job or of the approval.
    pub id: String,
    pub cwd: PathBuf,
    pub summary: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutstandingKind {
    Approval,
    Patch,
    Result,
}
