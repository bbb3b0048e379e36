//! `stop`, `restart` and `cleanup`.

use std::process::ExitCode;

use codexd_proto::client::{self, IfAbsent};
use codexd_proto::replies::{CleanupList, Restarted};
use codexd_proto::socket;
use serde_json::json;
use tokio::io::{copy, sink};

use crate::daemon::Daemon;
use crate::failure::{Failure, Result};
use crate::reply::Reply;
use crate::{print, status};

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
    let stopped = stopped?;
    status::conclude(&stopped, &stopped.body.cleanup_pending, json)
}

async fn replace_frozen(daemon: &Daemon) -> Result<()> {
    let pid = daemon.home.daemon_pid().ok_or(Failure::Frozen(None))?;
    print::note(&format!("codexd (pid {pid}) does not answer, and is killed."));
    Ok(client::start_daemon(Some(pid)).await?)
}

/// Returns when the daemon has exited.
pub async fn stop_quietly(daemon: &Daemon) -> Result<Reply<CleanupList>> {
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
    if daemon.is_frozen().await {
        replace_frozen(daemon).await?;
    }
    let mut restarted = daemon.call::<Restarted>("codexd.restart", json!({})).await?;
    // An older daemon hands over to the program at its own path, not to the one beside codexctl.
    if runs_older_daemon(daemon).await? {
        client::start_daemon(daemon.home.daemon_pid()).await?;
        let now = daemon.status().await?.body;
        if status::is_outdated(&now) {
            print::note("The service starts an older codexd. Run `codexctl service install`.");
        }
        let running = Restarted { pid: now.daemon.pid, version: now.daemon.version };
        restarted.amend_json(&running)?;
        restarted.body = running;
    }
    print::reply(&restarted, json, |Restarted { pid, version }| {
        print::line(&format!("codexd {version} is running, pid {pid}"))
    })
}

/// A status that can't be decoded counts as an older daemon's, so that `restart` still works.
async fn runs_older_daemon(daemon: &Daemon) -> Result<bool> {
    match daemon.status().await {
        Ok(status) => Ok(status::is_outdated(&status.body)),
        Err(Failure::Undecodable(_)) => Ok(true),
        Err(failure) => Err(failure),
    }
}

pub async fn cleanup(daemon: &Daemon, forget: bool, json: bool) -> Result<ExitCode> {
    let call = daemon.call::<CleanupList>("codexd.cleanup", json!({"forget": forget}));
    let reply = daemon.unless_frozen(call).await?;
    let cases = &reply.body.cleanup_pending;
    if !json && cases.is_empty() {
        print::line("No cleanup is pending.")?;
    }
    status::conclude(&reply, cases, json)
}
