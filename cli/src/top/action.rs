//! What a person can do to a row of `top`.

use std::fmt;

use codexd_proto::ids::{ApprovalId, ThreadId, WorkId};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::daemon::Daemon;

#[derive(Clone)]
pub enum Action {
    Approve(ApprovalId),
    Deny(ApprovalId),
    CancelJob(WorkId),
    CancelSession(WorkId),
    /// Stops the thread's turn, and lets go of the thread.
    ReleaseThread(ThreadId),
}

impl Action {
    /// Returns a notice of how the action went.
    pub async fn perform(self, daemon: &Daemon) -> String {
        let (operation, arguments) = self.call();
        match daemon.call::<IgnoredAny>(operation, arguments).await {
            Ok(_) => format!("{self}: done."),
            Err(failure) => failure.to_string(),
        }
    }

    /// The operation and its arguments.
    fn call(&self) -> (&'static str, Value) {
        match self {
            Self::Approve(id) => {
                ("codexd.approval.decide", json!({"approval_id": id, "accept": true}))
            }
            Self::Deny(id) => {
                ("codexd.approval.decide", json!({"approval_id": id, "accept": false}))
            }
            Self::CancelJob(id) => ("codex_job_cancel", json!({"job_id": id})),
            Self::CancelSession(id) => ("codex.exec.cancel", json!({"session_id": id})),
            Self::ReleaseThread(id) => (
                "codex.app.thread.release",
                json!({"thread_id": id, "interrupt_active_turn": true}),
            ),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Approve(id) => write!(f, "Approve {id}"),
            Self::Deny(id) => write!(f, "Deny {id}"),
            Self::CancelJob(id) | Self::CancelSession(id) => write!(f, "Cancel {id}"),
            Self::ReleaseThread(id) => write!(f, "Cancel {id}"),
        }
    }
}
