//! `approvals`, `approve`, `deny` and `release`.

use codexd_proto::unhidden;
use serde_json::{Value, json};

use crate::by_name::age;
use crate::print;
use crate::untyped::{items, text};
use crate::{Daemon, Result};

pub async fn list(daemon: &Daemon, json: bool) -> Result<()> {
    let mut pending = json!({});
    for (name, operation) in
        [("approvals", "codex.app.approvals.list"), ("requests", "codex.app.requests.list")]
    {
        pending[name] =
            daemon.call_json(operation, json!({"state": "pending"})).await?["result"][name].take();
    }
    let all = [items(&pending["approvals"]), items(&pending["requests"])].concat();
    if all.is_empty() && !json {
        print::note("Nothing is waiting for an answer.");
    }
    crate::by_name::reply(&pending, json, |_| {
        all.iter().try_for_each(|request| print::line(&describe(request)))
    })
}

pub fn describe(request: &Value) -> String {
    let (id, kind, thread) =
        (text(&request["id"]), text(&request["kind"]), text(&request["thread_id"]));
    let shown = [
        "command",
        "cwd",
        "changes",
        "grantRoot",
        "permissions",
        "additionalPermissions",
        "networkApprovalContext",
        "serverName",
        "message",
        "url",
        "questions",
        "reason",
    ];
    let details = shown
        .into_iter()
        .map(|name| (name, &request["details"][name]))
        .chain([("arguments", &request["details"]["_meta"]["tool_params"])])
        .filter(|(_, value)| !value.is_null());
    // Indented, so that a line of a command can't pass for the next request.
    let details: String = details
        .map(|(name, value)| {
            format!("\n  {name}: {}", unhidden(&text(value)).replace('\n', "\n    "))
        })
        .collect();
    format!("{id}  {kind}, {} ago, thread {thread}{details}", age(&request["created_at"]))
}

pub async fn decide(
    daemon: &Daemon,
    id: &str,
    accept: bool,
    lease: Option<String>,
    json: bool,
) -> Result<()> {
    let id = daemon.complete_json("approval", id).await?;
    let decided = daemon
        .call_json(
            "codexd.approval.decide",
            json!({"approval_id": id, "accept": accept, "worktree_lease_id": lease}),
        )
        .await?;
    crate::by_name::reply(&decided, json, |decided| {
        print::line(&format!("{id} is {}.", text(&decided["state"])))
    })
}

pub async fn release(daemon: &Daemon, thread: &str, interrupt: bool, json: bool) -> Result<()> {
    let thread = daemon.complete_json("thread", thread).await?;
    let arguments = json!({"thread_id": thread, "interrupt_active_turn": interrupt});
    let released = daemon.call_json("codex.app.thread.release", arguments).await?;
    crate::by_name::reply(&released["result"], json, |released| {
        let unstored = "Released. Codex has no history of this thread, so it can't be resumed.";
        print::line(released["resume_command"].as_str().unwrap_or(unstored))
    })
}
