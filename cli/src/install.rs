//! What `setup` and `service` write into other programs' files.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

/// A program that lies beside this one.
pub fn sibling(name: &str) -> io::Result<PathBuf> {
    Ok(codexd_proto::program::daemon()?.with_file_name(name))
}

pub fn user_home() -> io::Result<PathBuf> {
    env::home_dir().ok_or_else(|| io::Error::other("no home directory: set HOME"))
}

/// The directory that a variable such as `XDG_CONFIG_HOME` names. A relative one counts as none.
pub fn chosen(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// The present `PATH`, for a program that is started elsewhere and later. Some version managers
/// give each shell directories of its own, so the real ones of Codex and Node are added.
pub fn lasting_path() -> OsString {
    let real = |name| which::which(name).ok()?.parent()?.canonicalize().ok();
    let given = env::var_os("PATH").unwrap_or_default();
    let mut directories = Vec::new();
    for directory in env::split_paths(&given).chain(["codex", "node"].into_iter().filter_map(real))
    {
        if directory.is_absolute() && !directories.contains(&directory) {
            directories.push(directory);
        }
    }
    env::join_paths(directories).unwrap_or(given)
}

/// Replaces a file in one step. A link stays a link, and the file keeps its mode.
pub fn save(path: &Path, text: &str) -> io::Result<()> {
    let absent =
        || fs::read_link(path).map_or(path.to_owned(), |to| path.with_file_name("").join(to));
    let path = path.canonicalize().unwrap_or_else(|_| absent());
    let directory = path.parent().unwrap_or(Path::new("/"));
    let write = || {
        if fs::metadata(&path).is_ok_and(|old| old.permissions().readonly()) {
            return Err(io::Error::other("it is read-only"));
        }
        fs::create_dir_all(directory)?;
        let mut draft = tempfile::NamedTempFile::new_in(directory)?;
        draft.write_all(text.as_bytes())?;
        fs::metadata(&path)
            .map_or(Ok(()), |old| draft.as_file().set_permissions(old.permissions()))?;
        draft.as_file().sync_all()?;
        io::Result::Ok(draft.persist(&path).map(drop)?)
    };
    write().map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
}
