//! `codex` and `codex-reply`, the two tools of the MCP server that Codex itself once had.

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::{Code, JobKind, WorkspaceSource};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::app::scope::Scope;
use super::job::{self, start};
use super::schema::any_object;
use super::{Call, Entry, Operation, Risk, Set, asides, entry, person};
use crate::access::Need;
use crate::access::workspace::Workspace;
use crate::codex::exec::{ApprovalPolicy, Sandbox};
use crate::error::{Error, Raise, Result};
use crate::jobs::outcome::Outcome;
use crate::jobs::record::{JOBS, Job};
use crate::jobs::{Offer, Stage};
use crate::store::Read;
use crate::threads::record::Setup;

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

impl Operation for Codex {
    const NAME: &str = "codex";
    const SET: Set = Set::Conversation;
    const RISK: Risk = Risk::FullShell;
    type Output = Value;

    async fn needs(&mut self, call: &Call) -> Result<Need> {
        if let Some(prompt) = &self.compact_prompt {
            self.config["compact_prompt"] = json!(prompt);
        }
        let mut params = json!({
            "model": self.model, "cwd": self.cwd, "sandbox": self.sandbox, "approvalPolicy": self.approval_policy,
            "config": self.config, "baseInstructions": self.base_instructions, "developerInstructions": self.developer_instructions,
        });
        let (setup, need) = Scope::of(call, None, None)?.setup(call, None, &mut params).await?;
        Ok(need.writing(self.setup.insert(setup).writes()))
    }

    async fn run(self, call: &Call) -> Result<Value> {
        converse(call, JobKind::Codex, self.prompt, None, self.setup).await
    }
}

impl Operation for Reply {
    const NAME: &str = "codex-reply";
    const SET: Set = Set::Conversation;
    const RISK: Risk = Risk::FullShell;
    type Output = Value;

    async fn needs(&mut self, call: &Call) -> Result<Need> {
        self.thread_id = self.thread_id.take().or(self.conversation_id.take());
        let thread = self
            .thread_id
            .as_ref()
            .ok_or_else(|| Code::InvalidArguments.error("Pass threadId."))?;
        let (setup, need) = setup_of(call, thread).await?;
        self.setup = Some(setup);
        Ok(need)
    }

    async fn run(self, call: &Call) -> Result<Value> {
        converse(call, JobKind::CodexReply, self.prompt, self.thread_id, self.setup).await
    }
}

/// How the thread goes on, and what that needs.
pub async fn setup_of(call: &Call, thread: &ThreadId) -> Result<(Setup, Need)> {
    let scope = Scope::of(call, None, None)?;
    let known = scope.thread(call, thread).await?;
    let (setup, need) = scope.setup(call, Some(known), &mut json!({})).await?;
    let need = need.writing(setup.writes()).working_on(Some(thread.clone()));
    Ok((setup, need))
}

async fn converse(
    call: &Call,
    kind: JobKind,
    prompt: String,
    thread: Option<ThreadId>,
    setup: Option<Setup>,
) -> Result<Value> {
    let (services, jobs, id) = (call.services(), &call.daemon.jobs, call.work_id());
    services.check_prompt(&prompt)?;
    if let Some(setup) = setup.filter(|_| matches!(services.store.get(JOBS, &id), Ok(None))) {
        let workspace = Workspace { path: setup.cwd.clone(), source: WorkspaceSource::Param };
        let job = Job {
            thread,
            setup: Some(setup),
            ..start::new_job(call, kind, workspace, start::default_options(call), &prompt)
        };
        jobs.accept(Offer::new(job, prompt), call.caller.environment.clone()).await?;
    }
    let approvals = async {
        let turn = job::turn_of(call, &id).await;
        let Ok(job) = job::load(call, &id) else { return std::future::pending().await };
        tokio::select! {
            never = person::attend(call, turn.clone()) => never,
            never = asides::relay(call, &job, turn) => never,
        }
    };
    tokio::select! {
        () = job::reached(call, &id, Stage::Ended) => {}
        () = call.abandoned.cancelled() => start::cancel_if_asked(call, &id).await,
        () = approvals => {}
    }
    let job = job::load(call, &id)?;
    job.state.ended().ok_or_else(|| {
        Code::JobRunning.error("The turn goes on as a job.").detail("job_id", &id)
    })?;
    let Outcome { text, answer, asides, meta, .. } = Outcome::load(&services.store, &id)?;
    job::result::mark_read(call, &job);
    let failed = |error: Error| json!({"ok": false, "error": error, "threadId": meta.session_id, "content": error.message});
    let mut reply =
        answer.map_or_else(failed, |_| json!({"threadId": meta.session_id, "content": text}));
    if !asides.is_empty() {
        reply["messages"] = json!(asides);
    }
    Ok(reply)
}
