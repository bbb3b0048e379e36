//! The store's file: making it, and opening it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use redb::{Database, DatabaseError};

use super::{damage, format};
use crate::error::{Context, Result};

const CACHE_BYTES: usize = 4 << 20;
const LOCK_WAIT: Duration = Duration::from_secs(5);

/// Makes an empty store if there is none.
pub fn prepare(path: &Path) -> Result<()> {
    match fs::metadata(path) {
        Ok(file) if file.len() == 0 => Err(damage::error(
            "something has emptied it, and its records are lost unless you have a backup",
        )),
        Ok(_) => Ok(()),
        Err(_) => install(path, draft(path)?),
    }
}

/// Makes an empty store beside `path`. The draft is moved to `path` only when it is complete, so an
/// empty file at `path` is never our doing.
pub fn draft(path: &Path) -> Result<Database> {
    let _ = fs::remove_file(draft_path(path));
    let mut database = Database::builder().set_cache_size(CACHE_BYTES).create(draft_path(path))?;
    format::upgrade(&mut database, |_| Ok(())).map(|()| database)
}

pub fn install(path: &Path, draft: Database) -> Result<()> {
    draft.close()?;
    let _ = fs::remove_file(doubt_path(path));
    fs::rename(draft_path(path), path)
        .and_then(|()| File::open(path.with_file_name(""))?.sync_all())
        .context(path.display())
}

pub fn open(path: &Path) -> Result<Database, DatabaseError> {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(doubt_path(path).exists());
    let began = Instant::now();
    loop {
        match builder.open(path) {
            // The kernel may free a dead daemon's own lock before its lock on this file.
            Err(DatabaseError::DatabaseAlreadyOpen) if began.elapsed() < LOCK_WAIT => {
                std::thread::sleep(Duration::from_millis(2))
            }
            Err(error) => return Err(error),
            Ok(database) => {
                let _ = fs::remove_file(doubt_path(path));
                return Ok(database);
            }
        }
    }
}

/// Has the next `open` check the whole file. redb can panic on a damaged file, and would do so in
/// each new daemon.
pub fn doubt(path: &Path) {
    let _ = File::create(doubt_path(path));
}

fn draft_path(path: &Path) -> PathBuf {
    path.with_extension("new")
}

fn doubt_path(path: &Path) -> PathBuf {
    path.with_extension("unchecked")
}
