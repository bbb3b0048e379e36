//! Work under way, by the place where it is.

use std::path::{Path, PathBuf};

use codexd_proto::ids::{Subject, ThreadId};

#[derive(Clone)]
pub struct Footprint {
    pub subject: Subject,
    pub thread: Option<ThreadId>,
    pub cwd: Option<PathBuf>,
    /// The real paths below which it can write.
    pub writes: Vec<PathBuf>,
}

impl Footprint {
    pub fn writes_in(&self, directory: &Path) -> bool {
        self.writes.iter().any(|place| overlap(place, directory))
    }

    pub fn is_in(&self, directory: &Path) -> bool {
        self.writes_in(directory) || self.cwd.as_ref().is_some_and(|cwd| cwd.starts_with(directory))
    }
}

pub fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}
