//! Writes a session's final message to the file that its caller named.
//!
//! Codex would do so from outside its sandbox, and through any link that a command had put there.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Component, Path};

use codexd_proto::ids;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};

/// Follows no link on the way to `path`, which had none when it was checked.
pub fn write(path: &Path, message: &str, umask: u32) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let flags = OFlags::CLOEXEC | OFlags::NOFOLLOW;
    let mut directory = fs::open("/", flags | OFlags::DIRECTORY, Mode::empty())?;
    for step in parent.components().filter(|step| *step != Component::RootDir) {
        directory =
            fs::openat(directory, step.as_os_str(), flags | OFlags::DIRECTORY, Mode::empty())?;
    }
    let old = fs::statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW).ok();
    let mode = match old.map(|old| (FileType::from_raw_mode(old.st_mode), old.st_mode)) {
        Some((FileType::RegularFile, mode)) => mode,
        None | Some((FileType::Symlink, _)) => (0o666 & !umask) as _,
        Some(_) => return Err(io::Error::other("it is not a regular file")),
    };
    let draft = format!(".codexd-{}", ids::random());
    let file = fs::openat(
        &directory,
        &draft,
        flags | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL,
        Mode::RUSR | Mode::WUSR,
    )?;
    fs::fchmod(&file, Mode::from_raw_mode(mode))
        .map_err(io::Error::from)
        .and_then(|()| File::from(file).write_all(message.as_bytes()))
        .and_then(|()| Ok(fs::renameat(&directory, &draft, &directory, name)?))
        .inspect_err(|_| _ = fs::unlinkat(&directory, &draft, AtFlags::empty()))
}
