//! Waiting for a turn, and reading events.

use std::path::PathBuf;

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::{Code, EventPage};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::approvals;
use super::scope::Scope;
use crate::error::{Raise, Result};
use crate::json::members;
use crate::operations::{Call, Entry, Operation, Paging, Risk, Set, entry};
use crate::threads::record::work_id;
use crate::turns::{End, Turn, events, messages, without_items};

pub fn entries() -> Vec<Entry> {
    vec![entry::<Wait>(), entry::<Events>()]
}

/// Wait until a turn ends or needs an answer. Returns the turn, its final message and what is pending.
#[derive(Deserialize, JsonSchema)]
struct Wait {
    thread_id: ThreadId,
    /// Default: the latest.
    turn_id: Option<String>,
    /// Default 50.
    #[schemars(range(max = 3600))]
    wait_seconds: Option<u64>,
    workspace_root: Option<PathBuf>,
}

/// A page of Codex's notifications, for one thread or for all. Each of the two has its own cursors.
#[derive(Deserialize, JsonSchema)]
struct Events {
    thread_id: Option<ThreadId>,
    #[serde(flatten)]
    paging: Paging,
    workspace_root: Option<PathBuf>,
}

impl Operation for Wait {
    const NAME: &str = "codex.app.turn.wait";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let id = self.thread_id;
        let scope = Scope::of_thread(call, self.workspace_root.as_deref(), &id).await?;
        let (mut wanted, mut ours) = (self.turn_id.clone(), None);
        if let Some(mut turn) = call.services().supervisor.turn(&work_id(&scope.subject, &id))? {
            let aside = call.unheard_aside(turn.clone());
            let over = turn.wait_for(|turn| {
                call.report(&turn.activity);
                // Between a Goal's turns, the next one is meant.
                if wanted.is_none() && (turn.end.is_none() || !turn.has_turns_to_go()) {
                    wanted.clone_from(&turn.id);
                }
                wanted.as_ref().map_or(!turn.has_turns_to_go(), |_| {
                    turn.id != wanted || turn.end.is_some() || !turn.pending.is_empty()
                })
            });
            let news = async {
                tokio::select! {
                    _ = over => {}
                    () = aside => {}
                }
            };
            call.wait_as_asked(self.wait_seconds.unwrap_or(50), news).await;
            ours = Some(turn.borrow().clone())
                .filter(|turn| turn.id.is_some() && (turn.id == wanted || wanted.is_none()));
        }
        let turn = match ours {
            None => find_in_history(call, &scope, &id, wanted.as_deref()).await?,
            Some(ours) => {
                // A terminal may have had the thread since. Codex's ids grow with time.
                let is_held = call.daemon.threads.peek(&scope.subject, &id).is_some()
                    && (ours.running_id.is_some() || ours.end.is_none());
                let latest = match self.turn_id.is_some() || is_held {
                    true => None,
                    false => find_in_history(call, &scope, &id, None).await.ok(),
                };
                let Some(later) =
                    latest.filter(|latest| latest["id"].as_str() > ours.id.as_deref())
                else {
                    return Ok(
                        json!({"turn": describe(&ours), "final_message": ours.answer, "pending": approvals::pending(&ours), "messages": call.hear_asides(&ours), "stopped_by": ours.halt}),
                    );
                };
                later
            }
        };
        let message = messages::answer_among(&turn["items"]);
        Ok(json!({"turn": without_items(&turn), "final_message": message, "pending": []}))
    }
}

/// Codex's own account, put right where Codex did not live to finish it.
fn describe(turn: &Turn) -> Value {
    let mut account = turn.summary.clone();
    let (status, error) = match &turn.end {
        Some(End::Interrupted) => ("interrupted", Value::Null),
        Some(End::Failed(failure)) => ("failed", json!(failure)),
        Some(End::Lost) => (
            "failed",
            json!({"message": turn.termination.as_ref().map_or("Codex has gone".to_owned(), ToString::to_string)}),
        ),
        _ => return account,
    };
    if account["status"] == "inProgress" {
        (account["status"], account["error"]) = (status.into(), error);
    }
    account
}

async fn find_in_history(
    call: &Call,
    scope: &Scope,
    thread: &ThreadId,
    wanted: Option<&str>,
) -> Result<Value> {
    let unknown = || Code::TurnUnknown.error("The thread has no such turn.");
    let mut cursor = Value::Null;
    loop {
        let params =
            json!({"threadId": thread, "limit": 20, "itemsView": "summary", "cursor": cursor});
        let page = scope.request(call, Some(thread), "thread/turns/list", params).await;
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

impl Operation for Events {
    const NAME: &str = "codex.app.events.read";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    type Output = EventPage;

    async fn run(self, call: &Call) -> Result<EventPage> {
        let mut work = None;
        if let Some(id) = &self.thread_id {
            let scope = Scope::of_thread(call, self.workspace_root.as_deref(), id).await?;
            work = Some(work_id(&scope.subject, id));
        }
        let (services, max) = (call.services(), self.paging.limit());
        let mut news = services.supervisor.news();
        loop {
            let page = match &work {
                Some(work) => {
                    events::page(&services.store.read()?, work, self.paging.after_cursor, max)?
                }
                None => events::indexed_page(
                    &services.store.read()?,
                    call.subject(),
                    self.paging.after_cursor,
                    max,
                )?,
            };
            if page.next_cursor > self.paging.after_cursor
                || call.wait_as_asked(self.paging.wait_seconds, news.changed()).await.is_none()
            {
                return Ok(page);
            }
        }
    }
}
