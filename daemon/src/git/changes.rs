//! The differences that a review is about. Reading them writes nothing to the repository.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use codexd_proto::ids::Oid;
use codexd_proto::replies::{Code, OmitReason, Omitted};

use super::command::Command;
use super::filters::{self, Sandboxed};
use super::repository::Listing;
use super::revisions::Revisions;
use super::scratch_index::ScratchIndex;
use super::{Git, Repository, files, patch};
use crate::blocking;
use crate::disk::packages;
use crate::error::Result;

const AS_TEXT: [&str; 8] = [
    "-p",
    "-M",
    "--full-index",
    "--no-ext-diff",
    "--no-textconv",
    "--ignore-submodules=dirty",
    "--src-prefix=a/",
    "--dst-prefix=b/",
];
/// A larger file counts as binary, and so is not read.
const TEXT_FILE_BYTES: &str = "16m";

#[derive(Default)]
pub struct Changes {
    pub patch: Vec<u8>,
    /// Beside a working tree's patch, the one to the index, which is what a commit would take.
    pub staged: Vec<u8>,
    pub omitted: Vec<Omitted>,
}

/// Which changes are wanted, and the means to read them.
pub struct Reader<'a, S> {
    pub repository: &'a Repository,
    /// All files if it is empty.
    pub paths: &'a [PathBuf],
    /// The names of directories that the caller means, wherever they are.
    pub spelled_out: &'a [&'a OsStr],
    pub with_untracked: bool,
    /// For temporary files.
    pub scratch: &'a Path,
    /// Called only if a filtered file may have changed.
    pub sandboxed: S,
}

impl<S: Fn() -> Option<Sandboxed>> Reader<'_, S> {
    pub async fn changes(&self, revisions: &Revisions) -> Result<Changes> {
        let git = &self.repository.git;
        let base = match &revisions.base {
            Some(base) => base.clone(),
            None => git.command("hash-object -t tree --stdin").oid().await?,
        };
        match &revisions.head {
            Some(head) => {
                let patch = self.diff(git, "diff-tree -r", &[&base, head]).run().await?;
                Ok(Changes { patch, ..Changes::default() })
            }
            None if revisions.is_staged => self.of_index(&base).await,
            None => self.of_working_tree(&base).await,
        }
    }

    async fn of_index(&self, base: &Oid) -> Result<Changes> {
        let patch = self.staged(&self.repository.git, base).run().await?;
        let exposed = self.repository.exposed_in(&patch).await?;
        let omitted = BTreeSet::from_iter(exposed.iter().map(|path| OmitReason::Filtered.of(path)));
        Ok(Changes {
            patch: filters::without(&patch, &exposed),
            staged: Vec::new(),
            omitted: omitted.into_iter().collect(),
        })
    }

    async fn of_working_tree(&self, base: &Oid) -> Result<Changes> {
        let repository = self.repository;
        let on_disk = async {
            let listing = repository.list(self.paths).await?;
            let dirty = repository.dirty_submodules(&listing).await?;
            let (new, mut omitted) = blocking::run(|| self.new_files(&listing));
            omitted.extend(dirty.iter().map(|path| OmitReason::Submodule.of(path)));
            let patch = match self.read_in_place(base, &new).await {
                Ok(Some(patch)) => patch,
                Err(error) if error.code != Code::WorktreeError => return Err(error),
                Ok(None) | Err(_) => self.read_copies(base, &listing, &new, &mut omitted).await?,
            };
            Ok((patch, new, omitted))
        };
        let ((patch, new, omitted), staged) =
            tokio::try_join!(on_disk, self.staged(&repository.git, base).run())?;
        self.without_filtered(Changes { patch, staged, omitted }, new).await
    }

    /// The untracked files to compare, and what is left out.
    fn new_files(&self, listing: &Listing) -> (Vec<PathBuf>, Vec<Omitted>) {
        let top = &self.repository.top;
        let mut omitted =
            BTreeSet::from_iter(listing.unreadable.iter().map(|it| OmitReason::Unreadable.of(it)));
        let mut new = Vec::new();
        let bulk = self.bulk(listing);
        for path in &listing.untracked {
            let directory = bulk.iter().find(|it| path.starts_with(&it.path));
            let omission = match directory {
                Some(directory) => Some(directory.clone()),
                None if !self.with_untracked => Some(OmitReason::Untracked.of(path)),
                None => files::look(top, path).omission().map(|reason| reason.of(path)),
            };
            match omission {
                Some(omission) => _ = omitted.insert(omission),
                None => new.push(path.clone()),
            }
        }
        (new, omitted.into_iter().collect())
    }

    /// The untracked directories that a tool has filled. One that the caller has named a path in is
    /// not among them.
    fn bulk(&self, listing: &Listing) -> Vec<Omitted> {
        let directories = |paths: &'_ [PathBuf]| -> BTreeSet<PathBuf> {
            let parents = HashSet::<_>::from_iter(paths.iter().filter_map(|path| path.parent()));
            parents.into_iter().flat_map(Path::ancestors).map(Path::to_owned).collect()
        };
        let mut bulk = Vec::<Omitted>::new();
        for directory in directories(&listing.untracked) {
            let is_wanted = || {
                let named = self.paths.iter().filter_map(|path| path.strip_prefix(".").ok());
                named
                    .chain(listing.tracked.iter().map(PathBuf::as_path))
                    .any(|it| it.starts_with(&directory))
                    || directory.file_name().is_some_and(|name| self.spelled_out.contains(&name))
            };
            if directory.file_name().is_some()
                && bulk.last().is_none_or(|last| !directory.starts_with(&last.path))
                && let Some(reason) = reason_for_bulk(&self.repository.top.join(&directory))
                && !is_wanted()
            {
                bulk.push(reason.of(&directory));
            }
        }
        bulk
    }

    /// `None` if git has passed over a file that it may not read.
    async fn read_in_place(&self, base: &Oid, new: &[PathBuf]) -> Result<Option<Vec<u8>>> {
        let index = match new {
            [] => None,
            _ => {
                Some(ScratchIndex::new(self.repository, self.scratch)?.announcing(new, base).await?)
            }
        };
        let git = index.as_ref().map_or(&self.repository.git, |index| &index.git);
        let (patch, warnings) = self.diff(git, "diff-index", &[base]).run_with_warnings().await?;
        Ok((!warnings.contains_str("Permission denied")).then_some(patch))
    }

    /// Git gives up on a file that it can't read, or that changes while it reads. Copies hold still.
    async fn read_copies(
        &self,
        base: &Oid,
        listing: &Listing,
        new: &[PathBuf],
        omitted: &mut Vec<Omitted>,
    ) -> Result<Vec<u8>> {
        let Repository { git, top, .. } = self.repository;
        let touched = git.command("diff-files --name-only -z --ignore-submodules --");
        let mut paths = touched.args(self.paths).paths().await?;
        let is_hidden = |path: &&PathBuf| {
            files::is_out_of_reach(&top.join(path))
                && !listing.unreadable.iter().any(|it| path.starts_with(it))
        };
        paths.extend(blocking::run(|| {
            Vec::from_iter(listing.tracked.iter().filter(is_hidden).cloned())
        }));
        paths.extend_from_slice(new);
        let index = ScratchIndex::new(self.repository, self.scratch)?;
        omitted.extend(index.add_copies(top, paths).await?);
        self.staged(&index.git, base).run().await
    }

    /// Takes out the files that a filter alters, and lists those of them that have changed.
    async fn without_filtered(&self, mut changes: Changes, new: Vec<PathBuf>) -> Result<Changes> {
        let repository = self.repository;
        if !repository.has_filtered(&[&changes.patch, &changes.staged]).await? {
            return Ok(changes);
        }
        let intact = repository.intact_lfs_files(&changes.patch).await?;
        if !intact.is_empty() {
            changes.patch = filters::without(&changes.patch, &intact);
        }
        let Changes { patch, staged, omitted } = &mut changes;
        let filtered = repository.filtered_in(&[patch, staged], &self.sandboxed).await?;
        if filtered.is_empty() {
            return Ok(changes);
        }
        let modified = async { (self.sandboxed)()?.modified(self.paths).await }.await;
        let in_index = patch::sections(staged);
        let surely = in_index.iter().flat_map(|it| it.paths().map(PathBuf::from)).chain(new);
        let changed = modified.map(|it| HashSet::<_>::from_iter(it.into_iter().chain(surely)));
        let has_changed =
            |path: &&String| changed.as_ref().is_none_or(|it| it.contains(Path::new(path)));
        omitted
            .extend(filtered.iter().filter(has_changed).map(|path| OmitReason::Filtered.of(path)));
        omitted.sort();
        *patch = filters::without(patch, &filtered);
        *staged = filters::without(staged, &filtered);
        Ok(changes)
    }

    /// A file with an unresolved conflict has nothing staged.
    fn staged(&self, git: &Git, base: &Oid) -> Command {
        self.diff(git, "diff-index --cached --diff-filter=u --ita-invisible-in-index", &[base])
    }

    fn diff(&self, git: &Git, words: &'static str, trees: &[&Oid]) -> Command {
        let git = git.clone().setting("core.bigFileThreshold", TEXT_FILE_BYTES);
        git.command(words).args(AS_TEXT).args(trees).arg("--").args(self.paths)
    }
}

fn reason_for_bulk(directory: &Path) -> Option<OmitReason> {
    if packages::holds_only_packages(directory) {
        return Some(OmitReason::Dependency);
    }
    let is_cache = directory.ends_with("__pycache__") || directory.join("CACHEDIR.TAG").is_file();
    is_cache.then_some(OmitReason::Generated)
}
