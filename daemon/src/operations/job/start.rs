//! What every tool that starts a job does.

use std::borrow::Cow;
use std::path::PathBuf;

use codexd_proto::ids::{IdempotencyKey, WorkId};
use codexd_proto::replies::{Code, ErrorBody, Isolation, JobKind};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;

use crate::access::workspace::Workspace;
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::{Raise, Result};
use crate::jobs::record::{Job, JobOptions};
use crate::jobs::result::Detail;
use crate::jobs::submit::{self, PREVIEW_CHARS, Wait};
use crate::operations::{Operation, Risk, Set};
use crate::policy::Need;
use crate::settings::OnRateLimit;
use crate::text;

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
    /// Absolute paths.
    #[serde(default)]
    #[schemars(length(max = 20))]
    images: Vec<PathBuf>,
    /// The job is stopped after this long. Default 1800.
    #[schemars(range(min = 1, max = 86_400))]
    timeout_seconds: Option<u64>,
    /// wait holds the job until a usage limit resets.
    on_rate_limit: Option<OnRateLimit>,
    /// How long this call waits. Default: what your client allows.
    #[schemars(range(max = 3600))]
    wait_seconds: Option<u64>,
    /// full adds the model's raw text.
    detail: Option<Detail>,
    /// The same key and arguments give the same job.
    idempotency_key: Option<IdempotencyKey>,
}

/// The arguments of a job that changes nothing: a consult or a review.
#[derive(Deserialize, JsonSchema)]
pub struct AdviceArguments {
    /// A stance or style for Codex to take.
    #[schemars(length(max = 4096))]
    developer_instructions: Option<String>,
    #[serde(flatten)]
    pub common: JobArguments,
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

    async fn needs(&mut self, call: &Call, daemon: &Daemon) -> Result<Need> {
        self.0.needs(call, daemon).await
    }

    async fn run(mut self, call: &Call, daemon: &Daemon) -> Result<S::Output> {
        self.0.options().wait_seconds.get_or_insert(0);
        self.0.run(call, daemon).await
    }

    fn failure(reply: &S::Output) -> Option<&ErrorBody> {
        S::failure(reply)
    }
}

impl JobArguments {
    /// What a sealed job needs that runs in the workspace itself.
    pub fn need(&self, call: &Call) -> Result<Need> {
        Ok(Need::none().entering(self.workspace(call)?.path))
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
        let usual = submit::default_options(call);
        let options = JobOptions {
            model: self.model.clone(),
            reasoning_effort: self.reasoning_effort.clone(),
            isolation: self.isolation.unwrap_or_default(),
            timeout_seconds: self.timeout_seconds.unwrap_or(usual.timeout_seconds),
            on_rate_limit: self.on_rate_limit.unwrap_or(usual.on_rate_limit),
            developer_instructions: None,
        };
        let mut job = submit::new_job(call, kind, self.workspace(call)?, options, asked);
        job.images = call.images(&self.images)?;
        if !job.images.is_empty() {
            job.depends_on(&job.images.clone());
        }
        job.preview = text::preview(title, PREVIEW_CHARS);
        if let Some(key) = &self.idempotency_key {
            job.id = WorkId::derive(call.subject(), "key", key.as_ref());
            job.keyed = true;
            job.depends_on(&self.timeout_seconds);
        }
        Ok(job)
    }
}

impl AdviceArguments {
    pub fn job(&self, call: &Call, kind: JobKind, title: &str, asked: &str) -> Result<Job> {
        let mut job = self.common.job(call, kind, title, asked)?;
        let instructions = self.developer_instructions.as_deref().unwrap_or_default().trim();
        if !instructions.is_empty() {
            job.depends_on(&instructions);
            job.options.developer_instructions = Some(instructions.to_owned());
        }
        Ok(job)
    }
}

pub fn check_text(call: &Call, field: &str, text: &str) -> Result<()> {
    if text.trim().is_empty() {
        return Err(Code::InvalidArguments
            .error(format_args!("The {field} is blank."))
            .detail("field", field));
    }
    call.services.check_prompt(text)
}
