//! What every tool that starts a job does.

use std::borrow::Cow;
use std::path::PathBuf;
use std::time::Duration;

use codexd_proto::ids::{self, IdempotencyKey, WorkId};
use codexd_proto::replies::{Code, Isolation, JobKind, Usage};
use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Value, json};

use super::result::{self, Detail};
use super::{DEFAULT_WAIT, load, reached, settled, status};
use crate::access::Need;
use crate::access::workspace::Workspace;
use crate::error::{Raise, Result};
use crate::jobs::record::{Job, Options};
use crate::jobs::state::State;
use crate::jobs::{Accepted, Offer, Stage};
use crate::operations::{Call, Operation, Risk, Set};
use crate::settings::MAX_DEADLINE;
use crate::text;

/// How long a call that doesn't wait for the answer still waits for Codex to have the prompt. From
/// then on the job needs its caller no more, even after a crash.
const START_WAIT: u64 = 3;
const PREVIEW_CHARS: usize = 120;

#[derive(Deserialize, JsonSchema)]
pub struct JobArguments {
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
    wait_seconds: Option<u64>,
    /// full adds the model's raw text.
    detail: Option<Detail>,
    /// The same key and arguments give the same job.
    idempotency_key: Option<IdempotencyKey>,
}

/// How long a call waits for its job, and what it then shows.
#[derive(Clone, Copy)]
pub struct Wait {
    pub seconds: Option<u64>,
    pub detail: Option<Detail>,
}

/// An operation that starts a job, and has a twin that doesn't wait.
pub trait Starter: Operation {
    const ASYNC_NAME: &str;

    fn options(&mut self) -> &mut JobArguments;
}

#[derive(Deserialize)]
pub struct Async<S>(S);

impl<S: Starter> JsonSchema for Async<S> {
    fn schema_name() -> Cow<'static, str> {
        S::ASYNC_NAME.into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = S::json_schema(generator);
        let description =
            format!("Like {}, but returns the job's status as soon as it has started.", S::NAME);
        schema.insert("description".to_owned(), description.into());
        schema
    }
}

impl<S: Starter> Operation for Async<S> {
    const NAME: &str = S::ASYNC_NAME;
    const SET: Set = Set::MoreJobs;
    const RISK: Risk = S::RISK;
    type Output = S::Output;

    async fn needs(&mut self, call: &Call) -> Result<Need> {
        self.0.needs(call).await
    }

    async fn run(mut self, call: &Call) -> Result<S::Output> {
        self.0.options().wait_seconds.get_or_insert(0);
        self.0.run(call).await
    }
}

impl JobArguments {
    pub async fn needs(&self, call: &Call) -> Result<Need> {
        Ok(call.need_to_enter(&self.workspace(call)?.path).await)
    }

    pub fn workspace(&self, call: &Call) -> Result<Workspace> {
        call.workspace(self.workspace_root.as_deref())
    }

    pub fn wait(&self) -> Wait {
        Wait { seconds: self.wait_seconds, detail: self.detail }
    }

    pub fn is_full(&self) -> bool {
        self.detail == Some(Detail::Full)
    }

    /// `title` is for lists. `asked` is all that the caller has said, to know a repeat by.
    pub fn job(&self, call: &Call, kind: JobKind, title: &str, asked: &str) -> Result<Job> {
        let options = Options {
            model: self.model.clone(),
            reasoning_effort: self.reasoning_effort.clone(),
            isolation: self.isolation.unwrap_or_default(),
            timeout_seconds: self.timeout_seconds.unwrap_or(default_options(call).timeout_seconds),
        };
        let mut job = new_job(call, kind, self.workspace(call)?, options, asked);
        job.preview = text::preview(title, PREVIEW_CHARS);
        if let Some(key) = &self.idempotency_key {
            (job.id, job.keyed) = (WorkId::derive(call.subject(), "key", key.as_ref()), true);
            job.arguments = ids::digest([job.arguments, format!("{:?}", self.timeout_seconds)]);
        }
        Ok(job)
    }
}

pub fn new_job(
    call: &Call,
    kind: JobKind,
    workspace: Workspace,
    options: Options,
    asked: &str,
) -> Job {
    let settings =
        json!([kind, workspace.path, options.model, options.reasoning_effort, options.isolation]);
    Job {
        id: call.work_id(),
        kind,
        origin: call.caller.origin(&workspace.path),
        arguments: ids::digest([&settings.to_string(), asked]),
        workspace,
        options,
        preview: text::preview(asked, PREVIEW_CHARS),
        keyed: false,
        created_at: Timestamp::now(),
        state: State::Queued,
        thread: None,
        setup: None,
        delegation: None,
        delivery: None,
        parts: Vec::new(),
        is_part: false,
        thread_usage: Usage::default(),
        total_tokens: None,
        steered_by: Vec::new(),
        expires_at: None,
        read: false,
        cleanup: None,
    }
}

pub fn check_text(call: &Call, field: &str, text: &str) -> Result<()> {
    if text.trim().is_empty() {
        return Err(Code::InvalidArguments
            .error(format_args!("The {field} is blank."))
            .detail("field", field));
    }
    call.services().check_prompt(text)
}

pub fn default_options(call: &Call) -> Options {
    let timeout_seconds = call.services().settings.job_deadline.min(MAX_DEADLINE).as_secs();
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

/// `offer` is called only for a job that has not been accepted before.
pub async fn submit<F: Future<Output = Result<Offer>>>(
    call: &Call,
    job: Job,
    offer: impl FnOnce(Job) -> F,
    wait: Wait,
) -> Result<Value> {
    let (jobs, id, keyed) = (&call.daemon.jobs, job.id.clone(), job.keyed);
    let accepted = match jobs.is_repeat(&job)? {
        true => Accepted::Again,
        false => jobs.accept(offer(job).await?, call.caller.environment.clone()).await?,
    };
    call.allow(START_WAIT, reached(call, &id, Stage::Queued)).await;
    let mut reply = conclude(call, &id, wait).await?;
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
    Wait { seconds, detail }: Wait,
) -> Result<Value> {
    let wait = seconds.unwrap_or(DEFAULT_WAIT);
    call.wait_as_asked(wait, settled(call, id)).await;
    let job = load(call, id)?;
    match job.state.ended() {
        Some(_) if wait > 0 => result::deliver(call, &job, detail, None),
        _ => Ok(json!(status::of(call, &job))),
    }
}
