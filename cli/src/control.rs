//! `stop`, `restart` and `cleanup`.

use std::process::ExitCode;

use codexd_proto::{client, socket};
use serde_json::{Value, json};
use tokio::io::{copy, sink};

use crate::print::{self, text};
use crate::{Daemon, Result, status};

pub async fn stop(daemon: &Daemon, json: bool) -> Result<ExitCode> {
    status::conclude(&stop_quietly(daemon).await?, json)
}

/// Returns when the daemon has exited.
pub async fn stop_quietly(daemon: &Daemon) -> Result<Value> {
    if !daemon.home.has_daemon() {
        return Err(client::Error::NotRunning.into());
    }
    // A connection that says nothing is closed only by the daemon's exit.
    let mut witness =
        socket::connect(&daemon.home.socket()).await.map_err(|_| client::Error::NotRunning)?;
    let reply = daemon.call("codexd.stop", json!({})).await?;
    let _ = copy(&mut witness, &mut sink()).await;
    Ok(reply)
}

pub async fn restart(daemon: &Daemon, json: bool) -> Result<()> {
    let reply = daemon.call("codexd.restart", json!({})).await?;
    let running = format!("codexd {} is running, pid {}", text(&reply["version"]), reply["pid"]);
    print::reply(&reply, json, |_| print::line(&running))
}

pub async fn cleanup(daemon: &Daemon, forget: bool, json: bool) -> Result<ExitCode> {
    let reply = daemon.call("codexd.cleanup", json!({"forget": forget})).await?;
    if !json && print::items(&reply["cleanup_pending"]).is_empty() {
        print::line("No cleanup is pending.")?;
    }
    status::conclude(&reply, json)
}
