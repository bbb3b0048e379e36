//! Subjects other than `local`, and their tokens.

use codexd_proto::ids::{self, Subject};
use codexd_proto::replies::{Code, Profile};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::{Raise, Result};
use crate::real_path::RealPath;
use crate::store::{Read, Table, Txn};

pub const SUBJECTS: Table<Grant> = Table::new("subjects");

#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    pub name: Subject,
    pub profile: Profile,
    /// If there are any, the subject works nowhere else.
    pub workspaces: Vec<RealPath>,
    pub created_at: Timestamp,
    /// The record's key. The token itself is never stored.
    token_digest: String,
}

impl Grant {
    /// Returns a new grant and its token.
    pub fn new(name: Subject, profile: Profile, workspaces: Vec<RealPath>) -> (Self, String) {
        let token = format!("codexd_{}{}", ids::random(), ids::random());
        (
            Self {
                name,
                profile,
                workspaces,
                created_at: crate::time::now(),
                token_digest: ids::digest([&token]),
            },
            token,
        )
    }

    pub fn for_token(store: &impl Read, token: &[u8]) -> Result<Option<Self>> {
        store.get(SUBJECTS, ids::digest([token.trim_ascii()]))
    }

    pub fn all(store: &impl Read) -> Result<Vec<Self>> {
        let mut grants = store.all(SUBJECTS)?;
        grants.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(grants)
    }

    pub fn named(store: &impl Read, name: &Subject) -> Result<Self> {
        let found = Self::all(store)?.into_iter().find(|grant| grant.name == *name);
        found.ok_or_else(|| {
            Code::SubjectNotFound
                .error("There is no such subject. `codexctl subject list` shows them.")
        })
    }

    /// Fails for a subject that nobody can act as.
    pub fn require(store: &impl Read, name: &Subject) -> Result<()> {
        if *name == Subject::local() { Ok(()) } else { Self::named(store, name).map(drop) }
    }

    pub fn is_in_force(&self, store: &impl Read) -> Result<bool> {
        Ok(store.get(SUBJECTS, &self.token_digest)?.is_some())
    }

    pub fn add(&self, txn: &Txn) -> Result<()> {
        if Self::require(txn, &self.name).is_ok() {
            return Err(Code::SubjectExists
                .error("That subject exists. For a new token, remove it and add it again."));
        }
        txn.put(SUBJECTS, &self.token_digest, self)
    }

    pub fn remove(&self, txn: &Txn) -> Result<()> {
        txn.remove(SUBJECTS, &self.token_digest)
    }
}
