//! Replacing the daemon by another `codexd`, in the same process.
//!
//! Running work needs nothing for that, since it survives even a crash. Queued work needs its
//! callers' environments, which are never on disk: a small relay process holds them meanwhile.

use std::io::{self, BufRead, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use codexd_proto::ids::RequestId;
use codexd_proto::program::complaint;
use rustix::event::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::launcher;
use crate::access::callers::Environments;
use crate::daemon::{Daemon, Successor};
use crate::error::{Context, Error, Result};
use crate::process::helper::Helper;
use crate::process::{Activation, Identity, Process, sweep};

const APPLY_WAIT: Duration = Duration::from_secs(30);

#[derive(Default, Serialize, Deserialize)]
pub struct Handover {
    pub environments: Environments,
    pub request: Option<RequestId>,
    /// A client started the first daemon of this process.
    #[serde(default)]
    pub was_autostarted: bool,
    relay: Option<Identity>,
}

impl Handover {
    /// Reads the hand-over and ends the relay. Call this only while holding the daemon's lock,
    /// since launchers are free to go on once the relay is gone.
    pub async fn receive() -> Self {
        let mut line = String::new();
        let _ = io::stdin().lock().read_line(&mut line);
        let handover: Self = serde_json::from_str(&line).unwrap_or_default();
        if let Some(relay) = &handover.relay {
            if let Ok(Some(process)) = relay.find() {
                process.kill();
            }
            sweep::bury(relay).await;
        }
        handover
    }
}

/// Returns only if this daemon has to go on, and says why.
pub async fn hand_over(
    daemon: &Daemon,
    successor: Successor,
    activation: Option<Activation>,
) -> Error {
    let Err(error) = replace(daemon, successor, activation).await;
    if let Some(socket) = activation {
        socket.survive_exec(false);
    }
    Error::internal(format_args!("codexd was not restarted, and goes on as it was: {error}"))
}

async fn replace(
    daemon: &Daemon,
    Successor { program, request }: Successor,
    activation: Option<Activation>,
) -> Result<std::convert::Infallible> {
    let checked = Helper::output(tokio::process::Command::new(&program).arg("check")).await;
    let checked = checked.context(program.display())?;
    if !checked.status.success() {
        return Err(Error::internal(complaint(&checked.stderr)));
    }
    let services = &daemon.services;
    // The next daemon could finish an apply too, but the user's tree is not to wait for that.
    let _applies = timeout(APPLY_WAIT, daemon.applies.pause()).await;
    let _launches = services.supervisor.pause_launching().await;
    daemon.audit.flush().await;
    let _writes = services.store.pause().await;
    let turn = launcher::lock_out_launchers(&services.home)?;
    let mut relay = Command::new(&program);
    // The relay's copy of the launchers' lock keeps them from starting a second daemon in the gap.
    let relay =
        relay.arg("relay").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(turn).spawn();
    let mut relay = relay.context("starting the relay")?;
    let identity = Process::find(relay.id() as i32).ok().flatten().map(|relay| relay.identity());
    let handover = Handover {
        environments: services.callers.environments(),
        request,
        was_autostarted: daemon.inherited.is_some(),
        relay: identity,
    };
    let sent =
        relay.stdin.take().map(|input| serde_json::to_writer(io::BufWriter::new(input), &handover));
    let error = match (sent, relay.stdout.take()) {
        (Some(Ok(())), Some(output)) => {
            tracing::info!("handing over");
            if let Some(socket) = activation {
                socket.survive_exec(true);
            }
            Command::new(&program).args(["run", "--origin=handover"]).stdin(output).exec()
        }
        _ => io::ErrorKind::BrokenPipe.into(),
    };
    let _ = relay.kill().and_then(|()| relay.wait());
    Err(error).context("running the installed codexd")
}

/// The relay: takes all of its input, passes it on, and stays until the new daemon ends it.
pub fn relay() -> io::Result<()> {
    let mut handover = Vec::new();
    io::stdin().read_to_end(&mut handover)?;
    handover.push(b'\n');
    io::stdout().write_all(&handover)?;
    // The pipe reports an error once nobody is left to read it, should the new daemon die.
    let output = io::stdout();
    poll(&mut [PollFd::new(&output, PollFlags::HUP)], None)?;
    Ok(())
}
