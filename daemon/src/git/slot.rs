//! A worktree of a shadow, in which one job works, and which is then reset for the next.
//!
//! The name of a slot's directory gives its state: the name of its user, or `free-…` for a spare.
//! One rename changes the state, so a crash leaves nothing in doubt, and no path of one job leads
//! to the files of the next.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use codexd_proto::ids::{self, Oid};
use codexd_proto::replies::Omitted;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Shadow;
use super::files::{self, Found};
use super::shadow::Draft;
use crate::blocking;
use crate::disk::{self, changed_at, mirror, obstacle, put, remove, scrub};
use crate::error::{Context, Result};

pub const SLOTS: &str = "slots";
const FREE: &str = "free-";
const STAMP: &str = "stamp";
/// The file in which a spare slot records its size on disk.
const SIZE: &str = "size";
/// How many spare slots are kept ready for each repository.
const SPARE: usize = 4;
/// Held from counting the spare slots until the new spare has been added.
static COUNTING: Mutex<()> = Mutex::new(());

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
    /// New files that git ignores, and that are therefore not in `tree`.
    pub ignored: Vec<PathBuf>,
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
    /// `parent`.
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
        // Without its stamp, a slot that could not be filled is not kept.
        for file in [self.stamp(), self.directory.join(SIZE)] {
            let _ = fs::remove_file(file);
        }
        let tree = self.tree();
        let git_dir = self.directory.join("git");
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
        let slot = self.clone();
        let common = shadow.directory.clone();
        let finish = move || {
            put(&git_dir.join("HEAD"), Some(commit.0.as_bytes()))?;
            put(&git_dir.join("commondir"), Some(common.as_os_str().as_bytes()))?;
            put(&tree.join(".git"), Some(&[b"gitdir: ", git_dir.as_os_str().as_bytes()].concat()))?;
            for path in slot.dependencies.iter().filter(|path| obstacle(&tree, path).is_none()) {
                tree.join(path).parent().map_or(Ok(()), fs::create_dir_all)?;
                mirror(&slot.source.join(path).canonicalize()?, &tree.join(path))?;
            }
            fs::write(slot.stamp(), "filled")
        };
        files::blocking("preparing the worktree", finish).await
    }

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
        let omitted = draft.stage(paths, Vec::new()).await?;
        Ok(Collected { tree: draft.tree().await?, omitted, ignored })
    }

    /// Removes all that the job touched, and keeps the slot as a spare. Call this only when no
    /// process of the job is left.
    pub async fn free(&self, shadow: &Shadow) -> Result<()> {
        let reset = async {
            let slot = self.clone();
            let tree = self.tree();
            let scrub = move || {
                remove(&slot.scratch())?;
                scrub(&slot.tree(), changed_at(&fs::metadata(slot.stamp())?))
            };
            files::blocking("resetting the worktree", scrub).await?;
            // The files of a directory that the job moved have kept their times.
            let draft = shadow.draft(&tree, Some(&self.index()))?;
            draft.git.command("clean -ffdxq").args(self.exclusions()).run().await?;
            self.become_spare(shadow).context(self.directory.display())
        };
        match reset.await {
            Ok(evicted) => shadow.empty_trash(evicted).await,
            Err(_) => self.discard(shadow).await,
        }
    }

    /// Makes this slot a spare. Returns the paths, in the trash, of the older spares that were
    /// evicted to make room.
    fn become_spare(&self, shadow: &Shadow) -> io::Result<Vec<PathBuf>> {
        let _counting = COUNTING.lock();
        let mut spares = shadow.slots_named(|name| name.starts_with(FREE));
        let filled_at =
            |spare: &PathBuf| fs::metadata(spare.join(STAMP)).ok().map(|it| changed_at(&it));
        spares.sort_by_key(|spare| std::cmp::Reverse(filled_at(spare)));
        let evicted = spares.iter().skip(SPARE - 1).filter_map(|spare| shadow.trash(spare).ok());
        let evicted = evicted.collect();
        let spare = shadow.slots().join(self.spare_prefix() + &ids::random()[..8]);
        fs::rename(&self.directory, spare).map(|()| evicted)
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

    fn spares(&self, shadow: &Shadow) -> Vec<PathBuf> {
        let prefix = self.spare_prefix();
        shadow.slots_named(|name| name.starts_with(&prefix))
    }

    /// A slot keeps its dependencies, so only jobs with the same dependencies share a slot.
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

    /// The file that marks when the slot was filled. The job made every change after that time.
    fn stamp(&self) -> PathBuf {
        self.directory.join(STAMP)
    }
}

impl Shadow {
    pub fn slots(&self) -> PathBuf {
        self.directory.join(SLOTS)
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

    /// Deletes all that only makes the next job faster.
    pub async fn discard_spares(&self) -> Result<()> {
        for spare in self.slots_named(|name| name.starts_with(FREE)) {
            self.discard(&spare).await?;
        }
        self.discard(&self.cache()).await
    }

    /// The commits that git sees in the slots that are in use.
    pub(super) fn heads_of_slots(&self) -> impl Iterator<Item = Oid> {
        let in_use = self.slots_named(|name| !name.starts_with(FREE)).into_iter();
        in_use.filter_map(|slot| Oid::parse(&fs::read(slot.join("git/HEAD")).ok()?))
    }

    /// Moves `path` to the trash, which frees its name at once, and then deletes it.
    pub async fn discard(&self, path: &Path) -> Result<()> {
        match self.trash(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            moved => self.empty_trash(vec![moved.context(path.display())?]).await,
        }
    }

    fn trash(&self, path: &Path) -> io::Result<PathBuf> {
        let trash = self.home.scratch().join(ids::random());
        fs::rename(path, &trash).map(|()| trash)
    }

    async fn empty_trash(&self, trash: Vec<PathBuf>) -> Result<()> {
        files::blocking("deleting a worktree", move || trash.iter().try_for_each(|it| remove(it)))
            .await
    }
}

/// The room that a slot takes. A spare does not change, and so is measured once.
pub fn bytes(slot: &Path) -> u64 {
    let is_spare =
        slot.file_name().is_some_and(|name| name.as_bytes().starts_with(FREE.as_bytes()));
    let known = fs::read_to_string(slot.join(SIZE)).ok().and_then(|text| text.parse().ok());
    known.unwrap_or_else(|| {
        let bytes = disk::bytes_used(slot);
        let _ = is_spare && fs::write(slot.join(SIZE), bytes.to_string()).is_ok();
        bytes
    })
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

/// Whether a path of the source is a directory that a slot can have a copy of.
pub fn is_copyable(source: &Path, path: &Path) -> bool {
    files::look(source, path) != Found::Absent && source.join(path).is_dir()
}
