//! Linux: `/proc`, pidfds and child subreapers.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;
use std::{fs, io};

use nix::sched::{CloneFlags, clone};
use procfs::process::{LimitValue, Stat};
use procfs::{Current, FromRead, ProcError, Uptime};
use rustix::fs::inotify;
use rustix::process::{self as sys, Pid, PidfdFlags, Resource, Rlimit, Signal};
use tokio::io::unix::AsyncFd;

use super::{Mark, Process};

/// Whether orphans come to their keeper, so that "no children" proves "no descendants".
pub const SUBREAPING: bool = true;
/// Whether a sandbox can have a loopback that is not the machine's.
pub const PRIVATE_LOOPBACK: bool = true;

pub fn adopt_orphans() -> io::Result<()> {
    Ok(sys::set_child_subreaper(Some(sys::getpid()))?)
}

/// Has glibc return large freed blocks to the system. Left to itself, glibc keeps as much memory as
/// the largest message has ever needed.
#[allow(unsafe_code)]
pub fn return_large_blocks() {
    // SAFETY: it only sets numbers, under the allocator's own lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 512 << 10);
        nix::libc::mallopt(nix::libc::M_TRIM_THRESHOLD, 2 << 20);
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}

/// Has glibc return the free pages between the blocks that are in use.
#[allow(unsafe_code)]
pub fn return_free_pages() {
    // SAFETY: it touches only free memory, under the allocator's own lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::malloc_trim(0);
    }
}

pub fn boot() -> &'static str {
    static BOOT: LazyLock<String> =
        LazyLock::new(|| procfs::sys::kernel::random::boot_id().unwrap_or_default());
    BOOT.trim()
}

pub fn processes() -> io::Result<Vec<Process>> {
    let mut found = Vec::new();
    for entry in fs::read_dir("/proc")? {
        if let Some(pid) = entry?.file_name().to_str().and_then(|name| name.parse().ok()) {
            found.extend(Process::find(pid)?);
        }
    }
    Ok(found)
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

/// Tells when something may have left a directory.
pub struct Removals(Option<AsyncFd<OwnedFd>>);

impl Removals {
    #[allow(unsafe_code)]
    pub fn watch(directory: &Path) -> Self {
        use inotify::{CreateFlags, WatchFlags as On};
        let watch = || {
            let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
            let leaving = On::DELETE | On::MOVED_FROM | On::MOVED_TO | On::MOVE_SELF;
            inotify::add_watch(&events, directory, leaving)?;
            // SAFETY: an `OwnedFd` keeps its one descriptor open for as long as it lives.
            io::Result::Ok(unsafe { AsyncFd::register(events) }?)
        };
        Self(watch().ok())
    }

    pub async fn next(&self) {
        // Editors can use up all of a user's watches.
        let Some(events) = &self.0 else { return tokio::time::sleep(Duration::from_secs(2)).await };
        let read = |events: &OwnedFd| Ok(rustix::io::read(events, &mut [0; 4096])?);
        let _ = events.async_io(tokio::io::Interest::READABLE, read).await;
    }
}

impl Process {
    /// An error means that we can't tell, which is not the same as "gone".
    pub fn find(pid: i32) -> io::Result<Option<Self>> {
        match Stat::from_file(format!("/proc/{pid}/stat")) {
            Ok(stat) => Ok(Some(Self {
                pid,
                parent: stat.ppid,
                session: stat.session,
                started: stat.starttime,
                // The first thread of a living process can be a zombie.
                dead: matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1,
            })),
            Err(ProcError::Io(error, _)) if error.raw_os_error() != Some(nix::libc::ESRCH) => {
                Err(error)
            }
            Err(_) => Ok(None),
        }
    }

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

    pub fn variables(&self) -> Option<HashMap<OsString, OsString>> {
        self.proc()?.environ().ok()
    }

    pub fn command(&self) -> String {
        let line = self.proc().and_then(|process| process.cmdline().ok());
        let name = || Some(self.proc()?.stat().ok()?.comm);
        line.filter(|line| !line.is_empty())
            .map(|line| line.join(" "))
            .or_else(name)
            .unwrap_or_default()
    }

    pub fn resident_bytes(&self) -> u64 {
        self.proc()
            .and_then(|process| process.statm().ok())
            .map_or(0, |pages| pages.resident * procfs::page_size())
    }

    pub fn age(&self) -> Duration {
        let started =
            Duration::from_secs_f64(self.started as f64 / procfs::ticks_per_second() as f64);
        Uptime::current().map(|up| up.uptime_duration().saturating_sub(started)).unwrap_or_default()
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

    fn proc(&self) -> Option<procfs::process::Process> {
        procfs::process::Process::new(self.pid).ok()
    }
}
