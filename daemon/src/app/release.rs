//! Handing a thread over to another Codex.

use std::time::Duration;

use codexd_proto::ids::{ProcessId, Subject, ThreadId};
use codexd_proto::replies::{Code, NextCall, PendingApproval, ReleasedThread};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use tokio::time::sleep;

use super::client::Client;
use super::runtimes;
use crate::calls::Call;
use crate::codex::rpc;
use crate::error::{Raise, Result};
use crate::turns::{Phase, Turn};

/// The value of `mode` that stops a thread's whole runtime.
const FORCED: &str = "force-computer-mcp-owned-runtime-only";

/// Who holds a thread, and the safe calls to make next.
#[derive(Serialize, JsonSchema)]
pub struct Diagnosis {
    thread_id: ThreadId,
    holder: ThreadHolder,
    claimed_by: Option<Subject>,
    runtime_id: Option<ProcessId>,
    turn_active: bool,
    pending: Vec<PendingApproval>,
    externally_claimable: bool,
    next_calls: Vec<NextCall>,
    /// What the caller's `observed_error` means now.
    #[serde(skip_serializing_if = "Option::is_none")]
    explanation: Option<&'static str>,
}

#[derive(PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ThreadHolder {
    Codexd,
    JobOrExecSession,
    AnotherCodex,
    Nobody,
}

impl ThreadHolder {
    fn explain(&self, error: &str) -> &'static str {
        match self {
            _ if !rpc::is_writer_conflict(error) => {
                "That error is not Codex's writer conflict, so a release will not help."
            }
            Self::Codexd => "That is a writer conflict with codexd. Release the thread.",
            Self::JobOrExecSession => {
                "That is a writer conflict with a job or an exec session. Wait for it to end."
            }
            Self::AnotherCodex => {
                "That is a writer conflict with another Codex, which codexd never stops. Close it."
            }
            Self::Nobody => "That was a writer conflict, and it is over. Try again.",
        }
    }
}

impl Client {
    /// Unloads the thread. With `force`, stops the thread's whole runtime.
    pub async fn release(
        &self,
        call: &Call,
        id: &ThreadId,
        force: bool,
        interrupt: bool,
    ) -> Result<ReleasedThread> {
        let runtime = || self.app.threads.runtime_of(&self.subject, id);
        let mut affected_threads = vec![id.clone()];
        if let Some(process) = runtime().filter(|_| force) {
            self.require_idle(id, interrupt)?;
            let stopped = runtimes::stop_process(call, &process).await?;
            affected_threads.extend(stopped.into_iter().filter(|other| other != id));
        }
        self.unload(call, id, interrupt).await?;
        if runtime().is_some() {
            let forced = json!({"thread_id": id, "mode": FORCED});
            let message = format!(
                "This Codex keeps the thread loaded for a minute, and its runtime has other work. \
                 Wait, or stop the runtime and that work: pass mode {FORCED}, or run \
                 `codexctl call codex.app.thread.release '{forced}'`."
            );
            return Err(Code::HandoffStillLoaded
                .error(message)
                .repair("codex.app.thread.release", forced));
        }
        // A job or a session may be writing the thread.
        let _writer = call.services.writers.acquire_soon(id).await?;
        // A thread that is ephemeral, or has had no turn, has ended with its release.
        let is_stored = match self.request(call, None, "thread/read", json!({"threadId": id})).await
        {
            Err(error) if !error.is_rejection() => return Err(error),
            read => read.is_ok(),
        };
        let unlocked = async {
            while self.program.has_writer(id) {
                sleep(Duration::from_millis(20)).await;
            }
        };
        call.allow(1, unlocked).await.ok_or_else(|| {
            Code::ThreadBusy.error(
                "Another Codex holds the thread: one in a terminal, or an old one that takes a \
                 minute to let go.",
            )
        })?;
        Ok(ReleasedThread {
            thread_id: id.clone(),
            externally_claimable: is_stored,
            affected_threads,
            directory: None,
            resume_command: is_stored.then(|| id.resume_command()),
        })
    }

    /// Returns whether the thread was loaded.
    pub(super) async fn unload(&self, call: &Call, id: &ThreadId, interrupt: bool) -> Result<bool> {
        self.require_idle(id, interrupt)?;
        let Some(thread) = self.loaded(id) else { return Ok(false) };
        call.allow(30, thread.release()).await.map(|_| true).ok_or_else(|| {
            Code::CleanupPending
                .error("The thread's commands have not ended yet. `codexctl status` lists them.")
        })
    }

    pub fn diagnose(
        &self,
        call: &Call,
        id: &ThreadId,
        observed_error: Option<&str>,
    ) -> Result<Diagnosis> {
        use ThreadHolder::*;
        let turn = self.loaded(id).map(|thread| thread.turn.borrow().clone());
        let turn_active = turn.as_ref().is_some_and(Turn::is_working);
        let runtime = self.app.threads.runtime_of(&self.subject, id);
        let (holder, next): (_, &[_]) = if turn_active {
            (Codexd, &["codex_app_turn_wait"])
        } else if runtime.is_some() {
            (Codexd, &["codex_app_thread_release"])
        } else if call.services.writers.take(id).is_none() {
            (JobOrExecSession, &["codex_app_thread_read"])
        } else if self.program.has_writer(id) {
            (AnotherCodex, &["codex_app_thread_read"])
        } else {
            (Nobody, &["codex_app_thread_reclaim", "codex_app_thread_read"])
        };
        let call_to = |tool: &&str| NextCall::new(tool, json!({"thread_id": id}));
        Ok(Diagnosis {
            thread_id: id.clone(),
            externally_claimable: holder == Nobody,
            explanation: observed_error.map(|error| holder.explain(error)),
            holder,
            claimed_by: self.claimant().owner_of(&call.services.store, id)?,
            runtime_id: runtime.map(|process| process.id()),
            turn_active,
            pending: turn.as_ref().map(Turn::pending_with_replies).unwrap_or_default(),
            next_calls: next.iter().map(call_to).collect(),
        })
    }

    fn require_idle(&self, id: &ThreadId, interrupt: bool) -> Result<()> {
        let Some(thread) = self.loaded(id) else { return Ok(()) };
        if !interrupt {
            thread.require_unreserved()?;
        }
        let turn = thread.turn.borrow();
        if turn.phase() == Phase::Waiting {
            return Err(Code::RequestsPending
                .error("Codex is waiting for an answer on this thread. Answer or decline it first.")
                .detail("pending", turn.pending_with_replies()));
        }
        if turn.is_working() && !interrupt {
            return Err(Code::TurnActive
                .error(
                    "A turn or a Goal is running. Wait for it, or release the thread with \
                     interrupt_active_turn (--interrupt in codexctl).",
                )
                .repair("codex_app_turn_wait", json!({"thread_id": id})));
        }
        Ok(())
    }
}
