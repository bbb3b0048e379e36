//! Having Codex do a task in a worktree of its own.

use codexd_proto::replies::JobKind;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::job::start::{self, Async, JobArguments, Starter};
use super::{Call, Entry, Operation, Risk, Set, entry};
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
    run: JobArguments,
}

/// What codex_delegate would send, and what its worktree would have and lack. No model call.
#[derive(Deserialize, JsonSchema)]
struct DryRun {
    #[serde(flatten)]
    delegate: Delegate,
}

impl Operation for Delegate {
    const NAME: &str = "codex_delegate";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::Propose;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        start::check_text(call, "task", &self.task)?;
        let job = self.run.job(call, JobKind::Delegate, &self.task, &self.task)?;
        let offer = async |job: Job| {
            let workspace = &job.workspace.path;
            let repository = Repository::open_for_work(&call.caller.environment, workspace).await?;
            let (delegation, contents, shadow) = Delegation::begin(
                call.services(),
                job.id.clone(),
                call.subject(),
                &repository,
                workspace,
            )
            .await?;
            let job = Job { delegation: Some(delegation), ..job };
            Ok(Offer::delegate(job, contents.prompt(&self.task), shadow))
        };
        start::submit(call, job, offer, self.run.wait()).await
    }
}

impl Starter for Delegate {
    const ASYNC_NAME: &str = "codex_delegate_async";

    fn options(&mut self) -> &mut JobArguments {
        &mut self.run
    }
}

impl Operation for DryRun {
    const NAME: &str = "codex_delegate_dry_run";
    const SET: Set = Set::MoreJobs;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let Delegate { task, run } = self.delegate;
        start::check_text(call, "task", &task)?;
        let workspace = run.workspace(call)?.path;
        let repository = Repository::open_for_work(&call.caller.environment, &workspace).await?;
        let listing = repository.list(&[]).await?;
        let omitted = tokio::task::block_in_place(|| listing.omitted(&repository.top));
        let files = listing.tracked.iter().chain(&listing.untracked);
        let contents = Contents::new(&call.services().settings, &repository.top, files, omitted);
        let prompt = contents.prompt(&task);
        Ok(json!({
            "tool": Self::NAME,
            "cwd": workspace,
            "sandbox": "workspace-write",
            "head": repository.head,
            "tracked_files": listing.tracked.len(),
            "untracked_files": listing.untracked.len(),
            "worktree": contents,
            "prompt_bytes": prompt.len(),
            "prompt": run.is_full().then_some(prompt),
        }))
    }
}
