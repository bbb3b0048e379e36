//! Reading what a job has made of its slot.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use codexd_proto::ids::Oid;
use codexd_proto::replies::Omitted;

use super::Slot;
use crate::blocking;
use crate::disk::remove;
use crate::error::{Context, Result};
use crate::git::Shadow;
use crate::git::files::{self, Found};
use crate::git::shadow::Draft;

pub struct Collected {
    pub tree: Oid,
    pub omitted: Vec<Omitted>,
    /// New files that git ignores, and that are therefore not in `tree`.
    pub ignored: Vec<PathBuf>,
}

impl Slot {
    /// Records the slot's current files as a git tree.
    pub async fn collect(&self, shadow: &Shadow) -> Result<Collected> {
        let tree = self.tree();
        let draft = shadow.draft(&tree, Some(&self.index()))?;
        let others = "ls-files -z --others --exclude-standard";
        let list = |more: &'static [&str]| {
            draft.git.command(others).args(more).args(self.exclusions()).paths()
        };
        let (mut paths, mut new, mut ignored) = tokio::try_join!(
            draft.git.command("diff-files --name-only -z").paths(),
            list(&[]),
            list(&["--ignored", "--directory", "--no-empty-directory"]),
        )?;
        // A scaffolder makes a repository of what it writes. Without the nested `.git`, git sees
        // the files.
        while let Some(nested) = new.iter().find(|path| {
            path.as_os_str().as_bytes().ends_with(b"/")
                && files::look(&tree, path) == Found::Repository
        }) {
            remove(&tree.join(nested).join(".git")).context(nested.display())?;
            new = list(&[]).await?;
        }
        // A file that was moved to an ignored name must not arrive as a deletion alone.
        let gone: Vec<_> =
            paths.iter().filter(|path| files::look(&tree, path) == Found::Absent).collect();
        if !gone.is_empty() && !ignored.is_empty() {
            let (inodes, mut all) =
                tokio::try_join!(inodes_in_index(&draft, &gone), list(&["--ignored"]))?;
            let filled_at = fs::metadata(self.stamp()).and_then(|stamp| stamp.modified()).ok();
            // A new file often gets the inode of one that was just deleted.
            let is_moved = |file: Metadata| {
                inodes.contains(&(file.ino() as u32))
                    && file.created().or(file.modified()).ok() <= filled_at
            };
            all.retain(|path| !self.is_dependency(path));
            blocking::run(|| {
                all.retain(|path| tree.join(path).symlink_metadata().is_ok_and(is_moved))
            });
            new.extend(all);
        }
        paths.extend(new.iter().map(|path| path.components().collect()));
        ignored.retain(|path| !self.is_dependency(path) && !paths.contains(path));
        ignored.extend(self.rewritten_dependencies());
        ignored.extend(blocking::run(|| self.edited_packages()).unwrap_or_default());
        let omitted = draft.stage(paths, Vec::new()).await?;
        Ok(Collected { tree: draft.tree().await?, omitted, ignored })
    }

    /// The files of the last checkout that have changed since.
    pub async fn altered(&self, shadow: &Shadow) -> Result<Vec<PathBuf>> {
        let draft = shadow.draft(&self.tree(), Some(&self.index()))?;
        draft.git.command("diff --name-only -z --no-ext-diff").paths().await
    }

    /// The dependencies that are single files, such as lock files, and that the job has rewritten.
    fn rewritten_dependencies(&self) -> impl Iterator<Item = PathBuf> {
        let written_at =
            |file: PathBuf| fs::metadata(file).ok().filter(Metadata::is_file)?.modified().ok();
        let filled_at = written_at(self.stamp());
        self.dependencies
            .iter()
            .filter(move |it| written_at(self.tree().join(it)) > filled_at)
            .cloned()
    }

    fn edited_packages(&self) -> std::io::Result<Vec<PathBuf>> {
        self.mirror().edited(&self.tree(), crate::disk::changed_at(&fs::metadata(self.stamp())?))
    }

    fn is_dependency(&self, path: &Path) -> bool {
        self.dependencies.iter().any(|kept| kept.starts_with(path) || path.starts_with(kept))
    }
}

/// The inodes that these files had when they were checked out. Git keeps the lower half of each.
async fn inodes_in_index(draft: &Draft, paths: &[&PathBuf]) -> Result<HashSet<u32>> {
    let mut inodes = HashSet::new();
    for paths in paths.chunks(500) {
        let listed = draft.git.command("ls-files --debug --").args(paths).run().await?;
        let inode =
            |line: &str| line.strip_prefix("  dev: ")?.split_once("ino: ")?.1.parse::<u32>().ok();
        inodes.extend(String::from_utf8_lossy(&listed).lines().filter_map(inode));
    }
    Ok(inodes)
}
