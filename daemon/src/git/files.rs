//! What lies at a path of a working tree, seen without following any link.

use std::fs;
use std::path::Path;

use codexd_proto::replies::OmitReason;
use rustix::fs::{Access, access};
use rustix::io::Errno;

use crate::disk::{self, obstacle};
use crate::error::{Context, Raise, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Found {
    Absent,
    File,
    Link,
    Directory,
    Repository,
    /// A file that can't be read, or a device, a pipe or a socket.
    Unreadable,
}

impl Found {
    /// Why git can't store what was found as a file.
    pub fn omission(self) -> Option<OmitReason> {
        match self {
            Self::Repository => Some(OmitReason::NestedRepository),
            Self::Unreadable => Some(OmitReason::Unreadable),
            Self::Absent | Self::File | Self::Link | Self::Directory => None,
        }
    }
}

pub fn look(top: &Path, path: &Path) -> Found {
    let full = top.join(path);
    match fs::symlink_metadata(&full) {
        _ if obstacle(top, path).is_some() => Found::Absent,
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Found::Absent,
        Ok(found) if found.is_symlink() => Found::Link,
        Ok(found) if found.is_file() => match access(&full, Access::READ_OK) {
            Ok(()) => Found::File,
            Err(Errno::NOENT) => Found::Absent,
            Err(_) => Found::Unreadable,
        },
        Ok(found) if found.is_dir() && is_repository(&full) => Found::Repository,
        Ok(found) if found.is_dir() => Found::Directory,
        _ => Found::Unreadable,
    }
}

/// Whether a directory on the way to it may not be entered.
pub fn is_out_of_reach(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
}

/// Codex's sandbox leaves an empty `.git` behind when it is killed.
pub fn is_repository(directory: &Path) -> bool {
    directory.join(".git").is_file() || directory.join(".git/HEAD").exists()
}

/// Runs work on many files, away from the threads that serve calls.
pub async fn blocking<T: Send + 'static>(
    doing: &str,
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> Result<T> {
    let done = tokio::task::spawn_blocking(work).await.context(doing)?;
    done.map_err(|error| disk::code_of(&error).error(format_args!("{doing}: {error}")))
}
