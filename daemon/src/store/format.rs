//! The store's format number, and the way from each released format to the present one.
//!
//! | Format | Differs from the one before in that |
//! |---|---|
//! | 1 | |
//! | 2 | each row ends in a checksum |
//! | 3 | some records have another shape, which the caller's `Migration` gives them |

use std::ops::Bound;
use std::sync::Arc;

use redb::{Database, ReadableDatabase, ReadableTable, TableError, TableHandle, WriteTransaction};

use super::txn::Txn;
use super::{damage, row};
use crate::error::{Context, Error, Result};

/// Raised when a release stores something that earlier ones would misread.
pub const CURRENT: u32 = 3;
pub const WITHOUT_CHECKSUMS: u32 = 1;
/// Holds numbers as plain text in every format, so that any release can read the format number.
pub const META: &str = "meta";
pub const FORMAT_KEY: &str = "format";

/// Rewrites the records of any earlier format in their present shape.
pub type Migration = fn(&Txn) -> Result<()>;

/// Makes a new store or one of an earlier format current, wholly or not at all.
pub fn upgrade(database: &mut Database, migrate: Migration) -> Result<()> {
    let stored = match database.begin_read()?.open_table(row::definition(META)) {
        Err(TableError::TableDoesNotExist(_)) => None,
        meta => Some(number(&meta?, FORMAT_KEY)?),
    };
    match stored {
        Some(CURRENT) => return Ok(()),
        // A checksum must not vouch for damage that is there already.
        Some(WITHOUT_CHECKSUMS) => _ = database.check_integrity()?,
        Some(newer) if newer > CURRENT => return Err(too_new(newer)),
        Some(0) => return Err(damage::error("its format number is missing")),
        Some(_) | None => {}
    }
    let write = database.begin_write()?;
    let tables: Vec<_> = write.list_tables()?.map(|table| table.name().to_owned()).collect();
    if stored == Some(WITHOUT_CHECKSUMS) {
        for table in tables.iter().filter(|table| *table != META) {
            add_checksums(&write, table)?;
        }
    }
    let txn = Txn::new(write, Arc::default());
    migrate(&txn)?;
    set_number(&txn.inner, FORMAT_KEY, CURRENT)?;
    Ok(txn.inner.commit()?)
}

pub fn too_new(format: u32) -> Error {
    Error::internal(format_args!(
        "the store has format {format}, from a newer codexd than this (format {CURRENT}). \
         Upgrade codexd"
    ))
}

/// Returns zero if the number was never set.
pub fn number(meta: &impl ReadableTable<&'static str, &'static [u8]>, key: &str) -> Result<u32> {
    let Some(text) = meta.get(key)? else { return Ok(0) };
    serde_json::from_slice(text.value())
        .map_err(|_| damage::error(format_args!("its {key} number is damaged")))
}

pub fn set_number(write: &WriteTransaction, key: &str, number: u32) -> Result<()> {
    write.open_table(row::definition(META))?.insert(key, number.to_string().as_bytes())?;
    Ok(())
}

fn add_checksums(write: &WriteTransaction, table: &str) -> Result<()> {
    let mut rows = write.open_table(row::definition(table))?;
    let mut done: Option<String> = None;
    loop {
        let after = done.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
        let Some(next) = rows.range((after, Bound::<&str>::Unbounded))?.next() else {
            return Ok(());
        };
        let (key, record) =
            next.map(|(key, row)| (key.value().to_owned(), row.value().to_vec()))?;
        rows.insert(&*key, &*row::wrap(table, &key, record)).context(table)?;
        done = Some(key);
    }
}
