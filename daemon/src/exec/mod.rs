//! Exec sessions: one `codex exec` each, under a keeper of its own.

pub mod session;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::watch;
use tokio::time::timeout;

use self::session::{Operation, SESSIONS, Session};
use crate::codex::exec::Options;
use crate::codex::supervisor::Role;
use crate::codex::turn::{self, Turn};
use crate::codex::{Environment, Program};
use crate::error::{Code, Error, Result};
use crate::ids::{ProcessId, ThreadId, WorkId};
use crate::settings::MAX_DEADLINE;
use crate::store::Read;
use crate::store::claims::Claimant;
use crate::store::receipts::TOMBSTONES;
use crate::time;
use crate::work::callers::Tether;
use crate::work::{Core, Writer};

/// How long a resume waits for a thread whose last work is just being cleaned up.
const WRITER_WAIT: Duration = Duration::from_secs(2);

pub struct Start {
    pub id: WorkId,
    pub tether: Tether,
    pub environment: Arc<Environment>,
    pub workspace: PathBuf,
    pub cwd: PathBuf,
    pub resume: Option<ThreadId>,
    pub input: String,
    pub model: Option<String>,
    pub options: Options,
}

/// Takes up the sessions that an earlier daemon left running.
pub fn recover(core: &Arc<Core>) -> Result<()> {
    for session in core.store.read()?.all(SESSIONS)? {
        if let Ok(Some(turn)) = core.supervisor.turn(&session.id)
            && turn.borrow().cleanup.is_none()
        {
            let writer = turn.borrow().thread.as_ref().and_then(|thread| core.writers.take(thread));
            core.activity.spawn(watch_over(core.clone(), session, turn, writer));
        }
    }
    Ok(())
}

/// Returns once the session is on disk. Starting the same id again does nothing.
pub async fn start(core: &Arc<Core>, start: Start) -> Result<()> {
    let Start { id, tether, cwd, resume, model, .. } = start;
    if core.store.get(SESSIONS, &id)?.is_some() || core.store.get(TOMBSTONES, &id)?.is_some() {
        return Ok(());
    }
    core.check_prompt(&start.input)?;
    let program = Program::locate(&core.settings, &start.environment, &start.workspace)
        .map_err(|error| Code::ExecLaunchFailed.error(&error).detail("cause", error.code))?;
    core.supervisor.cleanup.admit(&cwd, resume.as_ref())?;
    let claimant =
        Claimant { subject: tether.subject.clone(), codex_home: program.codex_home.clone() };
    let writer = match &resume {
        Some(thread) => Some(take_thread(core, &program, &claimant, thread).await?),
        None => None,
    };
    let arguments = start.options.arguments(&cwd, model.as_deref(), resume.as_ref());
    let launch = program.launch(&arguments, &cwd, start.input);
    let process = ProcessId::random();
    let mut turn = Turn::new(process.clone(), claimant.clone(), cwd);
    (turn.thread, turn.model) = (resume.clone(), model);
    let operation = if resume.is_some() { Operation::Resume } else { Operation::Start };
    let session = Session { id: id.clone(), tether, operation, created_at: time::now() };
    let (record, owner, limit) =
        (session.clone(), claimant.clone(), core.settings.max_exec_sessions.get());
    let turns = vec![(id.clone(), turn)];
    let launched =
        core.supervisor.launch(process, Role::Exec, claimant, launch, turns, move |txn| {
            resume.map_or(Ok(()), |thread| owner.claim(txn, &thread))?;
            record.insert(txn, limit)
        });
    launched.await?;
    if let Some(turn) = core.supervisor.turn(&id)? {
        core.activity.spawn(watch_over(core.clone(), session, turn, writer));
    }
    Ok(())
}

/// Makes sure that the thread exists, and is free. `codex exec` would take a name that it doesn't
/// know for a wish to start a new thread.
async fn take_thread(
    core: &Core,
    program: &Program,
    claimant: &Claimant,
    thread: &ThreadId,
) -> Result<Writer> {
    let unknown = || {
        let advice = "Pass the upstream_session_id of an earlier session, or a job's session_id.";
        Code::ExecResumeTargetNotFound.error(format_args!("Codex has no such thread. {advice}"))
    };
    // One spelling only, or a thread could be claimed once under each.
    uuid::Uuid::try_parse(thread.as_ref())
        .ok()
        .filter(|id| id.to_string() == thread.0)
        .ok_or_else(unknown)?;
    claimant.owns(&core.store, thread)?;
    let writer = timeout(WRITER_WAIT, core.writers.acquire(thread)).await.map_err(|_| {
        Code::ThreadBusy.error("Other work is writing that thread. Wait for it, or cancel it.")
    })?;
    let runtime = core.pool.lease(&claimant.subject, program).await?;
    let read = runtime.process.request("thread/read", json!({"threadId": thread})).await;
    read.map_err(|error: Error| if error.is_rejection() { unknown() } else { error })?;
    Ok(writer)
}

/// Holds the session's thread, and stops the session at its limits, until it is cleaned up.
async fn watch_over(
    core: Arc<Core>,
    session: Session,
    mut turn: watch::Receiver<Turn>,
    writer: Option<Writer>,
) {
    let process = core.supervisor.process(&turn.borrow().process);
    let limits = async {
        let halt = core.limit(&session.tether, Some(session.created_at + MAX_DEADLINE)).await;
        process.inspect(|process| process.halt(&session.id, halt));
        std::future::pending().await
    };
    let life = async {
        let thread = turn
            .wait_for(|turn| turn.thread.is_some())
            .await
            .ok()
            .and_then(|turn| turn.thread.clone());
        let _writer = writer.or_else(|| core.writers.take(&thread?));
        turn::cleaned(&mut turn).await;
    };
    tokio::select! {
        () = limits => {}
        () = life => {}
    }
}
