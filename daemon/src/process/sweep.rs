//! Finding what a dead keeper left behind.

use std::io;
use std::process::{ChildStdin, Command};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Identity, Mark, Process, ProcessTable, SUBREAPING};
use crate::time::Backoff;

/// How it was shown that no process is left.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// The kernel told the keeper that it has no children.
    Keeper,
    /// The keeper was killed, so the daemon inherited its children, and none is left.
    Subreaper,
    /// No process carries the keeper's mark or descends from one that does.
    Mark,
    /// A keeper that lives on has no descendant that could be one of the work's commands.
    Attribution,
    /// The machine was restarted.
    Reboot,
    /// Nothing was started.
    NeverStarted,
    /// It was not shown: a person wrote the case off.
    Forgotten,
}

impl Method {
    pub const OF_KEEPER: Self = if SUBREAPING { Self::Keeper } else { Self::Mark };

    pub fn confirms(self) -> bool {
        self != Self::Forgotten
    }
}

/// The daemon's keepers, as opposed to the children that it has inherited from dead ones.
static KEEPERS: Mutex<Vec<Identity>> = Mutex::new(Vec::new());

/// Not through tokio, which would reap a killed keeper before we have seen whose child it was.
pub(super) fn spawn_keeper(mut command: Command) -> io::Result<(Identity, ChildStdin)> {
    let mut keepers = KEEPERS.lock();
    let mut child = command.spawn()?;
    let keeper = Process::find(child.id() as i32)?.ok_or(io::ErrorKind::NotFound)?.identity();
    keepers.push(keeper.clone());
    Ok((keeper, child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?))
}

/// Takes on a keeper that an earlier daemon started.
pub fn adopt(keeper: &Identity) {
    KEEPERS.lock().push(keeper.clone());
}

/// Waits for a keeper that is about to exit, and reaps it.
pub async fn bury(keeper: &Identity) {
    let mut backoff = Backoff::new(1, 10_000);
    while !matches!(keeper.find(), Ok(None)) {
        backoff.pause().await;
    }
    keeper.reap();
    KEEPERS.lock().retain(|other| other != keeper);
}

/// Reaps the daemon's dead children, except keepers and those that are `awaited`.
pub(super) fn reap_dead_children(awaited: impl Fn(u32) -> bool) -> io::Result<()> {
    // Also keeps a sweep from missing the children of a process that vanishes as it looks.
    let keepers = KEEPERS.lock();
    for child in ProcessTable::read()?.children(std::process::id() as i32) {
        if child.dead && !keepers.contains(&child.identity()) && !awaited(child.pid as u32) {
            child.reap();
        }
    }
    Ok(())
}

/// The remains of one keeper.
#[derive(Clone)]
pub struct Remains {
    keeper: Identity,
    mark: Mark,
    pub method: Method,
}

impl Remains {
    /// To be called before the keeper is reaped, while it can still be seen whose child it was.
    pub fn of(keeper: Identity, mark: Mark) -> Self {
        let ours = |process: Process| {
            process.identity() == keeper && process.parent == std::process::id() as i32
        };
        let method = match Process::find(keeper.pid).ok().flatten().map(ours) {
            _ if !keeper.is_of_this_boot() => Method::Reboot,
            Some(true) if SUBREAPING => Method::Subreaper,
            _ => Method::Mark,
        };
        Self { keeper, mark, method }
    }

    /// Kills what is left, and returns it. An empty list is the confirmation.
    pub fn sweep(&self) -> io::Result<Vec<Process>> {
        if self.method == Method::Reboot {
            return Ok(Vec::new());
        }
        let keepers = KEEPERS.lock();
        let (table, daemon) = (ProcessTable::read()?, Process::this()?);
        // Each keeper has a session of its own, so none of its descendants is in the daemon's.
        let inherited = |process: &Process| {
            process.parent == daemon.pid
                && process.session != daemon.session
                && !keepers.contains(&process.identity())
                && process.kernel_mark() != Some(Mark::OF_DAEMON)
        };
        let left = table.families(table.all().filter(|process| {
            process.identity() == self.keeper
                || self.method == Method::Subreaper && inherited(process)
                || self.mark.is_on(process)
        }));
        let mut unfinished = Vec::new();
        for process in left {
            process.kill();
            if process.dead && process.parent == daemon.pid {
                // Its children may have come to us since the table was read: look once more.
                process.reap();
            } else if process.dead {
                continue;
            }
            unfinished.push(process);
        }
        Ok(unfinished)
    }
}
