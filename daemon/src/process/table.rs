//! The system's list of processes.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;

use rustix::process::{Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};

use super::system;
use crate::blocking;

/// One process, as it was when it was looked at.
#[derive(Clone, Debug)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub session: i32,
    /// The start time, in the system's own unit. It tells this process from a later one with its
    /// pid.
    pub started: u64,
    /// The process has ended, and waits to be reaped.
    pub dead: bool,
}

/// What names a process for good, in the store too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    boot: String,
    pub pid: i32,
    pub(super) started: u64,
}

impl Identity {
    /// The process, if it still lives.
    pub fn find(&self) -> io::Result<Option<Process>> {
        let process = Process::find(self.pid)?.filter(|_| self.is_of_this_boot());
        Ok(process.filter(|process| process.started == self.started && !process.dead))
    }

    pub fn is_of_this_boot(&self) -> bool {
        self.boot == system::boot()
    }

    /// Collects the exit status, if the process is a dead child of ours.
    pub fn reap(&self) {
        if let Ok(Some(process)) = Process::find(self.pid)
            && process.identity() == *self
        {
            process.reap();
        }
    }
}

impl Process {
    pub fn this() -> io::Result<Self> {
        Self::find(std::process::id() as i32)?.ok_or(io::ErrorKind::NotFound.into())
    }

    pub fn identity(&self) -> Identity {
        Identity { boot: system::boot().to_owned(), pid: self.pid, started: self.started }
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        self.variables()?.remove(OsStr::new(name))?.into_string().ok()
    }

    pub fn kill(&self) {
        self.signal(Signal::KILL);
    }

    pub(super) fn reap(&self) {
        let _ = rustix::process::waitpid(Pid::from_raw(self.pid), WaitOptions::NOHANG);
    }
}

pub struct ProcessTable {
    by_parent: HashMap<i32, Vec<Process>>,
}

impl ProcessTable {
    pub fn read() -> io::Result<Self> {
        let mut by_parent = HashMap::<_, Vec<_>>::new();
        for process in blocking::run(system::processes)? {
            by_parent.entry(process.parent).or_default().push(process);
        }
        Ok(Self { by_parent })
    }

    pub fn all(&self) -> impl Iterator<Item = &Process> {
        self.by_parent.values().flatten()
    }

    pub fn children(&self, pid: i32) -> impl Iterator<Item = &Process> {
        self.by_parent.get(&pid).into_iter().flatten()
    }

    pub fn descendants(&self, pid: i32) -> Vec<Process> {
        self.families(self.children(pid))
    }

    /// The given processes and all their descendants, each once.
    pub fn families<'a>(&'a self, heads: impl IntoIterator<Item = &'a Process>) -> Vec<Process> {
        let mut found = HashMap::new();
        let mut pending: Vec<_> = heads.into_iter().collect();
        while let Some(process) = pending.pop() {
            if found.insert(process.pid, process.clone()).is_none() {
                // The table is not read in one instant: a "child" older than its parent is a
                // stranger whose own parent had that pid before.
                let children = self.children(process.pid);
                pending.extend(children.filter(|child| child.started >= process.started));
            }
        }
        let mut family: Vec<_> = found.into_values().collect();
        family.sort_by_key(|process| (process.started, process.pid));
        family
    }
}
