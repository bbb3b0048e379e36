//! The store's rows, for tests that read or write the file themselves: JSON, and then a checksum.

use serde_json::Value;

pub fn record_of(row: &[u8]) -> Value {
    serde_json::Deserializer::from_slice(row).into_iter().next().unwrap().unwrap()
}

pub fn row_of(table: &str, key: &str, record: &str) -> Vec<u8> {
    // The format's number is read before it is known whether rows have checksums.
    if table == "meta" {
        return record.into();
    }
    let checksum = crc32fast::hash(format!("{table}/{key}\0{record}").as_bytes());
    [record.as_bytes(), &checksum.to_le_bytes()].concat()
}
