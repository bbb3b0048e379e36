//! Typed access to the tables, the same inside and outside a write.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Bound, ControlFlow};

use redb::{ReadOnlyTable, ReadableTable, TableDefinition, TableError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Store;
use crate::error::{Context, Result};

/// Records of one type, ordered by their keys.
pub struct Table<T> {
    pub(super) name: &'static str,
    record: PhantomData<fn() -> T>,
}

impl<T> Table<T> {
    pub const fn new(name: &'static str) -> Self {
        Self { name, record: PhantomData }
    }

    fn definition(self) -> TableDefinition<'static, &'static str, &'static [u8]> {
        TableDefinition::new(self.name)
    }

    fn decode(self, key: &str, bytes: &[u8]) -> Result<T>
    where
        T: DeserializeOwned,
    {
        // serde's message may quote the record, so only the position is passed on.
        let record = serde_json::from_slice(bytes).map_err(|error| error.column());
        record.context(format_args!("the stored record {}/{key} is damaged at byte", self.name))
    }
}

impl<T> Clone for Table<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Table<T> {}

/// In place of a record type, for a table that holds bytes as they are.
pub enum Bytes {}

/// A stretch of keys, and the direction in which to walk it.
pub struct Keys {
    from: Bound<String>,
    to: Bound<String>,
    backwards: bool,
}

impl Keys {
    pub fn starting_with(prefix: impl Into<String>) -> Self {
        let prefix = prefix.into();
        let to = Bound::Excluded(format!("{prefix}{}", char::MAX));
        Self { from: Bound::Included(prefix), to, backwards: false }
    }

    pub fn backwards(self) -> Self {
        Self { backwards: true, ..self }
    }

    /// Leaves out all keys up to `key`, in the direction of the walk.
    pub fn after(self, key: Option<String>) -> Self {
        match key.map(Bound::Excluded) {
            None => self,
            Some(to) if self.backwards => Self { to, ..self },
            Some(from) => Self { from, ..self },
        }
    }

    fn bounds(&self) -> (Bound<&str>, Bound<&str>) {
        (self.from.as_ref().map(String::as_str), self.to.as_ref().map(String::as_str))
    }
}

pub trait Read {
    /// Nothing, for a table that was never written.
    fn open<T>(
        &self,
        table: Table<T>,
    ) -> Result<Option<impl ReadableTable<&'static str, &'static [u8]>>>;

    fn get<T: DeserializeOwned>(&self, table: Table<T>, key: impl AsRef<str>) -> Result<Option<T>> {
        let Some(rows) = self.open(table)? else { return Ok(None) };
        let row = rows.get(key.as_ref())?;
        row.map(|bytes| table.decode(key.as_ref(), bytes.value())).transpose()
    }

    fn with_bytes<T>(
        &self,
        table: Table<Bytes>,
        key: impl AsRef<str>,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<Option<T>> {
        let Some(rows) = self.open(table)? else { return Ok(None) };
        Ok(rows.get(key.as_ref())?.map(|bytes| read(bytes.value())))
    }

    /// Shows `visit` one record after another, until it breaks.
    fn scan<T: DeserializeOwned>(
        &self,
        table: Table<T>,
        keys: Keys,
        mut visit: impl FnMut(T) -> ControlFlow<()>,
    ) -> Result<()> {
        let Some(rows) = self.open(table)? else { return Ok(()) };
        let mut rows = rows.range(keys.bounds())?;
        while let Some(row) = if keys.backwards { rows.next_back() } else { rows.next() } {
            let (key, bytes) = row?;
            // One damaged record must not hide all the others.
            let record = table.decode(key.value(), bytes.value());
            if let Ok(record) = record.inspect_err(|error| tracing::error!("{error}"))
                && visit(record).is_break()
            {
                break;
            }
        }
        Ok(())
    }

    /// Up to `limit` records that are `wanted`.
    fn first<T: DeserializeOwned>(
        &self,
        table: Table<T>,
        keys: Keys,
        limit: usize,
        wanted: impl Fn(&T) -> bool,
    ) -> Result<Vec<T>> {
        let mut records = Vec::new();
        self.scan(table, keys, |record| {
            records.extend(Some(record).filter(&wanted));
            if records.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok(records)
    }

    fn all<T: DeserializeOwned>(&self, table: Table<T>) -> Result<Vec<T>> {
        self.first(table, Keys::starting_with(""), usize::MAX, |_| true)
    }
}

/// The store as of one commit. Keep it briefly: it keeps space from being reused.
pub struct Snapshot(pub(super) redb::ReadTransaction);

impl Read for Snapshot {
    fn open<T>(
        &self,
        table: Table<T>,
    ) -> Result<Option<impl ReadableTable<&'static str, &'static [u8]>>> {
        self.rows(table)
    }
}

/// For a single look, which needs no consistency with another.
impl Read for Store {
    fn open<T>(
        &self,
        table: Table<T>,
    ) -> Result<Option<impl ReadableTable<&'static str, &'static [u8]>>> {
        self.read()?.rows(table)
    }
}

impl Snapshot {
    fn rows<T>(
        &self,
        table: Table<T>,
    ) -> Result<Option<ReadOnlyTable<&'static str, &'static [u8]>>> {
        match self.0.open_table(table.definition()) {
            Err(TableError::TableDoesNotExist(_)) => Ok(None),
            rows => Ok(Some(rows?)),
        }
    }
}

/// A write under way.
pub struct Txn {
    pub(super) inner: redb::WriteTransaction,
    pub(super) expiry_changed: Cell<bool>,
}

impl Read for Txn {
    fn open<T>(
        &self,
        table: Table<T>,
    ) -> Result<Option<impl ReadableTable<&'static str, &'static [u8]>>> {
        Ok(Some(self.inner.open_table(table.definition())?))
    }
}

impl Txn {
    pub(super) fn new(inner: redb::WriteTransaction) -> Self {
        Self { inner, expiry_changed: Cell::new(false) }
    }

    pub fn put<T: Serialize>(
        &self,
        table: Table<T>,
        key: impl AsRef<str>,
        record: &T,
    ) -> Result<()> {
        self.put_bytes(
            Table::new(table.name),
            key,
            &serde_json::to_vec(record).context(table.name)?,
        )
    }

    pub fn put_bytes(&self, table: Table<Bytes>, key: impl AsRef<str>, bytes: &[u8]) -> Result<()> {
        self.inner.open_table(table.definition())?.insert(key.as_ref(), bytes)?;
        Ok(())
    }

    pub fn remove<T>(&self, table: Table<T>, key: impl AsRef<str>) -> Result<()> {
        self.inner.open_table(table.definition())?.remove(key.as_ref())?;
        Ok(())
    }

    pub fn remove_all<T>(&self, table: Table<T>, keys: Keys) -> Result<()> {
        Ok(self.inner.open_table(table.definition())?.retain_in(keys.bounds(), |_, _| false)?)
    }
}
