//! Waiting for a turn of a thread, and reading events.

use std::sync::Arc;

use codexd_proto::ids::{ThreadId, WorkId};
use codexd_proto::replies::{Aside, Code, EventPage, PendingApproval};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::client::Client;
use crate::calls::Call;
use crate::calls::tasks::Awaited;
use crate::codex::rpc;
use crate::error::{Raise, Result};
use crate::json::members;
use crate::threads::record::work_id;
use crate::turns::{End, Halt, Phase, Turn, events, messages};

#[derive(Serialize, JsonSchema)]
pub struct AwaitedTurn {
    /// Codex's own description of the turn, without its items.
    turn: Value,
    final_message: Option<Arc<str>>,
    pending: Vec<PendingApproval>,
    /// Missing for a turn that is known only from Codex's history.
    #[serde(flatten)]
    followed: Option<FollowedTurn>,
}

#[derive(Serialize, JsonSchema)]
struct FollowedTurn {
    messages: Vec<Aside>,
    stopped_by: Option<Halt>,
}

impl Client {
    /// Waits until a turn ends or needs an answer. Without `turn_id` the latest is meant.
    pub async fn await_turn(
        &self,
        call: &Call,
        thread: &ThreadId,
        turn_id: Option<String>,
        seconds: u64,
    ) -> Result<AwaitedTurn> {
        let mut wanted = turn_id.clone();
        let mut followed = None;
        if let Some(turn) = call.services.supervisor.turn(&work_id(&self.subject, thread))? {
            let news = news_of(call, turn.clone(), &mut wanted);
            if call.wait_as_asked(call.inline(seconds), news).await.is_none() {
                call.defer(
                    seconds,
                    Awaited::Turn(thread.clone(), wanted.clone().unwrap_or_default()),
                );
            }
            let turn = turn.borrow().clone();
            let is_meant = turn.id().is_some_and(|id| wanted.as_ref().is_none_or(|it| it == id));
            followed = is_meant.then_some(turn);
        }
        let Some(followed) = followed else {
            return find_in_history(call, self, thread, wanted.as_deref()).await.map(from_history);
        };
        let is_held = self.loaded(thread).is_some()
            && (followed.running_id().is_some() || followed.end.is_none());
        // A terminal may have had the thread since. Codex's ids grow with time.
        if turn_id.is_none()
            && !is_held
            && let Ok(latest) = find_in_history(call, self, thread, None).await
            && latest["id"].as_str() > followed.id()
        {
            return Ok(from_history(latest));
        }
        Ok(AwaitedTurn {
            turn: describe(&followed),
            final_message: followed.messages.answer.clone(),
            pending: followed.pending_with_replies(),
            followed: Some(FollowedTurn {
                messages: call.hear_asides(&followed),
                stopped_by: followed.halt,
            }),
        })
    }
}

/// A page of one thread's events, or of those of all the subject's threads. Waits for up to
/// `seconds` for a first event.
pub async fn read_events(
    call: &Call,
    work: Option<WorkId>,
    after: u64,
    most: usize,
    seconds: u64,
) -> Result<EventPage> {
    let mut news = call.services.supervisor.news();
    loop {
        let snapshot = call.services.store.read()?;
        let page = match &work {
            Some(work) => events::page(&snapshot, work, after, most)?,
            None => events::indexed_page(&snapshot, call.subject(), after, most)?,
        };
        drop(snapshot);
        if page.next_cursor > after || call.wait_as_asked(seconds, news.changed()).await.is_none() {
            return Ok(page);
        }
    }
}

/// Returns when the `wanted` turn has ended, needs an answer or has sent an aside. If `wanted` is
/// `None`, this sets it to the turn that runs.
async fn news_of(call: &Call, mut turn: watch::Receiver<Turn>, wanted: &mut Option<String>) {
    let aside = call.unheard_aside(turn.clone());
    let over = turn.wait_for(|turn| {
        call.report(&turn.activity);
        // Between a Goal's turns, the next one is meant.
        if wanted.is_none() && (turn.end.is_none() || !turn.has_turns_to_go()) {
            *wanted = turn.id().map(str::to_owned);
        }
        match wanted {
            Some(id) => {
                turn.id() != Some(id) || matches!(turn.phase(), Phase::Waiting | Phase::Ended(_))
            }
            None => !turn.has_turns_to_go(),
        }
    });
    tokio::select! {
        _ = over => {}
        () = aside => {}
    }
}

fn from_history(turn: Value) -> AwaitedTurn {
    AwaitedTurn {
        final_message: messages::answer_among(&turn["items"]).map(Arc::from),
        turn: rpc::without_items(&turn),
        pending: Vec::new(),
        followed: None,
    }
}

/// Codex's own description of a turn, put right where Codex did not live to finish it.
fn describe(turn: &Turn) -> Value {
    let mut summary = turn.kind.exchange().map(|it| it.summary.clone()).unwrap_or_default();
    let (status, error) = match &turn.end {
        Some(End::Interrupted) => ("interrupted", Value::Null),
        Some(End::Failed(failure)) => ("failed", json!(failure)),
        Some(End::Lost) => {
            let cause = turn.termination.as_ref().map(ToString::to_string);
            ("failed", json!({"message": cause.as_deref().unwrap_or("Codex has gone")}))
        }
        _ => return summary,
    };
    if summary["status"] == "inProgress" {
        summary["status"] = status.into();
        summary["error"] = error;
    }
    summary
}

async fn find_in_history(
    call: &Call,
    client: &Client,
    thread: &ThreadId,
    wanted: Option<&str>,
) -> Result<Value> {
    let unknown = || Code::TurnUnknown.error("The thread has no such turn.");
    let mut cursor = Value::Null;
    loop {
        let params =
            json!({"threadId": thread, "limit": 20, "itemsView": "summary", "cursor": cursor});
        let page = client.request(call, Some(thread), "thread/turns/list", params).await;
        let mut page = page.map_err(|error| {
            if error.code == Code::CodexFailed && error.is_rejection() { unknown() } else { error }
        })?;
        if let Some(turn) =
            members(&page["data"]).find(|turn| wanted.is_none_or(|id| turn["id"] == id))
        {
            return Ok(turn.clone());
        }
        cursor =
            Some(page["nextCursor"].take()).filter(|next| !next.is_null()).ok_or_else(unknown)?;
    }
}
