//! The daemon as a process: its start, its signals and its end.

pub mod handover;
pub mod launcher;
mod lock;
mod logs;
pub mod salvage;

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::pin::pin;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use codexd_proto::conditions::Conditions;
use codexd_proto::replies::Code;
use codexd_proto::{CLEANUP_PENDING, Home, socket};
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use self::handover::Handover;
use crate::daemon::{Beginning, Daemon, Successor};
use crate::error::{Context, Error, Raise, Result};
use crate::process::{self, Activation, Process, Removals, conditions, helper, peer};
use crate::reports::outstanding;
use crate::settings::Settings;
use crate::supervisor::Handle;
use crate::transport;

/// How long a stop waits for work to end by itself, before it stops the processes under it.
const WORK_GRACE: Duration = Duration::from_secs(6);
/// How long a stop waits for those processes, on top of `stop_grace`.
const CLEANUP_GRACE: Duration = Duration::from_secs(4);

const STORE_GONE: &str = "the store has gone";

/// How the daemon came to be started.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum StartedBy {
    /// By a person or a service manager.
    Foreground,
    /// By `codexd start`, which waits for standard error to close.
    Launcher,
    /// By the daemon before it, whose hand-over is on standard input.
    Handover,
}

pub async fn run(home: Home, started_by: StartedBy) -> Result<ExitCode> {
    // Signal handlers come first: until its handler is set, a signal would end the daemon in
    // disorder.
    let listen_for = |kind| signal(kind).context("handling signals");
    let mut hangup = listen_for(SignalKind::hangup())?;
    let mut terminate = listen_for(SignalKind::terminate())?;
    let mut interrupt = listen_for(SignalKind::interrupt())?;
    let reminders = listen_for(SignalKind::user_defined1())?;
    let deaths = listen_for(SignalKind::child())?;
    // A write past a limit of file size then fails with its cause, and does not kill.
    let _oversized = listen_for(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    if started_by == StartedBy::Launcher {
        rustix::process::setsid().context("leaving the client's session")?;
        conditions::shed_inherited();
    }
    conditions::prepare_daemon();
    prepare(&home)?;
    let activation = Activation::find().context("taking systemd's socket")?;
    let lock = lock::become_the_only_one(&home).await?;
    // The signature tells launchers which process is the daemon. On a full disk they do without it.
    let _ = lock::sign(&lock);
    let handover = if started_by == StartedBy::Handover {
        Handover::receive().await
    } else {
        Handover::default()
    };
    let settings = Settings::load(&home.settings)?;
    logs::init(&home);
    process::adopt_orphans().context("becoming a subreaper")?;
    let _ = fs::remove_file(home.outstanding());
    let _ = fs::remove_file(home.spare_program());
    let (restarts, mut restart_requests) = mpsc::unbounded_channel();
    let is_autostarted = started_by == StartedBy::Launcher || handover.was_autostarted;
    let beginning = Beginning {
        environments: handover.environments,
        restarted_by: handover.request,
        inherited: is_autostarted.then(Conditions::current),
    };
    let daemon = Daemon::recover(home.clone(), settings, beginning, restarts).await?;
    let mut store_gone = pin!(store_gone(&home));
    // Reaping starts only now that the keepers are known, so that no dead keeper is reaped as an
    // orphan.
    tokio::spawn(helper::reap_orphans(deaths));
    let listener = activation.map_or_else(|| socket::listen(&home.socket()), Activation::listener);
    let listener = listener.context(home.socket().display())?;
    tokio::spawn(transport::serve(daemon.clone(), listener));
    tokio::spawn(listen_again(daemon.clone(), reminders));
    tokio::spawn(shrink_after_work(daemon.services.store.commits()));
    tracing::info!(pid = std::process::id(), version = env!("CARGO_PKG_VERSION"), "started");
    sd_notify::notify(&[NotifyState::Ready]).context("telling systemd")?;
    if started_by == StartedBy::Launcher {
        logs::detach_stderr()?;
    }

    let services = &daemon.services;
    let idle_exit = services.settings.idle_exit;
    let cause = loop {
        let (successor, reply) = tokio::select! {
            _ = terminate.recv() => break "TERM",
            _ = interrupt.recv() => break "INT",
            () = services.stopping.cancelled() => break "codexctl",
            () = services.driver.idle_for(idle_exit), if !idle_exit.is_zero() => break "idle",
            () = &mut store_gone => break STORE_GONE,
            _ = hangup.recv() => {
                (Successor { program: process::program::path().to_owned(), request: None }, None)
            }
            Some((successor, reply)) = restart_requests.recv() => (successor, Some(reply)),
        };
        let error = handover::hand_over(&daemon, successor, activation).await;
        tracing::error!("{error}");
        if let Some(reply) = reply {
            let _ = reply.send(error);
        }
    };
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    tracing::info!(cause, "stopping");
    drop(restart_requests);
    let clean = stop(&daemon).await;
    // In a new state directory, the socket would be a new daemon's.
    if activation.is_none() && cause != STORE_GONE {
        let _ = fs::remove_file(home.socket());
    }
    daemon.stopped.cancel();
    daemon.replies.close();
    let _ = timeout(Duration::from_secs(1), daemon.replies.wait()).await;
    daemon.audit.flush().await;
    std::mem::forget(services.store.pause().await);
    if cause != STORE_GONE
        && let Err(error) = outstanding::leave_note(services)
    {
        tracing::warn!("{error}");
    }
    tracing::info!(clean, "stopped");
    Ok(if clean { ExitCode::SUCCESS } else { CLEANUP_PENDING.into() })
}

/// Ends all work, and returns whether every process is confirmed gone.
async fn stop(daemon: &Daemon) -> bool {
    let services = &daemon.services;
    services.stopping.cancel();
    services.supervisor.stop_launching().await;
    let _ = timeout(WORK_GRACE, services.driver.idle_for(Duration::ZERO)).await;
    let everything = async {
        services.supervisor.stop_all().await;
        services.driver.idle_for(Duration::ZERO).await;
    };
    let _ = timeout(services.settings.stop_grace + CLEANUP_GRACE, everything).await;
    let left = services.supervisor.processes();
    left.iter().for_each(Handle::dismiss);
    left.is_empty()
}

/// Returns when the store's file has been deleted or replaced, alone or with its directory. All
/// that the daemon then accepted would be lost, and with the directory nobody could even reach it.
fn store_gone(home: &Home) -> impl Future<Output = ()> {
    let identify = || fs::metadata(home.store()).map(|file| (file.dev(), file.ino()));
    let removals = Removals::watch(&home.state);
    let ours = identify().ok();
    let is_gone = move || match identify() {
        Ok(file) => Some(file) != ours,
        Err(error) => error.kind() == std::io::ErrorKind::NotFound,
    };
    async move {
        while !is_gone() {
            removals.next().await;
        }
    }
}

/// The socket can go from under a daemon: systemd replaces it when the service is started beside
/// one that a client has started, and removes it when that fails. A launcher then reminds us.
async fn listen_again(daemon: Arc<Daemon>, mut reminders: Signal) {
    let path = daemon.services.home.socket();
    while daemon.services.stopping.run_until_cancelled(reminders.recv()).await.is_some() {
        if socket::is_deaf(&path).await {
            tracing::warn!("the socket had gone");
            match socket::listen(&path) {
                Ok(listener) => {
                    tokio::spawn(transport::serve(daemon.clone(), listener));
                }
                Err(error) => tracing::error!("{error}"),
            }
        }
    }
}

/// Gives back the memory that a burst of work has needed.
async fn shrink_after_work(mut commits: watch::Receiver<()>) {
    while commits.changed().await.is_ok() {
        while let Ok(Ok(())) = timeout(Duration::from_secs(1), commits.changed()).await {}
        process::return_free_pages();
    }
}

/// Makes the private directories.
fn prepare(home: &Home) -> Result<()> {
    if peer::is_nested(home, &Process::this().context("reading this process")?) {
        return Err(Code::NestedCall.error("a Codex that codexd runs can't start codexd"));
    }
    for directory in [&home.state, &home.keepers(), &home.empty(), &home.scratch()] {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(directory)
            .context(directory.display())?;
    }
    let state = fs::metadata(&home.state).context(home.state.display())?;
    if state.uid() != rustix::process::geteuid().as_raw() {
        return Err(Error::internal(format_args!(
            "{} belongs to another user",
            home.state.display()
        )));
    }
    fs::set_permissions(&home.state, fs::Permissions::from_mode(0o700))
        .context(home.state.display())
}
