//! Durable state: tables of JSON records in one redb file.
//!
//! Reads see the last commit. A write returns once it is on disk.

mod damage;
mod file;
mod format;
mod row;
pub mod salvage;
mod table;
mod txn;
mod write;

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use codexd_proto::replies::Code;
use parking_lot::{Mutex, RwLock};
use redb::{
    CompactionError, CompactionMode, Database, DatabaseError, ReadableDatabase, StorageError,
};
use tokio::sync::watch;

pub use self::damage::Damage;
pub use self::file::doubt;
use self::format::Migration;
pub use self::table::{AnyTable, Bytes, Keys, Read, Snapshot, Table};
pub use self::txn::Txn;
use crate::error::{Context, Error, Raise, Result};
use crate::time::Backoff;

type Open = dyn Fn() -> Result<Database, DatabaseError> + Send + Sync;

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    open: Box<Open>,
    /// The room that the file takes.
    bytes: Box<dyn Fn() -> u64 + Send + Sync>,
    /// `None` after an I/O error, which redb survives only by being opened again.
    database: RwLock<Option<Database>>,
    /// The changes for the next commit. Whoever adds the first sees to that commit.
    queue: Mutex<Vec<write::Queued>>,
    /// Held for each commit.
    writer: Arc<tokio::sync::Mutex<()>>,
    /// The number of the last commit that was known to succeed.
    confirmed: AtomicU32,
    damage: Arc<Damage>,
    committed: watch::Sender<()>,
    watched_tables: Mutex<HashMap<&'static str, watch::Sender<()>>>,
}

impl Store {
    pub fn open(path: &Path, migrate: Migration) -> Result<Self> {
        let opened = path.to_owned();
        let measured = path.to_owned();
        let open = move || file::open(&opened);
        let bytes = move || measured.metadata().map_or(0, |file| file.blocks() * 512);
        file::prepare(path).and_then(|()| Self::open_with(open, bytes, migrate)).map_err(|error| {
            error.code.error(format_args!("{} is left as it is: {error}", path.display()))
        })
    }

    fn open_with(
        open: impl Fn() -> Result<Database, DatabaseError> + Send + Sync + 'static,
        bytes: impl Fn() -> u64 + Send + Sync + 'static,
        migrate: Migration,
    ) -> Result<Self> {
        let mut database = open()?;
        format::upgrade(&mut database, migrate)?;
        let confirmed = write::commit_number(&database.begin_write()?)?;
        Ok(Self(Arc::new(Shared {
            open: Box::new(open),
            bytes: Box::new(bytes),
            database: RwLock::new(Some(database)),
            queue: Mutex::default(),
            writer: Arc::default(),
            confirmed: confirmed.into(),
            damage: Arc::default(),
            committed: watch::Sender::default(),
            watched_tables: Mutex::default(),
        })))
    }

    pub fn read(&self) -> Result<Snapshot> {
        let inner = self.with_database(|database| Ok(database.begin_read()?))?;
        Ok(Snapshot { inner, damage: self.0.damage.clone() })
    }

    /// Changes after each commit.
    pub fn commits(&self) -> watch::Receiver<()> {
        self.0.committed.subscribe()
    }

    /// Changes after each commit that writes to the table.
    pub fn commits_to<T>(&self, table: Table<T>) -> watch::Receiver<()> {
        self.0.watched_tables.lock().entry(table.name).or_default().subscribe()
    }

    /// Gives the room of deleted records back to the file system. Calls wait meanwhile.
    pub async fn compact(&self) -> Result<()> {
        let _no_writes = self.pause().await;
        let mut backoff = Backoff::new(1, 100);
        loop {
            let store = self.clone();
            let compacted = tokio::task::spawn_blocking(move || store.try_compact());
            if compacted.await.context("compacting the store")?? {
                return Ok(());
            }
            backoff.pause().await;
        }
    }

    /// Returns false, without compacting, while somebody still reads an earlier commit.
    fn try_compact(&self) -> Result<bool> {
        let mut slot = self.0.database.write();
        let mut database = slot.take().map_or_else(&self.0.open, Ok)?;
        let is_done = match database.compact(CompactionMode::Balanced) {
            Err(CompactionError::Storage(error)) => return Err(error.into()),
            compacted => compacted.is_ok(),
        };
        *slot = Some(database);
        Ok(is_done)
    }

    fn announce(&self, written: &BTreeSet<&str>) {
        self.0.committed.send_replace(());
        let watched = self.0.watched_tables.lock();
        for watchers in written.iter().filter_map(|table| watched.get(table)) {
            watchers.send_replace(());
        }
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

impl From<redb::Error> for Error {
    fn from(cause: redb::Error) -> Self {
        let is_damage = match &cause {
            redb::Error::Corrupted(_) => true,
            redb::Error::Io(error) => matches!(
                error.kind(),
                std::io::ErrorKind::InvalidData | std::io::ErrorKind::UnexpectedEof
            ),
            _ => false,
        };
        if is_damage {
            return damage::error(format_args!("codexd's store is damaged: {cause}"));
        }
        let advice = "If the disk is full, make room and call again.";
        Code::StoreUnavailable.error(format_args!("codexd's store failed: {cause}. {advice}"))
    }
}

macro_rules! storage_errors {
    ($($error:ty),*) => {$(
        impl From<$error> for Error {
            fn from(cause: $error) -> Self {
                redb::Error::from(cause).into()
            }
        }
    )*};
}

storage_errors!(
    redb::CommitError,
    DatabaseError,
    StorageError,
    redb::TableError,
    redb::TransactionError
);

#[cfg(test)]
mod tests;
