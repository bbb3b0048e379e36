//! The lock that makes a daemon the only one.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use codexd_proto::Home;

use crate::error::{Context, Error, Result};
use crate::process::Identity;
use crate::process::Process;
use crate::time::Backoff;

/// Clients and launchers hold the lock for an instant, to see whether it is free.
pub async fn become_the_only_one(home: &Home) -> Result<File> {
    let mut backoff = Backoff::new(1, 100);
    for _ in 0..10 {
        match try_lock(home)? {
            Some(lock) => return Ok(lock),
            None => backoff.pause().await,
        }
    }
    Err(Error::internal("another codexd is running for this home"))
}

/// The lock that makes a daemon the only one. Nothing, if another process holds it.
fn try_lock(home: &Home) -> Result<Option<File>> {
    let file = lock_file(&home.lock())?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        locked => locked.map(|()| Some(file)).context(home.lock().display()),
    }
}

pub fn lock_file(path: &Path) -> Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path).context(path.display())
}

/// Writes into the lock who has it.
pub fn sign(lock: &File) -> std::io::Result<()> {
    lock.set_len(0)?;
    Ok(serde_json::to_writer(lock, &Process::this()?.identity())?)
}

/// The daemon that has signed the lock, if it still lives.
pub fn holder(home: &Home) -> Option<Process> {
    serde_json::from_slice::<Identity>(&fs::read(home.lock()).ok()?).ok()?.find().ok()?
}
