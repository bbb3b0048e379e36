//! Handing a thread over to another Codex.

use std::path::PathBuf;
use std::time::Duration;

use codexd_proto::ids::{Subject, ThreadId};
use codexd_proto::replies::{Code, NextCall};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::runtimes;
use super::scope::Scope;
use crate::error::{Raise, Result};
use crate::operations::{Call, Entry, Operation, Risk, Set, entry};

pub fn entries() -> Vec<Entry> {
    vec![entry::<Release>(), entry::<Diagnose>()]
}

/// Unload a thread and end its commands, so that `codex resume` in a terminal can take it. Its Goal
/// stays, and it can be reclaimed later.
#[derive(Deserialize, JsonSchema)]
struct Release {
    thread_id: ThreadId,
    /// The forced mode stops the thread's whole runtime.
    mode: Option<Mode>,
    #[serde(default)]
    interrupt_active_turn: bool,
    workspace_root: Option<PathBuf>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
enum Mode {
    #[serde(rename = "graceful")]
    Graceful,
    #[serde(rename = "force-computer-mcp-owned-runtime-only")]
    Force,
}

/// Who holds a thread, and the safe calls to make next.
#[derive(Deserialize, JsonSchema)]
struct Diagnose {
    thread_id: ThreadId,
    workspace_root: Option<PathBuf>,
}

impl Operation for Release {
    const NAME: &str = "codex.app.thread.release";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Destructive;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let id = &self.thread_id;
        let scope = Scope::of_thread(call, self.workspace_root.as_deref(), id).await?;
        let mut affected = vec![id.clone()];
        let runtime = call.daemon.threads.runtime_of(&scope.subject, id);
        if let Some(process) = runtime.filter(|_| self.mode == Some(Mode::Force)) {
            check_idle(call, &scope.subject, id, self.interrupt_active_turn)?;
            affected.extend(
                runtimes::stop(call, &process).await?.into_iter().filter(|other| other != id),
            );
        }
        unload(call, &scope.subject, id, self.interrupt_active_turn).await?;
        if call.daemon.threads.runtime_of(&scope.subject, id).is_some() {
            let force = json!({"thread_id": id, "mode": "force-computer-mcp-owned-runtime-only"});
            return Err(Code::HandoffStillLoaded
                .error("This Codex keeps the thread loaded for a minute, and its runtime has other work. Wait, or force it.")
                .repair(Release::NAME, force));
        }
        // A job or a session may be writing it.
        let _writer = call.services().writers.acquire_soon(id).await?;
        // A thread that is ephemeral, or has had no turn, has ended with its release.
        let is_stored =
            match scope.request(call, None, "thread/read", json!({"threadId": id})).await {
                Err(error) if !error.is_rejection() => return Err(error),
                read => read.is_ok(),
            };
        let unlocked = async {
            while scope.program.has_writer(id) {
                sleep(Duration::from_millis(20)).await;
            }
        };
        call.allow(1, unlocked).await.ok_or_else(|| {
            Code::ThreadBusy.error("Another Codex holds the thread: one in a terminal, or an old one that takes a minute to let go.")
        })?;
        Ok(json!({
            "thread_id": id,
            "externally_claimable": is_stored,
            "affected_threads": affected,
            "resume_command": is_stored.then(|| id.resume_command()),
        }))
    }
}

/// Returns whether the thread was loaded.
pub async fn unload(
    call: &Call,
    subject: &Subject,
    id: &ThreadId,
    interrupt: bool,
) -> Result<bool> {
    check_idle(call, subject, id, interrupt)?;
    let Some(thread) = call.daemon.threads.peek(subject, id) else { return Ok(false) };
    call.allow(30, thread.release()).await.map(|_| true).ok_or_else(|| {
        Code::CleanupPending
            .error("The thread's commands have not ended yet. `codexctl status` lists them.")
    })
}

fn check_idle(call: &Call, subject: &Subject, id: &ThreadId, interrupt: bool) -> Result<()> {
    let Some(turn) =
        call.daemon.threads.peek(subject, id).map(|thread| thread.turn.borrow().clone())
    else {
        return Ok(());
    };
    if !turn.pending.is_empty() {
        return Err(Code::RequestsPending
            .error("Codex is waiting for an answer on this thread. Answer or decline it first.")
            .detail("pending", super::approvals::pending(&turn)));
    }
    if turn.is_working() && !interrupt {
        return Err(Code::TurnActive
            .error("A turn or a Goal is running. Wait for it, or pass interrupt_active_turn.")
            .repair("codex_app_turn_wait", json!({"thread_id": id})));
    }
    Ok(())
}

impl Operation for Diagnose {
    const NAME: &str = "codex.app.handoff.diagnose";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let (id, services) = (&self.thread_id, call.services());
        let scope = Scope::of_thread(call, self.workspace_root.as_deref(), id).await?;
        let turn =
            call.daemon.threads.peek(&scope.subject, id).map(|thread| thread.turn.borrow().clone());
        let runtime = call.daemon.threads.runtime_of(&scope.subject, id);
        let (holder, next): (_, &[_]) = match &turn {
            Some(turn) if turn.is_working() => ("codexd", &["codex_app_turn_wait"]),
            Some(_) => ("codexd", &["codex_app_thread_release"]),
            None if runtime.is_some() => ("codexd", &["codex_app_thread_release"]),
            None if services.writers.take(id).is_none() => {
                ("job_or_exec_session", &["codex_app_thread_read"])
            }
            None if scope.program.has_writer(id) => ("another_codex", &["codex_app_thread_read"]),
            None => ("nobody", &["codex_app_thread_reclaim", "codex_app_thread_read"]),
        };
        Ok(json!({
            "thread_id": id,
            "holder": holder,
            "claimed_by": scope.claimant().owner_of(&services.store, id)?,
            "runtime_id": runtime.map(|process| process.id()),
            "turn_active": turn.as_ref().is_some_and(|turn| turn.is_working()),
            "pending": turn.as_ref().map(super::approvals::pending).unwrap_or_default(),
            "externally_claimable": holder == "nobody",
            "next_calls": next.iter().map(|tool| NextCall::new(tool, json!({"thread_id": id}))).collect::<Vec<_>>(),
        }))
    }
}
