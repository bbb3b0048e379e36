//! `status`.

use std::io;
use std::process::ExitCode;

use codexd_proto::CLEANUP_PENDING;
use codexd_proto::replies::{
    Overview, PendingCleanup, ProcessView, RunningSession, RuntimeView, ThreadView,
};

use crate::daemon::Daemon;
use crate::failure::Result;
use crate::print::{self, age, name, or_dash};
use crate::reply::Reply;
use crate::{disk, jobs};

pub const OUTDATED: &str =
    "The daemon is older than this codexctl. Run `codexctl restart`. Work goes on.";

pub async fn show(daemon: &Daemon, json: bool) -> Result<ExitCode> {
    let status = daemon.status().await?;
    if !json {
        overview(&status.body)?;
    }
    conclude(&status, &status.body.cleanup_pending, json)
}

/// Shows pending cleanup, or the whole reply as JSON, and gives the exit status that says so.
pub fn conclude<T>(reply: &Reply<T>, cases: &[PendingCleanup], json: bool) -> Result<ExitCode> {
    print::reply(reply, json, |_| cases.iter().try_for_each(pending))?;
    Ok(if cases.is_empty() { ExitCode::SUCCESS } else { CLEANUP_PENDING.into() })
}

/// Whether the daemon is from before the present form of its status.
pub fn is_outdated(status: &Overview) -> bool {
    status.daemon.program.is_none()
}

fn overview(status: &Overview) -> io::Result<()> {
    print::line(&format!(
        "codexd {}, pid {}, up {}{}\njobs: {} running, {} queued",
        status.daemon.version,
        status.daemon.pid,
        age(status.daemon.started_at),
        if status.daemon.stopping { ", stopping" } else { "" },
        status.queue.running,
        status.queue.queued,
    ))?;
    if is_outdated(status) {
        print::line(OUTDATED)?;
    } else if let Some(usage) = &status.disk {
        print::line(&format!("disk: {}", disk::describe(usage)))?;
    }
    for record in &status.damaged_records {
        print::line(&format!("damaged: {record} (see `codexctl doctor`)"))?;
    }
    section(&status.runtimes, runtime_table)?;
    section(&status.jobs, jobs::table)?;
    section(&status.threads, thread_table)?;
    section(&status.exec_sessions, session_table)
}

/// Prints a table after an empty line, unless the table has no rows.
fn section<T>(rows: &[T], table: fn(&[T]) -> io::Result<()>) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    print::line("")?;
    table(rows)
}

fn runtime_table(runtimes: &[RuntimeView]) -> io::Result<()> {
    let row = |runtime: &RuntimeView| {
        [
            runtime.id.to_string(),
            name(runtime.state),
            age(runtime.started_at),
            runtime.threads.len().to_string(),
            or_dash(runtime.codex_version.as_ref()),
            runtime.codex_home.display().to_string(),
        ]
    };
    print::table(["RUNTIME", "STATE", "AGE", "THREADS", "CODEX", "HOME"], runtimes.iter().map(row))
}

fn thread_table(threads: &[ThreadView]) -> io::Result<()> {
    let row = |thread: &ThreadView| {
        [
            thread.thread_id.to_string(),
            name(thread.state),
            age(thread.loaded_at),
            thread.cwd.display().to_string(),
        ]
    };
    print::table(["THREAD", "STATE", "AGE", "WORKSPACE"], threads.iter().map(row))
}

fn session_table(sessions: &[RunningSession]) -> io::Result<()> {
    let row = |RunningSession { session, .. }: &RunningSession| {
        [
            session.session_id.to_string(),
            name(session.state),
            age(session.created_at),
            or_dash(session.upstream_session_id.as_ref()),
        ]
    };
    print::table(["EXEC SESSION", "STATE", "AGE", "THREAD"], sessions.iter().map(row))
}

fn pending(case: &PendingCleanup) -> io::Result<()> {
    let closed: String =
        case.workspaces.iter().map(|path| format!("; {} is closed", path.display())).collect();
    print::line(&format!(
        "\nCleanup pending for {} (method: {}){closed}",
        age(case.since),
        name(case.method)
    ))?;
    let row = |process: &ProcessView| {
        [process.pid.to_string(), print::span(process.age_seconds), process.command.clone()]
    };
    print::table(["PID", "AGE", "COMMAND"], case.processes.iter().map(row))
}
