//! A session as it is stored, and as callers see it. All that changes is in its turn.

use codexd_proto::ids::WorkId;
use codexd_proto::replies::{
    CleanupMethod, Code, Exit, SessionOperation, SessionState, SessionView,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::access::callers::Origin;
use crate::error::{Error, Raise, Result};
use crate::policy::callers::Viewer;
use crate::records::receipts::{self, RESEND_WINDOW, TOMBSTONES};
use crate::store::{Read, Table, Txn};
use crate::turns::{End, Ending, Halt, Phase, TURNS, Turn, events};

pub const SESSIONS: Table<Session> = Table::new("exec_sessions");

#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    pub id: WorkId,
    #[serde(rename = "tether")]
    pub origin: Origin,
    pub operation: SessionOperation,
    pub created_at: Timestamp,
}

impl Session {
    /// Another subject's session is reported as missing.
    pub fn load(store: &impl Read, viewer: Viewer, id: &WorkId) -> Result<(Self, Turn)> {
        let session =
            store.get(SESSIONS, id)?.filter(|session| viewer.sees(&session.origin.subject));
        session.zip(store.get(TURNS, id)?).ok_or_else(|| {
            Code::ExecSessionUnknown
                .error("There is no such session. It may have been released or evicted.")
                .repair("codex_exec_list", json!({}))
        })
    }

    /// The sessions that `viewer` sees, with their turns, oldest first.
    pub fn all_of(store: &impl Read, viewer: Viewer) -> Result<Vec<(Self, Turn)>> {
        let mut sessions = store.all(SESSIONS)?;
        sessions.sort_by_key(|session| session.created_at);
        Ok(sessions
            .iter()
            .filter_map(|session| Self::load(store, viewer, &session.id).ok())
            .collect())
    }

    /// Makes room if need be, by evicting the oldest sessions that have been cleaned up.
    pub fn insert(&self, txn: &Txn, limit: usize) -> Result<()> {
        if was_started(txn, &self.id)? {
            return Err(
                Code::IdempotencyConflict.error("This call has started its session already.")
            );
        }
        let sessions = Self::all_of(txn, Viewer::Subject(&self.origin.subject))?;
        let mut evictable = sessions.iter().filter(|(_, turn)| turn.cleanup.is_some());
        for _ in limit..=sessions.len() {
            let (oldest, _) = evictable.next().ok_or_else(|| {
                let message =
                    format!("All {limit} exec sessions are in use. Wait for one, or cancel one.");
                Code::ExecSessionLimit.error(message).repair("codex_exec_list", json!({}))
            })?;
            oldest.delete(txn)?;
        }
        txn.put(SESSIONS, &self.id, self)
    }

    pub fn delete(&self, txn: &Txn) -> Result<()> {
        receipts::bury(txn, &self.id, "", RESEND_WINDOW)?;
        events::remove(txn, &self.id)?;
        txn.remove(TURNS, &self.id)?;
        txn.remove(SESSIONS, &self.id)
    }

    /// The session as it was when the request to cancel it was stored.
    pub fn cancelling(&self, turn: &Turn) -> SessionView {
        let state = SessionState::CancellationRequested;
        SessionView { state, cleanup_confirmed: false, cleanup_method: None, ..self.view(turn) }
    }

    pub fn view(&self, turn: &Turn) -> SessionView {
        SessionView {
            session_id: self.id.clone(),
            operation: self.operation,
            state: state(turn),
            cancellation_requested: turn.halt.is_some(),
            cleanup_confirmed: turn.cleanup.is_some_and(CleanupMethod::confirms),
            cleanup_method: turn.cleanup,
            upstream_session_id: turn.thread.clone(),
            model: turn.model.clone(),
            created_at: self.created_at,
            updated_at: turn.heard_at,
        }
    }
}

pub fn was_started(store: &impl Read, id: &WorkId) -> Result<bool> {
    Ok(store.get(SESSIONS, id)?.is_some() || store.get(TOMBSTONES, id)?.is_some())
}

fn state(turn: &Turn) -> SessionState {
    match turn.phase() {
        Phase::Running | Phase::Waiting => SessionState::Running,
        Phase::Stopping => SessionState::CancellationRequested,
        Phase::Ended(Ending::Answered) => SessionState::Completed,
        Phase::Ended(Ending::Cancelled) => SessionState::Cancelled,
        Phase::Ended(Ending::Refused | Ending::Failed | Ending::TimedOut) => SessionState::Failed,
    }
}

/// What went wrong with a session that has ended.
pub fn error(turn: &Turn) -> Option<Error> {
    let termination = turn.termination.as_ref()?;
    let has_dropped_a_line = termination.capture.stdout_dropped_bytes > 0;
    let dropped = |so| {
        Code::ExecOutputCaptureLimit
            .error(format_args!("Codex printed a line over `max_line_bytes`, {so}."))
    };
    let stopped = |why| Code::ExecStopped.error(format_args!("The session was stopped: {why}."));
    Some(match (turn.end.as_ref()?, turn.halt, &termination.exit) {
        (End::Failed(_), ..) if has_dropped_a_line && turn.messages.answer.is_none() => {
            dropped("which may have been its answer")
        }
        (End::Completed, ..) if has_dropped_a_line => {
            dropped("so final_message may be an earlier message")
        }
        (End::Completed, ..) | (_, Some(Halt::Cancel), _) => return None,
        (_, Some(Halt::Deadline), _) => stopped("it ran for 24 hours".to_owned()),
        (_, Some(halt), _) => stopped(halt.to_string()),
        (End::Failed(failure), None, _) => {
            Code::ExecNonZeroExit.error(format_args!("Codex failed: {}", failure.message))
        }
        (_, None, Exit::NotStarted(_)) => Code::ExecLaunchFailed.error(termination),
        (_, None, Exit::Code(_) | Exit::Signal(_)) => Code::ExecNonZeroExit.error(termination),
        (_, None, _) => stopped(termination.to_string()),
    })
}
