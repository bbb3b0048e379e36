//! `status`.

use std::io;
use std::process::ExitCode;

use codexd_proto::CLEANUP_PENDING;
use serde_json::Value;

use crate::by_name::age;
use crate::print;
use crate::untyped::{items, text};
use crate::{Daemon, Result, disk};

pub const OUTDATED: &str =
    "The daemon is older than this codexctl. Run `codexctl restart`. Work goes on.";

pub async fn show(daemon: &Daemon, json: bool) -> Result<ExitCode> {
    let status = daemon.status_json().await?;
    if !json {
        overview(&status)?;
    }
    conclude(&status, json)
}

/// Shows pending cleanup, or the whole reply as JSON, and gives the exit status that says so.
pub fn conclude(reply: &Value, json: bool) -> Result<ExitCode> {
    let cases = items(&reply["cleanup_pending"]);
    crate::by_name::reply(reply, json, |_| cases.iter().try_for_each(pending))?;
    Ok(if cases.is_empty() { ExitCode::SUCCESS } else { CLEANUP_PENDING.into() })
}

fn overview(status: &Value) -> io::Result<()> {
    let (daemon, queue) = (&status["daemon"], &status["queue"]);
    print::line(&format!(
        "codexd {}, pid {}, up {}{}\njobs: {} running, {} queued",
        text(&daemon["version"]),
        daemon["pid"],
        age(&daemon["started_at"]),
        if daemon["stopping"] == true { ", stopping" } else { "" },
        queue["running"],
        queue["queued"],
    ))?;
    match is_outdated(status) {
        true => print::line(OUTDATED)?,
        false => print::line(&format!("disk: {}", disk::describe(&status["disk"])))?,
    }
    for record in items(&status["damaged_records"]) {
        print::line(&format!("damaged: {} (see `codexctl doctor`)", text(record)))?;
    }
    section(&status["runtimes"], |runtimes| {
        let row = |runtime: &Value| {
            let [id, state, version, home] =
                ["id", "state", "codex_version", "codex_home"].map(|name| text(&runtime[name]));
            [
                id,
                state,
                age(&runtime["started_at"]),
                items(&runtime["threads"]).len().to_string(),
                version,
                home,
            ]
        };
        print::table(
            ["RUNTIME", "STATE", "AGE", "THREADS", "CODEX", "HOME"],
            runtimes.iter().map(row),
        )
    })?;
    section(&status["jobs"], crate::by_name::job_table)?;
    section(&status["threads"], |threads| {
        let row = |thread: &Value| {
            [
                text(&thread["thread_id"]),
                text(&thread["state"]),
                age(&thread["loaded_at"]),
                text(&thread["cwd"]),
            ]
        };
        print::table(["THREAD", "STATE", "AGE", "WORKSPACE"], threads.iter().map(row))
    })?;
    section(&status["exec_sessions"], |sessions| {
        let row = |session: &Value| {
            let [id, state, thread] =
                ["session_id", "state", "upstream_session_id"].map(|name| text(&session[name]));
            [id, state, age(&session["created_at"]), thread]
        };
        print::table(["EXEC SESSION", "STATE", "AGE", "THREAD"], sessions.iter().map(row))
    })
}

fn section(rows: &Value, show: impl Fn(&[Value]) -> io::Result<()>) -> io::Result<()> {
    if items(rows).is_empty() { Ok(()) } else { print::line("").and_then(|()| show(items(rows))) }
}

fn pending(case: &Value) -> io::Result<()> {
    let closed: String = items(&case["workspaces"])
        .iter()
        .map(|path| format!("; {} is closed", text(path)))
        .collect();
    print::line(&format!(
        "\nCleanup pending for {} (method: {}){closed}",
        age(&case["since"]),
        text(&case["method"])
    ))?;
    let row = |process: &Value| {
        let age = print::span(process["age_seconds"].as_u64().unwrap_or(0));
        [text(&process["pid"]), age, text(&process["command"])]
    };
    print::table(["PID", "AGE", "COMMAND"], items(&case["processes"]).iter().map(row))
}

/// Whether the daemon is from before the present form of its status.
pub fn is_outdated(status: &Value) -> bool {
    status["daemon"]["program"].is_null()
}
