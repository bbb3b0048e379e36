//! The thread-owner index: which subject a Codex thread belongs to.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Read, Table, Txn};
use crate::error::{Code, Result};
use crate::ids::{Subject, ThreadId};
use crate::time;

const CLAIMS: Table<Claim> = Table::new("claims");

#[derive(Serialize, Deserialize)]
pub struct Claim {
    pub thread_id: ThreadId,
    pub codex_home: PathBuf,
    pub subject: Subject,
    pub claimed_at: Timestamp,
}

/// A subject, at one Codex home.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claimant {
    pub subject: Subject,
    pub codex_home: PathBuf,
}

impl Claimant {
    /// Whether the thread is already this subject's. Fails if it is another's.
    pub fn owns(&self, store: &impl Read, thread: &ThreadId) -> Result<bool> {
        match store.get(CLAIMS, key(thread, &self.codex_home))? {
            Some(claim) if claim.subject != self.subject => Err(Code::PermissionDenied
                .error("That thread belongs to another subject. Only its owner can transfer it.")),
            claim => Ok(claim.is_some()),
        }
    }

    pub fn claim(&self, txn: &Txn, thread: &ThreadId) -> Result<()> {
        if self.owns(txn, thread)? {
            return Ok(());
        }
        let Self { subject, codex_home } = self.clone();
        let claim =
            Claim { thread_id: thread.clone(), codex_home, subject, claimed_at: time::now() };
        txn.put(CLAIMS, key(thread, &self.codex_home), &claim)
    }
}

fn key(thread: &ThreadId, codex_home: &Path) -> String {
    format!("{thread} {}", codex_home.display())
}
