//! Records that several agents change, each naming the revision that it has seen.

use codexd_proto::ids::RecordId;
use codexd_proto::replies::{Code, Head};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Raise, Result};
use crate::policy::callers::Viewer;
use crate::store::{Keys, Read, Table};

pub trait Revised: Serialize + DeserializeOwned {
    const TABLE: Table<Self>;
    const NOUN: &str;
    const NOT_FOUND: Code;

    fn head(&self) -> &Head;

    /// Fails if the record has changed since the caller saw that revision.
    fn expect_revision(&self, revision: u64) -> Result<()> {
        let current = self.head().revision;
        if revision == current {
            return Ok(());
        }
        let message = format!(
            "The revision is {current}, not {revision}. Nothing was changed. Read the record again."
        );
        Err(Code::RevisionConflict.error(message).detail("current_revision", current))
    }

    /// Another subject's record is reported as missing.
    fn load(store: &impl Read, viewer: Viewer, id: &RecordId) -> Result<Self> {
        let found =
            store.get(Self::TABLE, id)?.filter(|record| viewer.sees(&record.head().subject));
        found.ok_or_else(|| Self::NOT_FOUND.error(format_args!("There is no such {}.", Self::NOUN)))
    }

    fn newest(
        store: &impl Read,
        viewer: Viewer,
        limit: usize,
        is_wanted: impl Fn(&Self) -> bool,
    ) -> Result<Vec<Self>> {
        let keys = Keys::all().backwards();
        store.first(Self::TABLE, keys, limit, |record| {
            viewer.sees(&record.head().subject) && is_wanted(record)
        })
    }
}
