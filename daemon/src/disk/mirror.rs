//! Keeping copies of a project's dependencies like their originals.
//!
//! A mirror remembers a digest of each directory that it has copied. So a later update reads only
//! the originals, and copies again the directories in which something has changed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rayon::prelude::*;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};
use serde::{Deserialize, Serialize};

use super::redirect::Redirect;
use super::{RESERVE_BYTES, bytes_free, changed_at, obstacle, packages, remove};
use crate::text;

/// A larger file is a program or data, and no installer has written a path into it.
const SCRIPT_BYTES: u64 = 1 << 20;

/// The time of all that is copied and is no package. Build output must look older than any source.
/// Zip files can hold no time before 1980.
const LONG_AGO: Timespec = Timespec { tv_sec: 500_000_000, tv_nsec: 0 };

/// The directories whose copies are whole, by their paths from the top.
#[derive(Default, Serialize, Deserialize)]
pub struct Mirror(HashMap<String, Copied>);

#[derive(Clone, Serialize, Deserialize)]
struct Copied {
    /// Of the original's entries.
    digest: u64,
    /// Of the copy.
    inode: u64,
    /// The files that name the copy's own place, which changes from job to job.
    redirected: Vec<String>,
}

/// What an update could not copy.
#[derive(Default)]
struct Gaps {
    unreadable: BTreeSet<String>,
    frozen: BTreeSet<String>,
}

/// The update of one dependency.
struct Update<'a> {
    redirect: Redirect<'a>,
    /// Where the dependency really is, and its path from the top.
    root: PathBuf,
    root_path: &'a Path,
    is_packages: bool,
    earlier: &'a Mirror,
    later: &'a Mutex<Mirror>,
    gaps: &'a Mutex<Gaps>,
}

struct Entry {
    name: OsString,
    found: Metadata,
    /// The package in the tree that this directory is a copy of. It becomes a link to that.
    source: Option<PathBuf>,
}

impl Entry {
    fn is_dir(&self) -> bool {
        self.found.is_dir() && self.source.is_none()
    }
}

impl Mirror {
    /// Copies the files and directories at those paths. Returns words on what it had to leave out.
    pub fn update(&mut self, redirect: Redirect, paths: &[PathBuf]) -> io::Result<Vec<String>> {
        let earlier = std::mem::take(self);
        let later = Mutex::default();
        let gaps = Mutex::default();
        let update = |path: &PathBuf| {
            let original = redirect.from.join(path);
            let copy = redirect.to.join(path);
            let root = original.canonicalize().ok();
            let Some(root) = root.filter(|_| obstacle(redirect.to, path).is_none()) else {
                return Ok(());
            };
            let is_packages = packages::is_installed(redirect.from, path);
            let (earlier, later, gaps) = (&earlier, &later, &gaps);
            let update =
                Update { redirect, root, root_path: path, is_packages, earlier, later, gaps };
            fs::create_dir_all(copy.with_file_name(""))?;
            update.run().map_err(|error| {
                io::Error::new(error.kind(), format!("{}: {error}", path.display()))
            })
        };
        in_parallel(paths, update)?;
        *self = later.into_inner();
        Ok(gaps.into_inner().warnings())
    }

    /// Forgets each directory whose copy has changed since `stamp`.
    pub fn forget_changed(&mut self, top: &Path, stamp: (i64, i64)) -> io::Result<()> {
        let changed = Mutex::new(HashSet::new());
        let replaced = Mutex::new(HashSet::new());
        in_parallel(&Vec::from_iter(&self.0), |(path, copied)| {
            let directory = top.join(path);
            let is_old = |found: &Metadata| changed_at(found) < stamp;
            let has_old_files = || {
                list(&directory)
                    .is_ok_and(|all| all.iter().all(|it| it.is_dir() || is_old(&it.found)))
            };
            match fs::symlink_metadata(&directory) {
                Ok(found) if found.is_dir() && found.ino() == copied.inode => {
                    if !is_old(&found) || !has_old_files() {
                        changed.lock().insert(path.to_string());
                    }
                }
                _ => _ = replaced.lock().insert(PathBuf::from(path)),
            }
            Ok(())
        })?;
        let (changed, replaced) = (changed.into_inner(), replaced.into_inner());
        self.0.retain(|path, _| {
            !changed.contains(path) && !Path::new(path).ancestors().any(|it| replaced.contains(it))
        });
        Ok(())
    }

    /// The copied files that have been written since `stamp`, but for the caches of tools.
    pub fn edited(&self, top: &Path, stamp: (i64, i64)) -> io::Result<Vec<PathBuf>> {
        let edited = Mutex::new(Vec::new());
        let is_cache = |step: &str| step == "__pycache__" || step.starts_with('.');
        let directories = self.0.keys().filter(|path| !path.split('/').skip(1).any(is_cache));
        in_parallel(&Vec::from_iter(directories), |path| {
            let files = list(&top.join(path)).unwrap_or_default().into_iter();
            let files = files.filter(|it| !it.is_dir() && changed_at(&it.found) > stamp);
            let files = files.filter(|it| !is_cache(&it.name.to_string_lossy()));
            edited.lock().extend(files.map(|it| Path::new(path).join(it.name)));
            Ok(())
        })?;
        let mut edited = edited.into_inner();
        edited.sort();
        Ok(edited)
    }
}

impl Update<'_> {
    fn run(&self) -> io::Result<()> {
        let found = fs::metadata(&self.root)?;
        let copy = self.redirect.to.join(self.root_path);
        if found.is_dir() {
            if !fs::symlink_metadata(&copy).is_ok_and(|it| it.is_dir()) {
                remove(&copy)?;
            }
            return self.directory(&self.root, self.root_path);
        }
        remove(&copy)?;
        require_room(self.redirect.to, found.len())?;
        let copied = self.file(&self.root, self.root_path, &found, self.is_packages);
        self.unless_unreadable(copied, self.root_path).map(drop)
    }

    fn directory(&self, original: &Path, path: &Path) -> io::Result<()> {
        let Some(mut entries) = self.unless_unreadable(list(original), path)? else {
            return remove(&self.redirect.to.join(path));
        };
        if self.is_packages {
            self.adjust(&mut entries, original);
        }
        let digest = digest(&entries);
        let key = path.to_str();
        let copied = match key.and_then(|key| self.earlier.0.get(key)) {
            Some(copied) if copied.digest == digest => {
                for name in &copied.redirected {
                    self.redirect_file(&original.join(name), &path.join(name))?;
                }
                Some(copied.clone())
            }
            _ => self.copy_files(original, path, &entries, digest)?,
        };
        if let Some((key, copied)) = key.zip(copied) {
            self.later.lock().0.insert(key.to_owned(), copied);
        }
        let below = entries.par_iter().filter(|entry| entry.is_dir());
        below.try_for_each(|it| self.directory(&original.join(&it.name), &path.join(&it.name)))
    }

    /// Takes out files of secrets, and sees to packages that would stand in for the code under test.
    fn adjust(&self, entries: &mut Vec<Entry>, original: &Path) {
        let is_at_top = original == self.root;
        entries.retain(|it| it.is_dir() || !packages::is_secret(&it.name, is_at_top));
        if packages::may_hold_copies(original) {
            for entry in entries.iter_mut().filter(|it| it.is_dir()) {
                entry.source =
                    packages::source_of_copy(&original.join(&entry.name), self.redirect.from);
            }
        }
        if !original.ends_with("site-packages") {
            return;
        }
        let mut frozen = HashSet::new();
        // A worktree may share the environment of the tree that it is linked to.
        let is_project =
            |it: &Path| it.starts_with(self.redirect.from) || self.root.starts_with(it);
        for Entry { name, .. } in &*entries {
            if let Some(parts) = packages::frozen_install(&original.join(name), is_project) {
                frozen.extend(parts);
                let name = name.to_string_lossy();
                self.gaps.lock().frozen.extend(name.split('-').next().map(str::to_owned));
            }
        }
        entries.retain(|it| !frozen.contains(&it.name));
    }

    /// Makes one directory of the copy anew, but for the directories in it. `None` if it has a gap.
    fn copy_files(
        &self,
        original: &Path,
        path: &Path,
        entries: &[Entry],
        digest: u64,
    ) -> io::Result<Option<Copied>> {
        let copy = self.redirect.to.join(path);
        let (directories, files): (Vec<_>, Vec<_>) = entries.iter().partition(|it| it.is_dir());
        match fs::create_dir(&copy) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                clear(&copy, &directories.iter().map(|it| &*it.name).collect())?;
            }
            made => made?,
        }
        // Made now, so that this directory does not change after it is on record.
        for directory in &directories {
            fs::create_dir_all(copy.join(&directory.name))?;
        }
        require_room(&copy, files.iter().map(|it| it.found.len()).sum())?;
        let mut copied =
            Copied { digest, inode: fs::metadata(&copy)?.ino(), redirected: Vec::new() };
        let mut is_whole = true;
        for Entry { name, found, source } in files {
            if let Some(source) = source {
                symlink(self.redirect.relative(source, &path.join(name)), copy.join(name))?;
                continue;
            }
            let (file, path) = (original.join(name), path.join(name));
            let may_name_project =
                self.is_packages && packages::may_name_project(&file, original == self.root);
            match self.unless_unreadable(self.file(&file, &path, found, may_name_project), &path)? {
                Some(true) => copied.redirected.push(name.to_string_lossy().into_owned()),
                Some(false) => {}
                None => is_whole = false,
            }
        }
        Ok(is_whole.then_some(copied))
    }

    /// Copies a file or a link, with the file system's clones where it has them. Returns whether a
    /// path in it was redirected.
    fn file(
        &self,
        original: &Path,
        path: &Path,
        found: &Metadata,
        may_name_project: bool,
    ) -> io::Result<bool> {
        let copy = self.redirect.to.join(path);
        if found.is_symlink() {
            symlink(self.redirect.link(original, path, &self.root, self.root_path)?, copy)?;
            return Ok(false);
        }
        if !found.is_file() {
            return Ok(false);
        }
        if may_name_project && found.len() <= SCRIPT_BYTES && self.redirect_file(original, path)? {
            return Ok(true);
        }
        fs::copy(original, &copy)?;
        // Python knows its compiled files by the times of their sources.
        let own = Timespec { tv_sec: found.mtime(), tv_nsec: found.mtime_nsec() };
        let time = if self.is_packages { own } else { LONG_AGO };
        let times = Timestamps { last_access: time, last_modification: time };
        utimensat(CWD, &copy, &times, AtFlags::empty())?;
        Ok(false)
    }

    /// Writes nothing, and returns false, unless the file is text that names the user's tree.
    fn redirect_file(&self, original: &Path, path: &Path) -> io::Result<bool> {
        let text = fs::read(original)?;
        let Some(text) = self.redirect.text(&text).filter(|text| !text.contains(&0)) else {
            return Ok(false);
        };
        let copy = self.redirect.to.join(path);
        remove(&copy)?;
        fs::write(&copy, text)?;
        fs::set_permissions(copy, fs::metadata(original)?.permissions()).map(|()| true)
    }

    /// `None` for what can't be read, or has gone since it was listed.
    fn unless_unreadable<T>(&self, outcome: io::Result<T>, path: &Path) -> io::Result<Option<T>> {
        match outcome {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                self.gaps.lock().unreadable.insert(path.to_string_lossy().into_owned());
                Ok(None)
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

impl Gaps {
    fn warnings(self) -> Vec<String> {
        let lists = [
            (self.unreadable, "dependencies that can't be read", ""),
            (
                self.frozen,
                "packages that are installed from your tree as copies, since tests of those would miss every change",
                " Install them with `pip install -e`.",
            ),
        ];
        let lists = lists.into_iter().filter(|(names, ..)| !names.is_empty());
        let warning = |(names, what, advice)| {
            format!("The copy lacks {what}: {}.{advice}", text::some_of(&Vec::from_iter(names)))
        };
        lists.map(warning).collect()
    }
}

/// On threads that end with the work, so that an idle daemon has none of them.
fn in_parallel<T: Sync>(items: &[T], work: impl Fn(&T) -> io::Result<()> + Sync) -> io::Result<()> {
    if items.is_empty() {
        return Ok(());
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(cores.min(8)).build();
    pool.map_err(io::Error::other)?.install(|| items.par_iter().try_for_each(&work))
}

fn list(directory: &Path) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        match entry.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            found => entries.push(Entry { name: entry.file_name(), found: found?, source: None }),
        }
    }
    Ok(entries)
}

/// Changes with any file among the entries, and with the names of the directories.
fn digest(entries: &[Entry]) -> u64 {
    let one = |Entry { name, found, source }: &Entry| {
        let mut hasher = DefaultHasher::new();
        let file = (!found.is_dir()).then(|| (found.ino(), found.len(), changed_at(found)));
        (name, file, source).hash(&mut hasher);
        hasher.finish()
    };
    entries.iter().map(one).fold(0, u64::wrapping_add)
}

/// Removes all from a directory but the directories of those names.
fn clear(directory: &Path, kept: &HashSet<&OsStr>) -> io::Result<()> {
    super::make_writable(directory)?;
    for Entry { name, found, .. } in list(directory)? {
        if !found.is_dir() || !kept.contains(&*name) {
            remove(&directory.join(name))?;
        }
    }
    Ok(())
}

fn require_room(directory: &Path, bytes: u64) -> io::Result<()> {
    if bytes > 0 && bytes_free(directory) < bytes + RESERVE_BYTES {
        let why = "the disk of codexd's state has no room for a copy of this dependency";
        return Err(io::Error::new(ErrorKind::StorageFull, why));
    }
    Ok(())
}
