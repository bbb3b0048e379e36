//! What macOS says of its processes, through `libproc` and `sysctl`. It says nothing of another
//! user's, and hides the environment of its own programs.

use std::collections::HashMap;
use std::ffi::{OsString, c_int};
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use rustix::process::{Pid, getsid};

use super::Process;
use super::procargs::ProcArgs;

pub const PRIVATE_LOOPBACK: bool = false;

/// No pid is larger.
const PID_MAX: usize = 99_999;
/// The most that a process's arguments and environment can take, with their count and its path.
const PROCARGS_BYTES: usize = 1 << 20;
/// Without this as its argument, `proc_pidinfo` says that a zombie does not exist.
const ZOMBIES_TOO: u64 = 1;

/// Does nothing: the macOS allocator returns large blocks by itself.
pub fn return_large_blocks() {}

pub fn return_free_pages() {}

pub fn boot() -> &'static str {
    // Start times count from the epoch here, so they tell boots apart by themselves. The time of
    // boot would not do: it moves when the clock is set.
    ""
}

#[allow(unsafe_code)]
pub fn processes() -> io::Result<Vec<Process>> {
    let mut pids = vec![0_i32; PID_MAX + 1];
    // SAFETY: it writes no more than the given number of bytes.
    let count =
        unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&*pids) as c_int) };
    if count <= 0 {
        return Err(io::Error::last_os_error());
    }
    pids.truncate(count as usize);
    pids.into_iter().filter_map(|pid| Process::find(pid).transpose()).collect()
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

/// A structure of plain numbers that `proc_pidinfo` fills.
trait Info: Sized {
    const FLAVOR: c_int;

    /// `None` if the process has gone, or is another user's.
    #[allow(unsafe_code)]
    fn of(pid: i32) -> io::Result<Option<Self>> {
        let mut info = MaybeUninit::<Self>::zeroed();
        let size = size_of::<Self>() as c_int;
        // SAFETY: it writes no more than `size` bytes.
        let written = unsafe {
            libc::proc_pidinfo(pid, Self::FLAVOR, ZOMBIES_TOO, info.as_mut_ptr().cast(), size)
        };
        if written == size {
            // SAFETY: any bytes are a valid value of these types.
            return Ok(Some(unsafe { info.assume_init() }));
        }
        let error = io::Error::last_os_error();
        if matches!(error.raw_os_error(), Some(libc::ESRCH | libc::EPERM)) {
            Ok(None)
        } else {
            Err(error)
        }
    }
}

impl Info for libc::proc_bsdinfo {
    const FLAVOR: c_int = libc::PROC_PIDTBSDINFO;
}

impl Info for libc::proc_taskinfo {
    const FLAVOR: c_int = libc::PROC_PIDTASKINFO;
}

impl Info for libc::proc_vnodepathinfo {
    const FLAVOR: c_int = libc::PROC_PIDVNODEPATHINFO;
}

impl Process {
    /// An error means that we can't tell, which is not the same as "gone".
    pub fn find(pid: i32) -> io::Result<Option<Self>> {
        let session = || getsid(Some(Pid::from_raw(pid)?)).ok();
        Ok(libc::proc_bsdinfo::of(pid)?.map(|info| Self {
            pid,
            parent: info.pbi_ppid.cast_signed(),
            session: Pid::as_raw(session()),
            started: info.pbi_start_tvsec,
            dead: info.pbi_status == libc::SZOMB,
        }))
    }

    pub fn variables(&self) -> Option<HashMap<OsString, OsString>> {
        Some(self.procargs()?.variables)
    }

    pub fn directory(&self) -> Option<PathBuf> {
        let path = libc::proc_vnodepathinfo::of(self.pid).ok()??.pvi_cdir.vip_path;
        let bytes =
            path.as_flattened().iter().map(|byte| *byte as u8).take_while(|byte| *byte != 0);
        Some(OsString::from_vec(bytes.collect()).into())
    }

    pub fn command(&self) -> String {
        self.procargs().map(|it| it.arguments.join(" ")).unwrap_or_default()
    }

    pub fn resident_bytes(&self) -> u64 {
        libc::proc_taskinfo::of(self.pid).ok().flatten().map_or(0, |it| it.pti_resident_size)
    }

    pub fn age(&self) -> Duration {
        let micros =
            libc::proc_bsdinfo::of(self.pid).ok().flatten().map_or(0, |it| it.pbi_start_tvusec);
        let started =
            UNIX_EPOCH + Duration::from_secs(self.started) + Duration::from_micros(micros);
        started.elapsed().unwrap_or_default()
    }

    #[allow(unsafe_code)]
    fn procargs(&self) -> Option<ProcArgs> {
        let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, self.pid];
        let mut bytes = vec![0_u8; PROCARGS_BYTES];
        let mut size = bytes.len();
        // SAFETY: it writes no more than `size` bytes, and then how many it has written.
        let status = unsafe {
            libc::sysctl(
                name.as_mut_ptr(),
                3,
                bytes.as_mut_ptr().cast(),
                &mut size,
                std::ptr::null_mut(),
                0,
            )
        };
        ProcArgs::parse(bytes.get(..size).filter(|_| status == 0)?)
    }
}
