//! Listing and answering Codex's approvals and questions.

use codexd_proto::ids::ApprovalId;
use codexd_proto::replies::{
    ApprovalList, ApprovalState, ApprovalView, Code, Profile, QuestionList,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::app::{approvals, person};
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::{Raise, Result};
use crate::operations::schema::{self, any_object};
use crate::operations::{Entry, Operation, Risk, Set, entry};
use crate::policy::Need;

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

#[derive(Serialize, JsonSchema)]
struct DescribedApproval {
    approval: ApprovalWithSchema,
}

#[derive(Serialize, JsonSchema)]
struct ApprovalWithSchema {
    #[serde(flatten)]
    approval: ApprovalView,
    response_schema: Value,
}

#[derive(Serialize, JsonSchema)]
struct AnsweredApproval {
    approval: ApprovalView,
}

#[derive(Serialize, JsonSchema)]
struct AnsweredQuestion {
    request: ApprovalView,
}

impl List {
    async fn views(self, call: &Call, of_questions: bool) -> Result<Vec<ApprovalView>> {
        let newest = approvals::newest(call, |request| {
            request.kind.is_question() == of_questions
                && self.state.is_none_or(|state| state == request.state)
        })?;
        let mut views = Vec::new();
        for request in newest.iter().take(self.limit.unwrap_or(100)) {
            views.push(approvals::view(call, request).await);
        }
        Ok(views)
    }
}

impl Operation for List {
    const NAME: &str = "codex.app.approvals.list";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = ApprovalList;

    async fn run(self, call: &Call, _: &Daemon) -> Result<ApprovalList> {
        Ok(ApprovalList { approvals: self.views(call, false).await? })
    }
}

impl Operation for ListQuestions {
    const NAME: &str = "codex.app.requests.list";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = QuestionList;

    async fn run(self, call: &Call, _: &Daemon) -> Result<QuestionList> {
        Ok(QuestionList { requests: self.list.views(call, true).await? })
    }
}

impl Operation for ReadOne {
    const NAME: &str = "codex.app.approvals.read";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = DescribedApproval;

    async fn run(self, call: &Call, _: &Daemon) -> Result<DescribedApproval> {
        let request = approvals::load(call, &self.approval_id)?;
        let approval = approvals::view(call, &request).await;
        let response_schema = approvals::response_schema(call, &request).await?;
        Ok(DescribedApproval { approval: ApprovalWithSchema { approval, response_schema } })
    }
}

impl Operation for Respond {
    const NAME: &str = "codex.app.approvals.respond";
    const SET: Set = Set::JobsAndApp;
    const RISK: Risk = Risk::FullShell;
    type Output = AnsweredApproval;

    async fn needs(&mut self, call: &Call, _: &Daemon) -> Result<Need> {
        need_of(call, &self.approval_id, &self.response).await
    }

    async fn run(self, call: &Call, _: &Daemon) -> Result<AnsweredApproval> {
        let request = approvals::load(call, &self.approval_id)?;
        Ok(AnsweredApproval { approval: approvals::respond(call, &request, self.response).await? })
    }
}

impl Operation for RespondToQuestion {
    const NAME: &str = "codex.app.requests.respond";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::FullShell;
    type Output = AnsweredQuestion;

    async fn needs(&mut self, call: &Call, _: &Daemon) -> Result<Need> {
        need_of(call, &self.request_id, &self.response).await
    }

    async fn run(self, call: &Call, _: &Daemon) -> Result<AnsweredQuestion> {
        let request = approvals::load(call, &self.request_id)?;
        Ok(AnsweredQuestion { request: approvals::respond(call, &request, self.response).await? })
    }
}

impl Operation for Decide {
    const NAME: &str = "codexd.approval.decide";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::FullShell;
    type Output = ApprovalView;

    async fn needs(&mut self, call: &Call, _: &Daemon) -> Result<Need> {
        let request = approvals::load(call, &self.approval_id)?;
        let writes =
            approvals::writes_of(call, &request, approvals::effect_of(&request, self.accept));
        Ok(Need::new(Self::PROFILE, Self::NAME).with(writes))
    }

    async fn run(self, call: &Call, _: &Daemon) -> Result<ApprovalView> {
        let request = approvals::load(call, &self.approval_id)?;
        if self.accept && !request.grants_something() {
            return Err(Code::InvalidArguments.error(format_args!(
                "That is a question, not an approval. Answer it with `{}`.",
                request.command()
            )));
        }
        let response = if self.accept {
            request.consent(&approvals::unredacted(call, &request).await, &Value::Null)
        } else {
            request.refusal()
        };
        approvals::respond(call, &request, response).await
    }
}

/// Checks the response, and where a model wants to say yes, asks the person.
async fn need_of(call: &Call, id: &ApprovalId, response: &Value) -> Result<Need> {
    let request = approvals::load(call, id)?;
    if request.state == ApprovalState::Pending {
        let schema = approvals::response_schema(call, &request).await?;
        schema::check_foreign(&schema, response, "response")?;
    }
    let is_yes = request.meaning(response) == ApprovalState::Approved;
    let has_person_accepted = approvals::effect_of(&request, is_yes)
        .is_for_the_person(call.caller.profile)
        && person::confirms(call, &request, response).await;
    // The request may have been answered elsewhere while the person was being asked.
    let request = approvals::load(call, id)?;
    let effect = approvals::effect_of(&request, is_yes);
    Ok(effect.need(id, has_person_accepted).with(approvals::writes_of(call, &request, effect)))
}
