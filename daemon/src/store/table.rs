//! Typed access to the tables, the same inside and outside a write.

use std::marker::PhantomData;
use std::ops::{Bound, ControlFlow};
use std::sync::Arc;

use redb::{ReadOnlyTable, ReadableTable, TableError, TableHandle};
use serde::de::DeserializeOwned;

use super::{Damage, Store, format, row};
use crate::blocking;
use crate::error::Result;

/// Reading this many rows takes about as long as handing an async worker's tasks to another thread.
const SHORT_WALK: usize = 8;

/// Records of one type, ordered by their keys.
pub struct Table<T> {
    pub(super) name: &'static str,
    record: PhantomData<fn() -> T>,
}

impl<T> Table<T> {
    pub const fn new(name: &'static str) -> Self {
        Self { name, record: PhantomData }
    }

    /// The same table, with its records read and written as another type.
    pub const fn holding<U>(self) -> Table<U> {
        Table::new(self.name)
    }

    pub const fn any(self) -> AnyTable
    where
        T: DeserializeOwned,
    {
        AnyTable { name: self.name, decodes: |record| decode::<T>(record).is_some() }
    }
}

impl Table<Bytes> {
    pub const fn any_bytes(self) -> AnyTable {
        AnyTable { name: self.name, decodes: |_| true }
    }
}

/// A table of any type, for the work that goes over the whole store.
#[derive(Clone, Copy)]
pub struct AnyTable {
    pub(super) name: &'static str,
    pub(super) decodes: fn(&[u8]) -> bool,
}

fn decode<T: DeserializeOwned>(record: &[u8]) -> Option<T> {
    let mut json = serde_json::Deserializer::from_slice(record);
    // Foreign JSON may come in at the parser's limit of depth, and lies deeper still in a record.
    json.disable_recursion_limit();
    T::deserialize(&mut json).ok().filter(|_| json.end().is_ok())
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
    pub fn all() -> Self {
        Self::starting_with("")
    }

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

    pub(super) fn bounds(&self) -> (Bound<&str>, Bound<&str>) {
        (self.from.as_ref().map(String::as_str), self.to.as_ref().map(String::as_str))
    }
}

/// A record that can't be read is kept, and noted in `damage`. Asking for it is an error, as is
/// asking for `every` record of its table. The other lists go on without it.
pub trait Read {
    /// Returns `None` for a table that was never written.
    fn open(&self, table: &str) -> Result<Option<impl ReadableTable<&'static str, &'static [u8]>>>;

    fn damage(&self) -> &Damage;

    fn get<T: DeserializeOwned>(&self, table: Table<T>, key: impl AsRef<str>) -> Result<Option<T>> {
        self.find(table.name, key.as_ref(), decode)
    }

    fn with_bytes<T>(
        &self,
        table: Table<Bytes>,
        key: impl AsRef<str>,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<Option<T>> {
        self.find(table.name, key.as_ref(), |bytes| Some(read(bytes)))
    }

    fn find<T>(
        &self,
        table: &str,
        key: &str,
        decode: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(rows) = self.open(table)? else { return Ok(None) };
        let Some(row) = rows.get(key)? else { return Ok(None) };
        let record = row::unwrap(table, key, row.value()).and_then(decode);
        record.map(Some).ok_or_else(|| self.damage().found(table, key))
    }

    /// Shows `visit` one key after another with its record, until it breaks. A walk that goes on
    /// for more than a few rows leaves the async workers.
    fn walk<T>(
        &self,
        table: &str,
        keys: Keys,
        decode: impl Fn(&[u8]) -> Option<T>,
        mut visit: impl FnMut(&str, Result<T>) -> ControlFlow<()>,
    ) -> Result<()> {
        let Some(rows) = self.open(table)? else { return Ok(()) };
        let mut rows = rows.range(keys.bounds())?;
        let mut walk_on = |most: usize| -> Result<ControlFlow<()>> {
            for _ in 0..most {
                let next = if keys.backwards { rows.next_back() } else { rows.next() };
                let Some((key, row)) = next.transpose()? else { return Ok(ControlFlow::Break(())) };
                let key = key.value();
                let record = row::unwrap(table, key, row.value()).and_then(&decode);
                if visit(key, record.ok_or_else(|| self.damage().found(table, key))).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            Ok(ControlFlow::Continue(()))
        };
        if walk_on(SHORT_WALK)?.is_continue() {
            let _ = blocking::run(|| walk_on(usize::MAX))?;
        }
        Ok(())
    }

    /// Shows `visit` each key with its bytes.
    fn walk_bytes(&self, table: Table<Bytes>, mut visit: impl FnMut(&str, &[u8])) -> Result<()> {
        self.walk(
            table.name,
            Keys::all(),
            |bytes| Some(bytes.to_vec()),
            |key, bytes| {
                if let Ok(bytes) = &bytes {
                    visit(key, bytes);
                }
                ControlFlow::Continue(())
            },
        )
    }

    /// Each key with its record, or with the reason why that can't be read.
    fn entries<T: DeserializeOwned>(&self, table: Table<T>) -> Result<Vec<(String, Result<T>)>> {
        let mut entries = Vec::new();
        self.walk(table.name, Keys::all(), decode, |key, record| {
            entries.push((key.to_owned(), record));
            ControlFlow::Continue(())
        })?;
        Ok(entries)
    }

    /// All records, or an error if any can't be read. Use this for a decision that must not
    /// overlook a record.
    fn every<T: DeserializeOwned>(&self, table: Table<T>) -> Result<Vec<T>> {
        self.entries(table)?.into_iter().map(|(_, record)| record).collect()
    }

    /// Shows `visit` one record after another, until it breaks.
    fn scan<T: DeserializeOwned>(
        &self,
        table: Table<T>,
        keys: Keys,
        mut visit: impl FnMut(T) -> ControlFlow<()>,
    ) -> Result<()> {
        self.walk(table.name, keys, decode, |_, record| {
            record.map_or(ControlFlow::Continue(()), &mut visit)
        })
    }

    /// Up to `limit` records that are `wanted`.
    fn first<T: DeserializeOwned>(
        &self,
        table: Table<T>,
        keys: Keys,
        limit: usize,
        wanted: impl Fn(&T) -> bool,
    ) -> Result<Vec<T>> {
        let entries = self.first_entries(table, keys, limit, wanted)?;
        Ok(entries.into_iter().map(|(_, record)| record).collect())
    }

    /// Like `first`, with the key of each record.
    fn first_entries<T: DeserializeOwned>(
        &self,
        table: Table<T>,
        keys: Keys,
        limit: usize,
        wanted: impl Fn(&T) -> bool,
    ) -> Result<Vec<(String, T)>> {
        let mut records = Vec::new();
        self.walk(table.name, keys, decode, |key, record| {
            records.extend(record.ok().filter(&wanted).map(|record| (key.to_owned(), record)));
            if records.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok(records)
    }

    fn all<T: DeserializeOwned>(&self, table: Table<T>) -> Result<Vec<T>> {
        self.first(table, Keys::all(), usize::MAX, |_| true)
    }
}

/// The store as of one commit. Keep it briefly: it keeps space from being reused.
pub struct Snapshot {
    pub(super) inner: redb::ReadTransaction,
    pub(super) damage: Arc<Damage>,
}

impl Read for Snapshot {
    fn open(&self, table: &str) -> Result<Option<impl ReadableTable<&'static str, &'static [u8]>>> {
        self.rows(table)
    }

    fn damage(&self) -> &Damage {
        &self.damage
    }
}

/// Reading from the store directly suits a single lookup that need not be consistent with another.
impl Read for Store {
    fn open(&self, table: &str) -> Result<Option<impl ReadableTable<&'static str, &'static [u8]>>> {
        self.read()?.rows(table)
    }

    fn damage(&self) -> &Damage {
        &self.0.damage
    }
}

impl Snapshot {
    /// Reads every record, so that `damage` has all that can't be read as a type of `tables`.
    pub fn verify(&self, tables: &[AnyTable]) -> Result<()> {
        for stored in self.inner.list_tables()?.filter(|table| table.name() != format::META) {
            let table = tables.iter().find(|table| table.name == stored.name());
            let decode = |record: &[u8]| table.filter(|table| (table.decodes)(record));
            let all = Keys::all();
            self.walk(stored.name(), all, decode, |_, _| ControlFlow::Continue(()))?;
        }
        Ok(())
    }

    fn rows(&self, table: &str) -> Result<Option<ReadOnlyTable<&'static str, &'static [u8]>>> {
        match self.inner.open_table(row::definition(table)) {
            Err(TableError::TableDoesNotExist(_)) => Ok(None),
            rows => Ok(Some(rows?)),
        }
    }
}
