//! A worktree of a shadow, in which one job works, and which is then reset for the next.
//!
//! Its directory says what it is: the name of its user, or `free-…`. A rename changes that, so a
//! crash leaves nothing in doubt, and no path of one job leads to the files of the next.

use std::collections::HashSet;
use std::fs::{self};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files::{self, Found};
use super::{Oid, Omitted, Shadow};
use crate::disk::{changed_at, mirror, put, remove, scrub};
use crate::error::{Context, Result};
use crate::ids;

const FREE: &str = "free-";
/// How many are kept ready for each repository.
const SPARE: usize = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slot {
    directory: PathBuf,
    /// The top of the user's working tree.
    pub source: PathBuf,
    /// Ignored directories of the source, of which the slot gets copies.
    pub dependencies: Vec<PathBuf>,
}

pub struct Collected {
    pub tree: Oid,
    pub omitted: Vec<Omitted>,
    /// New, and not in the tree.
    pub ignored: Vec<PathBuf>,
}

impl Slot {
    pub fn new(shadow: &Shadow, user: &str, source: PathBuf, dependencies: Vec<PathBuf>) -> Self {
        Self { directory: shadow.slots().join(user), source, dependencies }
    }

    /// Named like the source, since some tools go by that.
    pub fn tree(&self) -> PathBuf {
        self.directory.join("tree").join(self.source.file_name().unwrap_or("root".as_ref()))
    }

    /// The job's temporary directory.
    pub fn scratch(&self) -> PathBuf {
        self.directory.join("tmp")
    }

    /// A directory of the tree, or the top if a link or a file is in its way.
    pub fn enter(&self, subdirectory: &Path) -> PathBuf {
        let (top, inner) = (self.tree(), self.tree().join(subdirectory));
        let is_free = files::obstacle(&top, &subdirectory.join("x")).is_none();
        if is_free && fs::create_dir_all(&inner).is_ok() {
            inner.components().collect()
        } else {
            top
        }
    }

    /// Gives it the files of `start`. To git in the slot, `base` is a commit on top of `parent`.
    pub async fn fill(
        &self,
        shadow: &Shadow,
        start: &Oid,
        base: &Oid,
        parent: Option<&Oid>,
    ) -> Result<()> {
        // What a crash has left here may be half made.
        shadow.discard(&self.directory).await?;
        fs::create_dir_all(shadow.slots()).context(shadow.slots().display())?;
        let _ = self.spares(shadow).iter().any(|spare| fs::rename(spare, &self.directory).is_ok());
        let (tree, git_dir) = (self.tree(), self.directory.join("git"));
        for directory in [&tree, &git_dir, &self.scratch()] {
            fs::create_dir_all(directory).context(directory.display())?;
        }
        let draft = shadow.draft(&tree, Some(&self.index()))?;
        let author = shadow
            .git
            .clone()
            .setting("user.name", "codexd")
            .setting("user.email", "codexd@invalid");
        let commit = author.command("commit-tree -m").arg("The working tree when the task began");
        let commit = commit.args(parent.into_iter().flat_map(|parent| ["-p", &parent.0])).arg(base);
        let checkout = draft.git.command("read-tree --reset -u").arg(start);
        let (commit, _) = tokio::try_join!(commit.oid(), checkout.run())?;
        draft.keep(&self.index())?;
        let (slot, common) = (self.clone(), shadow.directory.clone());
        let finish = move || {
            put(&git_dir.join("HEAD"), Some(commit.0.as_bytes()))?;
            put(&git_dir.join("commondir"), Some(common.as_os_str().as_bytes()))?;
            put(&tree.join(".git"), Some(&[b"gitdir: ", git_dir.as_os_str().as_bytes()].concat()))?;
            for path in
                slot.dependencies.iter().filter(|path| files::obstacle(&tree, path).is_none())
            {
                tree.join(path).parent().map_or(Ok(()), fs::create_dir_all)?;
                mirror(&slot.source.join(path).canonicalize()?, &tree.join(path))?;
            }
            fs::write(slot.stamp(), "filled")
        };
        files::blocking("preparing the worktree", finish).await
    }

    /// The files as they are now.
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
        // A scaffolder makes a repository of what it writes. Without that, git sees the files.
        while let Some(nested) = new.iter().find(|path| {
            path.as_os_str().as_bytes().ends_with(b"/")
                && files::look(&tree, path) == Found::Repository
        }) {
            remove(&tree.join(nested).join(".git")).context(nested.display())?;
            new = list(&[]).await?;
        }
        // A file that was moved to an ignored name must not arrive as a deletion alone.
        let gone: HashSet<_> = paths
            .iter()
            .filter(|path| files::look(&tree, path) == Found::Absent)
            .filter_map(|path| path.file_name())
            .collect();
        if !gone.is_empty() && !ignored.is_empty() {
            let is_moved = |path: &PathBuf| {
                path.file_name().is_some_and(|name| gone.contains(name))
                    && !self.is_dependency(path)
            };
            new.extend(list(&["--ignored"]).await?.into_iter().filter(is_moved));
        }
        paths.extend(new.iter().map(|path| path.components().collect()));
        ignored.retain(|path| !self.is_dependency(path) && !paths.contains(path));
        let omitted = draft.stage(paths, Vec::new()).await?;
        Ok(Collected { tree: draft.tree().await?, omitted, ignored })
    }

    /// For when no process of the job is left. Takes out all that the job touched.
    pub async fn free(&self, shadow: &Shadow) -> Result<()> {
        let reset = async {
            let (slot, tree) = (self.clone(), self.tree());
            let scrub = move || {
                remove(&slot.scratch())?;
                scrub(&slot.tree(), changed_at(&fs::metadata(slot.stamp())?))
            };
            files::blocking("resetting the worktree", scrub).await?;
            // The files of a directory that the job moved have kept their times.
            let draft = shadow.draft(&tree, Some(&self.index()))?;
            draft.git.command("clean -ffdxq").args(self.exclusions()).run().await?;
            let spare = shadow.slots().join(self.spare_prefix() + &ids::random()[..8]);
            fs::rename(&self.directory, spare).context(self.directory.display())
        };
        if self.spares(shadow).len() >= SPARE || reset.await.is_err() {
            return self.discard(shadow).await;
        }
        Ok(())
    }

    pub async fn discard(&self, shadow: &Shadow) -> Result<()> {
        shadow.discard(&self.directory).await
    }

    /// Moves the files to where nothing deletes them.
    pub fn set_aside(&self, place: &Path) -> Result<()> {
        place.parent().map_or(Ok(()), fs::create_dir_all).context(place.display())?;
        fs::rename(self.tree(), place).context(place.display())?;
        let _ = fs::remove_file(place.join(".git"));
        Ok(())
    }

    fn spares(&self, shadow: &Shadow) -> Vec<PathBuf> {
        let prefix = self.spare_prefix();
        shadow.slots_named(|name| name.starts_with(&prefix))
    }

    /// A slot keeps its dependencies, so only jobs with the same ones share it.
    fn spare_prefix(&self) -> String {
        let names = self.dependencies.iter().map(|path| path.as_os_str().as_bytes());
        format!("{FREE}{}-", &ids::digest(names)[..8])
    }

    fn is_dependency(&self, path: &Path) -> bool {
        self.dependencies.iter().any(|kept| kept.starts_with(path) || path.starts_with(kept))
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

    fn index(&self) -> PathBuf {
        self.directory.join("git/index")
    }

    /// What has changed since this file has, the job has changed.
    fn stamp(&self) -> PathBuf {
        self.directory.join("stamp")
    }
}

impl Shadow {
    pub fn slots(&self) -> PathBuf {
        self.directory.join("slots")
    }

    fn slots_named(&self, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
        let all = fs::read_dir(self.slots()).into_iter().flatten().flatten();
        all.filter(|slot| wanted(&slot.file_name().to_string_lossy()))
            .map(|slot| slot.path())
            .collect()
    }

    /// Deletes the slots that a crash has left without a user.
    pub async fn discard_abandoned(&self, is_in_use: impl Fn(&str) -> bool) -> Result<()> {
        let is_abandoned = |name: &str| !name.starts_with(FREE) && !is_in_use(name);
        while let Some(slot) = self.slots_named(is_abandoned).pop() {
            self.discard(&slot).await?;
        }
        Ok(())
    }

    /// Frees the name at once.
    pub async fn discard(&self, directory: &Path) -> Result<()> {
        let trash = self.home.scratch().join(ids::random());
        match fs::rename(directory, &trash) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            moved => {
                files::blocking("deleting a worktree", move || moved.and_then(|()| remove(&trash)))
                    .await
            }
        }
    }
}

/// Whether a path of the source is a directory that a slot can have a copy of.
pub fn is_copyable(source: &Path, path: &Path) -> bool {
    files::look(source, path) != Found::Absent && source.join(path).is_dir()
}
