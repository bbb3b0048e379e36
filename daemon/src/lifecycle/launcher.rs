//! `codexd start`: sees to it that a daemon listens, and exits.
//!
//! Because it exits, the daemon is no descendant of the editor that wanted it.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;
use std::time::{Duration, Instant};

use codexd_proto::program::complaint;
use codexd_proto::service::Manager;
use codexd_proto::{Home, socket};
use rustix::process::Signal;

use super::lock::{holder, lock_file};
use super::prepare;
use crate::error::{Context, Error, Result};
use crate::process::{self, Process};
use crate::time::Backoff;

/// How long a daemon may hold its lock without listening, as it does while it starts or stops.
const PATIENCE: Duration = Duration::from_secs(30);

/// How long a service manager may take to start a daemon. After that the launcher starts one
/// itself, which can at least say why it fails.
const SERVICE_PATIENCE: Duration = Duration::from_secs(5);

/// The daemon outlives this client, and so gets nothing else of its environment.
const INHERITED: [&str; 2] = ["HOME", "PATH"];

/// The daemon with the pid to `replace` is killed first. Its work goes on, as after any crash.
pub async fn start(home: &Home, replace: Option<i32>) -> Result<()> {
    prepare(home)?;
    let _turn = lock_out_launchers(home)?;
    let began = Instant::now();
    let mut backoff = Backoff::new(2, 100);
    let mut has_asked = false;
    let replaced = holder(home).filter(|daemon| Some(daemon.pid) == replace);
    let is_still_there = |daemon: &Process| matches!(daemon.identity().find(), Ok(Some(_)));
    if let Some(daemon) = &replaced {
        daemon.kill();
    }
    while replaced.iter().any(is_still_there) || socket::is_deaf(&home.socket()).await {
        if !home.has_daemon() {
            // Where the service manager can't be reached, as in some SSH sessions, a daemon is
            // still needed.
            has_asked = has_asked
                || Manager::installed(home).is_some_and(|manager| manager.start().is_ok());
            if !has_asked || began.elapsed() > SERVICE_PATIENCE {
                return spawn(home);
            }
        } else if let Some(daemon) = holder(home) {
            // The daemon may have lost its socket. This signal has it listen again.
            daemon.signal(Signal::USR1);
        }
        if began.elapsed() > PATIENCE {
            return Err(Error::internal(format_args!(
                "a daemon holds {} and does not listen; see {}",
                home.lock().display(),
                home.log().display()
            )));
        }
        backoff.pause().await;
    }
    Ok(())
}

/// Launchers go one at a time, so that all but the first find a daemon.
pub fn lock_out_launchers(home: &Home) -> Result<File> {
    let turn = lock_file(&home.state.join("launch.lock"))?;
    turn.lock().context("waiting for another launcher")?;
    Ok(turn)
}

fn spawn(home: &Home) -> Result<()> {
    // An editor's stray descriptors would stay open for as long as the daemon lives.
    close_fds::set_fds_cloexec(3, &[]);
    let inherited = INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut command = process::program::installed(home).context("finding the daemon's program")?;
    command.args(["run", "--origin=launcher"]).current_dir("/").env_clear().envs(inherited);
    command
        .envs(home.chosen().map(|path| ("CODEXD_HOME", path)))
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let mut said = Vec::new();
    let daemon = command.spawn().context("starting the daemon")?;
    if let Some(mut errors) = daemon.stderr {
        let _ = errors.read_to_end(&mut said);
    }
    match &*complaint(&said) {
        "" => Ok(()),
        complaint => Err(Error::internal(complaint)),
    }
}
