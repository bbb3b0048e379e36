//! Replacing, copying and removing files and whole directories.

pub mod mirror;
pub mod packages;
pub mod redirect;
pub mod replacement;

use std::collections::HashSet;
use std::fs::{self, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use codexd_proto::replies::Code;
use tempfile::NamedTempFile;
use walkdir::WalkDir;

/// What snapshots and copies leave free, so that the store can go on.
pub const RESERVE_BYTES: u64 = 16 << 20;

/// Gives a file this content, or removes it, in one step.
pub fn put(path: &Path, bytes: Option<&[u8]>) -> io::Result<()> {
    match (bytes, path.parent()) {
        _ if fs::read(path).ok().as_deref() == bytes => Ok(()),
        (Some(bytes), Some(directory)) => {
            fs::create_dir_all(directory)?;
            let mut file = NamedTempFile::new_in(directory)?;
            file.write_all(bytes)?;
            Ok(file.persist(path).map(drop)?)
        }
        _ => fs::remove_file(path),
    }
}

/// The paths in a directory. The list is empty if the directory can't be read.
pub fn entries(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// The room that a file takes, or all below a directory.
pub fn bytes_used(path: &Path) -> u64 {
    let all = WalkDir::new(path).into_iter().flatten();
    all.filter_map(|entry| Some(entry.path().symlink_metadata().ok()?.blocks() * 512)).sum()
}

/// The room that is left on the file system of a path.
pub fn bytes_free(path: &Path) -> u64 {
    rustix::fs::statvfs(path).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Removes whatever is at `path`, even if a program has made its directories read-only.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(found) if found.is_dir() => {
            fs::set_permissions(path, Permissions::from_mode(0o700))?;
            fs::read_dir(path)?.try_for_each(|entry| remove(&entry?.path()))?;
            fs::remove_dir(path)
        }
        _ => fs::remove_file(path),
    }
}

/// The file or link that stands where one of the path's directories should be.
pub fn obstacle<'a>(top: &Path, path: &'a Path) -> Option<&'a Path> {
    let is_other = |step: &&Path| fs::symlink_metadata(top.join(step)).is_ok_and(|m| !m.is_dir());
    path.ancestors().skip(1).filter(|step| !step.as_os_str().is_empty()).filter(is_other).last()
}

/// The file's change time (ctime), which no program can set.
pub fn changed_at(file: &Metadata) -> (i64, i64) {
    (file.ctime(), file.ctime_nsec())
}

/// Removes each file that has changed since `stamp`, and each directory that is then empty. Passes
/// over the directories in `spared`.
pub fn scrub(directory: &Path, stamp: (i64, i64), spared: &HashSet<PathBuf>) -> io::Result<()> {
    if changed_at(&fs::metadata(directory)?) >= stamp {
        make_writable(directory)?;
    }
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let file = entry.metadata()?;
        if file.is_dir() && spared.contains(&entry.path()) {
            continue;
        }
        if file.is_dir() && entry.file_name() != ".git" {
            scrub(&entry.path(), stamp, spared)?;
            let _ = fs::remove_dir(entry.path());
        } else if changed_at(&file) >= stamp {
            remove(&entry.path())?;
        }
    }
    Ok(())
}

fn make_writable(directory: &Path) -> io::Result<()> {
    fs::set_permissions(directory, Permissions::from_mode(0o755))
}

/// The code of an error that has come from work on files.
pub fn code_of(error: &io::Error) -> Code {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Code::DiskFull,
        _ => Code::WorktreeError,
    }
}
