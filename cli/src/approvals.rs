//! `approvals`, `approve`, `deny` and `release`.

use codexd_proto::replies::{ApprovalList, ApprovalView, IdKind, QuestionList, ReleasedThread};
use codexd_proto::unhidden;
use serde::Serialize;
use serde_json::json;

use crate::daemon::Daemon;
use crate::failure::Result;
use crate::print::{self, age, name};
use crate::untyped::text;

/// The members of Codex's request that a person sees, in this order.
const SHOWN_DETAILS: [&str; 12] = [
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

/// What `approvals --json` prints.
#[derive(Serialize)]
struct Pending {
    approvals: Vec<ApprovalView>,
    requests: Vec<ApprovalView>,
}

pub async fn list(daemon: &Daemon, json: bool) -> Result<()> {
    let filter = json!({"state": "pending"});
    let ApprovalList { approvals } =
        daemon.call_wrapped("codex.app.approvals.list", filter.clone()).await?.body;
    let QuestionList { requests } =
        daemon.call_wrapped("codex.app.requests.list", filter).await?.body;
    if json {
        return Ok(print::json(&Pending { approvals, requests })?);
    }
    if approvals.is_empty() && requests.is_empty() {
        print::note("Nothing is waiting for an answer.");
    }
    for request in approvals.iter().chain(&requests) {
        print::line(&describe(request))?;
    }
    Ok(())
}

pub fn describe(request: &ApprovalView) -> String {
    let details = SHOWN_DETAILS
        .into_iter()
        .map(|name| (name, &request.details[name]))
        .chain([("arguments", &request.details["_meta"]["tool_params"])])
        .filter(|(_, value)| !value.is_null());
    // The details are indented, so that a line of a command can't pass for the next request.
    let details: String = details
        .map(|(name, value)| {
            format!("\n  {name}: {}", unhidden(&text(value)).replace('\n', "\n    "))
        })
        .collect();
    format!(
        "{}  {}, {} ago, thread {}{details}",
        request.id,
        name(request.kind),
        age(request.created_at),
        request.thread_id
    )
}

pub async fn decide(
    daemon: &Daemon,
    id: &str,
    accept: bool,
    lease: Option<String>,
    json: bool,
) -> Result<()> {
    let id = daemon.complete(IdKind::Approval, id).await?.id;
    let arguments = json!({"approval_id": id, "accept": accept, "worktree_lease_id": lease});
    let decided = daemon.call::<ApprovalView>("codexd.approval.decide", arguments).await?;
    print::reply(&decided, json, |decided| {
        print::line(&format!("{id} is {}.", name(decided.state)))
    })
}

pub async fn release(daemon: &Daemon, thread: &str, interrupt: bool, json: bool) -> Result<()> {
    let thread = daemon.complete(IdKind::Thread, thread).await?.id;
    let arguments = json!({"thread_id": thread, "interrupt_active_turn": interrupt});
    let released =
        daemon.call_wrapped::<ReleasedThread>("codex.app.thread.release", arguments).await?;
    print::reply(&released, json, |released| {
        let unstored = "Released. Codex has no history of this thread, so it can't be resumed.";
        print::line(released.resume_command.as_deref().unwrap_or(unstored))
    })
}
