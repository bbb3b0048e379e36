//! Records that several agents change, each naming the revision that it has seen.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::callers::Viewer;
use crate::error::{Code, Result};
use crate::ids::{RecordId, Subject};
use crate::store::{Keys, Read, Table};
use crate::time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub id: RecordId,
    pub subject: Subject,
    /// Counts the changes that calls have made. What the daemon observes does not raise it.
    pub revision: u64,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

pub trait Revised: Serialize + DeserializeOwned {
    const TABLE: Table<Self>;
    const NOUN: &str;
    const NOT_FOUND: Code;

    fn head(&self) -> &Head;

    /// Another subject's record is as good as none.
    fn load(store: &impl Read, viewer: Viewer, id: &RecordId) -> Result<Self> {
        let found =
            store.get(Self::TABLE, id)?.filter(|record| viewer.sees(&record.head().subject));
        found.ok_or_else(|| Self::NOT_FOUND.error(format_args!("There is no such {}.", Self::NOUN)))
    }

    fn newest(store: &impl Read, viewer: Viewer, limit: usize) -> Result<Vec<Self>> {
        let keys = Keys::starting_with("").backwards();
        store.first(Self::TABLE, keys, limit, |record| viewer.sees(&record.head().subject))
    }
}

impl Head {
    pub fn new(subject: Subject) -> Self {
        let now = time::now();
        Self { id: RecordId::new(), subject, revision: 1, created_at: now, updated_at: now }
    }

    pub fn expect(&self, revision: u64) -> Result<()> {
        if revision == self.revision {
            return Ok(());
        }
        let message = format!(
            "The revision is {}, not {revision}. Nothing was changed. Read the record again.",
            self.revision
        );
        Err(Code::RevisionConflict.error(message).detail("current_revision", self.revision))
    }

    pub fn advance(&mut self) {
        (self.revision, self.updated_at) = (self.revision + 1, time::now());
    }
}
