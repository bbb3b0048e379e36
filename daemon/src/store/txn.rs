//! A write under way. Several changes share one, and each can be taken back alone.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use codexd_proto::replies::Code;
use redb::{ReadableTable, WriteTransaction};
use serde::Serialize;

use super::{Bytes, Damage, Keys, Read, Table, row};
use crate::error::{Context, Result};

pub struct Txn {
    pub(super) inner: WriteTransaction,
    damage: Arc<Damage>,
    /// What the present change has replaced.
    undo: RefCell<Vec<Replaced>>,
    /// The tables that the earlier changes in this write have written.
    pub(super) written: BTreeSet<&'static str>,
}

struct Replaced {
    table: &'static str,
    key: String,
    row: Option<Vec<u8>>,
}

impl Read for Txn {
    fn open(&self, table: &str) -> Result<Option<impl ReadableTable<&'static str, &'static [u8]>>> {
        Ok(Some(self.inner.open_table(row::definition(table))?))
    }

    fn damage(&self) -> &Damage {
        &self.damage
    }
}

impl Txn {
    pub(super) fn new(inner: WriteTransaction, damage: Arc<Damage>) -> Self {
        Self { inner, damage, undo: RefCell::default(), written: BTreeSet::new() }
    }

    /// Keeps the change that was just made, or takes it back. An error ends the whole write.
    pub(super) fn conclude(&mut self, change: Result<()>) -> Result<()> {
        let undo = self.undo.take();
        match change {
            Ok(()) => self.written.extend(undo.iter().map(|replaced| replaced.table)),
            Err(error) if error.code == Code::StoreUnavailable => return Err(error),
            Err(_) => {
                for Replaced { table, key, row } in undo.into_iter().rev() {
                    self.replace(table, &key, row.as_deref())?;
                }
            }
        }
        Ok(())
    }

    pub fn put<T: Serialize>(
        &self,
        table: Table<T>,
        key: impl AsRef<str>,
        record: &T,
    ) -> Result<()> {
        self.set(table.name, key.as_ref(), Some(serde_json::to_vec(record).context(table.name)?))
    }

    pub fn put_bytes(&self, table: Table<Bytes>, key: impl AsRef<str>, bytes: &[u8]) -> Result<()> {
        self.set(table.name, key.as_ref(), Some(bytes.to_vec()))
    }

    pub fn remove<T>(&self, table: Table<T>, key: impl AsRef<str>) -> Result<()> {
        self.set(table.name, key.as_ref(), None)
    }

    pub fn remove_all<T>(&self, table: Table<T>, keys: Keys) -> Result<()> {
        let mut rows = self.inner.open_table(row::definition(table.name))?;
        let mut undo = self.undo.borrow_mut();
        Ok(rows.retain_in(keys.bounds(), |key, row| {
            undo.push(Replaced { table: table.name, key: key.to_owned(), row: Some(row.to_vec()) });
            false
        })?)
    }

    fn set(&self, table: &'static str, key: &str, record: Option<Vec<u8>>) -> Result<()> {
        let new = record.map(|record| row::wrap(table, key, record));
        let row = self.replace(table, key, new.as_deref())?;
        if new.is_some() || row.is_some() {
            self.undo.borrow_mut().push(Replaced { table, key: key.to_owned(), row });
        }
        Ok(())
    }

    /// Returns the row that was there.
    fn replace(&self, table: &str, key: &str, row: Option<&[u8]>) -> Result<Option<Vec<u8>>> {
        let mut rows = self.inner.open_table(row::definition(table))?;
        let old = match row {
            Some(row) => rows.insert(key, row)?,
            None => rows.remove(key)?,
        };
        Ok(old.map(|old| old.value().to_vec()))
    }
}
