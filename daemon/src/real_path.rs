//! Paths whose links are resolved. Only these are compared with roots, grants and leases.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::ops::Deref;
use std::path::{Component, Path, PathBuf};

use codexd_proto::replies::Code;
use serde::{Deserialize, Serialize};

use crate::error::{Raise, Result};

/// An absolute path that had no link, `.` or `..` in it when it was made, and is valid UTF-8.
///
/// It can be read back from the store. It has no JSON Schema, so it can't be an operation's
/// argument: a caller's path becomes one only through the functions here.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RealPath(PathBuf);

impl RealPath {
    /// Resolves the links of a path as far as it exists, and allows only plain names after that.
    /// `name` says in an error which argument the path was.
    pub fn resolve(path: &Path, name: &str) -> Result<Self> {
        let refused = |why: &dyn Display| {
            Code::InvalidArguments
                .error(format_args!("{name} can't be resolved: {why}."))
                .detail("field", name)
        };
        let is_missing = |start: &&Path| {
            start.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
        };
        let existing = path.ancestors().find(|start| !is_missing(start)).unwrap_or(path);
        let mut real = existing.canonicalize().map_err(|error| refused(&error))?;
        for step in path.components().skip(existing.components().count()) {
            match step {
                Component::Normal(step) => real.push(step),
                _ => return Err(refused(&"it has `..` after a directory that does not exist")),
            }
        }
        if real.to_str().is_none() {
            return Err(refused(&"it is not valid UTF-8"));
        }
        Ok(Self(real))
    }

    /// Like `resolve`, for something that acts on a link itself: the last step is left as it is.
    pub fn resolve_but_last(path: &Path, name: &str) -> Result<Self> {
        match path.parent().zip(path.file_name()) {
            Some((parent, last)) => Ok(Self(Self::resolve(parent, name)?.join(last))),
            None => Self::resolve(path, name),
        }
    }

    /// For a writable directory from the user's Codex settings. One that can't be resolved could
    /// turn out to be anywhere, so it counts as `/`.
    pub fn resolve_or_root(path: &Path) -> Self {
        Self::resolve(path, "").unwrap_or_else(|_| Self("/".into()))
    }

    /// A directory that exists. `name` says in an error which argument the path was.
    pub fn directory(path: &Path, name: &str) -> Result<Self> {
        if let Err(error) = path.read_dir() {
            refuse_if_private(path, name, &error)?;
        }
        let fault = match path.canonicalize() {
            _ if !path.is_absolute() => "is not an absolute path".to_owned(),
            Err(error) => format!("can't be opened: {error}"),
            Ok(real) if !real.is_dir() => "is not a directory".to_owned(),
            Ok(real) if real.to_str().is_none() => {
                "is not valid UTF-8, which Codex needs".to_owned()
            }
            Ok(real) => return Ok(Self(real)),
        };
        let advice = "Give the absolute path of an existing directory.";
        Err(Code::InvalidWorkspaceRoot.error(format_args!("{name} {fault}. {advice}")))
    }

    /// An entry below this directory, for a writer that follows no link on the way there. The
    /// entry may have any bytes in its names, as git allows.
    pub fn entry(&self, relative: &Path) -> Result<Self> {
        if relative.components().all(|step| matches!(step, Component::Normal(_))) {
            return Ok(Self(self.join(relative)));
        }
        Err(Code::InvalidPaths.error(format_args!("{relative:?} is not below {:?}.", self.0)))
    }

    pub fn parent(&self) -> Option<Self> {
        self.0.parent().map(|parent| Self(parent.to_owned()))
    }

    /// Whether one of the two contains the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.starts_with(other) || other.starts_with(self)
    }

    #[cfg(test)]
    pub fn assumed(path: &str) -> Self {
        Self(path.into())
    }
}

impl Deref for RealPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl AsRef<Path> for RealPath {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

/// A file's mode gives `EACCES`. `EPERM` is how macOS guards Documents, Desktop and their like.
fn refuse_if_private(path: &Path, name: &str, error: &io::Error) -> Result<()> {
    if error.raw_os_error() != Some(libc::EPERM) {
        return Ok(());
    }
    Err(Code::InvalidWorkspaceRoot.error(format_args!(
        "{name} can't be read: the system's privacy settings keep codexd out of {}. On macOS, give \
         codexd Full Disk Access in System Settings > Privacy & Security, and run `codexctl stop`. \
         Or move the project out of Documents, Desktop, Downloads and iCloud Drive.",
        path.display()
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_by_the_system_is_blamed_on_privacy() {
        let judge = |code| {
            refuse_if_private(Path::new("/Documents"), "cwd", &io::Error::from_raw_os_error(code))
        };
        assert!(judge(libc::EPERM).unwrap_err().message.contains("Full Disk Access"));
        assert!(judge(libc::EACCES).is_ok());
    }
}
