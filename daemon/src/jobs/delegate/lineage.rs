//! How a delegation's tree has changed from job to job, and how much of that the user has taken.

use std::collections::BTreeSet;
use std::path::PathBuf;

use codexd_proto::ids::{Oid, WorkId};
use codexd_proto::replies::Code;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::{Raise, Result};
use crate::records::expiry::{Due, Kind};
use crate::settings::{MAX_DEADLINE, Settings};
use crate::store::{Read, Table, Txn};
use crate::time;

/// Lineages, keyed by the id of their delegation.
pub const LINEAGES: Table<Lineage> = Table::new("lineages");

#[derive(Serialize, Deserialize)]
pub struct Lineage {
    pub shadow: PathBuf,
    /// The base, and then each job's result. A *step* is a place in this list.
    pub trees: Vec<Oid>,
    /// The last step that was applied, or 0.
    applied: usize,
    /// The steps that were applied before `applied`.
    #[serde(default)]
    applied_before: BTreeSet<usize>,
    /// The delegation's stored jobs. The lineage is deleted with the last of them. If they are not
    /// known (`None`), it stays until it expires.
    #[serde(default)]
    jobs: Option<BTreeSet<WorkId>>,
    pub expires_at: Timestamp,
}

impl Lineage {
    pub fn new(shadow: PathBuf, base: Oid) -> Self {
        Self {
            shadow,
            trees: vec![base],
            applied: 0,
            applied_before: BTreeSet::new(),
            jobs: Some(BTreeSet::new()),
            expires_at: time::now(),
        }
    }

    pub fn load(store: &impl Read, id: &WorkId) -> Result<Self> {
        store.get(LINEAGES, id)?.ok_or_else(|| {
            Code::WorktreeError
                .error("That delegate's snapshots were deleted to make room. Start a new one.")
        })
    }

    /// Stores the lineage, and puts off its expiry until a job that is accepted now would have
    /// expired.
    pub fn save(mut self, txn: &Txn, settings: &Settings, id: &WorkId) -> Result<()> {
        self.due(id).cancel(txn)?;
        self.expires_at =
            time::now() + MAX_DEADLINE + settings.keep_unread_jobs + settings.keep_jobs;
        self.due(id).schedule(txn)?;
        txn.put(LINEAGES, id, &self)
    }

    pub fn delete(&self, txn: &Txn, id: &WorkId) -> Result<()> {
        self.due(id).cancel(txn)?;
        txn.remove(LINEAGES, id)
    }

    pub fn add_job(&mut self, job: &WorkId) {
        if let Some(jobs) = &mut self.jobs {
            jobs.insert(job.clone());
        }
    }

    pub fn remove_job(mut self, txn: &Txn, id: &WorkId, job: &WorkId) -> Result<()> {
        if let Some(jobs) = &mut self.jobs {
            jobs.remove(job);
        }
        match &self.jobs {
            Some(jobs) if jobs.is_empty() => self.delete(txn, id),
            _ => txn.put(LINEAGES, id, &self),
        }
    }

    pub fn jobs(&self) -> impl Iterator<Item = &WorkId> {
        self.jobs.iter().flatten()
    }

    pub fn latest(&self) -> &Oid {
        &self.trees[self.trees.len() - 1]
    }

    pub fn mark_applied(&mut self, step: usize) {
        self.applied_before.insert(self.applied.min(step));
        self.applied = self.applied.max(step);
    }

    /// Where the patch of a step starts: at the latest step before it that the user has taken.
    /// Whatever they have made of that since is theirs.
    pub fn start_of(&self, step: usize) -> usize {
        let applied = self.applied_before.iter().chain([&self.applied]);
        applied.copied().filter(|applied| *applied < step).max().unwrap_or(0)
    }

    /// Whether none of the lineage's jobs has anything left to apply.
    pub fn is_settled(&self) -> bool {
        self.trees[self.applied..].iter().all(|tree| *tree == self.trees[self.applied])
    }

    fn due(&self, id: &WorkId) -> Due {
        Due::new(self.expires_at, Kind::Lineage, id)
    }
}
