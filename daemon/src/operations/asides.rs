//! Getting the model's questions and notices to a caller, while there is time to reply.

use std::future::pending;
use std::time::Duration;

use codexd_proto::ids::RequestId;
use codexd_proto::replies::Aside;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::sleep;

use super::Call;
use crate::jobs::record::Job;
use crate::turns::Turn;

/// An answer that follows at once is worth more than a reply to the aside, and saves a call.
const GRACE: Duration = Duration::from_secs(1);

impl Call {
    /// A turn's asides, for a reply. They end no later wait of this connection.
    pub fn hear_asides(&self, turn: &Turn) -> Vec<Aside> {
        if let Some((thread, latest)) = turn.thread.clone().zip(turn.asides.last()) {
            self.caller.heard_until.lock().insert(thread, latest.sent_at);
        }
        turn.asides.clone()
    }

    pub fn has_unheard_aside(&self, turn: &Turn) -> bool {
        let heard = |thread| self.caller.heard_until.lock().get(thread).copied();
        let latest = turn.asides.last().map(|aside| aside.sent_at);
        latest.is_some() && latest > turn.thread.as_ref().and_then(heard)
    }

    /// Returns soon after an aside that this connection has not had, and could reply to.
    pub async fn unheard_aside(&self, mut turn: watch::Receiver<Turn>) {
        if turn.wait_for(|turn| !turn.is_exec && self.has_unheard_aside(turn)).await.is_err() {
            return pending().await;
        }
        sleep(GRACE).await;
    }
}

/// For a call that can't return before its job's end: puts each question to the person, and steers
/// the job with the answer.
pub async fn relay<T>(call: &Call, job: &Job, mut turn: watch::Receiver<Turn>) -> T {
    let mut asked = None;
    loop {
        let next = |turn: &Turn| {
            turn.asides.iter().find(|it| it.is_question && Some(it.sent_at) > asked).cloned()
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
            let _ = call.daemon.jobs.steer(job, &RequestId(id), answer).await;
        }
    }
}
