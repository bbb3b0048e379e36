//! A job on a live thread, for a call that returns only with the job's answer.

use std::future::pending;
use std::sync::Arc;

use codexd_proto::ids::{RequestId, ThreadId, WorkId};
use codexd_proto::replies::{Aside, Code, JobKind, WorkspaceSource};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::sleep;

use super::live::Progress;
use super::offer::Offer;
use super::outcome::Outcome;
use super::record::{JOBS, Job};
use super::{Jobs, reply, result, status, submit, wait};
use crate::access::workspace::Workspace;
use crate::app::person;
use crate::calls::Call;
use crate::calls::asides::GRACE;
use crate::calls::tasks::Awaited;
use crate::codex::rpc;
use crate::error::{Raise, Result};
use crate::policy::setup::Setup;
use crate::settings::OnRateLimit;
use crate::store::Read;
use crate::turns::Turn;

impl Jobs {
    /// Starts the job unless the call has done so before, and waits for its end. Meanwhile the
    /// person gets Codex's approvals and questions.
    pub async fn converse(
        self: &Arc<Self>,
        call: &Call,
        kind: JobKind,
        prompt: String,
        thread: Option<ThreadId>,
        setup: Setup,
        on_rate_limit: Option<OnRateLimit>,
    ) -> Result<Outcome> {
        let store = &self.services.store;
        let id = call.work_id();
        self.services.check_prompt(&prompt)?;
        if matches!(store.get(JOBS, &id), Ok(None)) {
            let workspace = Workspace {
                path: setup.cwd.clone(),
                source: WorkspaceSource::Param,
                is_guess: false,
            };
            let mut options = submit::default_options(call);
            options.on_rate_limit = on_rate_limit.unwrap_or(options.on_rate_limit);
            let job = submit::new_job(call, kind, workspace, options, &prompt);
            let job = Job { thread, setup: Some(setup), ..job };
            self.accept(Offer::new(job, prompt), &call.caller.environment).await?;
        }
        wait::stake(call, &id, true);
        if call.client.takes_tasks {
            let has_news = |it: &Progress| it.has_ended() || it.needs_answer;
            call.wait_as_asked(call.inline(u64::MAX), wait::until(call, &id, has_news)).await;
        } else {
            attend(call, &id).await;
        }
        wait::cancel_if_asked(call, &id).await;
        if status::load(call, &id)?.state.ended().is_none() {
            call.defer(u64::MAX, Awaited::Answer(id.clone()));
        }
        answer(call, &id)
    }
}

/// Waits for the job's end. Meanwhile the person gets Codex's approvals and questions.
async fn attend(call: &Call, id: &WorkId) {
    let questions = async {
        let turn = wait::for_turn(call, id).await;
        tokio::select! {
            () = person::attend(call, turn.clone()) => {}
            never = relay(call, id, turn) => never,
        }
    };
    tokio::select! {
        () = wait::until(call, id, Progress::has_ended) => {}
        () = call.abandoned.cancelled() => {}
        () = questions => {}
    }
}

/// The job's outcome, or the error that says why it has none yet.
pub fn answer(call: &Call, id: &WorkId) -> Result<Outcome> {
    let store = &call.services.store;
    let job = status::load(call, id)?;
    if job.state.ended().is_none() {
        let turn = call.services.supervisor.current_turn(id);
        let pending = turn.as_ref().map(Turn::pending_with_replies).unwrap_or_default();
        let asides = turn.map(|turn| call.hear_asides(&turn)).unwrap_or_default();
        let error = match pending.first() {
            None if let Some(question) = asides.last().filter(|it| it.is_question) => {
                Code::JobRunning.error(format_args!(
                    "The turn goes on as job {id}, and codex_job_reply answers this question of Codex's: {}",
                    question.text
                ))
            }
            None => Code::JobRunning.error(format_args!("The turn goes on as job {id}.")),
            Some(first) => Code::ApprovalPending
                .error(format_args!(
                    "Codex waits for the user's answer, and the turn goes on as job {id}. Tell the user to read the request with `codexctl approvals` in a terminal, and to answer with `{}`. Then wait for the job.",
                    first.command
                ))
                .detail("pending", &pending),
        };
        let wait = json!({"job_id": id, "wait_seconds": call.client.default_wait});
        return Err(error
            .detail("job_id", id)
            .detail("thread_id", &job.thread)
            .repair("codex_job_status", wait));
    }
    let outcome = Outcome::load(store, id)?;
    result::mark_read(call, &job);
    Ok(outcome)
}

/// Puts each question among the turn's asides to the person, and steers the job with the answer.
async fn relay<T>(call: &Call, job: &WorkId, mut turn: watch::Receiver<Turn>) -> T {
    let mut asked = None;
    loop {
        let next = |turn: &Turn| {
            turn.messages
                .asides
                .iter()
                .find(|it| it.is_question && Some(it.sent_at) > asked)
                .cloned()
        };
        let found = turn.wait_for(|turn| next(turn).is_some()).await.ok().and_then(|it| next(&it));
        let Some(Aside { sent_at, text, .. }) = found else { return pending().await };
        asked = Some(sent_at);
        sleep(GRACE).await;
        let id = format!("aside-{}", sent_at.as_nanosecond());
        let message = codexd_proto::unhidden(&format!("Codex asks, and goes on meanwhile: {text}"));
        let form = json!({"type": "object", "properties": {"answer": {"type": "string"}}});
        let answer = call.ask(&id, message, form).await.unwrap_or_default();
        if let Some(answer) = answer["content"]["answer"].as_str().filter(|it| !it.is_empty()) {
            let _ = reply::steer(
                &call.services,
                job,
                &RequestId(id),
                json!({"input": rpc::input(answer)}),
            )
            .await;
        }
    }
}
