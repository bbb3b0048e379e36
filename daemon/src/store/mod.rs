//! Durable state: tables of JSON records in one redb file.
//!
//! Reads see the last commit. A write returns once it is on disk.

pub mod claims;
pub mod events;
pub mod expiry;
pub mod meters;
pub mod receipts;
mod table;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use redb::{Database, DatabaseError, ReadableDatabase};
use tokio::sync::{Notify, watch};

pub use self::table::{Bytes, Keys, Read, Snapshot, Table, Txn};
use crate::error::{Code, Context, Error, Result};
use crate::time::Backoff;

/// Raised when a release stores something that earlier ones would misread.
const FORMAT: u32 = 1;
const META: Table<u32> = Table::new("meta");
const CACHE_BYTES: usize = 4 << 20;
/// After a crash redb reads the whole file, at about 1 ms a megabyte, unless each commit has saved
/// the allocator's state. That takes a second sync, which only a larger file is worth.
const SMALL_BYTES: u64 = 32 << 20;
const LOCK_WAIT: Duration = Duration::from_secs(5);

type Open = dyn Fn() -> Result<Database, DatabaseError> + Send + Sync;

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    open: Box<Open>,
    is_large: Box<dyn Fn() -> bool + Send + Sync>,
    /// Empty after an I/O error, which redb survives only by being opened again.
    database: RwLock<Option<Database>>,
    /// Held for each write.
    writer: Arc<tokio::sync::Mutex<()>>,
    /// The number of the last commit that was known to succeed.
    confirmed: AtomicU32,
    expiry_changed: Notify,
    committed: watch::Sender<()>,
}

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        let file = PathBuf::from(path);
        let open = move || {
            let began = Instant::now();
            loop {
                match Database::builder().set_cache_size(CACHE_BYTES).create(&file) {
                    // The kernel may free a dead daemon's own lock before its lock on this file.
                    Err(DatabaseError::DatabaseAlreadyOpen) if began.elapsed() < LOCK_WAIT => {
                        std::thread::sleep(Duration::from_millis(2))
                    }
                    opened => return opened,
                }
            }
        };
        let file = PathBuf::from(path);
        let is_large = move || file.metadata().is_ok_and(|file| file.len() > SMALL_BYTES);
        Self::open_with(open, is_large).context(format_args!(
            "{} is left as it is; move it away to start with an empty store",
            path.display()
        ))
    }

    fn open_with(
        open: impl Fn() -> Result<Database, DatabaseError> + Send + Sync + 'static,
        is_large: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Result<Self> {
        let store = Self(Arc::new(Shared {
            open: Box::new(open),
            is_large: Box::new(is_large),
            database: RwLock::default(),
            writer: Arc::default(),
            confirmed: AtomicU32::default(),
            expiry_changed: Notify::new(),
            committed: watch::Sender::default(),
        }));
        store.0.confirmed.store(store.get(META, "commit")?.unwrap_or(0), Relaxed);
        match store.read()?.get(META, "format")? {
            Some(FORMAT) => {}
            None => store.commit(|txn| txn.put(META, "format", &FORMAT))?,
            Some(other) => {
                return Err(Error::internal(format_args!(
                    "the store has format {other}, from a newer codexd than this (format {FORMAT})"
                )));
            }
        }
        Ok(store)
    }

    pub fn read(&self) -> Result<Snapshot> {
        self.with_database(|database| Ok(Snapshot(database.begin_read()?)))
    }

    /// Changes after each commit.
    pub fn commits(&self) -> watch::Receiver<()> {
        self.0.committed.subscribe()
    }

    /// Makes all of a change or none of it. It goes ahead even if the caller stops waiting.
    pub async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Txn) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (store, turn) = (self.clone(), self.0.writer.clone().lock_owned().await);
        let write = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            store.commit(change)
        });
        write.await.context("storing")?
    }

    /// Writes what has already happened and must not be lost, waiting out a full disk.
    pub async fn insist<T: Send + 'static>(
        &self,
        change: impl Fn(&Txn) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let (change, mut backoff) = (Arc::new(change), Backoff::new(50, 2000));
        loop {
            let change = change.clone();
            match self.write(move |txn| change(txn)).await {
                Err(error) if error.code == Code::StoreUnavailable => backoff.pause().await,
                outcome => return outcome,
            }
        }
    }

    /// Finishes the write under way, and holds up later ones for as long as the guard lives.
    pub async fn pause(&self) -> impl Sized {
        self.0.writer.lock().await
    }

    fn commit<T>(&self, change: impl FnOnce(&Txn) -> Result<T>) -> Result<T> {
        let committed = self.with_database(|database| {
            let mut inner = database.begin_write()?;
            inner.set_quick_repair((self.0.is_large)());
            let txn = Txn::new(inner);
            let number = self.last_commit(&txn)?.wrapping_add(1);
            txn.put(META, "commit", &number)?;
            let value = change(&txn)?;
            let expiry_changed = txn.expiry_changed.get();
            txn.inner.commit()?;
            self.0.confirmed.store(number, Relaxed);
            self.0.committed.send_replace(());
            if expiry_changed {
                self.0.expiry_changed.notify_one();
            }
            Ok(value)
        });
        committed.inspect_err(|_| _ = self.last_commit(self))
    }

    /// Panics if a commit that failed has taken effect all the same. Whoever made it would believe
    /// otherwise and repeat it, so only a new daemon can go on from there.
    fn last_commit(&self, store: &impl Read) -> Result<u32> {
        let last = store.get(META, "commit")?.unwrap_or(0);
        assert_eq!(last, self.0.confirmed.load(Relaxed), "a failed commit has taken effect");
        Ok(last)
    }

    fn with_database<T>(&self, work: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        let result = loop {
            if let Some(database) = &*self.0.database.read() {
                break work(database);
            }
            let mut slot = self.0.database.write();
            if slot.is_none() {
                *slot = Some((self.0.open)()?);
            }
        };
        if let Err(error) = &result
            && error.code == Code::StoreUnavailable
        {
            tracing::error!("{error}");
            *self.0.database.write() = None;
        }
        result
    }
}

macro_rules! storage_errors {
    ($($error:ident),*) => {$(
        impl From<redb::$error> for Error {
            fn from(cause: redb::$error) -> Self {
                let advice = "If the disk is full, make room and call again.";
                Code::StoreUnavailable.error(format_args!("codexd's store failed: {cause}. {advice}"))
            }
        }
    )*};
}

storage_errors!(CommitError, DatabaseError, StorageError, TableError, TransactionError);

#[cfg(test)]
mod tests;
