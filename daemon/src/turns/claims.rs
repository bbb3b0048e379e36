//! The thread-owner index: which subject a Codex thread belongs to.

use std::path::PathBuf;

use codexd_proto::ids::{Subject, ThreadId};
use codexd_proto::replies::Claim;
use serde::{Deserialize, Serialize};

use crate::codex::Program;
use crate::error::Result;
use crate::store::{Read, Table, Txn};
use crate::time;

pub const CLAIMS: Table<Claim> = Table::new("claims");

/// A subject, at one Codex home.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claimant {
    pub subject: Subject,
    pub codex_home: PathBuf,
}

impl Claimant {
    pub fn new(subject: &Subject, program: &Program) -> Self {
        Self { subject: subject.clone(), codex_home: program.codex_home.clone() }
    }

    /// Whether the thread is this subject's, or nobody's.
    pub fn may_use(&self, store: &impl Read, thread: &ThreadId) -> Result<bool> {
        Ok(store.get(CLAIMS, self.key(thread))?.is_none_or(|claim| self.holds(&claim)))
    }

    pub fn owner_of(&self, store: &impl Read, thread: &ThreadId) -> Result<Option<Subject>> {
        Ok(store.get(CLAIMS, self.key(thread))?.map(|claim| claim.subject))
    }

    pub fn began_sealed(&self, store: &impl Read, thread: &ThreadId) -> Result<bool> {
        Ok(store.get(CLAIMS, self.key(thread))?.is_some_and(|claim| claim.began_sealed))
    }

    /// Claims the thread if it is nobody's, and returns whether it is this subject's.
    pub fn claim(&self, txn: &Txn, thread: &ThreadId, sealed: bool) -> Result<bool> {
        match txn.get(CLAIMS, self.key(thread))? {
            Some(claim) => Ok(self.holds(&claim)),
            None => self.put(txn, thread, sealed).map(|()| true),
        }
    }

    /// Claims the thread for this subject, even if another subject has it.
    pub fn take_over(&self, txn: &Txn, thread: &ThreadId) -> Result<()> {
        self.put(txn, thread, self.began_sealed(txn, thread)?)
    }

    fn put(&self, txn: &Txn, thread: &ThreadId, began_sealed: bool) -> Result<()> {
        let claim = Claim {
            thread_id: thread.clone(),
            subject: self.subject.clone(),
            codex_home: self.codex_home.clone(),
            claimed_at: time::now(),
            began_sealed,
        };
        txn.put(CLAIMS, self.key(thread), &claim)
    }

    fn holds(&self, claim: &Claim) -> bool {
        claim.subject == self.subject && claim.codex_home == self.codex_home
    }

    fn key(&self, thread: &ThreadId) -> String {
        format!("{thread} {}", self.codex_home.display())
    }
}

/// Leaves a claim alone that has changed since it was read.
pub fn remove(txn: &Txn, claim: &Claim) -> Result<()> {
    let claimant =
        Claimant { subject: claim.subject.clone(), codex_home: claim.codex_home.clone() };
    let key = claimant.key(&claim.thread_id);
    match txn.get(CLAIMS, &key)? {
        Some(now) if now.claimed_at == claim.claimed_at => txn.remove(CLAIMS, key),
        Some(_) | None => Ok(()),
    }
}
