//! Writing the new files beside the old ones.

use std::collections::HashMap;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::thread;

use super::{Action, Edit, Fault, NewFile, Replacement, Staged, Stamp, sync_directory};

/// Syncs that come together share a commit of the file system's journal.
const SYNCS_AT_ONCE: usize = 16;

impl Replacement {
    /// Changes none of the user's files. Files that are new get the `umask`.
    pub fn stage(&self, edits: &[Edit], umask: u32) -> Result<(), Fault> {
        let new: HashMap<_, _> =
            edits.iter().filter_map(|edit| Some((&*edit.path, edit.new.as_ref()?))).collect();
        let mut staged = Staged::new();
        let mut unsynced = Vec::new();
        for (number, step) in self.steps.iter().enumerate() {
            let path = Path::new(&step.path);
            let (Action::Write { old }, Some(new)) = (step.action, new.get(path)) else {
                staged.push(None);
                continue;
            };
            let target = self.top.join(path);
            let file = self.new_file(number);
            let backup = self.backup(number);
            let renamed_from = new.renamed_from.as_ref().map(|from| self.top.join(from));
            let model = old.map(|_| target.clone()).or(renamed_from);
            let mut write = || {
                write_like(new, &file, model.as_deref(), umask)?;
                unsynced.push(file.clone());
                // Where the file system has no links, a copy has to do.
                if old.is_some() && fs::hard_link(&target, &backup).is_err() {
                    copy_old(&target, &backup)?;
                    unsynced.push(backup.clone());
                }
                Ok(())
            };
            write().map_err(|error| {
                if Stamp::of(&self.top, path) == old {
                    Fault::Io(path.to_owned(), error)
                } else {
                    Fault::Changed(path.to_owned())
                }
            })?;
            staged.push(Stamp::of(&self.top, file.strip_prefix(&self.top).unwrap_or(&file)));
        }
        unsynced.retain(|file| !file.is_symlink());
        in_parallel(&unsynced, |file| File::open(file)?.sync_all())?;
        self.sync_directories()?;
        self.write_ticket(&staged).map_err(|error| Fault::Io(self.top.clone(), error))
    }

    fn write_ticket(&self, staged: &Staged) -> io::Result<()> {
        let mut draft = File::create_new(self.ticket("draft"))?;
        draft.write_all(&serde_json::to_vec(staged)?)?;
        draft.sync_all()?;
        fs::rename(self.ticket("draft"), self.ticket("ready"))?;
        self.ticket("ready").parent().map_or(Ok(()), sync_directory)
    }
}

fn copy_old(old: &Path, backup: &Path) -> io::Result<()> {
    let is_executable = fs::symlink_metadata(old)?.mode() & 0o100 != 0;
    let same = NewFile { content: old.to_owned(), is_executable, renamed_from: None };
    write_like(&same, backup, Some(old), 0)
}

/// Gives the file the owner, the mode and the extended attributes of `model`, if it has one.
fn write_like(new: &NewFile, file: &Path, model: Option<&Path>, umask: u32) -> io::Result<()> {
    let old = model.map(fs::symlink_metadata).transpose()?;
    if new.content.is_symlink() {
        symlink(fs::read_link(&new.content)?, file)?;
        return old.map_or(Ok(()), |old| give_owner(file, &old));
    }
    let mut written = File::options().write(true).create_new(true).mode(0o600).open(file)?;
    io::copy(&mut File::open(&new.content)?, &mut written)?;
    if let Some(old) = &old {
        give_owner(file, old)?;
    }
    let mode = match model.zip(old).filter(|(_, old)| old.is_file()) {
        Some((model, old)) => {
            copy_attributes(model, &written);
            with_executable(old.mode() & 0o7777, new.is_executable)
        }
        None if new.is_executable => 0o777 & !umask,
        None => 0o666 & !umask,
    };
    if written.metadata()?.mode() & 0o7777 == mode {
        // A file system without modes may refuse any change.
        return Ok(());
    }
    written.set_permissions(Permissions::from_mode(mode))
}

fn give_owner(file: &Path, old: &Metadata) -> io::Result<()> {
    let now = fs::symlink_metadata(file)?;
    if (now.uid(), now.gid()) == (old.uid(), old.gid()) {
        return Ok(());
    }
    lchown(file, Some(old.uid()), Some(old.gid())).map_err(|error| {
        let user = old.uid();
        let group = old.gid();
        io::Error::other(format!("its owner {user} and group {group} can't be kept: {error}"))
    })
}

/// Copies the extended attributes, which include access control lists. Some attributes are the
/// system's own, and can't be set.
fn copy_attributes(from: &Path, to: &File) {
    use xattr::FileExt;
    // As with any write, new content does not inherit privileges.
    for name in xattr::list(from).into_iter().flatten().filter(|it| it != "security.capability") {
        if let Ok(Some(value)) = xattr::get(from, &name) {
            let _ = to.set_xattr(name, &value);
        }
    }
}

/// Git knows only whether the owner can run a file. A file that becomes executable does so for
/// everyone who can read it.
fn with_executable(mode: u32, is_executable: bool) -> u32 {
    match (mode & 0o100 != 0, is_executable) {
        (false, true) => mode | (mode & 0o444) >> 2,
        (true, false) => mode & !0o111,
        _ => mode,
    }
}

pub(super) fn in_parallel(
    paths: &[PathBuf],
    sync: impl Fn(&Path) -> io::Result<()> + Sync,
) -> Result<(), Fault> {
    let all = |paths: &[PathBuf]| {
        paths.iter().try_for_each(|path| sync(path).map_err(|error| Fault::Io(path.clone(), error)))
    };
    thread::scope(|scope| {
        let shares = paths.chunks(paths.len().div_ceil(SYNCS_AT_ONCE).max(1));
        let threads: Vec<_> = shares.map(|share| scope.spawn(|| all(share))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a sync does not panic"))
    })
}
