//! Reading, cancelling and releasing an exec session.

use std::sync::Arc;

use codexd_proto::ids::WorkId;
use codexd_proto::replies::{Aside, Code, ErrorBody, EventPage, Exit, SessionView};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::session::{self, Session};
use crate::calls::Call;
use crate::calls::tasks::Awaited;
use crate::error::{Error, Raise, Result};
use crate::turns::termination::Termination;
use crate::turns::{Halt, Phase, Turn, events};

#[derive(Serialize, JsonSchema)]
pub struct SessionResult {
    #[serde(flatten)]
    session: SessionView,
    /// What the model has said during its turn, beside progress notes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    messages: Vec<Aside>,
    final_message: Option<Arc<str>>,
    termination: SessionExit,
    error: Option<ErrorBody>,
    output_capture: OutputCapture,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct SessionExit {
    exit: Exit,
    stderr: String,
}

#[derive(Serialize, JsonSchema)]
struct OutputCapture {
    complete: bool,
    stdout_dropped_bytes: u64,
    stderr_dropped_bytes: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReleasedSession {
    session_id: WorkId,
    released: bool,
}

/// The sessions that the caller may see, oldest first.
pub fn list(call: &Call) -> Result<Vec<SessionView>> {
    let sessions = Session::all_of(&call.services.store.read()?, call.viewer())?;
    Ok(sessions.iter().map(|(session, turn)| session.view(turn)).collect())
}

/// The session that the call has started. If the call was cancelled, this cancels the session.
pub async fn started(call: &Call) -> Result<SessionView> {
    let (session, turn) = load(call, &call.work_id())?;
    if call.cancelled.is_cancelled() {
        call.services.supervisor.halt_launched(&session.id, Halt::Cancel).await;
    }
    Ok(session.view(&turn))
}

/// Waits for up to `seconds` for a first event.
pub async fn read_events(
    call: &Call,
    id: &WorkId,
    after: u64,
    most: usize,
    seconds: u64,
) -> Result<EventPage> {
    let page = |most| events::page(&call.services.store.read()?, id, after, most);
    let has_news =
        |turn: &Turn| turn.cleanup.is_some() || !page(1).is_ok_and(|page| page.events.is_empty());
    wait_until(call, id, call.seconds_left(seconds), has_news).await?;
    page(most)
}

/// Waits for up to `seconds` for the session to end.
pub async fn result(call: &Call, id: &WorkId, seconds: u64) -> Result<SessionResult> {
    let (session, turn) =
        wait_until(call, id, call.seconds_left(call.inline(seconds)), |turn| turn.end.is_some())
            .await?;
    if turn.end.is_none() {
        call.defer(seconds, Awaited::Session(id.clone()));
    }
    let Termination { exit, capture } = turn.termination.clone().ok_or_else(|| not_finished(id))?;
    Ok(SessionResult {
        session: session.view(&turn),
        error: session::error(&turn).map(ErrorBody::from),
        messages: turn.messages.asides,
        final_message: turn.messages.answer,
        termination: SessionExit { exit, stderr: capture.stderr },
        output_capture: OutputCapture {
            complete: capture.stdout_dropped_bytes + capture.stderr_dropped_bytes == 0,
            stdout_dropped_bytes: capture.stdout_dropped_bytes,
            stderr_dropped_bytes: capture.stderr_dropped_bytes,
        },
        warnings: turn.warnings,
    })
}

pub async fn cancel(call: &Call, id: &WorkId) -> Result<SessionView> {
    let (session, before) = load(call, id)?;
    call.services.supervisor.halt_launched(id, Halt::Cancel).await;
    let (_, turn) = wait_until(call, id, 30, |turn| turn.phase() != Phase::Running).await?;
    // Cancelling twice is no error: the first reply may have been lost.
    if turn.halt.is_none() && turn.end.is_some() {
        return Err(Code::ExecAlreadyFinished
            .error("The session has already finished.")
            .repair("codex_exec_result", json!({"session_id": id})));
    }
    // The reply is the state that this call brought about, however soon the next one follows.
    Ok(if before.end.is_none() { session.cancelling(&turn) } else { session.view(&turn) })
}

pub async fn release(call: &Call, id: &WorkId) -> Result<ReleasedSession> {
    if let Some(reply) = call.earlier_reply()? {
        return Ok(reply);
    }
    let (session, turn) =
        wait_until(call, id, 1, |turn| turn.end.is_none() || turn.cleanup.is_some()).await?;
    if turn.end.is_none() {
        return Err(not_finished(id));
    }
    if turn.cleanup.is_none() {
        return Err(Code::ExecCleanupUnconfirmed.error(
            "Some of the session's processes have not ended yet. `codexctl status` lists them.",
        ));
    }
    let reply = ReleasedSession { session_id: id.clone(), released: true };
    call.transact(move |txn| session.delete(txn).map(|()| reply)).await
}

pub fn load(call: &Call, id: &WorkId) -> Result<(Session, Turn)> {
    Session::load(&call.services.store.read()?, call.viewer(), id)
}

/// The session as it is when `done` holds for it, or `seconds` from now.
async fn wait_until(
    call: &Call,
    id: &WorkId,
    seconds: u64,
    done: impl Fn(&Turn) -> bool,
) -> Result<(Session, Turn)> {
    let found = load(call, id)?;
    let Some(mut turn) = call.services.supervisor.turn(id)?.filter(|_| seconds > 0) else {
        return Ok(found);
    };
    let wait = turn.wait_for(|turn| {
        call.report(&turn.activity);
        done(turn)
    });
    call.allow(seconds, async { wait.await.is_ok() }).await;
    load(call, id)
}

fn not_finished(id: &WorkId) -> Error {
    Code::ExecNotFinished
        .error("The session has not finished. Wait for its result, or cancel it.")
        .repair("codex_exec_result", json!({"session_id": id, "wait_seconds": 50}))
}
