//! All shadows: who uses which, and how much room a new snapshot may take.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use codexd_proto::Home;
use codexd_proto::ids::{self, Subject};
use codexd_proto::replies::Code;
use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock, watch};

use super::{Git, Repository, Shadow};
use crate::environment::Environment;
use crate::error::{Raise, Result};
use crate::{disk, text};

pub struct Shadows {
    home: Home,
    budget: u64,
    /// Set when nothing more can be deleted, and the shadows still take more than `budget`.
    is_over_budget: AtomicBool,
    locks: Mutex<HashMap<PathBuf, Arc<RwLock<()>>>>,
    uses: watch::Sender<()>,
}

/// While a `Shadow` lives, nobody else deletes its objects. So whoever makes objects keeps the
/// shadow until those objects are on record.
pub(super) enum Claim {
    Shared { _guard: OwnedRwLockReadGuard<()>, uses: watch::Sender<()> },
    Alone { _guard: OwnedRwLockWriteGuard<()> },
}

/// How much a snapshot may add.
#[derive(Clone, Copy)]
pub struct Room {
    on_disk: u64,
    in_budget: u64,
}

impl Shadows {
    pub fn new(home: Home, budget: u64) -> Self {
        Self {
            home,
            budget,
            is_over_budget: AtomicBool::new(false),
            locks: Mutex::default(),
            uses: watch::Sender::default(),
        }
    }

    /// Makes the repository's shadow, or brings it up to date with the repository's settings.
    pub async fn of(&self, subject: &Subject, repository: &Repository) -> Result<Shadow> {
        let Repository { top, object_format, .. } = repository;
        let name = ids::digest(
            [OsStr::new(&subject.0), top.as_ref(), object_format.as_ref()].map(OsStr::as_bytes),
        );
        let directory = self.home.shadows().join(&name[..16]);
        let claim = self.share(&directory).await;
        let shadow = Shadow::new(&self.home, directory, repository.git.clone(), claim);
        shadow.follow(repository).map(|()| shadow)
    }

    /// Opens a shadow that has been made before.
    pub async fn at(&self, directory: &Path, environment: &Environment) -> Result<Shadow> {
        let git = Git::new(environment, directory)?;
        let claim = self.share(directory).await;
        Ok(Shadow::new(&self.home, directory.to_owned(), git, claim))
    }

    /// Opens a shadow exclusively, in order to delete from it. Returns `None` while it is in use.
    pub fn alone(&self, directory: &Path) -> Result<Option<Shadow>> {
        let Ok(guard) = self.lock(directory).try_write_owned() else { return Ok(None) };
        let git = Git::new(&Environment::own(), directory)?;
        Ok(Some(Shadow::new(&self.home, directory.to_owned(), git, Claim::Alone { _guard: guard })))
    }

    /// Changes when a use of any shadow ends.
    pub fn uses(&self) -> watch::Receiver<()> {
        self.uses.subscribe()
    }

    pub fn room(&self) -> Room {
        Room {
            on_disk: disk::bytes_free(&self.home.state).saturating_sub(disk::RESERVE_BYTES),
            in_budget: if self.is_over_budget.load(Relaxed) { 0 } else { self.budget },
        }
    }

    pub fn set_over_budget(&self, is_over: bool) {
        self.is_over_budget.store(is_over, Relaxed);
    }

    async fn share(&self, directory: &Path) -> Claim {
        Claim::Shared { _guard: self.lock(directory).read_owned().await, uses: self.uses.clone() }
    }

    fn lock(&self, directory: &Path) -> Arc<RwLock<()>> {
        self.locks.lock().entry(directory.to_owned()).or_default().clone()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Self::Shared { uses, .. } = self {
            uses.send_replace(());
        }
    }
}

impl Room {
    pub const UNLIMITED: Self = Self { on_disk: u64::MAX, in_budget: u64::MAX };

    /// Refuses files that would not fit, before any is read.
    pub(super) fn check(self, top: &Path, files: &[PathBuf]) -> Result<()> {
        let size = |file| top.join(file).symlink_metadata().map_or(0, |found| found.len());
        let mut sizes: Vec<_> = files.iter().map(|file| (size(file), file)).collect();
        let bytes: u64 = sizes.iter().map(|(size, _)| size).sum();
        let limit = match self {
            Self { on_disk, .. } if bytes > on_disk => {
                "the disk of codexd's state has room for beside the store's reserve of 16 MiB"
            }
            Self { in_budget: 0, .. } if bytes > 0 => {
                return Err(Code::DiskFull.error(
                    "Earlier snapshots, and the copies of running jobs, take more than \
                     `max_snapshot_bytes`. Wait for those jobs, or apply or consume earlier \
                     delegates, or delete them with `codexctl rm`. `codexctl status` shows the \
                     disk in use.",
                ));
            }
            Self { in_budget, .. } if bytes > in_budget => "`max_snapshot_bytes` leaves room for",
            _ => return Ok(()),
        };
        sizes.sort_by(|a, b| b.cmp(a));
        let describe = |(size, file): &(u64, &PathBuf)| format!("{} ({size})", file.display());
        Err(Code::DiskFull.error(format_args!(
            "The snapshot has {bytes} new bytes, more than {limit}. The largest files are {}. Have \
             git ignore what is not needed, apply or consume earlier delegates, or run `codexctl \
             prune --all`.",
            text::some_of(&sizes.iter().take(3).map(describe).collect::<Vec<_>>())
        )))
    }
}
