//! Having Codex review changes.

use codexd_proto::replies::{
    ErrorBody, GateReply, JobKind, JobReply, PartPreview, Profile, ReviewPreview,
};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::job::start::{AdviceArguments, Async, JobArguments, Starter};
use super::{Entry, Operation, Risk, Set, entry};
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::jobs::Offer;
use crate::jobs::record::Job;
use crate::jobs::review::{self, Gathered, Selection};
use crate::jobs::submit::Wait;
use crate::policy::Need;

pub fn entries() -> Vec<Entry> {
    vec![
        entry::<Review>().always_loaded(),
        entry::<Async<Review>>(),
        entry::<DryRun>(),
        entry::<Gate>(),
    ]
}

/// Have OpenAI Codex review git changes: uncommitted ones, a branch or commits, of any size. It
/// can change nothing. Returns a verdict, findings with file and line, and any files left out.
/// After a fix, pass since.
#[derive(Deserialize, JsonSchema)]
struct Review {
    #[serde(flatten)]
    selection: Selection,
    #[serde(flatten)]
    arguments: AdviceArguments,
}

/// What codex_review_changes would send, with its size and coverage. No model call. With detail
/// full, the prompts themselves.
#[derive(Deserialize, JsonSchema)]
struct DryRun {
    #[serde(flatten)]
    review: Review,
}

/// Reviews what has changed in a working tree since its last review, for the hook `stop`.
#[derive(Deserialize, JsonSchema)]
struct Gate {
    /// When the agent's conversation began. Its commits since then count as changes.
    #[schemars(with = "Option<String>")]
    began_at: Option<Timestamp>,
    #[serde(flatten)]
    arguments: JobArguments,
}

impl Operation for Review {
    const NAME: &str = "codex_review_changes";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::ReadOnly;
    type Output = JobReply;

    async fn needs(&mut self, call: &Call, _: &Daemon) -> Result<Need> {
        self.arguments.common.need(call)
    }

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<JobReply> {
        let Self { selection, arguments } = self;
        let job = arguments.job(
            call,
            JobKind::Review,
            &selection.title(),
            &json!(selection).to_string(),
        )?;
        let offer = async |job: Job| {
            let gathered = review::gather(call, &job, &selection).await?;
            Ok(Offer::review(job, gathered))
        };
        daemon.jobs.submit(call, job, offer, arguments.common.wait()).await
    }

    fn failure(reply: &JobReply) -> Option<&ErrorBody> {
        reply.error()
    }
}

impl Starter for Review {
    const ASYNC_NAME: &str = "codex_review_changes_async";

    fn options(&mut self) -> &mut JobArguments {
        &mut self.arguments.common
    }
}

impl Operation for DryRun {
    const NAME: &str = "codex_dry_run";
    const SET: Set = Set::MoreJobs;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = ReviewPreview;

    async fn run(self, call: &Call, _: &Daemon) -> Result<ReviewPreview> {
        let Review { selection, arguments } = self.review;
        let job = arguments.job(call, JobKind::Review, "", "")?;
        let Gathered { material, prompts, model, .. } =
            review::gather(call, &job, &selection).await?;
        let part = |(files, prompt): (&Vec<String>, &String)| PartPreview {
            files: files.clone(),
            prompt_bytes: prompt.len(),
            prompt: arguments.common.is_full().then(|| prompt.clone()),
        };
        Ok(ReviewPreview {
            tool: Self::NAME.to_owned(),
            cwd: job.workspace.path.to_path_buf(),
            sandbox: "read-only".to_owned(),
            would_call_model: !prompts.is_empty(),
            prompt_bytes: prompts.iter().map(String::len).sum(),
            coverage: material.coverage(),
            parts: material.parts.iter().zip(&prompts).map(part).collect(),
            revisions: material.revisions.into(),
            context_summary: material.summary,
            redacted_paths: material.redacted_paths,
            model,
            round: material.round.map_or(1, |round| round.number),
            warnings: material.warnings,
        })
    }
}

impl Operation for Gate {
    const NAME: &str = "codexd.gate";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::ReadOnly;
    type Output = GateReply;

    async fn needs(&mut self, call: &Call, _: &Daemon) -> Result<Need> {
        self.arguments.need(call)
    }

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<GateReply> {
        let selection = Selection::for_gate(self.began_at);
        let job = self.arguments.job(call, JobKind::Review, "review at the end of a turn", "")?;
        let job_id = job.id.clone();
        let gathered = review::gather(call, &job, &selection).await?;
        let open_findings = gathered.material.open_findings();
        // An agent ends many turns with no change, and a job for each would bury the others.
        if gathered.prompts.is_empty() {
            return Ok(GateReply { job_id: None, open_findings });
        }
        let offer = async |job| Ok(Offer::review(job, gathered));
        daemon.jobs.submit(call, job, offer, Wait { seconds: Some(0), detail: None }).await?;
        Ok(GateReply { job_id: Some(job_id), open_findings })
    }
}
