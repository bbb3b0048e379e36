//! A worktree of a shadow, in which one job works, and which is then reset for the next.
//!
//! The name of a slot's directory gives its state: the name of its user, or `free-…` for a spare.
//! One rename changes the state, so a crash leaves nothing in doubt, and no path of one job leads
//! to the files of the next.

mod collect;
mod git_dir;
mod spares;

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use codexd_proto::ids::Oid;
use serde::{Deserialize, Serialize};

pub use self::spares::bytes;
use super::{Git, Shadow, files};
use crate::disk::mirror::Mirror;
use crate::disk::redirect::Redirect;
use crate::disk::{self, changed_at, obstacle, put, remove};
use crate::error::{Context, Result};

pub const SLOTS: &str = "slots";
const STAMP: &str = "stamp";
const MIRROR: &str = "mirror.json";
/// The git directory that commands in the copy see, and the one with codexd's own index.
const GIT_DIRS: [&str; 2] = ["repository", "git"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slot {
    directory: PathBuf,
    /// The top of the user's working tree.
    pub source: PathBuf,
    /// Ignored files and directories of the source, of which the slot gets copies.
    pub dependencies: Vec<PathBuf>,
}

impl Slot {
    pub fn new(shadow: &Shadow, user: &str, source: PathBuf, dependencies: Vec<PathBuf>) -> Self {
        Self { directory: shadow.slots().join(user), source, dependencies }
    }

    /// The slot's working tree. It has the source's name, since some tools go by that name.
    pub fn tree(&self) -> PathBuf {
        self.directory.join("tree").join(self.source.file_name().unwrap_or("root".as_ref()))
    }

    /// The job's temporary directory.
    pub fn scratch(&self) -> PathBuf {
        self.directory.join("tmp")
    }

    /// Creates and returns `subdirectory` in the tree. Returns the top of the tree instead if a
    /// link or a file is in the way.
    pub fn enter(&self, subdirectory: &Path) -> PathBuf {
        let top = self.tree();
        let inner = self.tree().join(subdirectory);
        let is_free = obstacle(&top, &subdirectory.join("x")).is_none();
        if is_free && fs::create_dir_all(&inner).is_ok() {
            inner.components().collect()
        } else {
            top
        }
    }

    /// Gives the slot the files of `start`. To git in the slot, `base` is a commit on top of
    /// `parent`, and the branches are those that `source` lists. Returns words on what the slot lacks.
    pub async fn fill(
        &self,
        shadow: &Shadow,
        source: &Git,
        start: &Oid,
        base: &Oid,
        parent: Option<&Oid>,
    ) -> Result<Vec<String>> {
        // What a crash has left here may be half made.
        shadow.discard(&self.directory).await?;
        fs::create_dir_all(shadow.slots()).context(shadow.slots().display())?;
        self.take_spare(shadow);
        // Without its stamp, a slot that could not be filled is not kept.
        let _ = fs::remove_file(self.stamp());
        for directory in [self.tree(), self.git_dir(), self.index().with_file_name("")] {
            fs::create_dir_all(&directory).context(directory.display())?;
        }
        let (_, gaps) = tokio::try_join!(
            self.write_git_dir(shadow, source, base, parent),
            self.check_out(shadow, start, base)
        )?;
        Ok(gaps)
    }

    /// Leaves the slot with the files of `tree` and fresh dependencies, and with nothing else.
    pub async fn reset(&self, shadow: &Shadow, tree: &Oid, base: &Oid) -> Result<()> {
        self.scrub(shadow).await?;
        self.check_out(shadow, tree, base).await.map(drop)
    }

    async fn check_out(&self, shadow: &Shadow, tree: &Oid, base: &Oid) -> Result<Vec<String>> {
        let draft = shadow.draft(&self.tree(), Some(&self.index()))?;
        draft.git.command("read-tree --reset -u").arg(tree).run().await?;
        draft.keep(&self.index())?;
        // To git in the copy, the work so far is not staged, as for the user after an apply.
        let seen = shadow.draft(&self.tree(), Some(&self.index()))?;
        if tree != base {
            seen.git.command("read-tree --reset").arg(base).run().await?;
        }
        seen.keep(&self.git_dir().join("index"))?;
        let slot = self.clone();
        let finish = move || {
            let tree = slot.tree();
            fs::create_dir_all(slot.scratch())?;
            put(
                &tree.join(".git"),
                Some(&[b"gitdir: ", slot.git_dir().as_os_str().as_bytes()].concat()),
            )?;
            let redirect = Redirect { from: &slot.source, to: &tree };
            let gaps = slot.with_mirror(|mirror| mirror.update(redirect, &slot.dependencies))?;
            fs::write(slot.stamp(), "filled").map(|()| gaps)
        };
        files::blocking("preparing the copy", finish).await
    }

    /// Takes out all that has changed since the checkout.
    async fn scrub(&self, shadow: &Shadow) -> Result<()> {
        let slot = self.clone();
        let scrub = move || {
            let tree = slot.tree();
            let stamp = changed_at(&fs::metadata(slot.stamp())?);
            let dependencies: HashSet<_> =
                slot.dependencies.iter().map(|it| tree.join(it)).collect();
            remove(&slot.scratch())?;
            disk::scrub(&tree, stamp, &dependencies)?;
            slot.with_mirror(|mirror| mirror.forget_changed(&tree, stamp))
        };
        files::blocking("resetting the copy", scrub).await?;
        // The files of a directory that the job moved have kept their times.
        let draft = shadow.draft(&self.tree(), Some(&self.index()))?;
        draft.git.command("clean -ffdxq").args(self.exclusions()).run().await.map(drop)
    }

    /// The mirror's file is gone while `change` runs, so after a crash all is copied again.
    fn with_mirror<T>(&self, change: impl FnOnce(&mut Mirror) -> io::Result<T>) -> io::Result<T> {
        let file = self.directory.join(MIRROR);
        let mut mirror = self.mirror();
        remove(&file)?;
        let changed = change(&mut mirror)?;
        fs::write(file, serde_json::to_vec(&mirror)?).map(|()| changed)
    }

    fn mirror(&self) -> Mirror {
        serde_json::from_slice(&fs::read(self.directory.join(MIRROR)).unwrap_or_default())
            .unwrap_or_default()
    }

    pub async fn discard(&self, shadow: &Shadow) -> Result<()> {
        shadow.discard(&self.directory).await
    }

    /// Moves the files to where nothing deletes them.
    pub fn set_aside(&self, place: &Path) -> Result<()> {
        fs::metadata(self.tree()).context(self.tree().display())?;
        place.parent().map_or(Ok(()), fs::create_dir_all).context(place.display())?;
        fs::rename(self.tree(), place).context(place.display())?;
        let _ = fs::remove_file(place.join(".git"));
        Ok(())
    }

    fn exclusions(&self) -> impl Iterator<Item = String> {
        let literal = |c: char| if c == '/' { "/".to_owned() } else { format!("\\{c}") };
        self.dependencies.iter().map(move |path| {
            format!(
                "--exclude=/{}",
                path.to_string_lossy().chars().map(literal).collect::<String>()
            )
        })
    }

    fn git_dir(&self) -> PathBuf {
        self.directory.join(GIT_DIRS[0])
    }

    /// Of the last checkout.
    fn index(&self) -> PathBuf {
        self.directory.join(GIT_DIRS[1]).join("index")
    }

    /// The file that marks when the slot was filled. The job made every change after that time.
    fn stamp(&self) -> PathBuf {
        self.directory.join(STAMP)
    }
}
