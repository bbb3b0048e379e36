//! Having Codex do a task in a worktree of its own.

use std::path::PathBuf;

use codexd_proto::ids::Oid;
use codexd_proto::replies::{Code, ErrorBody, JobKind, JobReply, Profile};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::job::start::{self, Async, JobArguments, Starter};
use super::{Entry, Operation, Risk, Set, entry};
use crate::blocking;
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::{Raise, Result};
use crate::git::Repository;
use crate::jobs::Offer;
use crate::jobs::delegate::{Contents, Delegation, Terms};
use crate::jobs::record::Job;
use crate::policy::Need;

const DEFAULT_ROUNDS: usize = 3;

pub fn entries() -> Vec<Entry> {
    vec![entry::<Delegate>().always_loaded(), entry::<Async<Delegate>>(), entry::<DryRun>()]
}

/// Have OpenAI Codex do a coding task in a private copy of the git working tree, with its
/// dependencies and no network. Returns a diff, and changes none of the user's files:
/// codex_job_apply does that. Give a check, and the result says whether the patch passes it.
#[derive(Deserialize, JsonSchema)]
struct Delegate {
    /// Codex sees nothing of your conversation, so make it self-contained.
    #[schemars(length(min = 1))]
    task: String,
    extra_context: Option<String>,
    /// A shell command, such as the tests, that codexd runs on the patch. Failures go back to Codex.
    #[schemars(length(max = 4000), regex(pattern = "^[^\\x00]*$"))]
    check: Option<String>,
    /// Codex's turns in all. Default 3.
    #[schemars(range(min = 1, max = 10))]
    max_rounds: Option<usize>,
    /// Side by side; the first to pass the check wins. Default 1.
    #[schemars(range(min = 1, max = 4))]
    attempts: Option<usize>,
    #[serde(flatten)]
    arguments: JobArguments,
}

/// What codex_delegate would send, and what its worktree would have and lack. No model call.
#[derive(Deserialize, JsonSchema)]
struct DryRun {
    #[serde(flatten)]
    delegate: Delegate,
}

#[derive(Serialize, JsonSchema)]
struct DelegatePreview {
    tool: &'static str,
    cwd: PathBuf,
    sandbox: &'static str,
    head: Option<Oid>,
    tracked_files: usize,
    untracked_files: usize,
    worktree: Contents,
    check: Option<String>,
    prompt_bytes: usize,
    /// Only with `detail: "full"`.
    prompt: Option<String>,
}

impl Delegate {
    /// The check that the caller gives, or else that of the settings.
    fn terms(&self, call: &Call, repository: &Repository) -> Result<Option<Terms>> {
        if let Some(check) = &self.check {
            start::check_text(call, "check", check)?;
        }
        let tops = repository.tops();
        let configured = call.services.settings.checks.of(&tops).last().map(|it| it.value.clone());
        let command = self.check.clone().or(configured).filter(|it| !it.trim().is_empty());
        if command.is_none() && self.attempts > Some(1) {
            return Err(Code::InvalidArguments
                .error("Several attempts need a check to choose by.")
                .detail("field", "attempts"));
        }
        let max_rounds = self.max_rounds.unwrap_or(DEFAULT_ROUNDS);
        Ok(command.map(|command| Terms { command, max_rounds }))
    }
}

impl Operation for Delegate {
    const NAME: &str = "codex_delegate";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::Propose;
    type Output = JobReply;

    async fn needs(&mut self, call: &Call, _: &Daemon) -> Result<Need> {
        Ok(self.arguments.need(call)?.and(Profile::Standard, "A delegate"))
    }

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<JobReply> {
        start::check_text(call, "task", &self.task)?;
        let mut job = self.arguments.job(call, JobKind::Delegate, &self.task, &self.task)?;
        job.workspace.require_known()?;
        if let Some(context) = &self.extra_context {
            call.services.check_prompt(&[&self.task, &**context].concat())?;
            job.depends_on(context);
        }
        if self.check.is_some() || self.max_rounds.is_some() || self.attempts.is_some() {
            job.depends_on(&(&self.check, self.max_rounds, self.attempts));
        }
        let offer = async |job: Job| {
            let repository =
                Repository::open_for_work(&call.caller.environment, &job.workspace.path).await?;
            let terms = self.terms(call, &repository)?;
            let (delegation, contents, shadow) =
                Delegation::begin(call, &job, terms, &repository).await?;
            let prompt = contents.prompt(
                &self.task,
                self.extra_context.as_deref(),
                delegation.terms.as_ref(),
            );
            let job = Job { delegation: Some(delegation), ..job };
            Ok(Offer::delegate(job, prompt, shadow, self.attempts.unwrap_or(1)))
        };
        daemon.jobs.submit(call, job, offer, self.arguments.wait()).await
    }

    fn failure(reply: &JobReply) -> Option<&ErrorBody> {
        reply.error()
    }
}

impl Starter for Delegate {
    const ASYNC_NAME: &str = "codex_delegate_async";

    fn options(&mut self) -> &mut JobArguments {
        &mut self.arguments
    }
}

impl Operation for DryRun {
    const NAME: &str = "codex_delegate_dry_run";
    const SET: Set = Set::MoreJobs;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = DelegatePreview;

    async fn run(self, call: &Call, _: &Daemon) -> Result<DelegatePreview> {
        let Delegate { task, arguments, .. } = &self.delegate;
        start::check_text(call, "task", task)?;
        let workspace = arguments.workspace(call)?;
        workspace.require_known()?;
        let workspace = workspace.path;
        let repository = Repository::open_for_work(&call.caller.environment, &workspace).await?;
        let listing = repository.list(&[]).await?;
        let omitted = blocking::run(|| listing.omitted(&repository.top));
        let settings = &call.services.settings;
        let dependencies = repository.dependencies(settings).await?;
        let contents = Contents::new(dependencies, omitted, settings.hosts(&repository.tops()));
        let terms = self.delegate.terms(call, &repository)?;
        let prompt = contents.prompt(task, self.delegate.extra_context.as_deref(), terms.as_ref());
        Ok(DelegatePreview {
            tool: Self::NAME,
            cwd: workspace.to_path_buf(),
            sandbox: "workspace-write",
            tracked_files: listing.tracked.len(),
            untracked_files: listing.untracked.len(),
            head: repository.head,
            worktree: contents,
            check: terms.map(|terms| terms.command),
            prompt_bytes: prompt.len(),
            prompt: arguments.is_full().then_some(prompt),
        })
    }
}
