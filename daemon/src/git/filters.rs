//! Files that a git filter encrypts or replaces. On disk they hold what the repository must not.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::PathBuf;

use super::command::{records, split_once};
use super::{Git, Repository, patch};
use crate::error::Result;

/// A way to run git with the user's filters on, such that they can write only in a scratch directory.
pub struct Sandboxed {
    git: Git,
    _scratch: tempfile::TempDir,
}

impl Repository {
    /// Those of the patches' files that have a filter which the settings define.
    pub async fn filtered_in(&self, patches: &[&[u8]]) -> Result<HashSet<String>> {
        let name = |entry| {
            let (key, value) = split_once(entry, b'\n');
            let key = key.strip_prefix(b"filter.").filter(|_| !value.is_empty())?;
            key.strip_suffix(b".clean").or(key.strip_suffix(b".process"))
        };
        let defined: HashSet<_> = records(&self.config).filter_map(name).collect();
        if defined.is_empty() {
            return Ok(HashSet::new());
        }
        let sections = patches.iter().flat_map(|patch| patch::sections(patch));
        let paths = sections.flat_map(|section| Vec::from_iter(section.paths().cloned()));
        let found = self.git.command("check-attr -z --stdin filter").records(paths).run().await?;
        let found = Vec::from_iter(found.split(|byte| *byte == 0));
        let filtered = found.as_chunks().0.iter().filter(|[_, _, filter]| defined.contains(filter));
        Ok(filtered.map(|[path, ..]| String::from_utf8_lossy(path).into_owned()).collect())
    }
}

impl Sandboxed {
    /// `wrapper` is a command line that runs the words after it in a sandbox.
    pub fn new(git: Git, wrapper: Vec<OsString>, scratch: tempfile::TempDir) -> Self {
        let git = git.variable("TMPDIR", scratch.path()).setting("lfs.storage", scratch.path());
        Self {
            git: git.setting("diff.autoRefreshIndex", "true").within(wrapper),
            _scratch: scratch,
        }
    }

    /// The files that differ from the index, as the user's own git would say. Nothing if a filter
    /// can't run there.
    pub async fn modified(&self, paths: &[PathBuf]) -> Option<HashSet<PathBuf>> {
        let diff = self.git.command("diff --name-only -z --no-renames --ignore-submodules --");
        Some(diff.args(paths).paths().await.ok()?.into_iter().collect())
    }
}

/// The patch, less the files at those paths.
pub fn without(patch: &[u8], paths: &HashSet<String>) -> Vec<u8> {
    let kept = patch::sections(patch).into_iter();
    let kept = kept.filter(|section| !section.paths().any(|path| paths.contains(path)));
    kept.flat_map(|section| section.bytes).copied().collect()
}
