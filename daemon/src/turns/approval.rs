//! A request of Codex's that a person or a caller has to answer: an approval or a question.

use std::time::Duration;

use codexd_proto::ids::{ApprovalId, ProcessId, RequestId, Subject, ThreadId};
use codexd_proto::replies::{ApprovalKind, ApprovalState, ApprovalView, NextCall, PendingApproval};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::Result;
use crate::json::{entries, members};
use crate::records::expiry::{self, Due};
use crate::store::{Table, Txn};

pub const APPROVALS: Table<Approval> = Table::new("approvals");
const KEEP: Duration = Duration::from_hours(7 * 24);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub id: ApprovalId,
    pub kind: ApprovalKind,
    pub method: String,
    pub state: ApprovalState,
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

pub struct Answer {
    pub response: Value,
    pub state: ApprovalState,
    pub by: Option<RequestId>,
}

/// `None` for a request that nobody can answer, and that is refused at once.
pub fn kind_of(method: &str) -> Option<ApprovalKind> {
    Some(match method {
        "item/commandExecution/requestApproval" => ApprovalKind::Command,
        "item/fileChange/requestApproval" => ApprovalKind::FileChange,
        "item/permissions/requestApproval" => ApprovalKind::Permissions,
        "item/tool/requestUserInput" => ApprovalKind::UserInput,
        "mcpServer/elicitation/request" => ApprovalKind::Elicitation,
        _ => return None,
    })
}

impl Approval {
    /// The name of the response's schema among Codex's.
    pub fn response_schema(&self) -> &'static str {
        match self.kind {
            ApprovalKind::Command => "CommandExecutionRequestApprovalResponse",
            ApprovalKind::FileChange => "FileChangeRequestApprovalResponse",
            ApprovalKind::Permissions => "PermissionsRequestApprovalResponse",
            ApprovalKind::UserInput => "ToolRequestUserInputResponse",
            ApprovalKind::Elicitation => "McpServerElicitationRequestResponse",
        }
    }

    pub fn refusal(&self) -> Value {
        match self.kind {
            ApprovalKind::Command | ApprovalKind::FileChange => json!({"decision": "decline"}),
            ApprovalKind::Permissions => json!({"permissions": {}}),
            ApprovalKind::UserInput => json!({"answers": {}}),
            ApprovalKind::Elicitation => json!({"action": "decline"}),
        }
    }

    /// A plain yes to the request, with `content` where it asks for some.
    pub fn consent(&self, request: &Value, content: &Value) -> Value {
        match self.kind {
            ApprovalKind::Command | ApprovalKind::FileChange => json!({"decision": "accept"}),
            ApprovalKind::Permissions => json!({"permissions": request["permissions"]}),
            ApprovalKind::UserInput => {
                let answer = |question: &Value| {
                    let id = question["id"].as_str()?;
                    // Where Codex words an approval as a question, its first option allows it once.
                    let yes = self.grants_something().then(|| &question["options"][0]["label"]);
                    Some((id.to_owned(), json!({"answers": [content.get(id).or(yes)?]})))
                };
                json!({"answers": members(&request["questions"]).filter_map(answer).collect::<Value>()})
            }
            ApprovalKind::Elicitation => {
                let content: Value = entries(content).map(|(k, v)| (k, v.clone())).collect();
                json!({"action": "accept", "content": content})
            }
        }
    }

    /// Whatever is not surely a no counts as a yes.
    pub fn meaning(&self, response: &Value) -> ApprovalState {
        let word = match self.kind {
            ApprovalKind::Command | ApprovalKind::FileChange => response["decision"].as_str(),
            ApprovalKind::Elicitation => response["action"].as_str(),
            ApprovalKind::Permissions => {
                entries(&response["permissions"]).all(|(_, p)| p.is_null()).then_some("decline")
            }
            ApprovalKind::UserInput => {
                entries(&response["answers"]).next().is_none().then_some("decline")
            }
        };
        match word {
            Some("decline") => ApprovalState::Denied,
            Some("cancel") => ApprovalState::Cancelled,
            _ => ApprovalState::Approved,
        }
    }

    pub fn view(&self) -> ApprovalView {
        ApprovalView {
            id: self.id.clone(),
            kind: self.kind,
            method: self.method.clone(),
            state: self.state,
            thread_id: self.thread_id.clone(),
            turn_id: self.turn_id.clone(),
            details: self.details.clone(),
            created_at: self.created_at,
            expires_at: self.expires_at,
        }
    }

    /// The request with the calls that accept and decline it.
    pub fn with_replies(&self) -> PendingApproval {
        let (tool, id_name) = if self.kind.is_question() {
            ("codex_app_requests_respond", "request_id")
        } else {
            ("codex_app_approvals_respond", "approval_id")
        };
        let reply = |response| NextCall::new(tool, json!({id_name: self.id, "response": response}));
        PendingApproval {
            approval: self.view(),
            reply: reply(self.suggested_response()),
            decline: reply(self.refusal()),
            command: self.command(),
        }
    }

    /// A plain yes. For the model's questions it has a blank for each answer.
    fn suggested_response(&self) -> Value {
        let questions = members(&self.details["questions"]).filter(|_| !self.grants_something());
        let blanks = questions.filter_map(|it| Some((it["id"].as_str()?, "YOUR ANSWER")));
        self.consent(&self.details, &blanks.collect())
    }

    /// What a person runs to say yes, or to answer the model's question.
    pub fn command(&self) -> String {
        if self.grants_something() {
            return format!("codexctl approve {}", self.id);
        }
        let response = self.suggested_response();
        let arguments = json!({"request_id": self.id, "response": response}).to_string();
        let quoted = shlex::try_quote(&arguments).unwrap_or_default();
        format!("codexctl call codex.app.requests.respond {quoted}")
    }

    /// Whether a yes lets something happen, as opposed to only informing the model.
    ///
    /// Codex also words some of its own approvals as questions, such as permission to call or
    /// install an MCP server. Such a question takes only its listed options, whereas Codex adds a
    /// free-text answer to each question from the model. A request that is not surely the model's
    /// question counts as an approval.
    pub fn grants_something(&self) -> bool {
        let mut questions = members(&self.details["questions"]).peekable();
        let is_the_models = self.kind == ApprovalKind::UserInput
            && questions.peek().is_some()
            && questions.all(|question| question["isOther"] == true);
        !is_the_models
    }

    pub fn save(&self, txn: &Txn) -> Result<()> {
        Due::new(self.expires_at + KEEP, expiry::Kind::Approval, &self.id).schedule(txn)?;
        txn.put(APPROVALS, &self.id, self)
    }
}
