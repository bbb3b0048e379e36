//! Slots that wait for their next job, and deleting slots.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use codexd_proto::ids::{self, Oid};
use parking_lot::Mutex;

use super::{GIT_DIRS, SLOTS, STAMP, Slot};
use crate::disk::{self, changed_at, remove};
use crate::error::{Context, Result};
use crate::git::{Shadow, files};

const FREE: &str = "free-";
/// The file in which a spare slot records its size on disk.
const SIZE: &str = "size";
/// How many spare slots are kept ready for each repository.
const SPARE: usize = 4;
/// Held from counting the spare slots until the new spare has been added.
static COUNTING: Mutex<()> = Mutex::new(());

impl Slot {
    /// Removes all that the job touched, and keeps the slot as a spare. Call this only when no
    /// process of the job is left.
    pub async fn free(&self, shadow: &Shadow) -> Result<()> {
        let freed = async {
            self.scrub(shadow).await?;
            self.become_spare(shadow).context(self.directory.display())
        };
        match freed.await {
            Ok(evicted) => shadow.empty_trash(evicted).await,
            Err(_) => self.discard(shadow).await,
        }
    }

    /// Gives this slot the directory of a spare, if there is one.
    pub(super) fn take_spare(&self, shadow: &Shadow) {
        let prefix = self.spare_prefix();
        let spares = shadow.slots_named(|name| name.starts_with(&prefix));
        if spares.iter().any(|spare| fs::rename(spare, &self.directory).is_ok()) {
            let _ = fs::remove_file(self.directory.join(SIZE));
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

    /// A slot keeps its dependencies, so only jobs with the same dependencies share a slot.
    fn spare_prefix(&self) -> String {
        let names = self.dependencies.iter().map(|path| path.as_os_str().as_bytes());
        format!("{FREE}{}-", &ids::digest(names)[..8])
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
    pub(in crate::git) fn heads_of_slots(&self) -> impl Iterator<Item = Oid> {
        let in_use = self.slots_named(|name| !name.starts_with(FREE)).into_iter();
        let heads = in_use.flat_map(|slot| GIT_DIRS.map(|it| slot.join(it).join("HEAD")));
        heads.filter_map(|head| Oid::parse(&fs::read(head).ok()?))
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
