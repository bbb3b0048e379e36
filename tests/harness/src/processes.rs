//! Processes as a test sees them, with no help from codexd. Linux only.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub pid: u32,
    started: String,
    pub command: String,
}

impl Process {
    pub fn of(pid: u32) -> Option<Self> {
        let line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        let command = String::from_utf8_lossy(&line).replace('\0', " ").trim_end().to_owned();
        Some(Self { pid, started: stat(pid)?.swap_remove(19), command })
    }

    pub fn is_alive(&self) -> bool {
        stat(self.pid).is_some_and(|stat| stat[19] == self.started && stat[0] != "Z")
    }

    pub fn parent(&self) -> Option<Self> {
        Self::of(stat(self.pid)?[1].parse().ok()?)
    }

    pub fn signal(&self, signal: Signal) {
        let pidfd = pidfd_open(Pid::from_raw(self.pid as i32).unwrap(), PidfdFlags::empty());
        if let Some(pidfd) = pidfd.ok().filter(|_| self.is_alive()) {
            let _ = pidfd_send_signal(pidfd, signal);
        }
    }

    /// Returns when it has died.
    pub fn kill(&self) {
        self.signal(Signal::KILL);
        crate::until("a killed process dies", || !self.is_alive());
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid)).unwrap().count()
    }

    /// The sum of a field of `status` over all threads.
    pub fn count(&self, field: &str) -> u64 {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.pid)).unwrap().flatten();
        tasks.filter_map(|task| number(&task.path().join("status"), field)).sum()
    }

    /// The most that was ever resident, in kB.
    pub fn peak_memory(&self) -> u64 {
        number(Path::new(&format!("/proc/{}/status", self.pid)), "VmHWM").unwrap()
    }

    /// Resident memory that is not backed by a file, in kB.
    pub fn own_memory(&self) -> u64 {
        number(Path::new(&format!("/proc/{}/status", self.pid)), "RssAnon").unwrap()
    }
}

/// The living processes that have their home, or else their directory, below `root`.
pub fn within(root: &Path) -> Vec<Process> {
    let home = format!("HOME={}/", root.display());
    let belongs = |pid: &u32| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|variable| variable.starts_with(home.as_bytes()))
            || fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd.starts_with(root))
    };
    let pids = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(belongs).filter_map(Process::of).filter(Process::is_alive).collect()
}

/// The fields after the name: state, parent, …
fn stat(pid: u32) -> Option<Vec<String>> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(stat.rsplit_once(") ")?.1.split(' ').map(str::to_owned).collect())
}

fn number(file: &Path, field: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| {
        line.strip_prefix(field)?.strip_prefix(':')?.split_whitespace().next()?.parse().ok()
    })
}
