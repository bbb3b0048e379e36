use std::path::PathBuf;

use codexd_proto::ids::{Subject, ThreadId, WorkId};
use codexd_proto::replies::{Aside, CleanupMethod, Code, JobKind, JobStatus, NextCall};
use futures_util::future::select_all;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{DEFAULT_WAIT, load, settled};
use crate::error::{Raise, Result};
use crate::jobs::record::Job;
use crate::operations::app::approvals;
use crate::operations::{Call, Operation, Risk, Set};
use crate::time;

/// A job's status and what Codex is doing. With wait_seconds it returns as soon as the job ends or needs an answer, so
/// there is no need to poll.
#[derive(Deserialize, JsonSchema)]
pub struct GetStatus {
    job_id: Option<WorkId>,
    /// In place of job_id: wait for the first of these.
    #[schemars(length(min = 1, max = 1000))]
    job_ids: Option<Vec<WorkId>>,
    #[serde(default)]
    #[schemars(range(max = 3600))]
    wait_seconds: u64,
    #[expect(dead_code, reason = "other bridges need it, so their callers send it")]
    workspace_root: Option<PathBuf>,
}

#[derive(Serialize)]
pub struct JobView {
    job_id: WorkId,
    kind: JobKind,
    subject: Subject,
    status: JobStatus,
    prompt: String,
    cwd: PathBuf,
    created_at: Timestamp,
    started_at: Option<Timestamp>,
    elapsed_ms: u64,
    deadline_seconds: u64,
    expires_at: Option<Timestamp>,
    poll_after_ms: Option<u64>,
    result_available: bool,
    result_ok: Option<bool>,
    activity: Option<String>,
    /// For how long Codex has been silent.
    event_age_ms: Option<u64>,
    total_tokens: Option<u64>,
    pending: Vec<Value>,
    /// What the model has asked or said on its way. `codex_job_reply` answers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    messages: Vec<Aside>,
    cleanup_confirmed: bool,
    cleanup_method: Option<CleanupMethod>,
    session_id: Option<ThreadId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    follow_up: Option<FollowUp>,
    /// All that were asked about, if there were several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    jobs: Vec<Value>,
}

#[derive(Serialize)]
struct FollowUp {
    #[serde(flatten)]
    call: NextCall,
    /// For callers that can wait in a background shell.
    command: String,
}

impl Operation for GetStatus {
    const NAME: &str = "codex_job_status";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::Inspect;
    type Output = JobView;

    async fn run(self, call: &Call) -> Result<JobView> {
        let several = self.job_ids.is_some();
        let ids = match (self.job_id, self.job_ids) {
            (Some(id), None) => vec![id],
            (None, Some(ids)) => ids,
            _ => return Err(Code::InvalidArguments.error("Pass either job_id or job_ids.")),
        };
        let load_all = || ids.iter().map(|id| load(call, id)).collect::<Result<Vec<_>>>();
        let mut jobs = load_all()?;
        if self.wait_seconds > 0 {
            let ends = ids.iter().map(|id| Box::pin(settled(call, id)));
            call.wait_as_asked(self.wait_seconds, select_all(ends)).await;
            jobs = load_all()?;
        }
        let first_ended = jobs.iter().filter(|job| job.state.ended().is_some());
        let first_ended = first_ended.min_by_key(|job| job.state.ended().map(|(at, _)| at));
        let has_news = |job: &&Job| {
            let turn = call.services().supervisor.turn(&job.id).ok().flatten();
            refine(call, &job.id, job.state.status()) == JobStatus::Waiting
                || turn.is_some_and(|turn| call.has_unheard_aside(&turn.borrow()))
        };
        let waiting = || jobs.iter().find(has_news);
        let mut status = of(call, first_ended.or_else(waiting).unwrap_or(&jobs[0]));
        if several {
            let brief = |job: &Job| json!({"job_id": job.id, "status": refine(call, &job.id, job.state.status())});
            status.jobs = jobs.iter().map(brief).collect();
        }
        Ok(status)
    }
}

/// A running job that needs an answer is `waiting`.
pub fn refine(call: &Call, id: &WorkId, status: JobStatus) -> JobStatus {
    let waits = || {
        call.services()
            .supervisor
            .turn(id)
            .ok()
            .flatten()
            .is_some_and(|turn| !turn.borrow().pending.is_empty())
    };
    if status == JobStatus::Running && waits() { JobStatus::Waiting } else { status }
}

pub fn of(call: &Call, job: &Job) -> JobView {
    let (now, ended, started_at) = (time::now(), job.state.ended(), job.state.started_at());
    let live = ended.is_none();
    let turn = live
        .then(|| call.services().supervisor.turn(&job.id).ok()?)
        .flatten()
        .map(|turn| turn.borrow().clone());
    let wait = json!({"job_id": job.id, "wait_seconds": DEFAULT_WAIT});
    JobView {
        job_id: job.id.clone(),
        kind: job.kind,
        subject: job.origin.subject.clone(),
        status: refine(call, &job.id, job.state.status()),
        prompt: job.preview.clone(),
        cwd: job.workspace.path.clone(),
        created_at: job.created_at,
        started_at,
        elapsed_ms: started_at
            .map_or(0, |at| time::millis_between(at, ended.map_or(now, |(at, _)| at))),
        deadline_seconds: job.options.timeout_seconds,
        expires_at: job.expires_at,
        poll_after_ms: live.then_some(1000),
        result_available: job.state.status() == JobStatus::Done,
        result_ok: job.state.result_ok(),
        activity: live.then(|| call.daemon.jobs.progress(&job.id).borrow().activity.clone()),
        event_age_ms: turn.as_ref().map(|turn| time::millis_between(turn.heard_at, now)),
        total_tokens: turn.as_ref().map_or(job.total_tokens, |turn| Some(turn.usage?.total_tokens)),
        pending: turn.as_ref().map(approvals::pending).unwrap_or_default(),
        messages: turn.as_ref().map(|turn| call.hear_asides(turn)).unwrap_or_default(),
        cleanup_confirmed: job.cleanup.is_some_and(CleanupMethod::confirms),
        cleanup_method: job.cleanup,
        session_id: job.thread.clone(),
        follow_up: Some(FollowUp {
            call: NextCall::new("codex_job_result", wait),
            command: format!("codexctl wait {}", job.id),
        }),
        jobs: Vec::new(),
    }
}

/// For a list, where the same advice on each row would only take space.
pub fn brief(call: &Call, job: &Job) -> JobView {
    JobView { follow_up: None, ..of(call, job) }
}
