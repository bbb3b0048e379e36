//! A request of Codex's that a person or a caller has to answer: an approval or a question.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::Result;
use crate::ids::{ApprovalId, ProcessId, RequestId, Subject, ThreadId};
use crate::json::{entries, members};
use crate::store::expiry::{self, Due};
use crate::store::{Table, Txn};

pub const APPROVALS: Table<Approval> = Table::new("approvals");
const KEEP: Duration = Duration::from_hours(7 * 24);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub id: ApprovalId,
    pub kind: Kind,
    pub method: String,
    pub state: State,
    pub thread_id: ThreadId,
    pub turn_id: Option<String>,
    /// Codex's request, redacted.
    pub details: Value,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    pub subject: Subject,
    pub process: ProcessId,
    /// Codex's id of the request.
    pub request: Value,
    pub answered_by: Option<RequestId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Command,
    FileChange,
    Permissions,
    UserInput,
    Elicitation,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Pending,
    Approved,
    Denied,
    Cancelled,
    TimedOut,
    // Its turn or its Codex ended first.
    Interrupted,
}

pub struct Answer {
    pub response: Value,
    pub state: State,
    pub by: Option<RequestId>,
}

impl Kind {
    /// Nothing, for a callback that is refused at once.
    pub fn of(method: &str) -> Option<Self> {
        Some(match method {
            "item/commandExecution/requestApproval" => Self::Command,
            "item/fileChange/requestApproval" => Self::FileChange,
            "item/permissions/requestApproval" => Self::Permissions,
            "item/tool/requestUserInput" => Self::UserInput,
            "mcpServer/elicitation/request" => Self::Elicitation,
            _ => return None,
        })
    }

    pub fn is_question(self) -> bool {
        matches!(self, Self::UserInput | Self::Elicitation)
    }

    /// The name of the response's schema among Codex's.
    pub fn response_schema(self) -> &'static str {
        match self {
            Self::Command => "CommandExecutionRequestApprovalResponse",
            Self::FileChange => "FileChangeRequestApprovalResponse",
            Self::Permissions => "PermissionsRequestApprovalResponse",
            Self::UserInput => "ToolRequestUserInputResponse",
            Self::Elicitation => "McpServerElicitationRequestResponse",
        }
    }

    pub fn refusal(self) -> Value {
        match self {
            Self::Command | Self::FileChange => json!({"decision": "decline"}),
            Self::Permissions => json!({"permissions": {}}),
            Self::UserInput => json!({"answers": {}}),
            Self::Elicitation => json!({"action": "decline"}),
        }
    }

    /// A plain yes to the request, with `content` where it asks for some.
    pub fn consent(self, request: &Value, content: &Value) -> Value {
        match self {
            Self::Command | Self::FileChange => json!({"decision": "accept"}),
            Self::Permissions => json!({"permissions": request["permissions"]}),
            Self::UserInput => {
                let answers =
                    entries(content).map(|(id, answer)| (id, json!({"answers": [answer]})));
                json!({"answers": answers.collect::<Value>()})
            }
            Self::Elicitation => {
                json!({"action": "accept", "content": entries(content).map(|(k, v)| (k, v.clone())).collect::<Value>()})
            }
        }
    }

    /// Whatever is not surely a no counts as a yes.
    pub fn meaning(self, response: &Value) -> State {
        let word = match self {
            Self::Command | Self::FileChange => response["decision"].as_str(),
            Self::Elicitation => response["action"].as_str(),
            Self::Permissions => {
                entries(&response["permissions"]).all(|(_, p)| p.is_null()).then_some("decline")
            }
            Self::UserInput => entries(&response["answers"]).next().is_none().then_some("decline"),
        };
        match word {
            Some("decline") => State::Denied,
            Some("cancel") => State::Cancelled,
            _ => State::Approved,
        }
    }
}

impl Approval {
    /// Whether a yes lets something happen, as opposed to only informing the model.
    ///
    /// Codex also puts approvals of its own as questions, such as leave to call or to install an MCP
    /// server. Those take only their listed options, while it adds a free answer to each of the
    /// model's. Whatever is not surely the model's counts as an approval.
    pub fn grants_something(&self) -> bool {
        let mut questions = members(&self.details["questions"]).peekable();
        let is_the_models = self.kind == Kind::UserInput
            && questions.peek().is_some()
            && questions.all(|question| question["isOther"] == true);
        !is_the_models
    }

    pub fn save(&self, txn: &Txn) -> Result<()> {
        Due::new(self.expires_at + KEEP, expiry::Kind::Approval, &self.id).schedule(txn)?;
        txn.put(APPROVALS, &self.id, self)
    }
}
