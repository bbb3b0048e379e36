//! How a delegation's tree has changed from job to job, and how much of that the user has taken.

use std::collections::{BTreeMap, BTreeSet};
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
    /// For each step of which only some files were applied, its start with those files changed.
    #[serde(default)]
    parts: BTreeMap<usize, Oid>,
    /// The tree of a job that has not ended, which its check runs on.
    #[serde(default)]
    pub candidate: Option<Oid>,
    pub expires_at: Timestamp,
}

impl Lineage {
    pub fn new(shadow: PathBuf, base: Oid) -> Self {
        Self {
            shadow,
            trees: vec![base],
            applied: 0,
            parts: BTreeMap::new(),
            candidate: None,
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

    /// `part` is the tree that the user has taken, if that is not all of the step.
    pub fn mark_applied(&mut self, step: usize, part: Option<&Oid>) {
        if let Some(part) = part {
            self.parts.insert(step, part.clone());
            return;
        }
        self.applied_before.insert(self.applied.min(step));
        self.applied = self.applied.max(step);
    }

    /// Where the patch of a step starts: at the latest tree before it that the user has taken.
    /// Whatever they have made of that since is theirs.
    pub fn start_of(&self, step: usize) -> &Oid {
        let applied = self.applied_before.iter().chain([&self.applied]);
        let whole = applied.copied().filter(|applied| *applied < step).max().unwrap_or(0);
        let part = self.parts.range(..step).next_back().filter(|(at, _)| **at > whole);
        part.map_or(&self.trees[whole], |(_, tree)| tree)
    }

    /// What the user has taken of a step so far.
    pub fn taken_of(&self, step: usize) -> &Oid {
        self.parts.get(&step).unwrap_or(self.start_of(step))
    }

    /// All whose objects must be kept.
    pub fn into_trees(self) -> impl Iterator<Item = Oid> {
        self.trees.into_iter().chain(self.parts.into_values()).chain(self.candidate)
    }

    /// Whether none of the lineage's jobs has anything left to apply.
    pub fn is_settled(&self) -> bool {
        self.trees[self.applied..].iter().all(|tree| *tree == self.trees[self.applied])
    }

    fn due(&self, id: &WorkId) -> Due {
        Due::new(self.expires_at, Kind::Lineage, id)
    }
}
