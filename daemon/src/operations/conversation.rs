//! `codex` and `codex-reply`, the two tools of the MCP server that Codex itself once had.

use codexd_proto::ids::{ThreadId, WorkId};
use codexd_proto::replies::{Aside, Code, ErrorBody, JobKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::response::Response;
use super::schema::any_object;
use super::{Entry, Operation, Risk, Set, entry, not_checked};
use crate::calls::Call;
use crate::codex::exec::{ApprovalPolicy, Sandbox};
use crate::daemon::Daemon;
use crate::error::{Error, Raise, Result};
use crate::jobs::conversation;
use crate::jobs::outcome::Outcome;
use crate::json;
use crate::policy::Need;
use crate::policy::setup::{Amended, Setup};
use crate::settings::OnRateLimit;
use crate::threads::record;

pub fn entries() -> Vec<Entry> {
    vec![entry::<Codex>(), entry::<Reply>()]
}

/// Have Codex work in the user's own tree, with the user's Codex settings, and wait for its answer.
/// Continue with codex-reply. The turn is also a job, so codex_job_list finds it after a timeout.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct Codex {
    #[schemars(length(min = 1))]
    prompt: String,
    model: Option<String>,
    /// Relative to the workspace.
    cwd: Option<String>,
    sandbox: Option<Sandbox>,
    approval_policy: Option<ApprovalPolicy>,
    /// Overrides of Codex's config.toml.
    #[serde(default)]
    #[schemars(schema_with = "any_object")]
    config: Value,
    base_instructions: Option<String>,
    developer_instructions: Option<String>,
    compact_prompt: Option<String>,
    #[serde(rename = "on_rate_limit")]
    on_rate_limit: Option<OnRateLimit>,
    #[serde(skip)]
    setup: Option<Setup>,
}

/// Continue a conversation that `codex` started, and wait for the answer.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Reply {
    #[schemars(length(min = 1))]
    prompt: String,
    thread_id: Option<ThreadId>,
    /// The old name of threadId.
    conversation_id: Option<ThreadId>,
    #[serde(skip)]
    setup: Option<Setup>,
}

/// Codex's former server had no `ok` in a success, and its text was the answer itself.
#[derive(Serialize, JsonSchema)]
struct Answer {
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<ErrorBody>,
    #[serde(rename = "threadId")]
    thread_id: Option<ThreadId>,
    /// The answer, or the message of the error.
    content: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    messages: Vec<Aside>,
    /// Says that Codex could change nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    note: Option<&'static str>,
}

const READ_ONLY: &str = "Codex ran in its read-only sandbox. For edits, pass sandbox workspace-write to codex, or use codex_delegate.";

/// The reply of the call that has started this job.
pub(super) fn answer_of(call: &Call, job: &WorkId) -> Response {
    Answer::respond(conversation::answer(call, job).map(Answer::from))
}

impl Answer {
    fn failed(error: Error, thread_id: Option<ThreadId>, messages: Vec<Aside>) -> Self {
        Self {
            content: error.message.clone(),
            error: Some(error.into()),
            thread_id,
            messages,
            note: None,
        }
    }

    fn respond(outcome: Result<Self>) -> Response {
        let answer = outcome.unwrap_or_else(|error| Self::failed(error, None, Vec::new()));
        let mut response = Response::bare(&answer, answer.error.as_ref());
        if answer.error.is_some() {
            response.say_ok();
        }
        response.texts.push(answer.content);
        response.texts.extend(answer.thread_id.map(|id| format!("threadId: {id}")));
        response.texts.extend(answer.note.map(str::to_owned));
        response
    }
}

impl From<Outcome> for Answer {
    fn from(Outcome { text, answer, asides, meta, .. }: Outcome) -> Self {
        let thread_id = meta.session_id;
        let note = (meta.sandbox == json::word(Sandbox::ReadOnly)).then_some(READ_ONLY);
        match answer {
            Ok(_) => Self { error: None, thread_id, content: text, messages: asides, note },
            Err(error) => Self::failed(error, thread_id, asides),
        }
    }
}

impl Operation for Codex {
    const NAME: &str = "codex";
    const SET: Set = Set::Conversation;
    const RISK: Risk = Risk::FullShell;
    type Output = Answer;

    async fn needs(&mut self, call: &Call, daemon: &Daemon) -> Result<Need> {
        if let Some(prompt) = &self.compact_prompt {
            self.config["compact_prompt"] = json!(prompt);
        }
        let params = json!({
            "model": self.model,
            "cwd": self.cwd,
            "sandbox": self.sandbox,
            "approvalPolicy": self.approval_policy,
            "config": self.config,
            "baseInstructions": self.base_instructions,
            "developerInstructions": self.developer_instructions,
        });
        let client = daemon.app.client(call, None, None)?;
        let Amended { setup, need, .. } = client.setup(call, None, &params).await?;
        Ok(need.writing(record::writes(self.setup.insert(setup))))
    }

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<Answer> {
        let setup = self.setup.ok_or_else(not_checked)?;
        let outcome = daemon.jobs.converse(
            call,
            JobKind::Codex,
            self.prompt,
            None,
            setup,
            self.on_rate_limit,
        );
        Ok(outcome.await?.into())
    }

    fn respond(outcome: Result<Answer>) -> Response {
        Answer::respond(outcome)
    }
}

impl Operation for Reply {
    const NAME: &str = "codex-reply";
    const SET: Set = Set::Conversation;
    const RISK: Risk = Risk::FullShell;
    type Output = Answer;

    async fn needs(&mut self, call: &Call, daemon: &Daemon) -> Result<Need> {
        self.thread_id = self.thread_id.take().or(self.conversation_id.take());
        let thread = self
            .thread_id
            .as_ref()
            .ok_or_else(|| Code::InvalidArguments.error("Pass threadId."))?;
        let (setup, need) = daemon.app.continuation(call, thread).await?;
        self.setup = Some(setup);
        Ok(need)
    }

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<Answer> {
        let Self { prompt, thread_id, setup, .. } = self;
        let setup = setup.ok_or_else(not_checked)?;
        Ok(daemon
            .jobs
            .converse(call, JobKind::CodexReply, prompt, thread_id, setup, None)
            .await?
            .into())
    }

    fn respond(outcome: Result<Answer>) -> Response {
        Answer::respond(outcome)
    }
}
