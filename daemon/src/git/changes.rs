//! The differences that a review is about. Reading them writes nothing to the repository.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use codexd_proto::ids::Oid;
use codexd_proto::replies::{Code, OmitReason, Omitted, ReviewedRange};
use serde::{Deserialize, Serialize};

use super::filters::{self, Sandboxed};
use super::repository::Listing;
use super::{Git, Repository, files, patch};
use crate::error::{Context, Raise, Result};

const AS_TEXT: [&str; 7] = [
    "-p",
    "-M",
    "--no-ext-diff",
    "--no-textconv",
    "--ignore-submodules=dirty",
    "--src-prefix=a/",
    "--dst-prefix=b/",
];
/// A larger file counts as binary, and so is not read.
const TEXT_FILE_BYTES: &str = "16m";

/// Two states of a repository, pinned.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Revisions {
    /// `None` if the changes start from an empty tree.
    pub base: Option<Oid>,
    /// `None` stands for the working tree.
    pub head: Option<Oid>,
}

impl From<Revisions> for ReviewedRange {
    fn from(Revisions { base, head }: Revisions) -> Self {
        Self { base, head }
    }
}

pub struct Changes {
    pub patch: Vec<u8>,
    /// The patch from the base to the index, which is what a commit would take.
    pub staged: Vec<u8>,
    pub omitted: Vec<Omitted>,
}

impl Revisions {
    pub fn working_tree(repository: &Repository) -> Self {
        Self { base: repository.head.clone(), head: None }
    }

    /// What `HEAD` has added since it left `base`.
    pub async fn branch(repository: &Repository, base: Option<&str>) -> Result<Self> {
        let invalid = |why| Code::InvalidBase.error(why).detail("field", "base");
        let base = match base {
            Some(base) => repository.commit(base).await?.ok_or("base names no commit here."),
            None => {
                repository.default_branch().await?.ok_or("No default branch was found. Pass base.")
            }
        };
        let base = base.map_err(invalid)?;
        let head = repository.head.clone().ok_or_else(|| invalid("HEAD has no commit yet."))?;
        let unrelated = "base and HEAD have no common ancestor. In a shallow clone, fetch more.";
        let base = repository.merge_base(&base, &head).await?.ok_or_else(|| invalid(unrelated))?;
        Ok(Self { base: Some(base), head: Some(head) })
    }

    /// A merge is compared with its first parent.
    pub async fn commit(repository: &Repository, revision: &str) -> Result<Self> {
        let head = repository.commit(revision).await?.ok_or_else(|| {
            Code::InvalidCommit.error("commit names no commit here.").detail("field", "commit")
        })?;
        let base = repository.commit(&format!("{head}^")).await?;
        let object = repository.git.command("cat-file commit").arg(&head).run().await?;
        if base.is_none()
            && object
                .split(|byte| *byte == b'\n')
                .nth(1)
                .is_some_and(|line| line.starts_with(b"parent "))
        {
            return Err(Code::InvalidCommit.error(
                "That commit's parent is not in this shallow clone. Run `git fetch --deepen=1`.",
            ));
        }
        Ok(Self { base, head: Some(head) })
    }

    /// Returns a set that contains each of `paths` that is in the working tree or in either commit.
    /// Every path in the set begins with `./`.
    pub async fn seen_among(
        &self,
        repository: &Repository,
        paths: &[PathBuf],
    ) -> Result<HashSet<PathBuf>> {
        let mut files = Vec::new();
        if !paths.is_empty() {
            let Listing { tracked, untracked, submodules, .. } = repository.list(paths).await?;
            files.extend(tracked.into_iter().chain(untracked));
            files.extend(submodules.into_iter().map(|(path, _)| path));
            for commit in [&self.base, &self.head].into_iter().flatten() {
                let list = repository.git.command("ls-tree -r -z --name-only").arg(commit);
                files.extend(list.arg("--").args(paths).paths().await?);
            }
        }
        let steps = files.iter().flat_map(|file| file.ancestors());
        Ok(steps.map(|path| Path::new(".").join(path)).collect())
    }

    /// The changes to `paths`, or to all files if `paths` is empty. `scratch` is for temporary
    /// files. `sandboxed` is called only if a filtered file may have changed.
    pub async fn changes(
        &self,
        repository: &Repository,
        paths: &[PathBuf],
        with_untracked: bool,
        scratch: &Path,
        sandboxed: impl Fn() -> Option<Sandboxed>,
    ) -> Result<Changes> {
        let git = repository.git.clone().setting("core.bigFileThreshold", TEXT_FILE_BYTES);
        let base = match &self.base {
            Some(base) => base.clone(),
            None => git.command("hash-object -t tree --stdin").oid().await?,
        };
        if let Some(head) = &self.head {
            let diff = git.command("diff-tree -r").args(AS_TEXT).args([&base, head]);
            return Ok(Changes {
                patch: diff.arg("--").args(paths).run().await?,
                staged: Vec::new(),
                omitted: Vec::new(),
            });
        }
        let listing = repository.list(paths).await?;
        let dirty = repository.dirty_submodules(&listing).await?;
        let mut omitted: Vec<_> = dirty.iter().map(|path| OmitReason::Submodule.of(path)).collect();
        let (mut new, unwanted): (Vec<_>, Vec<_>) =
            listing.untracked.into_iter().partition(|_| with_untracked);
        omitted.extend(unwanted.iter().map(|path| OmitReason::Untracked.of(path)));
        let top = repository.top.clone();
        let (new, unusable) = files::blocking("reading the working tree", move || {
            let mut unusable = Vec::new();
            new.retain(|path| {
                let reason = files::look(&top, path).omission();
                unusable.extend(reason.map(|reason| reason.of(path)));
                reason.is_none()
            });
            Ok((new, unusable))
        })
        .await?;
        omitted.extend(unusable);
        let directory = tempfile::tempdir_in(scratch).context(scratch.display())?;
        let staged = git
            .command("diff-index --cached --diff-filter=u")
            .args(AS_TEXT)
            .arg(&base)
            .arg("--")
            .args(paths);
        let git = if new.is_empty() {
            git
        } else {
            announce(git, repository, &new, &base, directory.path()).await?
        };
        let diff = git.command("diff-index").args(AS_TEXT).arg(&base).arg("--").args(paths);
        let (patch, staged) = tokio::try_join!(diff.run(), staged.run())?;
        let filtered = repository.filtered_in(&[&patch, &staged], &sandboxed).await?;
        if filtered.is_empty() {
            return Ok(Changes { patch, staged, omitted });
        }
        let modified = async { sandboxed()?.modified(paths).await }.await;
        let in_index = patch::sections(&staged);
        let surely = in_index.iter().flat_map(|it| it.paths().map(PathBuf::from)).chain(new);
        let changed = modified.map(|it| HashSet::<_>::from_iter(it.into_iter().chain(surely)));
        let has_changed =
            |path: &&String| changed.as_ref().is_none_or(|it| it.contains(Path::new(path)));
        omitted
            .extend(filtered.iter().filter(has_changed).map(|path| OmitReason::Filtered.of(path)));
        let [patch, staged] = [&patch, &staged].map(|patch| filters::without(patch, &filtered));
        Ok(Changes { patch, staged, omitted })
    }
}

/// Puts new files into a copy of the index. Their entries match no file, so git reads the files
/// themselves, and no object is written.
async fn announce(
    git: Git,
    repository: &Repository,
    new: &[PathBuf],
    any: &Oid,
    scratch: &Path,
) -> Result<Git> {
    let index = scratch.join("index");
    let objects = scratch.join("objects");
    copy_index(&repository.git_dir.join("index"), &index).context("copying git's index")?;
    // Writing a sparse index makes trees.
    repository.lend_objects(&objects).context(objects.display())?;
    let git = git.variable("GIT_INDEX_FILE", index).variable("GIT_OBJECT_DIRECTORY", objects);
    let entry = |path: &PathBuf| {
        OsString::from_iter([format!("100644 {any}\t").as_ref(), path.as_os_str()])
    };
    git.command("update-index -z --index-info").records(new.iter().map(entry)).run().await?;
    Ok(git)
}

/// Copies the index with its modification time, by which git knows which entries it can't trust.
fn copy_index(from: &Path, to: &Path) -> io::Result<()> {
    let Ok(modified) = fs::metadata(from).and_then(|index| index.modified()) else { return Ok(()) };
    fs::copy(from, to)?;
    File::open(to)?.set_modified(modified)
}
