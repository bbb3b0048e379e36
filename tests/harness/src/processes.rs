//! Processes as a test sees them, with no help from codexd.

use std::path::Path;

use rustix::process::Signal;

#[cfg_attr(target_os = "linux", path = "processes/procfs.rs")]
#[cfg_attr(not(target_os = "linux"), path = "processes/ps.rs")]
mod system;

/// What the system says of a process now.
struct State {
    parent: u32,
    started: String,
    is_zombie: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub pid: u32,
    started: String,
    pub command: String,
}

impl Process {
    pub fn of(pid: u32) -> Option<Self> {
        Some(Self { pid, command: system::command(pid)?, started: system::state(pid)?.started })
    }

    pub fn is_alive(&self) -> bool {
        system::state(self.pid).is_some_and(|now| now.started == self.started && !now.is_zombie)
    }

    pub fn parent(&self) -> Option<Self> {
        Self::of(system::state(self.pid)?.parent)
    }

    /// Returns when it has died.
    pub fn kill(&self) {
        self.signal(Signal::KILL);
        crate::until("a killed process dies", || !self.is_alive());
    }
}

/// The living processes that have their home, or else their directory, below `root`.
pub fn within(root: &Path) -> Vec<Process> {
    system::pids_within(root)
        .into_iter()
        .filter_map(Process::of)
        .filter(Process::is_alive)
        .collect()
}
