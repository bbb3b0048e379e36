//! Keeping track of processes with Linux's help: child subreapers, pidfds and a limit as the mark.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sched::{CloneFlags, clone};
use procfs::process::LimitValue;
use rustix::process::{self as sys, Pid, PidfdFlags, Resource, Rlimit, Signal};

use crate::process::mark::Mark;
use crate::process::table::Process;

/// Whether orphans come to their keeper, so that "no children" proves "no descendants".
pub const SUBREAPING: bool = true;

pub fn adopt_orphans() -> io::Result<()> {
    Ok(sys::set_child_subreaper(Some(sys::getpid()))?)
}

/// Marks this process and all that it starts, or takes the mark off.
pub fn wear(mark: Option<Mark>) {
    let maximum = sys::getrlimit(Resource::Locks).maximum;
    // Where the hard limit is lower than the mark this fails, and the variable has to do.
    let _ =
        sys::setrlimit(Resource::Locks, Rlimit { current: mark.map(|m| m.0).or(maximum), maximum });
}

/// Starts an unmarked process that is not our descendant, as a subreaper's grandchild would be.
///
/// Only for a process with one thread.
#[allow(unsafe_code)]
pub fn spawn_outside(mut command: Command) -> io::Result<()> {
    let mut stack = vec![0; 256 << 10];
    let child = Box::new(move || {
        wear(None);
        let _ = command.exec();
        1
    });
    // SAFETY: without CLONE_VM the child has a copy of our memory, as after a fork, and there is no
    // other thread that could hold a lock in it. The stack is far larger than `exec` needs.
    unsafe { clone(child, &mut stack, CloneFlags::CLONE_PARENT, Some(Signal::CHILD.as_raw())) }?;
    Ok(())
}

impl Process {
    /// Signals this very process, or none.
    pub fn signal(&self, signal: Signal) {
        // The descriptor is pinned to one process, and the check of the start time says which.
        if let Some(pid) = Pid::from_raw(self.pid)
            && let Ok(pidfd) = sys::pidfd_open(pid, PidfdFlags::empty())
            && matches!(Self::find(self.pid), Ok(Some(now)) if now.started == self.started)
        {
            let _ = sys::pidfd_send_signal(pidfd, signal);
        }
    }

    /// Whether it lives in another PID namespace than ours, as Codex's sandboxed commands do.
    pub fn is_sandboxed(&self) -> bool {
        let depth = |process: procfs::process::Process| Some(process.status().ok()?.nspid?.len());
        let ours = procfs::process::Process::myself().ok().and_then(depth);
        self.proc().and_then(depth).zip(ours).is_some_and(|(theirs, ours)| theirs != ours)
    }

    pub(super) fn kernel_mark(&self) -> Option<Mark> {
        match self.proc()?.limits().ok()?.max_file_locks.soft_limit {
            LimitValue::Value(value) => Some(Mark(value)),
            LimitValue::Unlimited => None,
        }
    }
}
