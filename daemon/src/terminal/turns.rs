//! What the person says in the terminal to a thread that belongs to a job.

use std::path::PathBuf;

use codexd_proto::replies::{Code, JobReply};
use serde_json::{Value, json};

use super::Attached;
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::{Error, Raise, Result};
use crate::jobs::outcome::Outcome;
use crate::jobs::record::Job;
use crate::jobs::reply::{self, Message};
use crate::jobs::submit::Wait;
use crate::jobs::{live, wait};
use crate::json::members;
use crate::policy::Need;
use crate::policy::setup::Setup;
use crate::policy::terminal::Route;

/// How long the terminal waits for a follow-up to leave the queue.
const START_WAIT: u64 = 20;

/// A turn that the person starts, which is a job like any other reply.
pub struct FollowUp {
    earlier: Job,
    message: Message,
    setup: Option<Setup>,
}

impl FollowUp {
    pub(super) async fn new(
        call: &Call,
        daemon: &Daemon,
        earlier: Job,
        params: &Value,
    ) -> Result<(Self, Need)> {
        let refused = |what| {
            Err(Code::InvalidArguments.error(format_args!("A job's thread takes no {what}.")))
        };
        if params["collaborationMode"]["mode"].as_str().is_some_and(|mode| mode != "default") {
            return refused("other mode than the default");
        }
        if members(&params["input"]).any(|part| part["type"] == "image") {
            return refused("pasted image. Send it with `codexctl reply --image`");
        }
        let all = |member| {
            members(&params["input"]).filter_map(move |part: &Value| part.get(member)?.as_str())
        };
        let images = members(&params["input"]).filter(|part| part["type"] == "localImage");
        let images =
            Vec::from_iter(images.filter_map(|part| part["path"].as_str()).map(PathBuf::from));
        let chosen =
            |name: &str| params[name].as_str().filter(|it| !it.is_empty()).map(str::to_owned);
        let message = Message {
            text: Vec::from_iter(all("text")).join("\n"),
            images: call.images(&images)?,
            rebase: false,
            model: chosen("model"),
            effort: chosen("effort"),
        };
        if message.text.trim().is_empty() {
            return refused("message without text");
        }
        let (need, setup) = reply::need(call, &daemon.app, &earlier.id).await?;
        Ok((Self { earlier, message, setup }, need))
    }

    /// Returns what Codex replies to the start of a turn.
    pub(super) async fn start(
        self,
        call: &Call,
        daemon: &Daemon,
        attached: &Attached,
    ) -> Result<Value> {
        let Self { earlier, message, setup } = self;
        let patience = if earlier.state.ended().is_some() { START_WAIT } else { 2 };
        let wait = Wait { seconds: Some(0), detail: None };
        let started: JobReply = daemon.jobs.reply(call, &earlier.id, message, setup, wait).await?;
        let id = started.job_id();
        let begun = async {
            wait::until(call, id, live::Progress::has_left_the_queue).await;
            let mut turn = call.services.supervisor.turn(id).ok()??;
            let turn =
                turn.wait_for(|turn| turn.id().is_some() || turn.end.is_some()).await.ok()?;
            turn.id().map(str::to_owned)
        };
        let turn = match call.allow(patience, begun).await {
            Some(Some(turn)) => json!(turn),
            // The job has ended, and its cleanup has deleted the turn's record.
            Some(None) => {
                Outcome::load(&call.services.store, id)?.answer?;
                let latest =
                    json!({"threadId": attached.thread, "limit": 1, "itemsView": "notLoaded"});
                attached.ask(call, "thread/turns/list", latest).await?["data"][0]["id"].take()
            }
            None => {
                let doing = live::progress(&call.services, id).borrow().activity.text.clone();
                return Err(Code::JobRunning.error(format_args!(
                    "Your message is job {id}, which is {doing}. Don't send it again."
                )));
            }
        };
        Ok(json!({"turn": {"id": turn, "items": [], "status": "inProgress"}}))
    }
}

pub(super) async fn steer(call: &Call, job: &Job, mut params: Value) -> Result<Value> {
    let turn = params["expectedTurnId"].take();
    let is_delivered = reply::steer(&call.services, &job.id, &call.request, params).await?;
    is_delivered.then(|| json!({"turnId": turn})).ok_or_else(|| none_active(Route::Steer))
}

/// In Codex's own words, on which its terminal starts a new turn with the message.
pub(super) fn none_active(route: Route) -> Error {
    let words =
        format!("no active turn to {}", if route == Route::Steer { "steer" } else { "interrupt" });
    Code::JobNotSteerable.error(&words).rejected_with(&words)
}
