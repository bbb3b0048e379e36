//! Having Codex do a task in a worktree of its own.

use std::path::PathBuf;

use codexd_proto::ids::Oid;
use codexd_proto::replies::{ErrorBody, JobKind, JobReply, Profile};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::job::start::{self, Async, JobArguments, Starter};
use super::{Entry, Operation, Risk, Set, entry};
use crate::blocking;
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::git::Repository;
use crate::jobs::Offer;
use crate::jobs::delegate::{Contents, Delegation};
use crate::jobs::record::Job;

pub fn entries() -> Vec<Entry> {
    vec![entry::<Delegate>(), entry::<Async<Delegate>>(), entry::<DryRun>()]
}

/// Have OpenAI Codex do a coding task in a private copy of the git working tree, with no network.
/// Returns a diff, and changes none of the user's files: codex_job_apply does that.
#[derive(Deserialize, JsonSchema)]
struct Delegate {
    /// Codex sees nothing of your conversation, so make it self-contained.
    #[schemars(length(min = 1))]
    task: String,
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
    prompt_bytes: usize,
    /// Only with `detail: "full"`.
    prompt: Option<String>,
}

impl Operation for Delegate {
    const NAME: &str = "codex_delegate";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::Propose;
    const PROFILE: Profile = Profile::Standard;
    type Output = JobReply;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<JobReply> {
        start::check_text(call, "task", &self.task)?;
        let job = self.arguments.job(call, JobKind::Delegate, &self.task, &self.task)?;
        let offer = async |job: Job| {
            let workspace = &job.workspace.path;
            let repository = Repository::open_for_work(&call.caller.environment, workspace).await?;
            let (delegation, contents, shadow) = Delegation::begin(
                &call.services,
                job.id.clone(),
                call.subject(),
                &repository,
                workspace,
            )
            .await?;
            let job = Job { delegation: Some(delegation), ..job };
            Ok(Offer::delegate(job, contents.prompt(&self.task), shadow))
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
        let Delegate { task, arguments } = self.delegate;
        start::check_text(call, "task", &task)?;
        let workspace = arguments.workspace(call)?.path;
        let repository = Repository::open_for_work(&call.caller.environment, &workspace).await?;
        let listing = repository.list(&[]).await?;
        let omitted = blocking::run(|| listing.omitted(&repository.top));
        let files = listing.tracked.iter().chain(&listing.untracked);
        let contents = Contents::new(&call.services.settings, &repository.top, files, omitted);
        let prompt = contents.prompt(&task);
        Ok(DelegatePreview {
            tool: Self::NAME,
            cwd: workspace.to_path_buf(),
            sandbox: "workspace-write",
            tracked_files: listing.tracked.len(),
            untracked_files: listing.untracked.len(),
            head: repository.head,
            worktree: contents,
            prompt_bytes: prompt.len(),
            prompt: arguments.is_full().then_some(prompt),
        })
    }
}
