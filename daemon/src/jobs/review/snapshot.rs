//! What the rounds of a review have covered so far, so that the next one can leave it out.

use std::collections::BTreeMap;

use codexd_proto::ids::Oid;
use codexd_proto::replies::OmitReason;
use serde::{Deserialize, Serialize};

use crate::store::Table;

/// Keyed by the id of the review's job, and deleted with that job.
pub const SNAPSHOTS: Table<Snapshot> = Table::new("review_snapshots");

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// A path has several changes if its index differs from the disk, or if it has become a link.
    pub files: BTreeMap<String, Vec<SeenFile>>,
}

/// A file's whole change from the base, as the model knows it.
#[derive(Clone, Serialize, Deserialize)]
pub struct SeenFile {
    /// Of the change as git has printed it.
    pub digest: String,
    pub is_staged: bool,
    pub old: Option<Oid>,
    pub new: Option<Oid>,
    pub header: String,
    /// With secrets masked. `None` if the file's new version can't be made from them.
    pub hunks: Option<String>,
    /// What the model has not got of it.
    pub gap: Option<OmitReason>,
}

impl Snapshot {
    pub fn add(&mut self, path: &str, file: SeenFile) {
        self.files.entry(path.to_owned()).or_default().push(file);
    }
}
