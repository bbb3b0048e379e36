//! Making a job from a call, and answering that call with the job's result or its status.

use std::path::Path;
use std::slice;
use std::sync::Arc;

use codexd_proto::ids::{self, WorkId};
use codexd_proto::replies::{CallMeta, Isolation, JobKind, JobReply, Usage};
use jiff::Timestamp;
use serde_json::json;

use super::live::Progress;
use super::offer::Offer;
use super::record::{Job, JobOptions};
use super::result::{self, Detail};
use super::state::State;
use super::{Accepted, Jobs, status, wait};
use crate::access::workspace::Workspace;
use crate::calls::Call;
use crate::error::Result;
use crate::settings::MAX_DEADLINE;
use crate::text;

/// How long a call that doesn't wait for the answer still waits for Codex to have the prompt. From
/// then on the job needs its caller no more, even after a crash.
const START_WAIT: u64 = 3;
pub const PREVIEW_CHARS: usize = 120;

/// How long a call waits for its job, and what it then shows.
#[derive(Clone, Copy)]
pub struct Wait {
    pub seconds: Option<u64>,
    pub detail: Option<Detail>,
}

/// `asked` is all that the caller has said, by which a repeated call is known.
pub fn new_job(
    call: &Call,
    kind: JobKind,
    workspace: Workspace,
    options: JobOptions,
    asked: &str,
) -> Job {
    let settings =
        json!([kind, workspace.path, options.model, options.reasoning_effort, options.isolation]);
    Job {
        id: call.work_id(),
        kind,
        origin: call.caller.origin(&workspace.path),
        arguments: Some(ids::digest([&settings.to_string(), asked])),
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
        images: Vec::new(),
        check_status: None,
        cleanup: None,
    }
}

pub fn default_options(call: &Call) -> JobOptions {
    let timeout_seconds = call.services.settings.job_deadline.min(MAX_DEADLINE).as_secs();
    JobOptions {
        model: None,
        reasoning_effort: None,
        isolation: Isolation::Inherit,
        timeout_seconds,
        on_rate_limit: call.services.settings.on_rate_limit,
        developer_instructions: None,
    }
}

/// The `meta` of an error for which there is no job: where and how a job of that kind would run.
pub fn meta_of_refusal(
    call: &Call,
    kind: JobKind,
    workspace_root: Option<&Path>,
) -> Option<CallMeta> {
    let workspace = call.workspace(workspace_root).or_else(|_| call.no_workspace()).ok()?;
    Some(call_meta(&new_job(call, kind, workspace, default_options(call), "")))
}

fn call_meta(job: &Job) -> CallMeta {
    let (tier, sandbox) = job.confinement();
    CallMeta {
        job_id: None,
        workspace: job.workspace.view(),
        tier: tier.to_owned(),
        sandbox: sandbox.to_owned(),
        isolation: job.options.isolation,
        timeout_seconds: job.options.timeout_seconds,
        elapsed_ms: 0,
        idempotency_replayed: false,
    }
}

impl Jobs {
    /// `offer` is called only for a job that has not been accepted before.
    pub async fn submit<F: Future<Output = Result<Offer>>>(
        self: &Arc<Self>,
        call: &Call,
        job: Job,
        offer: impl FnOnce(Job) -> F,
        wait: Wait,
    ) -> Result<JobReply> {
        let id = job.id.clone();
        let is_keyed = job.keyed;
        wait::stake(call, &id, !is_keyed);
        let accepted = if self.is_repeat(&job)? {
            Accepted::Again
        } else {
            self.accept(offer(job).await?, &call.caller.environment).await?
        };
        let is_under_way = |it: &Progress| it.has_waited || it.has_left_the_queue();
        call.allow(START_WAIT, wait::until(call, &id, is_under_way)).await;
        let mut reply = result_or_status(call, &id, wait).await?;
        // With a key, the caller has said that it may come back for this job.
        if !is_keyed {
            wait::cancel_if_asked(call, &id).await;
        } else if accepted == Accepted::Again {
            match &mut reply {
                JobReply::Result(result) => result.meta.reading.idempotency_replayed = true,
                JobReply::Status(job) => {
                    job.meta.iter_mut().for_each(|meta| meta.idempotency_replayed = true)
                }
            }
        }
        Ok(reply)
    }
}

/// The job's result if it ends within the wait, and otherwise its status.
pub(super) async fn result_or_status(call: &Call, id: &WorkId, wait: Wait) -> Result<JobReply> {
    let seconds = wait.seconds.unwrap_or(call.client.default_wait);
    wait::as_asked(call, slice::from_ref(id), seconds, result::awaited(id, wait.detail)).await;
    let job = status::load(call, id)?;
    Ok(if seconds > 0 && job.state.ended().is_some() && call.task.get().is_none() {
        JobReply::Result(result::deliver(call, &job, wait.detail, None)?.into())
    } else {
        let mut handle = status::view(call, &job);
        handle.meta = Some(CallMeta {
            job_id: Some(job.id.clone()),
            elapsed_ms: handle.elapsed_ms,
            ..call_meta(&job)
        });
        JobReply::Status(handle.into())
    })
}
