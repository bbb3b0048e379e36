//! `stop`, `restart` and `cleanup`.

use std::process::ExitCode;

use codexd_proto::client::{self, IfAbsent};
use codexd_proto::socket;
use serde_json::{Value, json};
use tokio::io::{copy, sink};

use crate::print;
use crate::untyped::text;
use crate::{Daemon, Failure, Result, status};

pub async fn stop(daemon: &Daemon, json: bool) -> Result<ExitCode> {
    let stopped = match daemon.unless_frozen(stop_quietly(daemon)).await {
        Err(Failure::Frozen(_)) => {
            // Only a daemon can end the work, and confirm that.
            replace_frozen(daemon).await?;
            let fresh = Daemon::new(IfAbsent::Fail)?;
            fresh.unless_frozen(stop_quietly(&fresh)).await
        }
        stopped => stopped,
    };
    status::conclude(&stopped?, json)
}

async fn replace_frozen(daemon: &Daemon) -> Result<()> {
    let pid = daemon.home.daemon_pid().ok_or(Failure::Frozen(None))?;
    print::note(&format!("codexd (pid {pid}) does not answer, and is killed."));
    Ok(client::start_daemon(Some(pid)).await?)
}

/// Returns when the daemon has exited.
pub async fn stop_quietly(daemon: &Daemon) -> Result<Value> {
    if !daemon.home.has_daemon() {
        return Err(client::Error::NotRunning.into());
    }
    // A connection that says nothing is closed only by the daemon's exit.
    let mut witness =
        socket::connect(&daemon.home.socket()).await.map_err(|_| client::Error::NotRunning)?;
    let reply = daemon.call_json("codexd.stop", json!({})).await?;
    let _ = copy(&mut witness, &mut sink()).await;
    Ok(reply)
}

pub async fn restart(daemon: &Daemon, json: bool) -> Result<()> {
    if daemon.is_frozen().await {
        replace_frozen(daemon).await?;
    }
    let mut reply = daemon.call_json("codexd.restart", json!({})).await?;
    // It has handed over to the program at its own path, which is not the one beside us.
    if status::is_outdated(&daemon.status_json().await?) {
        client::start_daemon(daemon.home.daemon_pid()).await?;
        let now = daemon.status_json().await?;
        if status::is_outdated(&now) {
            print::note("The service starts an older codexd. Run `codexctl service install`.");
        }
        for member in ["version", "pid"] {
            reply[member] = now["daemon"][member].clone();
        }
    }
    let running = format!("codexd {} is running, pid {}", text(&reply["version"]), reply["pid"]);
    crate::by_name::reply(&reply, json, |_| print::line(&running))
}

pub async fn cleanup(daemon: &Daemon, forget: bool, json: bool) -> Result<ExitCode> {
    let reply =
        daemon.unless_frozen(daemon.call_json("codexd.cleanup", json!({"forget": forget}))).await?;
    if !json && crate::untyped::items(&reply["cleanup_pending"]).is_empty() {
        print::line("No cleanup is pending.")?;
    }
    status::conclude(&reply, json)
}
