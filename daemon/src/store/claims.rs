//! The thread-owner index: which subject a Codex thread belongs to.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Read, Table, Txn};
use crate::error::Result;
use crate::ids::{Subject, ThreadId};
use crate::time;

pub const CLAIMS: Table<Claim> = Table::new("claims");

#[derive(Serialize, Deserialize)]
pub struct Claim {
    pub thread_id: ThreadId,
    #[serde(flatten)]
    pub owner: Claimant,
    pub claimed_at: Timestamp,
    /// A consult started it, so it stays read-only until a caller asks for more.
    pub began_sealed: bool,
}

/// A subject, at one Codex home.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claimant {
    pub subject: Subject,
    pub codex_home: PathBuf,
}

impl Claimant {
    /// Whether the thread is this subject's, or nobody's.
    pub fn may_use(&self, store: &impl Read, thread: &ThreadId) -> Result<bool> {
        Ok(store.get(CLAIMS, self.key(thread))?.is_none_or(|claim| claim.owner == *self))
    }

    pub fn owner_of(&self, store: &impl Read, thread: &ThreadId) -> Result<Option<Subject>> {
        Ok(store.get(CLAIMS, self.key(thread))?.map(|claim| claim.owner.subject))
    }

    pub fn began_sealed(&self, store: &impl Read, thread: &ThreadId) -> Result<bool> {
        Ok(store.get(CLAIMS, self.key(thread))?.is_some_and(|claim| claim.began_sealed))
    }

    /// Claims the thread if it is nobody's, and returns whether it is this subject's.
    pub fn claim(&self, txn: &Txn, thread: &ThreadId, sealed: bool) -> Result<bool> {
        match txn.get(CLAIMS, self.key(thread))? {
            Some(claim) => Ok(claim.owner == *self),
            None => self.put(txn, thread, sealed).map(|()| true),
        }
    }

    /// Whoever had the thread before.
    pub fn take_over(&self, txn: &Txn, thread: &ThreadId) -> Result<()> {
        self.put(txn, thread, self.began_sealed(txn, thread)?)
    }

    fn put(&self, txn: &Txn, thread: &ThreadId, began_sealed: bool) -> Result<()> {
        let (thread_id, owner) = (thread.clone(), self.clone());
        txn.put(
            CLAIMS,
            self.key(thread),
            &Claim { thread_id, owner, claimed_at: time::now(), began_sealed },
        )
    }

    fn key(&self, thread: &ThreadId) -> String {
        format!("{thread} {}", self.codex_home.display())
    }
}
