//! Processes as Linux shows them in `/proc`.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::{Process, State};

impl Process {
    pub fn signal(&self, signal: Signal) {
        let pidfd = pidfd_open(Pid::from_raw(self.pid as i32).unwrap(), PidfdFlags::empty());
        if let Some(pidfd) = pidfd.ok().filter(|_| self.is_alive()) {
            let _ = pidfd_send_signal(pidfd, signal);
        }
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

    /// Its proportional set size in kB, which divides shared pages among those that share them.
    pub fn proportional_memory(&self) -> u64 {
        number(Path::new(&format!("/proc/{}/smaps_rollup", self.pid)), "Pss").unwrap_or(0)
    }

    /// Resident memory that is not backed by a file, in kB.
    pub fn own_memory(&self) -> u64 {
        number(Path::new(&format!("/proc/{}/status", self.pid)), "RssAnon").unwrap()
    }
}

pub fn command(pid: u32) -> Option<String> {
    let line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    Some(String::from_utf8_lossy(&line).replace('\0', " ").trim_end().to_owned())
}

pub fn state(pid: u32) -> Option<State> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    Some(State {
        parent: fields[1].parse().ok()?,
        started: fields[19].to_owned(),
        is_zombie: fields[0] == "Z",
    })
}

pub fn pids_within(root: &Path) -> Vec<u32> {
    let home = format!("HOME={}/", root.display());
    let belongs = |pid: &u32| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|variable| variable.starts_with(home.as_bytes()))
            || fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd.starts_with(root))
    };
    let pids = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(belongs).collect()
}

fn number(file: &Path, field: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| {
        line.strip_prefix(field)?.strip_prefix(':')?.split_whitespace().next()?.parse().ok()
    })
}
