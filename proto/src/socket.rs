//! Unix sockets at paths of any length.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;
use tokio::net::{UnixListener, UnixStream};

/// What `sockaddr_un` holds on every supported system.
const MAX_PATH_BYTES: usize = 100;

pub async fn connect(path: &Path) -> io::Result<UnixStream> {
    let (short, _link) = shorten(path)?;
    UnixStream::connect(short).await
}

/// Listens at `path`, for its owner only, in place of any socket left there.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    let _ = fs::remove_file(path);
    let (short, _link) = shorten(path)?;
    let listener = UnixListener::bind(short)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub async fn is_deaf(path: &Path) -> bool {
    connect(path).await.is_err_and(|error| is_absent(&error))
}

/// Whether a failure to connect means that nothing listens there.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
}

/// A short way to `path`, if need be through a link that lasts as long as the returned directory.
pub fn shorten(path: &Path) -> io::Result<(PathBuf, Option<TempDir>)> {
    let long = path.as_os_str().len() > MAX_PATH_BYTES;
    let Some((directory, name)) = path.parent().zip(path.file_name()).filter(|_| long) else {
        return Ok((path.to_owned(), None));
    };
    let private = fs::Permissions::from_mode(0o700);
    let holder = tempfile::Builder::new().permissions(private).tempdir_in("/tmp")?;
    let link = holder.path().join("d");
    symlink(directory, &link)?;
    Ok((link.join(name), Some(holder)))
}
