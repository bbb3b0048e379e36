//! Jobs, threads and exec sessions as rows of one table.

use std::path::PathBuf;

use codexd_proto::ids::{ThreadId, WorkId};
use codexd_proto::replies::{
    ApprovalView, JobKind, JobView, LiveOverview, Overview, RunningSession, SessionState,
    ThreadState, ThreadView,
};
use jiff::Timestamp;

use super::action::Action;
use crate::jobs::JobState;
use crate::print;

pub struct Row {
    /// The id of the job, the exec session or the thread.
    pub id: String,
    /// Names the row's events.
    pub work: WorkId,
    pub kind: Kind,
    pub state: State,
    pub time: Time,
    pub tokens: Option<u64>,
    pub cwd: PathBuf,
    pub prompt: String,
    pub activity: Option<String>,
    pub request: Option<ApprovalView>,
    /// Missing for a job that has ended.
    pub cancel: Option<Action>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Job(JobKind),
    Session,
    Thread,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Job(JobState),
    Session(SessionState),
    Thread(ThreadState),
}

#[derive(Clone, Copy)]
pub enum Time {
    /// A queued job or an idle thread has no time to show.
    NotRunning,
    RunningSince(Timestamp),
    HeldUntil(Timestamp),
    Took {
        millis: u64,
    },
}

/// Rows that wait for an answer come first, and finished jobs last.
pub fn of(live: &LiveOverview) -> Vec<Row> {
    let Overview { jobs, exec_sessions, threads, .. } = &live.overview;
    let requests = &live.requests;
    let has_no_job = |thread: &&ThreadView| {
        !jobs.iter().any(|job| is_live(job) && job.session_id.as_ref() == Some(&thread.thread_id))
    };
    let is_unlisted = |recent: &&JobView| jobs.iter().all(|job| job.job_id != recent.job_id);

    let mut rows: Vec<_> = jobs.iter().map(|job| Row::of_job(job, requests)).collect();
    rows.extend(exec_sessions.iter().map(|session| Row::of_session(session, requests)));
    rows.extend(threads.iter().filter(has_no_job).map(|thread| Row::of_thread(thread, requests)));
    rows.sort_by_key(|row| (row.request.is_none(), row.state == State::Thread(ThreadState::Idle)));
    rows.extend(live.recent_jobs.iter().filter(is_unlisted).map(|job| Row::of_job(job, requests)));
    rows
}

fn is_live(job: &JobView) -> bool {
    job.result_ok.is_none()
}

fn request_on(thread: Option<&ThreadId>, requests: &[ApprovalView]) -> Option<ApprovalView> {
    requests.iter().find(|request| Some(&request.thread_id) == thread).cloned()
}

impl Row {
    fn of_job(job: &JobView, requests: &[ApprovalView]) -> Self {
        // A request on the thread of a job that has ended belongs to later work.
        let active_thread = job.session_id.as_ref().filter(|_| job.activity.is_some());
        let time = if let Some(until) = job.resumes_at {
            Time::HeldUntil(until)
        } else if is_live(job) {
            Time::since(job.started_at)
        } else {
            Time::Took { millis: job.elapsed_ms }
        };
        Self {
            id: job.job_id.to_string(),
            work: job.job_id.clone(),
            kind: Kind::Job(job.kind),
            state: State::Job(JobState::of(job)),
            time,
            tokens: job.total_tokens,
            cwd: job.cwd.clone(),
            prompt: job.prompt.clone(),
            activity: job.activity.clone(),
            request: request_on(active_thread, requests),
            cancel: is_live(job).then(|| Action::CancelJob(job.job_id.clone())),
        }
    }

    fn of_session(running: &RunningSession, requests: &[ApprovalView]) -> Self {
        let session = &running.session;
        Self {
            id: session.session_id.to_string(),
            work: session.session_id.clone(),
            kind: Kind::Session,
            state: State::Session(session.state),
            time: Time::RunningSince(session.created_at),
            tokens: None,
            cwd: running.cwd.clone(),
            prompt: String::new(),
            activity: Some(running.activity.clone()),
            request: request_on(session.upstream_session_id.as_ref(), requests),
            cancel: Some(Action::CancelSession(session.session_id.clone())),
        }
    }

    fn of_thread(thread: &ThreadView, requests: &[ApprovalView]) -> Self {
        let active_thread = thread.activity.is_some().then_some(&thread.thread_id);
        Self {
            id: thread.thread_id.to_string(),
            work: thread.work_id.clone(),
            kind: Kind::Thread,
            state: State::Thread(thread.state),
            time: Time::since(thread.started_at),
            tokens: thread.total_tokens,
            cwd: thread.cwd.clone(),
            prompt: String::new(),
            activity: thread.activity.clone(),
            request: request_on(active_thread, requests),
            cancel: Some(Action::ReleaseThread(thread.thread_id.clone())),
        }
    }
}

impl Kind {
    pub fn label(self) -> &'static str {
        match self {
            Self::Job(JobKind::Consult) => "consult",
            Self::Job(JobKind::Review) => "review",
            Self::Job(JobKind::Delegate) => "delegate",
            Self::Job(JobKind::Codex | JobKind::CodexReply) => "codex",
            Self::Session => "exec",
            Self::Thread => "thread",
        }
    }
}

impl State {
    pub fn label(self) -> String {
        match self {
            Self::Job(state) => state.to_string(),
            Self::Session(state) => print::name(state),
            Self::Thread(state) => print::name(state),
        }
    }
}

impl Time {
    fn since(start: Option<Timestamp>) -> Self {
        start.map_or(Self::NotRunning, Self::RunningSince)
    }

    pub fn label(self) -> String {
        match self {
            Self::NotRunning => "-".to_owned(),
            Self::RunningSince(start) => print::age(start),
            Self::HeldUntil(until) => print::local(until, "%H:%M"),
            Self::Took { millis } => print::span(millis / 1000),
        }
    }
}
