//! A record as it lies in the file: its bytes, and then a checksum.
//!
//! redb checks its own checksums only when it repairs a file, so it would serve a damaged record as
//! whole. Ours also covers the record's place, which catches a damaged key.

use redb::TableDefinition;

pub fn definition(table: &str) -> TableDefinition<'_, &'static str, &'static [u8]> {
    TableDefinition::new(table)
}

pub fn wrap(table: &str, key: &str, mut record: Vec<u8>) -> Vec<u8> {
    record.extend(checksum(table, key, &record));
    record
}

/// The record, unless the row is damaged.
pub fn unwrap<'a>(table: &str, key: &str, row: &'a [u8]) -> Option<&'a [u8]> {
    let (record, stored) = row.split_last_chunk()?;
    (*stored == checksum(table, key, record)).then_some(record)
}

fn checksum(table: &str, key: &str, record: &[u8]) -> [u8; 4] {
    let mut crc = crc32fast::Hasher::new();
    for part in [table.as_bytes(), b"/", key.as_bytes(), b"\0", record] {
        crc.update(part);
    }
    crc.finalize().to_le_bytes()
}
