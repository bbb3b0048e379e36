//! What git sees in a copy: the user's history and branches.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use codexd_proto::ids::Oid;

use super::Slot;
use crate::disk::mirror::Mirror;
use crate::disk::redirect::Redirect;
use crate::disk::{put, remove};
use crate::error::{Context, Result};
use crate::git::{Git, Repository, Shadow, files};

impl Slot {
    pub(super) async fn write_git_dir(
        &self,
        shadow: &Shadow,
        source: &Git,
        base: &Oid,
        parent: Option<&Oid>,
    ) -> Result<()> {
        let author = shadow
            .git
            .clone()
            .setting("user.name", "codexd")
            .setting("user.email", "codexd@invalid");
        let commit = author.command("commit-tree -m").arg("The working tree when the task began");
        let commit = commit.args(parent.into_iter().flat_map(|parent| ["-p", &parent.0])).arg(base);
        let (commit, refs) = tokio::join!(commit.oid(), packed_refs(source));
        let commit = commit?;
        let git_dir = self.git_dir();
        let write = || {
            for shared in ["config", "info", "objects", "shallow"] {
                remove(&git_dir.join(shared))?;
                symlink(shadow.directory.join(shared), git_dir.join(shared))?;
            }
            fs::create_dir_all(git_dir.join("refs"))?;
            put(&git_dir.join("packed-refs"), Some(&refs))?;
            put(&git_dir.join("HEAD"), Some(commit.0.as_bytes()))
        };
        write().context(git_dir.display())
    }

    /// Makes a repository at `place` that has the files of `tree` as changes to the commit `head`.
    /// It borrows from the user's repository, and needs nothing of codexd's afterwards.
    pub async fn export(
        &self,
        shadow: &Shadow,
        source: &Repository,
        tree: &Oid,
        head: Option<&Oid>,
        place: &Path,
    ) -> Result<()> {
        let staged = tempfile::tempdir_in(shadow.home.scratch()).context("making a directory")?;
        let draft = shadow.draft(staged.path(), None)?;
        draft.git.command("read-tree --reset -u").arg(tree).run().await?;
        let git = source.git.at(staged.path());
        git.command("init --quiet --template= --object-format")
            .arg(&source.object_format)
            .run()
            .await?;
        let git_dir = staged.path().join(".git");
        let refs = packed_refs(&source.git).await;
        let borrow = || {
            source.lend_objects(&git_dir.join("objects"))?;
            put(&git_dir.join("packed-refs"), Some(&refs))?;
            for name in ["info/exclude", "shallow"] {
                put(&git_dir.join(name), fs::read(shadow.directory.join(name)).ok().as_deref())?;
            }
            head.map_or(Ok(()), |head| put(&git_dir.join("HEAD"), Some(head.0.as_bytes())))
        };
        borrow().context(git_dir.display())?;
        if let Some(head) = head {
            git.command("read-tree").arg(head).run().await?;
        }
        let slot = self.clone();
        let place = place.to_owned();
        let finish = move || {
            fs::create_dir_all(place.with_file_name(""))?;
            fs::rename(staged.path(), &place)?;
            Mirror::default()
                .update(Redirect { from: &slot.source, to: &place }, &slot.dependencies)
        };
        files::blocking("making a checkout", finish).await.map(drop)
    }
}

/// The repository's branches and tags, in the form of that file. Nothing if it has gone.
async fn packed_refs(source: &Git) -> Vec<u8> {
    let list = source.command("for-each-ref --format").arg("%(objectname) %(refname)");
    list.args(["refs/heads", "refs/remotes", "refs/tags"]).run().await.unwrap_or_default()
}
