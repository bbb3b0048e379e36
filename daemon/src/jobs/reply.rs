//! Saying more to a job: steering its turn, or starting a follow-up on its thread.

use std::path::PathBuf;
use std::sync::Arc;

use codexd_proto::ids::{RequestId, WorkId};
use codexd_proto::replies::{Code, Isolation, JobKind, JobReply, Profile};
use serde_json::{Value, json};

use super::live::{self, Progress};
use super::offer::Offer;
use super::outcome::Outcome;
use super::record::{JOBS, Job, JobOptions};
use super::review::{Gathered, MATERIALS, SNAPSHOTS};
use super::submit::{self, Wait};
use super::wait;
use super::{Jobs, answer, result, status};
use crate::app::App;
use crate::blocking;
use crate::calls::Call;
use crate::codex::rpc;
use crate::error::{Error, Raise, Result};
use crate::policy::Need;
use crate::policy::setup::Setup;
use crate::services::Services;
use crate::store::Read;
use crate::turns::Kind;

/// What a reply to the job needs. For a job on a live thread, also that thread's setup.
pub async fn need(call: &Call, app: &Arc<App>, id: &WorkId) -> Result<(Need, Option<Setup>)> {
    // A job that is gone may have a follow-up from an earlier attempt of this call.
    let Ok(job) = status::load(call, id) else { return Ok((Need::none(), None)) };
    let workspace = call.granted(job.workspace.path)?;
    let need = match (job.setup, job.delegation) {
        (None, Some(_)) => {
            Need::new(Profile::Standard, "A reply to a delegate").entering(workspace)
        }
        (None, None) => Need::none().entering(workspace),
        (Some(_), _) => {
            let thread = job.thread.ok_or_else(|| {
                Code::JobNotSteerable
                    .error("That job has no thread. Wait for it to start, or start a new one.")
            })?;
            let (setup, need) = app.continuation(call, &thread).await?;
            return Ok((need, Some(setup)));
        }
    };
    Ok((need.working_on(job.thread), None))
}

/// What a caller says to a job.
pub struct Message {
    pub text: String,
    pub images: Vec<PathBuf>,
    /// A delegate is to go on from the user's present tree.
    pub rebase: bool,
    /// For a follow-up, in place of the earlier job's.
    pub model: Option<String>,
    pub effort: Option<String>,
}

impl Jobs {
    /// `setup` is the one that `need` has returned.
    pub async fn reply(
        self: &Arc<Self>,
        call: &Call,
        id: &WorkId,
        message: Message,
        setup: Option<Setup>,
        wait: Wait,
    ) -> Result<JobReply> {
        let store = &self.services.store;
        self.services.check_prompt(&message.text)?;
        // If this call was resent, its follow-up may be there and the earlier job gone.
        let earlier = match store.get(JOBS, call.work_id())? {
            Some(follow_up) => follow_up,
            None if message.rebase => {
                let earlier = status::load(call, id)?;
                if earlier.delegation.is_none() {
                    return Err(Code::InvalidArguments
                        .error("Only a delegate can be rebased.")
                        .detail("field", "rebase"));
                }
                result::require_ended(call, &earlier).map(|()| earlier)?
            }
            None if deliver(call, id, &message, wait).await? => {
                return submit::result_or_status(call, id, wait).await;
            }
            None => status::load(call, id)?,
        };
        let thread = earlier.thread.ok_or_else(|| {
            Code::JobNotSteerable
                .error("That job ended before Codex had a thread for it. Start a new job.")
        })?;
        // After a rebase the thread works in another copy, whichever of its jobs is named.
        let latest =
            || blocking::run(|| Job::latest_on(store, call.viewer(), &thread)).ok()??.delegation;
        let mut setup = setup.or(earlier.setup);
        if let Some((setup, model)) = setup.as_mut().zip(message.model.clone()) {
            setup.params.insert("model".to_owned(), model.into());
        }
        let options = JobOptions {
            model: message.model.or(earlier.options.model),
            reasoning_effort: message.effort.or(earlier.options.reasoning_effort),
            ..earlier.options
        };
        let job = Job {
            setup,
            delegation: earlier.delegation.map(|own| latest().unwrap_or(own)),
            thread: Some(thread),
            images: message.images,
            thread_usage: earlier.thread_usage,
            ..submit::new_job(call, earlier.kind, earlier.workspace, options, &message.text)
        };
        let offer = async |job: Job| {
            if let Some(delegation) = job.delegation.clone().filter(|_| message.rebase) {
                return delegation.rebase(call, id, job, &message.text).await;
            }
            let Some(material) = store.get(MATERIALS, &earlier.id)? else {
                return Ok(Offer::new(job, message.text));
            };
            let Outcome { text, standing, .. } = Outcome::load(store, &earlier.id)?;
            let mut prompt = message.text;
            if !earlier.parts.is_empty() {
                prompt = answer::frame("answers-of-all-parts", &text) + &prompt;
            }
            let gathered = Gathered {
                material: material.for_follow_up(standing.map(|standing| *standing)),
                snapshot: store.get(SNAPSHOTS, &earlier.id)?.unwrap_or_default(),
                prompts: vec![prompt],
                model: None,
            };
            Ok(Offer::review(job, gathered))
        };
        self.submit(call, job, offer, wait).await
    }
}

/// Whether the message has reached the job's own turn. If not, it is for a follow-up, which waits
/// for the job's end.
async fn deliver(call: &Call, id: &WorkId, message: &Message, wait: Wait) -> Result<bool> {
    let job = status::load(call, id)?;
    if job.state.ended().is_some() {
        return Ok(job.steered_by.contains(&call.request.0));
    }
    let later = json!({"job_id": id, "wait_seconds": call.client.default_wait});
    let turn = call.services.supervisor.current_turn(id);
    let runs_in_exec = job.options.isolation != Isolation::Inherit
        || turn.is_some_and(|turn| matches!(turn.kind, Kind::ExecJob { .. }));
    if runs_in_exec || !job.parts.is_empty() {
        let message = "A job in `codex exec`, as with this isolation, or one in parts or attempts, can't \
                       be steered. Reply when it has ended.";
        return Err(Code::JobNotSteerable.error(message).repair("codex_job_status", later));
    }
    let undelivered = || {
        let doing = live::progress(&call.services, id).borrow().activity.text.clone();
        Code::JobRunning
            .error(format_args!(
                "The job can't take a message yet, so this one was not delivered. It is {doing}."
            ))
            .repair("codex_job_status", later.clone())
    };
    // A review's follow-up is made from its result.
    let can_be_followed = job.thread.is_some() && job.kind != JobKind::Review;
    if job.state.resumes_at().is_some() {
        return if can_be_followed { Ok(false) } else { Err(undelivered()) };
    }
    let patience = call.seconds_left(wait.seconds.unwrap_or(call.client.default_wait)).max(10);
    let begun = wait::until(call, id, Progress::has_left_the_queue);
    call.allow(patience, begun).await.ok_or_else(undelivered)?;
    let input = json!({"input": rpc::input_with(&message.text, &message.images)});
    if steer(&call.services, id, &call.request, input).await? {
        return Ok(true);
    }
    let ended = wait::until(call, id, Progress::has_ended);
    if can_be_followed {
        // A check can take long.
        call.allow(1, ended).await;
    } else {
        call.allow(patience, ended).await.ok_or_else(undelivered)?;
    }
    Ok(status::load(call, id)?.steered_by.contains(&call.request.0))
}

/// Adds the `input` of `params` to a job's turn, once for each request. False if the turn ended first.
pub async fn steer(
    services: &Services,
    id: &WorkId,
    request: &RequestId,
    mut params: Value,
) -> Result<bool> {
    let Some(mut turn) = services.supervisor.turn(id)? else { return Ok(false) };
    let key = request.as_ref();
    let _ = turn.wait_for(|turn| turn.running_id().is_some() || turn.end.is_some()).await;
    let now = turn.borrow().clone();
    if now.end.is_none()
        && now.halt.is_none()
        && let Some(process) = services.supervisor.process(&now.process)
    {
        params["threadId"] = json!(now.thread);
        params["expectedTurnId"] = json!(now.running_id());
        process.request_once(id, key, "turn/steer", params);
        let _ = turn.wait_for(|turn| turn.reply(key).is_some() || turn.termination.is_some()).await;
    }
    let reply = turn.borrow().reply(key).cloned();
    match reply.map(|reply| reply.map_err(Error::from)) {
        Some(Ok(_)) => Ok(true),
        Some(Err(error)) if error.code == Code::InputTooLarge => Err(error),
        Some(Err(_)) | None => Ok(false),
    }
}
