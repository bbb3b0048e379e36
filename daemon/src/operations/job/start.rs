//! What every tool that starts a job does.

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::result::{self, Detail};
use super::{DEFAULT_WAIT, load, reached, settled, status};
use crate::access::Need;
use crate::codex::turn::Usage;
use crate::error::Result;
use crate::ids::{self, IdempotencyKey, WorkId};
use crate::jobs::record::{Isolation, Job, Kind, Options};
use crate::jobs::state::State;
use crate::jobs::{Accepted, Stage};
use crate::operations::Call;
use crate::settings::MAX_DEADLINE;
use crate::text;
use crate::work::workspace::Workspace;

/// How long a call that doesn't wait for the answer still waits for Codex to have the prompt. From
/// then on the job needs its caller no more, even after a crash.
const START_WAIT: u64 = 3;

#[derive(Deserialize, JsonSchema)]
pub struct Run {
    /// Absolute path. Default: the editor's project.
    workspace_root: Option<PathBuf>,
    #[schemars(regex(pattern = "^[!-~]{1,200}$"))]
    model: Option<String>,
    /// Such as low, medium or high.
    #[schemars(regex(pattern = "^[a-z]{1,32}$"))]
    reasoning_effort: Option<String>,
    /// ignore-config skips the user's Codex settings, ignore-rules also their rules.
    isolation: Option<Isolation>,
    /// The job is stopped after this long. Default 1800.
    #[schemars(range(min = 1, max = 86_400))]
    timeout_seconds: Option<u64>,
    /// How long this call waits. Default 50.
    #[schemars(range(max = 3600))]
    pub wait_seconds: Option<u64>,
    /// full adds the model's raw text.
    detail: Option<Detail>,
    /// The same key and arguments give the same job.
    idempotency_key: Option<IdempotencyKey>,
}

impl Run {
    pub async fn needs(&self, call: &Call) -> Result<Need> {
        Ok(call.need_to_enter(&call.workspace(self.workspace_root.as_deref())?.path).await)
    }
}

pub struct Request<'a> {
    pub kind: Kind,
    /// The caller's own words.
    pub asked: &'a str,
    pub prompt: String,
}

impl Request<'_> {
    pub fn job(&self, call: &Call, workspace: Workspace, options: Options) -> Job {
        let settings = json!([
            self.kind,
            workspace.path,
            options.model,
            options.reasoning_effort,
            options.isolation
        ]);
        Job {
            id: call.work_id(),
            kind: self.kind,
            tether: call.caller.tether(&workspace.path),
            arguments: ids::digest([&settings.to_string(), &self.prompt]),
            workspace,
            options,
            preview: text::preview(self.asked, 120),
            keyed: false,
            created_at: Timestamp::now(),
            state: State::Queued,
            thread: None,
            setup: None,
            thread_usage: Usage::default(),
            steered_by: Vec::new(),
            expires_at: None,
            read: false,
            cleanup: None,
        }
    }
}

pub fn default_options(call: &Call) -> Options {
    let timeout_seconds = call.core().settings.job_deadline.min(MAX_DEADLINE).as_secs();
    Options { model: None, reasoning_effort: None, isolation: Isolation::Inherit, timeout_seconds }
}

pub async fn cancel_if_asked(call: &Call, id: &WorkId) {
    if call.cancelled.is_cancelled() {
        call.daemon.jobs.cancel(id);
        // Until the reply, the shim repeats the cancellation to any new daemon.
        let _ =
            tokio::time::timeout(Duration::from_secs(10), reached(call, id, Stage::Ended)).await;
    }
}

pub async fn start(call: &Call, request: Request<'_>, run: Run) -> Result<Value> {
    let options = Options {
        model: run.model,
        reasoning_effort: run.reasoning_effort,
        isolation: run.isolation.unwrap_or_default(),
        timeout_seconds: run.timeout_seconds.unwrap_or(default_options(call).timeout_seconds),
    };
    let mut job = request.job(call, call.workspace(run.workspace_root.as_deref())?, options);
    if let Some(key) = run.idempotency_key {
        (job.id, job.keyed) = (WorkId::derive(call.subject(), "key", key.as_ref()), true);
        job.arguments = ids::digest([job.arguments, format!("{:?}", run.timeout_seconds)]);
    }
    submit(call, job, request.prompt, run.wait_seconds, run.detail).await
}

pub(super) async fn submit(
    call: &Call,
    job: Job,
    prompt: String,
    wait: Option<u64>,
    detail: Option<Detail>,
) -> Result<Value> {
    let (jobs, id, keyed) = (&call.daemon.jobs, job.id.clone(), job.keyed);
    let accepted = jobs.accept(job, prompt, call.caller.environment.clone()).await?;
    call.wait(START_WAIT, reached(call, &id, Stage::Queued)).await;
    let mut reply = conclude(call, &id, wait, detail).await?;
    // With a key, the caller has said that it may come back for this job.
    if !keyed {
        cancel_if_asked(call, &id).await;
    }
    if keyed && matches!(accepted, Accepted::Again) {
        reply["meta"]["idempotency_replayed"] = true.into();
    }
    Ok(reply)
}

/// The job's result if it ends within the wait, and otherwise its status.
pub(super) async fn conclude(
    call: &Call,
    id: &WorkId,
    wait: Option<u64>,
    detail: Option<Detail>,
) -> Result<Value> {
    let wait = wait.unwrap_or(DEFAULT_WAIT);
    call.wait(wait, settled(call, id)).await;
    let job = load(call, id)?;
    match job.state.ended() {
        Some(_) if wait > 0 => result::deliver(call, &job, detail, None),
        _ => Ok(json!(status::of(call, &job))),
    }
}
