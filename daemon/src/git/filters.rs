//! Files that a git filter encrypts or replaces. On disk they hold what the repository must not.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use codexd_proto::ids;

use super::command::{records, split_once};
use super::patch::{self, Section};
use super::{Git, Repository};
use crate::blocking;
use crate::error::Result;

/// A way to run git with the user's filters on, such that they can write only in a scratch
/// directory.
pub struct Sandboxed {
    git: Git,
    _scratch: tempfile::TempDir,
}

impl Repository {
    /// The files in the patches that are not on disk as git would store them, or may not be.
    pub async fn filtered_in(
        &self,
        patches: &[&[u8]],
        sandboxed: impl FnOnce() -> Option<Sandboxed>,
    ) -> Result<HashSet<String>> {
        let sections = Vec::from_iter(patches.iter().flat_map(|patch| patch::sections(patch)));
        let (now, mut filtered) = self.with_and_without_filter(&sections).await?;
        let is_file =
            |path: &String| self.top.join(path).symlink_metadata().is_ok_and(|it| it.is_file());
        let files = Vec::from_iter(now.into_iter().filter(is_file));
        let unaltered = self.unaltered(&files, sandboxed).await.unwrap_or_default();
        filtered.extend(files.iter().filter(|file| !unaltered.contains(file)).cloned());
        Ok(filtered)
    }

    /// Whether a filter has to do with any file of the patches.
    pub async fn has_filtered(&self, patches: &[&[u8]]) -> Result<bool> {
        let sections = Vec::from_iter(patches.iter().flat_map(|patch| patch::sections(patch)));
        let (now, lost) = self.with_and_without_filter(&sections).await?;
        Ok(!now.is_empty() || !lost.is_empty())
    }

    /// The files in a patch to the index that have lost their filter, and so are staged in the clear.
    pub async fn exposed_in(&self, patch: &[u8]) -> Result<HashSet<String>> {
        Ok(self.with_and_without_filter(&patch::sections(patch)).await?.1)
    }

    /// The files that have a filter now, and those that have just lost theirs.
    async fn with_and_without_filter(
        &self,
        sections: &[Section<'_>],
    ) -> Result<(HashSet<String>, HashSet<String>)> {
        if self.filters().next().is_none() || sections.is_empty() {
            return Ok(Default::default());
        }
        let with_filter = |check| self.with_filter(check, sections.iter().flat_map(Section::paths));
        let (now, before) = tokio::try_join!(
            with_filter("check-attr -z --stdin filter"),
            with_filter("check-attr -z --cached --stdin filter"),
        )?;
        let gone = sections.iter().filter(|it| it.is_deletion && before.contains(&it.path));
        let gone = Vec::from_iter(gone.map(|section| Path::new(&section.path)));
        // Git can't match a file that has moved out of its pattern with its filtered self.
        let may_have_moved = |it: &Section| {
            let (path, is_new) = (Path::new(&it.path), it.old.is_none());
            gone.iter().any(|gone| {
                gone.file_name() == path.file_name()
                    || is_new && gone.extension() == path.extension()
            })
        };
        let has_lost_its_filter = |it: &&Section| {
            let had_one = it.paths().any(|path| now.contains(path) || before.contains(path));
            !now.contains(&it.path) && (had_one || may_have_moved(it))
        };
        let lost = sections.iter().filter(has_lost_its_filter).map(|it| it.path.clone()).collect();
        Ok((now, lost))
    }

    /// The files in the patch that are on disk just as their old pointers describe them. That can be
    /// seen without LFS's filter, which may be unable to run in a sandbox.
    pub async fn intact_lfs_files(&self, patch: &[u8]) -> Result<HashSet<String>> {
        if !self.filters().any(|name| name == b"lfs") {
            return Ok(HashSet::new());
        }
        let mut sections = patch::sections(patch);
        sections.retain(|it| it.renamed_from.is_none() && !it.header().contains_str("\nold mode "));
        let paths = sections.iter().map(|section| &section.path);
        let filtered = self.with_filter("check-attr -z --stdin filter", paths).await?;
        sections.retain(|section| filtered.contains(&section.path));
        let old = Vec::from_iter(sections.iter().filter_map(|section| section.old.as_ref()));
        let pointers = self.blobs(&old).await.unwrap_or_default();
        let is_intact = |section: &&Section| {
            let pointer = section.old.as_ref().and_then(|old| pointers.get(old));
            pointer.is_some_and(|pointer| describes(pointer, &self.top.join(&section.path)))
        };
        Ok(blocking::run(|| sections.iter().filter(is_intact).map(|it| it.path.clone()).collect()))
    }

    /// Those of the paths that have a filter which the settings define. `check` is a `check-attr`.
    pub(super) async fn with_filter(
        &self,
        check: &'static str,
        paths: impl Iterator<Item = impl AsRef<OsStr>>,
    ) -> Result<HashSet<String>> {
        let defined: HashSet<_> = self.filters().collect();
        let found = self.git.command(check).records(paths).run().await?;
        let found = Vec::from_iter(found.split(|byte| *byte == 0));
        let found = found.as_chunks().0.iter().filter(|[_, _, name]| defined.contains(name));
        Ok(found.map(|[path, ..]| String::from_utf8_lossy(path).into_owned()).collect())
    }

    /// The files that their filters pass through as they are.
    async fn unaltered<'a>(
        &self,
        files: &'a [String],
        sandboxed: impl FnOnce() -> Option<Sandboxed>,
    ) -> Option<HashSet<&'a String>> {
        files.first()?;
        let hashes = async |git: &Git| git.command("hash-object --").args(files).run().await.ok();
        let plain = hashes(&self.git).await?;
        let filtered = hashes(&sandboxed()?.git).await?;
        let pairs =
            plain.split(u8::is_ascii_whitespace).zip(filtered.split(u8::is_ascii_whitespace));
        Some(files.iter().zip(pairs).filter(|(_, (a, b))| a == b).map(|(file, _)| file).collect())
    }

    /// The names of the filters that the settings define.
    fn filters(&self) -> impl Iterator<Item = &[u8]> {
        records(&self.config).filter_map(|entry| {
            let (key, value) = split_once(entry, b'\n');
            let key = key.strip_prefix(b"filter.").filter(|_| !value.is_empty())?;
            key.strip_suffix(b".clean").or(key.strip_suffix(b".process"))
        })
    }
}

impl Sandboxed {
    /// `wrapper` is a command line that runs the words after it in a sandbox.
    pub fn new(
        repository: &Repository,
        git: Git,
        wrapper: Vec<OsString>,
        scratch: tempfile::TempDir,
    ) -> Self {
        // Git would take a file as it is if its filter failed.
        let git = repository.filters().fold(git, |git, name| {
            git.setting(OsString::from_vec([b"filter.", name, b".required"].concat()), "true")
        });
        let git = git.variable("TMPDIR", scratch.path()).setting("lfs.storage", scratch.path());
        Self {
            git: git.setting("diff.autoRefreshIndex", "true").within(wrapper),
            _scratch: scratch,
        }
    }

    /// The files that differ from the index, as the user's own git would say. Returns `None` if a
    /// filter can't run in the sandbox.
    pub async fn modified(&self, paths: &[PathBuf]) -> Option<HashSet<PathBuf>> {
        let diff = self.git.command("diff --name-only -z --no-renames --ignore-submodules --");
        Some(diff.args(paths).paths().await.ok()?.into_iter().collect())
    }
}

/// Whether an LFS pointer has the size and the hash of the file.
fn describes(pointer: &[u8], file: &Path) -> bool {
    let has_line = |line: String| pointer.lines().any(|other| other == line.as_bytes());
    let found = file.symlink_metadata().ok().filter(|found| found.is_file());
    pointer.starts_with(b"version https://git-lfs.github.com/spec/v1\n")
        && found.is_some_and(|found| has_line(format!("size {}", found.len())))
        && ids::sha256_of_file(file).is_ok_and(|hash| has_line(format!("oid sha256:{hash}")))
}

/// The patch, less the files at those paths.
pub fn without(patch: &[u8], paths: &HashSet<String>) -> Vec<u8> {
    patch::only(patch, |section| !section.paths().any(|path| paths.contains(path)))
}
