//! Keeping track of processes with what every Unix has. macOS needs this, and on Linux the feature
//! `portable` chooses it. `kin` has the rules that stand in for a subreaper.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{self as sys, Pid, Signal};

use crate::process::mark::Mark;
use crate::process::table::Process;

pub const SUBREAPING: bool = false;

pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

/// The variable is the only mark.
pub fn wear(_: Option<Mark>) {}

/// Starts a process that is neither our descendant nor in our session, by the time that it runs.
#[allow(unsafe_code)]
pub fn spawn_outside(mut command: Command) -> io::Result<()> {
    let leave = || {
        let go_between = sys::getpid();
        // SAFETY: this process is a fork with one thread, and both calls are allowed after a fork.
        match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()),
            0 => {}
            _ => unsafe { libc::_exit(0) },
        }
        while sys::getppid() == Some(go_between) {
            std::thread::yield_now();
        }
        Ok(sys::setsid().map(drop)?)
    };
    // SAFETY: `leave` makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(leave) }.status().map(drop)
}

impl Process {
    /// Signals this process. Its pid could be reused between the check and the signal.
    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = Pid::from_raw(self.pid)
            && matches!(Self::find(self.pid), Ok(Some(now)) if now.started == self.started)
        {
            let _ = sys::kill_process(pid, signal);
        }
    }

    /// Nothing tells that from outside.
    pub fn is_sandboxed(&self) -> bool {
        false
    }

    pub(super) fn kernel_mark(&self) -> Option<Mark> {
        None
    }
}
