//! The lock that makes a daemon the only one.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use codexd_proto::Home;

use crate::error::{Context, Error, Result};
use crate::process::Identity;
use crate::process::Process;
use crate::time::Backoff;

/// Clients and launchers hold the lock for an instant, to see whether it is free.
pub async fn become_the_only_one(home: &Home) -> Result<File> {
    let file = lock_file(&home.lock())?;
    let mut backoff = Backoff::new(1, 100);
    for _ in 0..10 {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => backoff.pause().await,
            locked => return locked.map(|()| file).context(home.lock().display()),
        }
    }
    Err(Error::internal("another codexd is running for this home"))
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
