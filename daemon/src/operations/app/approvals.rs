//! Listing and answering Codex's approvals and questions.

use std::path::PathBuf;
use std::sync::Arc;

use codexd_proto::ids::ApprovalId;
use codexd_proto::replies::{ApprovalState, Code, NextCall, Profile};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::scope::Scope;
use crate::access::Need;
use crate::error::{Error, Raise, Result};
use crate::operations::schema::{self, any_object};
use crate::operations::{Call, Entry, Operation, Risk, Set, entry, person};
use crate::store::Read;
use crate::threads::LoadedThread;
use crate::turns::Turn;
use crate::turns::approval::{APPROVALS, Answer, Approval};

pub fn entries() -> Vec<Entry> {
    vec![
        entry::<List>(),
        entry::<ReadOne>(),
        entry::<Respond>(),
        entry::<ListQuestions>(),
        entry::<RespondToQuestion>(),
        entry::<Decide>(),
    ]
}

/// Codex's requests to run a command, change files or get permissions, newest first.
#[derive(Deserialize, JsonSchema)]
struct List {
    state: Option<ApprovalState>,
    /// Default 100.
    #[schemars(range(min = 1, max = 1000))]
    limit: Option<usize>,
}

/// Codex's questions, and those of its MCP servers, newest first.
#[derive(Deserialize, JsonSchema)]
struct ListQuestions {
    #[serde(flatten)]
    list: List,
}

/// One approval or question, with the schema of its response.
#[derive(Deserialize, JsonSchema)]
struct ReadOne {
    approval_id: ApprovalId,
}

/// Answer an approval that Codex is waiting for. Declining always works. Accepting asks the user,
/// unless the connection has the full profile.
#[derive(Deserialize, JsonSchema)]
struct Respond {
    approval_id: ApprovalId,
    /// Codex's own object, such as {"decision": "accept"} or {"decision": "decline"}.
    #[schemars(schema_with = "any_object")]
    response: Value,
}

/// Answer a question of Codex's, or an elicitation of one of its MCP servers.
#[derive(Deserialize, JsonSchema)]
struct RespondToQuestion {
    request_id: ApprovalId,
    /// Codex's own object: {"answers": {ID: {"answers": [TEXT]}}}, or {"action", "content"}.
    #[schemars(schema_with = "any_object")]
    response: Value,
}

/// Give an approval a plain yes or no.
#[derive(Deserialize, JsonSchema)]
struct Decide {
    approval_id: ApprovalId,
    accept: bool,
}

impl List {
    async fn of_kind(self, call: &Call, questions: bool) -> Result<Value> {
        let mut all = call.services().store.all(APPROVALS)?;
        all.retain(|request| {
            call.viewer().sees(&request.subject)
                && request.kind.is_question() == questions
                && self.state.is_none_or(|state| state == request.state)
        });
        all.sort_by_key(|request| std::cmp::Reverse(request.created_at));
        let mut views = Vec::new();
        for request in all.iter().take(self.limit.unwrap_or(100)) {
            views.push(view_for(call, request).await);
        }
        Ok(views.into())
    }
}

impl Operation for List {
    const NAME: &str = "codex.app.approvals.list";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        Ok(json!({"approvals": self.of_kind(call, false).await?}))
    }
}

impl Operation for ListQuestions {
    const NAME: &str = "codex.app.requests.list";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        Ok(json!({"requests": self.list.of_kind(call, true).await?}))
    }
}

impl Operation for ReadOne {
    const NAME: &str = "codex.app.approvals.read";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let request = load(call, &self.approval_id)?;
        let mut approval = view_for(call, &request).await;
        approval["response_schema"] = response_schema(call, &request).await?;
        Ok(json!({"approval": approval}))
    }
}

impl Operation for Respond {
    const NAME: &str = "codex.app.approvals.respond";
    const SET: Set = Set::JobsAndApp;
    const RISK: Risk = Risk::FullShell;
    type Output = Value;

    async fn needs(&mut self, call: &Call) -> Result<Need> {
        needs(call, &self.approval_id, &self.response).await
    }

    async fn run(self, call: &Call) -> Result<Value> {
        Ok(
            json!({"approval": respond(call, &load(call, &self.approval_id)?, self.response).await?}),
        )
    }
}

impl Operation for RespondToQuestion {
    const NAME: &str = "codex.app.requests.respond";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::FullShell;
    type Output = Value;

    async fn needs(&mut self, call: &Call) -> Result<Need> {
        needs(call, &self.request_id, &self.response).await
    }

    async fn run(self, call: &Call) -> Result<Value> {
        Ok(json!({"request": respond(call, &load(call, &self.request_id)?, self.response).await?}))
    }
}

impl Operation for Decide {
    const NAME: &str = "codexd.approval.decide";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::FullShell;
    type Output = Value;

    async fn needs(&mut self, call: &Call) -> Result<Need> {
        Ok(escalation(call, &load(call, &self.approval_id)?, self.accept))
    }

    async fn run(self, call: &Call) -> Result<Value> {
        let request = load(call, &self.approval_id)?;
        if self.accept && !request.grants_something() {
            return Err(Code::InvalidArguments.error(
                "That is a question, not an approval. Answer it with codex.app.requests.respond.",
            ));
        }
        let details = person::details(call, &request).await;
        respond(
            call,
            &request,
            if self.accept { request.consent(&details, &Value::Null) } else { request.refusal() },
        )
        .await
    }
}

/// Checks the response, and where a model wants to say yes, asks the person.
async fn needs(call: &Call, id: &ApprovalId, response: &Value) -> Result<Need> {
    let request = load(call, id)?;
    let settled = Need::new(Profile::ReadOnly, "Declining");
    if request.state != ApprovalState::Pending {
        return Ok(settled);
    }
    schema::check_foreign(&response_schema(call, &request).await?, response, "response")?;
    let need = match request.meaning(response) {
        ApprovalState::Approved if !request.grants_something() => {
            Need::new(Profile::Standard, "Answering a question")
        }
        ApprovalState::Approved
            if call.caller.profile == Profile::Standard
                && person::confirms(call, &request, response).await =>
        {
            settled
        }
        // It was answered elsewhere while the person was being asked.
        ApprovalState::Approved if load(call, id)?.state != ApprovalState::Pending => settled,
        ApprovalState::Approved => Need::new(
            Profile::Full,
            format_args!(
                "The person has not accepted this, which they can do with `codexctl approve {id}`. Accepting it without them"
            ),
        ),
        _ => settled,
    };
    Ok(need.max(escalation(call, &request, request.meaning(response) == ApprovalState::Approved)))
}

/// An approval lets even a read-only turn write, which no lease was shown for at its start.
pub fn escalation(call: &Call, request: &Approval, is_accepted: bool) -> Need {
    let place = escalated(call, request).filter(|_| is_accepted).map(|(_, cwd)| cwd);
    Need::new(Profile::ReadOnly, "An answer").writing(place)
}

fn escalated(call: &Call, request: &Approval) -> Option<(Arc<LoadedThread>, PathBuf)> {
    let mut loaded = call.daemon.threads.loaded().into_iter();
    let thread = loaded.find(|thread| thread.turn.borrow().concerns(&request.thread_id.0))?;
    let setup = thread.record.borrow().setup.clone();
    let widens = request.state == ApprovalState::Pending
        && request.grants_something()
        && !setup.policy.can_write();
    widens.then_some((thread, setup.cwd))
}

/// Gives a request its one answer.
pub async fn respond(call: &Call, request: &Approval, response: Value) -> Result<Value> {
    let answer =
        Answer { state: request.meaning(&response), response, by: Some(call.request.clone()) };
    if let Some((thread, cwd)) =
        escalated(call, request).filter(|_| answer.state == ApprovalState::Approved)
    {
        thread.writes_too([cwd]);
    }
    if let Some(process) = call.services().supervisor.process(&request.process) {
        process.answer(&request.id, answer).await;
    }
    let settled = load(call, &request.id)?;
    if settled.answered_by.as_ref() == Some(&call.request) {
        return Ok(view(&settled));
    }
    Err(Code::ApprovalNotPending
        .error("That request is no longer pending.")
        .detail("state", settled.state))
}

fn load(call: &Call, id: &ApprovalId) -> Result<Approval> {
    let request = call
        .services()
        .store
        .get(APPROVALS, id)?
        .filter(|request| call.viewer().sees(&request.subject));
    let unknown =
        || -> Error { Code::ApprovalUnknown.error("There is no such approval or question.") };
    request.ok_or_else(unknown)
}

async fn response_schema(call: &Call, request: &Approval) -> Result<Value> {
    let program = Scope::of(call, None, None)?.program;
    call.daemon
        .catalogs
        .of(&call.services().home, &program)
        .await?
        .schema(request.response_schema())
}

pub fn view(request: &Approval) -> Value {
    let Approval {
        id,
        kind,
        method,
        state,
        thread_id,
        turn_id,
        details,
        created_at,
        expires_at,
        ..
    } = request;
    json!({
        "id": id, "kind": kind, "method": method, "state": state, "thread_id": thread_id, "turn_id": turn_id,
        "details": details, "created_at": created_at, "expires_at": expires_at,
    })
}

/// The person sees the request as it is, and a model as it is stored.
pub async fn view_for(call: &Call, request: &Approval) -> Value {
    let mut view = view(request);
    if call.caller.owner && request.state == ApprovalState::Pending {
        view["details"] = person::details(call, request).await;
    }
    view
}

/// What a turn is waiting for, each with its reply ready-made.
pub fn pending(turn: &Turn) -> Vec<Value> {
    let with_reply = |request: &Approval| {
        let (tool, name) = if request.kind.is_question() {
            ("codex_app_requests_respond", "request_id")
        } else {
            ("codex_app_approvals_respond", "approval_id")
        };
        let reply =
            |response| json!(NextCall::new(tool, json!({name: request.id, "response": response})));
        let mut view = view(request);
        (view["reply"], view["decline"]) =
            (reply(request.consent(&request.details, &Value::Null)), reply(request.refusal()));
        view["command"] = format!("codexctl approve {}", request.id).into();
        view
    };
    turn.pending.iter().map(with_reply).collect()
}
