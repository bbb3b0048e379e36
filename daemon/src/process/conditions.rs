//! Giving each caller's work that caller's umask, niceness and limits, and no other's.

use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use codexd_proto::conditions::{Conditions, Limit, RESOURCES, UNLIMITED};
use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, getrlimit, setpriority_process, setrlimit, umask};

pub const USUAL_UMASK: u32 = 0o022;
/// By default, Linux allows a process no more open files than this.
const MOST_OPEN_FILES: u64 = 1 << 20;
/// Descriptors that stay free for the work under way, when connections have used up the rest.
const SPARE_FILES: usize = 32;

/// Sets the umask and raises the limit of open files, however the daemon was started. The daemon
/// needs a descriptor for each connection, and three for each git.
pub fn prepare_daemon() {
    umask(Mode::from_raw_mode(USUAL_UMASK as _));
    set(Resource::Nofile, Limit { soft: MOST_OPEN_FILES, hard: UNLIMITED });
}

/// Resets the niceness and limits that the daemon has inherited from the client that started it, as
/// far as the system allows.
pub fn shed_inherited() {
    let _ = setpriority_process(None, 0);
    for resource in RESOURCES {
        let most = if resource == Resource::Nofile { MOST_OPEN_FILES } else { UNLIMITED };
        let Rlimit { current, maximum } = getrlimit(resource);
        let maximum = finite(maximum.unwrap_or(UNLIMITED).max(most));
        let _ = setrlimit(resource, Rlimit { current, maximum });
        // No size of stack or of core dump stands in the daemon's way.
        if !matches!(resource, Resource::Stack | Resource::Core) {
            set(resource, Limit { soft: most, hard: UNLIMITED });
        }
    }
}

/// Has the command run under these conditions, as far as ours allow them.
#[allow(unsafe_code)]
pub fn impose(command: &mut Command, conditions: Conditions) {
    impose_umask(command, conditions.umask.into());
    let adopt = move || {
        let _ = setpriority_process(None, conditions.niceness.into());
        for (resource, limit) in RESOURCES.into_iter().zip(conditions.limits) {
            set(resource, limit);
        }
        Ok(())
    };
    // SAFETY: between the fork and the exec it makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(adopt) };
}

#[allow(unsafe_code)]
pub fn impose_umask(command: &mut Command, mask: u32) {
    let adopt = move || {
        umask(Mode::from_raw_mode(mask as _));
        Ok(())
    };
    // SAFETY: between the fork and the exec it makes one system call.
    unsafe { command.pre_exec(adopt) };
}

pub fn open_files_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(UNLIMITED)
}

pub fn is_short_of_files() -> bool {
    let another = |_| std::io::stdin().as_fd().try_clone_to_owned();
    (0..SPARE_FILES).map(another).collect::<Result<Vec<_>, _>>().is_err()
}

/// Sets a limit, capped at the present hard limit.
fn set(resource: Resource, wanted: Limit) {
    let hard = getrlimit(resource).maximum.unwrap_or(UNLIMITED).min(wanted.hard);
    let limit = Rlimit { current: finite(wanted.soft.min(hard)), maximum: finite(hard) };
    let _ = setrlimit(resource, limit);
}

fn finite(limit: u64) -> Option<u64> {
    (limit != UNLIMITED).then_some(limit)
}
