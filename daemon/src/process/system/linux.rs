//! What Linux says of its processes, in `/proc`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;
use std::{fs, io};

use procfs::process::Stat;
use procfs::{Current, FromRead, ProcError, Uptime};
use rustix::fs::inotify;
use tokio::io::unix::AsyncFd;

use super::Process;

/// Whether a sandbox can have a loopback that is not the machine's.
pub const PRIVATE_LOOPBACK: bool = true;

/// Has glibc return large freed blocks to the system. Left to itself, glibc keeps as much memory as
/// the largest message has ever needed.
#[allow(unsafe_code)]
pub fn return_large_blocks() {
    // SAFETY: it only sets numbers, under the allocator's own lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 512 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Has glibc return the free pages between the blocks that are in use.
#[allow(unsafe_code)]
pub fn return_free_pages() {
    // SAFETY: it touches only free memory, under the allocator's own lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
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
            Err(ProcError::Io(error, _)) if error.raw_os_error() != Some(libc::ESRCH) => Err(error),
            Err(_) => Ok(None),
        }
    }

    pub fn variables(&self) -> Option<HashMap<OsString, OsString>> {
        let process = self.proc()?;
        // The portable build is there to be tested, so it sees no more than macOS shows.
        let is_systems =
            |program: PathBuf| program.starts_with("/usr/bin") || program.starts_with("/bin");
        if cfg!(feature = "portable") && process.exe().is_ok_and(is_systems) {
            return None;
        }
        process.environ().ok()
    }

    pub fn directory(&self) -> Option<PathBuf> {
        self.proc()?.cwd().ok()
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

    pub(super) fn proc(&self) -> Option<procfs::process::Process> {
        procfs::process::Process::new(self.pid).ok()
    }
}
