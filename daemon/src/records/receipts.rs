//! What lets a repeated call take effect once, after the record it worked on is gone.

use std::time::Duration;

use codexd_proto::ids::{RequestId, Subject, WorkId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::expiry::{Due, Kind};
use crate::error::Result;
use crate::store::{Read, Table, Txn};
use crate::time;

/// The replies of calls that deleted something.
pub const RECEIPTS: Table<Value> = Table::new("receipts");
/// Deleted work, with the digest of the arguments that started it.
pub const TOMBSTONES: Table<String> = Table::new("tombstones");

/// Far longer than a client keeps trying to reconnect.
pub const RESEND_WINDOW: Duration = Duration::from_mins(10);

/// The place for the reply to one request.
#[derive(Clone, Serialize, Deserialize)]
pub struct Receipt(String);

impl Receipt {
    pub fn new(subject: &Subject, request: &RequestId) -> Self {
        Self(format!("{subject} {request}"))
    }

    pub fn find<T: DeserializeOwned>(&self, store: &impl Read) -> Result<Option<T>> {
        store.get(RECEIPTS.holding(), &self.0)
    }

    /// Null stands for a call that has begun, and whose reply is not known.
    pub fn keep(&self, txn: &Txn, reply: &impl Serialize) -> Result<()> {
        txn.put(RECEIPTS.holding(), &self.0, reply)?;
        Due::new(time::now() + RESEND_WINDOW, Kind::Receipt, &self.0).schedule(txn)
    }
}

/// Keeps the call that started `work` from starting it again, for `period`.
pub fn bury(txn: &Txn, work: &WorkId, arguments: &str, period: Duration) -> Result<()> {
    txn.put(TOMBSTONES, work, &arguments.to_owned())?;
    Due::new(time::now() + period, Kind::Tombstone, work).schedule(txn)
}
