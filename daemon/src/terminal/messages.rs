//! What codexd itself tells an attached terminal, in the App Server's protocol.

use codexd_proto::ids::{self, ApprovalId, ThreadId};
use serde_json::{Value, json};

use crate::time;
use crate::turns::approval::Approval;

/// The terminal exits if one of these gets an error.
const FATAL_IF_REFUSED: [&str; 3] = ["thread/shellCommand", "thread/compact/start", "review/start"];

/// Whether the terminal gets a notification of Codex's. To it, the thread is always loaded, and
/// requests have the ids that codexd has given them.
pub fn is_passed_on(notification: &Value) -> bool {
    let is_unloading = notification["params"]["status"]["type"] == "notLoaded";
    !is_unloading
        && !matches!(
            notification["method"].as_str(),
            Some("thread/closed" | "serverRequest/resolved")
        )
}

/// The messages that refuse a request. `turn` is the one that runs on the thread.
pub fn refusal(request: &Value, why: &str, thread: &ThreadId, turn: Option<String>) -> Vec<Value> {
    let id = &request["id"];
    if !FATAL_IF_REFUSED.iter().any(|method| request["method"] == *method) {
        return vec![json!({"id": id, "error": {"code": -32600, "message": why}})];
    }
    let stand_in = ids::random();
    let turn_that_is = |status| json!({"id": stand_in, "items": [], "status": status});
    let accepted =
        json!({"id": id, "result": {"turn": turn_that_is("inProgress"), "reviewThreadId": thread}});
    let said =
        notice(thread, turn.as_ref().unwrap_or(&stand_in), &format!("Nothing was run. {why}"));
    if turn.is_some() {
        return vec![accepted, said];
    }
    // An idle terminal takes no more input until it has seen a turn.
    let about = |method, status| {
        notification(method, json!({"threadId": thread, "turn": turn_that_is(status)}))
    };
    vec![accepted, about("turn/started", "inProgress"), said, about("turn/completed", "completed")]
}

/// The messages that put a request of Codex's to the person. `params` are as Codex sent them.
pub fn asking(
    request: &Approval,
    params: Value,
    thread: &ThreadId,
    turn: Option<String>,
) -> Vec<Value> {
    if request.thread_id != *thread {
        let text = format!(
            "A sub-agent waits for an answer to {}. `codexctl approvals` shows it.",
            request.id
        );
        return vec![notice(thread, &turn.unwrap_or_default(), &text)];
    }
    // The request names its file changes only by an item, which a terminal that came late has missed.
    let changes = params.get("changes").map(|changes| {
        let item = json!({"type": "fileChange", "id": params["itemId"], "changes": changes, "status": "inProgress"});
        let started_at = time::now().as_millisecond();
        notification("item/started", json!({"threadId": thread, "turnId": request.turn_id, "item": item, "startedAtMs": started_at}))
    });
    changes
        .into_iter()
        .chain([json!({"id": request.id, "method": request.method, "params": params})])
        .collect()
}

pub fn resolved(request: &ApprovalId, thread: &ThreadId) -> Value {
    notification("serverRequest/resolved", json!({"threadId": thread, "requestId": request}))
}

/// A line in the conversation that only the terminal has.
pub fn notice(thread: &ThreadId, turn: &str, text: &str) -> Value {
    let item = json!({"type": "agentMessage", "id": ids::random(), "text": format!("codexd: {text}"), "phase": "commentary"});
    let at = time::now().as_millisecond();
    notification(
        "item/completed",
        json!({"threadId": thread, "turnId": turn, "item": item, "completedAtMs": at}),
    )
}

fn notification(method: &str, params: Value) -> Value {
    json!({"method": method, "params": params})
}
