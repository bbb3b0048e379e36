//! Merging a patch with a tree of git's, as opposed to the user's files.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use codexd_proto::ids::Oid;

use super::{OnConflict, Patch};
use crate::disk::replacement::Edit;
use crate::error::{Context, Result};
use crate::git::Git;
use crate::git::repository::Listing;
use crate::{blocking, disk};

pub struct Grafted {
    pub tree: Oid,
    /// The files that have conflict markers in it.
    pub marked: Vec<PathBuf>,
    /// The files that have a conflict, and are as they were.
    pub conflicts: Vec<PathBuf>,
}

impl Patch {
    /// With a snapshot in the patch's own shadow.
    pub async fn graft(&self, snapshot: &Oid, on_conflict: OnConflict) -> Result<Grafted> {
        self.graft_with(&self.shadow.git, Some(snapshot), on_conflict, false).await
    }

    /// With a commit of the user's repository, whose `git` converts line ends as it would for them.
    pub(in crate::git) async fn graft_on_commit(
        &self,
        git: &Git,
        commit: Option<&Oid>,
    ) -> Result<Grafted> {
        self.graft_with(git, commit, OnConflict::Refuse, true).await
    }

    /// Checks out only the patch's files, in a directory and with an index of its own.
    async fn graft_with(
        &self,
        git: &Git,
        tree: Option<&Oid>,
        on_conflict: OnConflict,
        converts: bool,
    ) -> Result<Grafted> {
        let scratch =
            tempfile::tempdir_in(self.shadow.home.scratch()).context("making a directory")?;
        let top = scratch.path().join("tree");
        fs::create_dir(&top).context(top.display())?;
        let git = git
            .at(&top)
            .variable("GIT_WORK_TREE", &top)
            .variable("GIT_INDEX_FILE", scratch.path().join("index"));
        let git = git
            .setting("core.sparseCheckout", "false")
            .setting("core.fileMode", "true")
            .setting("core.symlinks", "true");
        git.command("read-tree").arg(tree.map_or("--empty", |tree| &tree.0)).run().await?;
        let listing = Listing::read(&git, &[]).await?;
        let above: HashSet<_> = self.paths().flat_map(|path| path.ancestors()).collect();
        let bears_on_patch = |file: &&PathBuf| {
            above.contains(&***file) || file.ancestors().any(|it| self.changes.contains_key(it))
        };
        let files = listing.tracked.iter().filter(bears_on_patch);
        git.command("checkout-index -u -z --stdin").records(files).run().await?;
        if converts {
            self.match_line_ends(&top).await?;
        }

        let merged = self.merge_in(&top, async { Ok(listing) }, on_conflict).await?;
        let (written, deleted): (Vec<_>, Vec<_>) =
            merged.edits.iter().partition(|it| it.new.is_some());
        let write_all = || deleted.iter().chain(&written).try_for_each(|edit| write(&top, edit));
        blocking::run(write_all).context(top.display())?;
        git.command("update-index -z --force-remove --stdin")
            .records(deleted.iter().map(|it| &it.path))
            .run()
            .await?;
        git.command("update-index -z --add --stdin")
            .records(written.iter().map(|it| &it.path))
            .run()
            .await?;
        let tree = git.command("write-tree").oid().await?;
        Ok(Grafted { tree, marked: merged.marked, conflicts: merged.conflicts })
    }

    /// A file on the user's disk need not have the line ends that a checkout would give it. This gives
    /// the checked-out files those of the patch's base.
    async fn match_line_ends(&self, top: &Path) -> Result<()> {
        let bases = self.changes.iter().filter_map(|(path, it)| Some((path, it.base.as_ref()?)));
        let contents =
            self.check_out_versions(bases.clone().map(|(_, it)| it.clone()).collect()).await?;
        let text = |file: &Path| {
            let bytes = fs::read(file).ok().filter(|it| !file.is_symlink() && !it.contains(&0));
            bytes.map(|bytes| (bytes.contains_str("\r\n"), bytes))
        };
        for (path, base) in bases.filter(|(path, _)| disk::obstacle(top, path).is_none()) {
            let file = top.join(path);
            let converted = match (text(&file), text(&contents.path().join(base.name()))) {
                (Some((true, ours)), Some((false, _))) => ours.replace("\r\n", "\n"),
                (Some((false, ours)), Some((true, _))) => ours.replace("\n", "\r\n"),
                _ => continue,
            };
            fs::write(&file, converted).context(file.display())?;
        }
        Ok(())
    }
}

fn write(top: &Path, edit: &Edit) -> io::Result<()> {
    let place = top.join(&edit.path);
    disk::remove(&place)?;
    let Some(new) = &edit.new else { return Ok(()) };
    fs::create_dir_all(place.with_file_name(""))?;
    if let Ok(target) = fs::read_link(&new.content) {
        return symlink(target, place);
    }
    fs::copy(&new.content, &place)?;
    fs::set_permissions(
        place,
        Permissions::from_mode(if new.is_executable { 0o755 } else { 0o644 }),
    )
}
