//! Jobs as their callers see them while they run: one, the first of several, or a list.

use std::time::Duration;

use codexd_proto::ids::WorkId;
use codexd_proto::replies::{
    CleanupMethod, FollowUp, JobInBrief, JobStatus, JobView, NextCall, NextStep,
};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::timeout;

use super::listing::{self, Filter};
use super::live::{self, LiveJob, Progress};
use super::record::Job;
use super::wait;
use crate::access::callers::Interruption;
use crate::calls::Call;
use crate::calls::tasks::Awaited;
use crate::error::Result;
use crate::turns::{Phase, Turn};
use crate::{blocking, time};

pub fn load(call: &Call, id: &WorkId) -> Result<Job> {
    Job::load(&call.services.store, call.viewer(), id)
}

/// Waits for up to `seconds` for news of any of the jobs. Returns the one that has it, and all.
pub async fn first_of(
    call: &Call,
    ids: &[WorkId],
    seconds: u64,
) -> Result<(JobView, Vec<JobInBrief>)> {
    let load_all = || ids.iter().map(|id| load(call, id)).collect::<Result<Vec<_>>>();
    let mut jobs = load_all()?;
    if seconds > 0 {
        wait::as_asked(call, ids, seconds, Awaited::Status(ids.to_vec())).await;
        jobs = load_all()?;
    }
    let ended = jobs.iter().filter_map(|job| Some((job.state.ended()?.0, job)));
    let first_ended = ended.min_by_key(|(at, _)| *at).map(|(_, job)| job);
    let has_news = |job: &&Job| {
        let turn = call.services.supervisor.current_turn(&job.id);
        turn.is_some_and(|turn| turn.phase() == Phase::Waiting || call.has_unheard_aside(&turn))
    };
    let first = first_ended.or_else(|| jobs.iter().find(has_news)).unwrap_or(&jobs[0]);
    let in_brief = |job: &Job| JobInBrief {
        job_id: job.id.clone(),
        status: refine(call, &job.id, job.state.status()),
    };
    Ok((view(call, first), jobs.iter().map(in_brief).collect()))
}

/// What has become of the jobs whose calls the person has interrupted since the last reply.
pub fn after_interruptions(call: &Call) -> Option<String> {
    let tell = |Interruption { job, cancels }| {
        let fate = match load(call, &job).ok()?.state.status() {
            JobStatus::Cancelled => "was cancelled",
            JobStatus::Queued | JobStatus::Running | JobStatus::Waiting if cancels => {
                "was cancelled"
            }
            JobStatus::Queued | JobStatus::Running | JobStatus::Waiting => "goes on",
            JobStatus::Done | JobStatus::Failed | JobStatus::Timeout => {
                "has ended, and has a result"
            }
        };
        Some(format!("An earlier call was interrupted. Its job {job} {fate}."))
    };
    let interruptions = std::mem::take(&mut *call.caller.interruptions.lock());
    let lines: Vec<_> = interruptions.into_iter().filter_map(tell).collect();
    (!lines.is_empty()).then(|| lines.join(" "))
}

/// Stops a job, and waits a moment for its end and its cleanup.
pub async fn cancel(call: &Call, id: &WorkId) -> Result<JobView> {
    // A sub-agent of a job that has ended may still run.
    if load(call, id)?.cleanup.is_none() {
        live::cancel(&call.services, id);
        call.allow(30, wait::until(call, id, Progress::has_ended)).await;
        let closed = wait::until(call, id, |progress| progress.is_closed);
        let _ = timeout(Duration::from_secs(2), closed).await;
    }
    Ok(view(call, &load(call, id)?))
}

/// A result is marked as read after its reply. This waits a moment for that to be stored.
pub async fn await_marks(call: &Call) {
    let _ = timeout(Duration::from_secs(1), call.services.store.write(|_| Ok(()))).await;
}

/// Newest first, with the cursor for the next page if there is one.
pub fn newest(
    call: &Call,
    filter: Filter,
    cursor: Option<String>,
    limit: usize,
) -> Result<(Vec<JobView>, Option<String>)> {
    let refine = |id: &WorkId, status| refine(call, id, status);
    let snapshot = call.services.store.read()?;
    let (jobs, next_cursor) =
        listing::newest(&snapshot, call.viewer(), filter, refine, cursor, limit)?;
    Ok((jobs.iter().map(|job| row(call, job)).collect(), next_cursor))
}

/// The jobs whose cleanup is not over, oldest first.
pub fn unfinished(call: &Call) -> Vec<JobView> {
    let live = call.services.driver.registry.all::<LiveJob>();
    blocking::run(|| {
        let jobs = live.iter().filter_map(|live| load(call, &live.id).ok());
        let mut jobs: Vec<_> = jobs.filter(|job| !job.is_part).collect();
        jobs.sort_by_key(|job| job.created_at);
        jobs.iter().map(|job| row(call, job)).collect()
    })
}

/// The job's view, which includes the call to make in order to wait for the job.
pub fn view(call: &Call, job: &Job) -> JobView {
    let wait = json!({"job_id": job.id, "wait_seconds": call.client.default_wait});
    // To `codex_job_result`, a job that is still running is an error.
    let tool = if job.state.ended().is_some() { "codex_job_result" } else { "codex_job_status" };
    let follow_up = FollowUp {
        next_step: NextStep::PollJobStatus,
        call: NextCall::new(tool, wait),
        command: format!("codexctl wait {}", job.id),
    };
    JobView { follow_up: Some(follow_up), ..row(call, job) }
}

fn row(call: &Call, job: &Job) -> JobView {
    let now = time::now();
    let ended_at = job.state.ended().map(|(at, _)| at);
    // A job that had nothing to ask the model was done as soon as it began.
    let is_done = job.state.status() == JobStatus::Done;
    let started_at = job.state.started_at().or(ended_at.filter(|_| is_done));
    let kept_for = match ended_at.zip(job.expires_at) {
        Some((from, to)) => time::millis_between(from, to) / 1000,
        None => call.services.settings.keep_unread_jobs.as_secs(),
    };
    let is_live = ended_at.is_none();
    let turn = is_live.then(|| call.services.supervisor.current_turn(&job.id)).flatten();
    let activity = || live::progress(&call.services, &job.id).borrow().activity.text.clone();
    JobView {
        job_id: job.id.clone(),
        kind: job.kind,
        subject: job.origin.subject.clone(),
        status: refine(call, &job.id, job.state.status()),
        prompt: job.preview.clone(),
        cwd: job.workspace.path.to_path_buf(),
        workspace: job.workspace.view(),
        created_at: job.created_at,
        started_at,
        elapsed_ms: started_at.map_or(0, |at| time::millis_between(at, ended_at.unwrap_or(now))),
        deadline_seconds: job.options.timeout_seconds,
        ttl_seconds: kept_for,
        expires_at: job.expires_at,
        resumes_at: resumes_at(call, job),
        poll_after_ms: is_live.then_some(1000),
        result_available: is_done,
        result_ok: job.state.result_ok(),
        unread: !is_live && !job.read,
        applied: job
            .delivery
            .filter(|it| it.is_applied || it.is_outstanding)
            .map(|it| !it.is_outstanding),
        check_status: job.check_status,
        activity: is_live.then(activity),
        event_age_ms: turn.as_ref().map(|turn| time::millis_between(turn.heard_at, now)),
        total_tokens: match &turn {
            Some(turn) => turn.tokens.usage.map(|usage| usage.total_tokens),
            None => job.total_tokens,
        },
        pending: turn.as_ref().map(Turn::pending_with_replies).unwrap_or_default(),
        messages: turn.as_ref().map(|turn| call.hear_asides(turn)).unwrap_or_default(),
        cleanup_confirmed: job.cleanup.is_some_and(CleanupMethod::confirms),
        cleanup_method: job.cleanup,
        session_id: job.thread.clone(),
        follow_up: None,
        jobs: Vec::new(),
        meta: None,
    }
}

/// When the job, or the first of its parts that are held, goes on.
fn resumes_at(call: &Call, job: &Job) -> Option<Timestamp> {
    let of_part = |part| live::progress(&call.services, part).borrow().state.resumes_at();
    job.state.resumes_at().or_else(|| job.parts.iter().filter_map(of_part).min())
}

/// Whether one of the job's parts is held, and nothing of the job is at work.
fn is_held_in_parts(call: &Call, id: &WorkId) -> bool {
    let state = |part: &WorkId| live::progress(&call.services, part).borrow().state;
    let states = Vec::from_iter(load(call, id).iter().flat_map(|job| &job.parts).map(state));
    states.iter().any(|state| state.resumes_at().is_some())
        && states.iter().all(|state| state.status() != JobStatus::Running)
}

/// A running job that needs an answer is `waiting`, and one whose parts are held is `queued`.
/// Neither is stored with the job.
fn refine(call: &Call, id: &WorkId, stored: JobStatus) -> JobStatus {
    if stored != JobStatus::Running {
        return stored;
    }
    match call.services.supervisor.current_turn(id).map(|turn| turn.phase()) {
        Some(Phase::Waiting) => JobStatus::Waiting,
        None | Some(Phase::Ended(_)) if is_held_in_parts(call, id) => JobStatus::Queued,
        _ => stored,
    }
}
