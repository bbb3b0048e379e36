//! macOS, which has no subreapers and no pidfds: descendants are known by ancestry and by the
//! mark in their environment, and one that sheds both is lost.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustix::process::{self as sys, Signal};
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use super::{Mark, Process};

pub const SUBREAPING: bool = false;
pub const PRIVATE_LOOPBACK: bool = false;

pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

/// Does nothing: the macOS allocator returns large blocks by itself.
pub fn return_large_blocks() {}

pub fn return_free_pages() {}

pub fn boot() -> &'static str {
    // Start times count from the epoch here, so they tell boots apart by themselves. The time of
    // boot would not do: it moves when the clock is set.
    ""
}

pub fn processes() -> io::Result<Vec<Process>> {
    let system = look(ProcessesToUpdate::All, ProcessRefreshKind::nothing())?;
    Ok(system.processes().values().map(describe).collect())
}

pub fn wear(_: Option<Mark>) {}

pub fn spawn_outside(mut command: Command) -> io::Result<()> {
    command.spawn().map(drop)
}

/// Tells when something may have left a directory, by polling on macOS.
pub struct Removals;

impl Removals {
    pub fn watch(_: &Path) -> Self {
        Self
    }

    pub async fn next(&self) {
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

fn look(which: ProcessesToUpdate, what: ProcessRefreshKind) -> io::Result<System> {
    let mut system = System::new().map_err(|error| io::Error::other(error.to_string()))?;
    system.refresh_processes_specifics(which, true, what);
    Ok(system)
}

fn look_at<T>(pid: i32, read: impl FnOnce(&sysinfo::Process) -> T) -> io::Result<Option<T>> {
    let pid = Pid::from_u32(pid.cast_unsigned());
    let what = ProcessRefreshKind::nothing().with_memory().with_cmd(UpdateKind::Always);
    let system = look(ProcessesToUpdate::Some(&[pid]), what.with_environ(UpdateKind::Always))?;
    Ok(system.process(pid).map(read))
}

fn describe(process: &sysinfo::Process) -> Process {
    let number = |pid: Option<Pid>| pid.map_or(0, |pid| pid.as_u32() as i32);
    Process {
        pid: number(Some(process.pid())),
        parent: number(process.parent()),
        session: number(process.session_id()),
        started: process.start_time(),
        dead: process.status() == ProcessStatus::Zombie,
    }
}

impl Process {
    pub fn find(pid: i32) -> io::Result<Option<Self>> {
        look_at(pid, describe)
    }

    /// Signals this process. Its pid could be reused between the check and the signal.
    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = sys::Pid::from_raw(self.pid)
            && matches!(Self::find(self.pid), Ok(Some(now)) if now.started == self.started)
        {
            let _ = sys::kill_process(pid, signal);
        }
    }

    pub fn variables(&self) -> Option<HashMap<OsString, OsString>> {
        let split = |entry: &OsString| {
            let (name, value) = entry.to_str()?.split_once('=')?;
            Some((name.into(), value.into()))
        };
        look_at(self.pid, |process| process.environ().iter().filter_map(split).collect()).ok()?
    }

    pub fn command(&self) -> String {
        let line = look_at(self.pid, |process| process.cmd().join(" ".as_ref()));
        line.ok().flatten().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn resident_bytes(&self) -> u64 {
        look_at(self.pid, sysinfo::Process::memory).ok().flatten().unwrap_or(0)
    }

    pub fn age(&self) -> Duration {
        Duration::from_secs(
            look_at(self.pid, sysinfo::Process::run_time).ok().flatten().unwrap_or(0),
        )
    }

    pub fn is_sandboxed(&self) -> bool {
        false
    }

    pub(super) fn kernel_mark(&self) -> Option<Mark> {
        None
    }
}
