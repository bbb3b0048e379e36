//! Finding what a dead keeper left behind.

use std::io;
use std::process::{ChildStdin, Command};

use super::SUBREAPING;
use codexd_proto::replies::CleanupMethod;
use parking_lot::Mutex;

use super::{Identity, Mark, Process, ProcessTable};
use crate::time::Backoff;

/// How a keeper shows on this system that no process is left.
pub const KEEPER_METHOD: CleanupMethod =
    if SUBREAPING { CleanupMethod::Keeper } else { CleanupMethod::Mark };

/// The daemon's keepers, as opposed to the children that it has inherited from dead ones.
static KEEPERS: Mutex<Vec<Identity>> = Mutex::new(Vec::new());

/// Starts a keeper without tokio, which would reap a killed keeper before we have seen whose child
/// it was.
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
    // Holding this lock also keeps a sweep from missing the children of a process that vanishes as
    // it looks.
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
    pub method: CleanupMethod,
}

impl Remains {
    /// Call this before the keeper is reaped, while its parent can still be looked up.
    pub fn of(keeper: Identity, mark: Mark) -> Self {
        let ours = |process: Process| {
            process.identity() == keeper && process.parent == std::process::id() as i32
        };
        let method = match Process::find(keeper.pid).ok().flatten().map(ours) {
            _ if !keeper.is_of_this_boot() => CleanupMethod::Reboot,
            Some(true) if SUBREAPING => CleanupMethod::Subreaper,
            _ => CleanupMethod::Mark,
        };
        Self { keeper, mark, method }
    }

    /// Kills what is left, and returns it. An empty list is the confirmation.
    pub fn sweep(&self) -> io::Result<Vec<Process>> {
        if self.method == CleanupMethod::Reboot {
            return Ok(Vec::new());
        }
        let keepers = KEEPERS.lock();
        let table = ProcessTable::read()?;
        let daemon = Process::this()?;
        // Each keeper has a session of its own, so none of its descendants is in the daemon's.
        let inherited = |process: &Process| {
            process.parent == daemon.pid
                && process.session != daemon.session
                && !keepers.contains(&process.identity())
                && process.kernel_mark() != Some(Mark::OF_DAEMON)
        };
        // Its pid can't be a stranger's session for as long as the keeper is in the table.
        let is_listed = table.all().any(|process| process.identity() == self.keeper);
        let heads = table.all().filter(|process| {
            process.identity() == self.keeper
                || self.method == CleanupMethod::Subreaper && inherited(process)
                || is_listed && process.session == self.keeper.pid
                || self.mark.is_on(process)
        });
        let left = table.clans(heads, &self.keeper);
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
