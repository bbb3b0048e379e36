//! `codex.exec.*`: sessions of `codex exec`.

mod needs;
mod start;

use std::sync::Arc;

use codexd_proto::ids::WorkId;
use codexd_proto::replies::{Aside, Code, EventPage, SessionView};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Call, Entry, Operation, Paging, Risk, Set, entry};
use crate::error::{Error, Raise, Result};
use crate::exec::session::{self, Session};
use crate::turns::{Halt, Turn, events};

pub fn entries() -> Vec<Entry> {
    vec![
        entry::<start::Start>(),
        entry::<start::Resume>(),
        entry::<List>(),
        entry::<Events>(),
        entry::<GetResult>(),
        entry::<Cancel>(),
        entry::<Release>(),
    ]
}

/// The exec sessions that are kept, oldest first.
#[derive(Deserialize, JsonSchema)]
struct List {}

/// A page of an exec session's events. Reading consumes nothing.
#[derive(Deserialize, JsonSchema)]
struct Events {
    session_id: WorkId,
    #[serde(flatten)]
    paging: Paging,
}

/// The final message and exit of an exec session, as often as you like.
#[derive(Deserialize, JsonSchema)]
struct GetResult {
    session_id: WorkId,
    /// How long to wait for the session to end.
    #[serde(default)]
    #[schemars(range(max = 3600))]
    wait_seconds: u64,
}

/// Stop an exec session and all that it started. cleanup_confirmed turns true when nothing is left.
#[derive(Deserialize, JsonSchema)]
struct Cancel {
    session_id: WorkId,
}

/// Forget a finished exec session, its result and its events. Codex's own history stays.
#[derive(Deserialize, JsonSchema)]
struct Release {
    session_id: WorkId,
}

impl Operation for List {
    const NAME: &str = "codex.exec.list";
    const SET: Set = Set::Exec;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let sessions = Session::all_of(&call.services().store.read()?, call.viewer())?;
        let sessions: Vec<_> = sessions.iter().map(|(session, turn)| session.view(turn)).collect();
        Ok(
            json!({"sessions": sessions, "max_sessions": call.services().settings.max_exec_sessions}),
        )
    }
}

impl Operation for Events {
    const NAME: &str = "codex.exec.events";
    const SET: Set = Set::Exec;
    const RISK: Risk = Risk::Inspect;
    type Output = EventPage;

    async fn run(self, call: &Call) -> Result<EventPage> {
        let (id, store) = (&self.session_id, &call.services().store);
        let page = |max| events::page(&store.read()?, id, self.paging.after_cursor, max);
        let has_news = |turn: &Turn| {
            turn.cleanup.is_some() || !page(1).is_ok_and(|page| page.events.is_empty())
        };
        wait_until(call, id, call.seconds_left(self.paging.wait_seconds), has_news).await?;
        page(self.paging.limit())
    }
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    session: SessionView,
    /// What the model has said on its way, beside progress notes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    messages: Vec<Aside>,
    final_message: Option<Arc<str>>,
    termination: Value,
    error: Option<Error>,
    output_capture: Value,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

impl Operation for GetResult {
    const NAME: &str = "codex.exec.result";
    const SET: Set = Set::Exec;
    const RISK: Risk = Risk::Inspect;
    type Output = Report;

    async fn run(self, call: &Call) -> Result<Report> {
        let id = &self.session_id;
        let (session, turn) =
            wait_until(call, id, call.seconds_left(self.wait_seconds), |turn| turn.end.is_some())
                .await?;
        let termination = turn.termination.as_ref().ok_or_else(|| not_finished(id))?;
        let capture = &termination.capture;
        Ok(Report {
            session: session.view(&turn),
            final_message: turn.answer.clone(),
            messages: turn.asides.clone(),
            termination: json!({"exit": termination.exit, "stderr": capture.stderr}),
            error: session::error(&turn),
            warnings: turn.warnings.clone(),
            output_capture: json!({
                "complete": capture.stdout_dropped_bytes + capture.stderr_dropped_bytes == 0,
                "stdout_dropped_bytes": capture.stdout_dropped_bytes,
                "stderr_dropped_bytes": capture.stderr_dropped_bytes,
            }),
        })
    }
}

impl Operation for Cancel {
    const NAME: &str = "codex.exec.cancel";
    const SET: Set = Set::Exec;
    const RISK: Risk = Risk::Destructive;
    type Output = SessionView;

    async fn run(self, call: &Call) -> Result<SessionView> {
        let id = &self.session_id;
        let (session, before) = load(call, id)?;
        halt(call, id, &before);
        let (_, turn) =
            wait_until(call, id, 30, |turn| turn.halt.is_some() || turn.end.is_some()).await?;
        // Cancelling twice is no error: the first reply may have been lost.
        if turn.halt.is_none() && turn.end.is_some() {
            return Err(Code::ExecAlreadyFinished
                .error("The session has already finished.")
                .repair("codex_exec_result", json!({"session_id": id})));
        }
        // The reply is the state that this call brought about, however soon the next one follows.
        Ok(if before.end.is_none() { session.cancelling(&turn) } else { session.view(&turn) })
    }
}

impl Operation for Release {
    const NAME: &str = "codex.exec.release";
    const SET: Set = Set::Exec;
    const RISK: Risk = Risk::Destructive;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let id = &self.session_id;
        if let Some(reply) = call.receipt().find(&call.services().store)? {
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
        let reply = json!({"session_id": id, "released": true});
        call.transact(move |txn| session.delete(txn).map(|()| reply)).await
    }
}

fn load(call: &Call, id: &WorkId) -> Result<(Session, Turn)> {
    Session::load(&call.services().store.read()?, call.viewer(), id)
}

/// The session as it is when `done` holds for it, or `seconds` from now.
async fn wait_until(
    call: &Call,
    id: &WorkId,
    seconds: u64,
    done: impl Fn(&Turn) -> bool,
) -> Result<(Session, Turn)> {
    let found = load(call, id)?;
    let Some(mut turn) = call.services().supervisor.turn(id)?.filter(|_| seconds > 0) else {
        return Ok(found);
    };
    let wait = turn.wait_for(|turn| {
        call.report(&turn.activity);
        done(turn)
    });
    call.allow(seconds, async { wait.await.is_ok() }).await;
    load(call, id)
}

fn halt(call: &Call, id: &WorkId, turn: &Turn) {
    call.services()
        .supervisor
        .process(&turn.process)
        .inspect(|process| process.halt(id, Halt::Cancel));
}

fn not_finished(id: &WorkId) -> Error {
    Code::ExecNotFinished
        .error("The session has not finished. Wait for its result, or cancel it.")
        .repair("codex_exec_result", json!({"session_id": id, "wait_seconds": 50}))
}
