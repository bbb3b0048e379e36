//! Replacing many of the user's files at once, so that each is always its old or its new self.
//!
//! 1. `stage` writes each new file beside its place, links each old one to a backup, syncs them
//!    all, and then writes a *ticket* that says so.
//! 2. `replace` renames them into place.
//! 3. `tidy` deletes what is left over, or `undo` first puts the backups back.
//!
//! The last three go by what they find on disk, so after a crash any of them can be run again. None
//! touches a file that somebody else has changed meanwhile.

mod plan;
mod stage;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::obstacle;

/// Appended to the name of an old file that an undo could not put back.
pub const RESCUED: &str = ".before-apply-";

/// What is to become of one path below the top.
pub struct Edit {
    pub path: PathBuf,
    /// What was there when the edit was worked out.
    pub old: Option<Stamp>,
    /// `None` for a deletion.
    pub new: Option<NewFile>,
}

pub struct NewFile {
    /// A file or a link to copy.
    pub content: PathBuf,
    pub is_executable: bool,
    /// The path that the file was renamed from. The file keeps the mode and owner that it had
    /// there.
    pub renamed_from: Option<PathBuf>,
}

/// Tells a file or a link from any later state of it. A rename or a new link does not change it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    bytes: u64,
    modified: (i64, i64),
    mode: u32,
}

/// Stored before anything is written. Paths start at `top`, and need not be UTF-8.
#[derive(Clone, Serialize, Deserialize)]
pub struct Replacement {
    pub top: PathBuf,
    /// Part of the name of each temporary file of this replacement.
    pub id: String,
    /// The steps, in the order in which they are taken.
    steps: Vec<Step>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Step {
    path: OsString,
    /// The nearest directory above `path` that exists both before and after the replacement. It
    /// holds the step's temporary files.
    beside: OsString,
    action: Action,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Delete {
        old: Stamp,
    },
    /// Removes a directory that has no files left, and that stands where a file is to be.
    RemoveDirectory,
    MakeDirectory {
        mode: u32,
    },
    Write {
        old: Option<Stamp>,
    },
}

/// For each step, the file that it is to write.
type Staged = Vec<Option<Stamp>>;

#[derive(Debug)]
pub enum Fault {
    /// Somebody has changed this path since the edit was worked out.
    Changed(PathBuf),
    Io(PathBuf, io::Error),
}

impl Stamp {
    /// Returns `None` if no file or link is at `path`, or if the way there leads through a link.
    pub fn of(top: &Path, path: &Path) -> Option<Self> {
        let found = fs::symlink_metadata(top.join(path)).ok().filter(|found| !found.is_dir())?;
        obstacle(top, path).is_none().then(|| Self {
            inode: found.ino(),
            bytes: found.len(),
            modified: (found.mtime(), found.mtime_nsec()),
            mode: found.mode(),
        })
    }
}

impl Replacement {
    /// Whether all is staged, and no undo has begun.
    pub fn is_ready(&self) -> bool {
        self.ticket("ready").exists()
    }

    pub fn is_being_undone(&self) -> bool {
        self.ticket("undoing").exists()
    }

    pub fn replace(&self) -> Result<(), Fault> {
        for (number, (step, written)) in self.steps.iter().zip(self.staged("ready")?).enumerate() {
            let path = Path::new(&step.path);
            match self.take(number, step, written) {
                Ok(true) => {}
                Ok(false) => return Err(Fault::Changed(path.to_owned())),
                Err(error) => return Err(Fault::Io(path.to_owned(), error)),
            }
        }
        self.sync_directories()
    }

    /// Takes one step. Returns false if the step's path has changed since it was planned.
    fn take(&self, number: usize, step: &Step, written: Option<Stamp>) -> io::Result<bool> {
        let path = Path::new(&step.path);
        let target = self.top.join(path);
        let new = self.new_file(number);
        let backup = self.backup(number);
        let is_as = |old| Stamp::of(&self.top, path) == old && obstacle(&self.top, path).is_none();
        match step.action {
            Action::Delete { .. } | Action::RemoveDirectory if exists(&backup) => Ok(true),
            // The new file has been renamed into place, unless something like `git clean` has
            // deleted it.
            Action::Write { .. } if !exists(&new) => {
                Ok(Stamp::of(&self.top, path).map(|it| it.inode) == written.map(|it| it.inode))
            }
            Action::Delete { old } if is_as(Some(old)) => {
                fs::rename(target, &backup).map(|()| !was_written_to(&backup, old))
            }
            Action::RemoveDirectory if is_as(None) && has_no_files(&target) => {
                fs::rename(target, backup).map(|()| true)
            }
            Action::MakeDirectory { mode } if is_as(None) => {
                make_directory(&target, mode).map(|()| true)
            }
            Action::Write { old } if is_as(old) => fs::rename(new, target)
                .map(|()| !old.is_some_and(|old| was_written_to(&backup, old))),
            _ => Ok(false),
        }
    }

    /// Puts back all that has been replaced. Returns the paths that stay as they are, because
    /// somebody has changed them since. The old file of each is left beside it, named with
    /// `RESCUED`.
    pub fn undo(&self) -> Result<Vec<PathBuf>, Fault> {
        let undoing = self.ticket("undoing");
        let at_ticket = |error| Fault::Io(undoing.clone(), error);
        if self.is_ready() {
            fs::rename(self.ticket("ready"), &undoing).map_err(at_ticket)?;
            self.sync_directories()?;
        }
        if !self.is_being_undone() {
            return Ok(self.changed_paths());
        }
        let staged = self.staged("undoing")?;
        let mut kept = Vec::new();
        for (number, (step, written)) in self.steps.iter().zip(staged).enumerate().rev() {
            let path = PathBuf::from(&step.path);
            let backup = self.backup(number);
            let rescued = self.rescued(number, step);
            let fault = |error| Fault::Io(path.clone(), error);
            if exists(&rescued) || !self.take_back(number, step, written).map_err(fault)? {
                // The backup may be the only copy of uncommitted work.
                if backup.symlink_metadata().is_ok_and(|old| !old.is_dir()) {
                    fs::rename(backup, rescued).map_err(fault)?;
                }
                kept.push(path);
            }
        }
        self.sync_directories().map(|()| kept)
    }

    /// Without a ticket either no step was taken, or somebody has deleted the temporary files.
    fn changed_paths(&self) -> Vec<PathBuf> {
        let has_changed = |step: &&Step| match step.action {
            Action::Delete { old } => Stamp::of(&self.top, step.path.as_ref()) != Some(old),
            Action::Write { old } => Stamp::of(&self.top, step.path.as_ref()) != old,
            Action::MakeDirectory { .. } | Action::RemoveDirectory => false,
        };
        self.steps.iter().filter(has_changed).map(|step| step.path.clone().into()).collect()
    }

    fn staged(&self, ticket: &str) -> Result<Staged, Fault> {
        let read = || Ok(serde_json::from_slice(&fs::read(self.ticket(ticket))?)?);
        read().map_err(|error| Fault::Io(self.ticket(ticket), error))
    }

    /// Undoes one step. Returns false if the step was taken, and its path has changed since.
    fn take_back(&self, number: usize, step: &Step, written: Option<Stamp>) -> io::Result<bool> {
        let path = Path::new(&step.path);
        let target = self.top.join(path);
        let backup = self.backup(number);
        let now = Stamp::of(&self.top, path);
        match step.action {
            Action::MakeDirectory { .. } => {
                let _ = obstacle(&self.top, path).is_none() && fs::remove_dir(target).is_ok();
                Ok(true)
            }
            Action::Write { .. } if exists(&self.new_file(number)) => Ok(true),
            Action::Write { old: None } if now == written => fs::remove_file(target).map(|()| true),
            Action::Write { old: None } => Ok(now.is_none()),
            Action::Write { old } if now == old => Ok(true),
            Action::Write { .. } if !exists(&backup) => Ok(now != written),
            Action::Delete { .. } if !exists(&backup) => Ok(now.is_some()),
            _ if !exists(&backup) => Ok(true),
            Action::Write { .. } if now != written => Ok(false),
            Action::Write { .. } => fs::rename(backup, target).map(|()| true),
            _ if exists(&target) || obstacle(&self.top, path).is_some() => Ok(false),
            Action::Delete { .. } | Action::RemoveDirectory => {
                target.parent().map_or(Ok(()), fs::create_dir_all)?;
                fs::rename(backup, target).map(|()| true)
            }
        }
    }

    /// Deletes the temporary files. Call this after `replace` or `undo` has finished.
    pub fn tidy(&self) {
        // The tickets go first: to `replace` and `undo`, a missing file is a step that was taken.
        for ticket in ["ready", "undoing", "draft"] {
            let _ = fs::remove_file(self.ticket(ticket));
        }
        if let Some(directory) = self.ticket("ready").parent() {
            let _ = sync_directory(directory);
        }
        for number in 0..self.steps.len() {
            let _ = fs::remove_file(self.new_file(number));
            if fs::remove_file(self.backup(number)).is_err() {
                let inside = WalkDir::new(self.backup(number)).contents_first(true);
                inside.into_iter().flatten().for_each(|entry| _ = fs::remove_dir(entry.path()));
            }
        }
        // Remove the directories that the deletions have emptied, as git does.
        for step in self.steps.iter().filter(|step| matches!(step.action, Action::Delete { .. })) {
            let path = Path::new(&step.path);
            for above in directories_above(path).filter(|_| obstacle(&self.top, path).is_none()) {
                let _ = fs::remove_dir(self.top.join(above));
            }
        }
    }

    fn sync_directories(&self) -> Result<(), Fault> {
        let changed = |step: &Step| {
            let parent = Path::new(&step.path).parent().unwrap_or(Path::new(""));
            [self.top.join(parent), self.top.join(&step.beside)]
        };
        let changed: BTreeSet<_> = self.steps.iter().flat_map(changed).collect();
        stage::in_parallel(&Vec::from_iter(changed), sync_directory)
    }

    fn new_file(&self, number: usize) -> PathBuf {
        self.temporary(number, &format!("{number}.new"))
    }

    fn backup(&self, number: usize) -> PathBuf {
        self.temporary(number, &format!("{number}.old"))
    }

    fn rescued(&self, number: usize, step: &Step) -> PathBuf {
        let name = Path::new(&step.path).file_name().unwrap_or_default().to_string_lossy();
        let name = &name[..name.floor_char_boundary(200)];
        self.top.join(&step.beside).join(format!("{name}{RESCUED}{}-{number}", self.id))
    }

    /// The ticket lies among the user's files, so that it shares their disk's fate.
    fn ticket(&self, state: &str) -> PathBuf {
        self.temporary(0, state)
    }

    fn temporary(&self, number: usize, name: &str) -> PathBuf {
        let beside = self.steps.get(number).map_or("".as_ref(), |step| &*step.beside);
        self.top.join(beside).join(format!(".codexd-{}-{name}", self.id))
    }
}

/// The directories above `path`, nearest first, without the top.
fn directories_above(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1).filter(|above| !above.as_os_str().is_empty())
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn has_no_files(directory: &Path) -> bool {
    WalkDir::new(directory).into_iter().all(|entry| entry.is_ok_and(|it| it.file_type().is_dir()))
}

/// Whether a write has reached the old file between the last look at it and its rename.
fn was_written_to(backup: &Path, old: Stamp) -> bool {
    let now = backup.parent().zip(backup.file_name());
    let now = now.and_then(|(directory, name)| Stamp::of(directory, name.as_ref()));
    now.is_some_and(|now| now.inode == old.inode && now != old)
}

fn make_directory(path: &Path, mode: u32) -> io::Result<()> {
    match DirBuilder::new().mode(mode).create(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => {
            // The daemon's own umask has had a say. The set-group-ID bit is inherited.
            let inherited = made.and_then(|()| fs::metadata(path))?.mode() & 0o2000;
            fs::set_permissions(path, Permissions::from_mode(mode | inherited))
        }
    }
}

/// A directory that has gone needs no sync, and some file systems have none for directories.
fn sync_directory(path: &Path) -> io::Result<()> {
    use ErrorKind::{InvalidInput, NotADirectory, NotFound, Unsupported};
    match File::open(path).and_then(|directory| directory.sync_all()) {
        Err(error)
            if matches!(error.kind(), NotFound | NotADirectory | InvalidInput | Unsupported) =>
        {
            Ok(())
        }
        synced => synced,
    }
}

#[cfg(test)]
mod tests;
