//! One working tree of a user's repository, as it is read.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use codexd_proto::ids::Oid;
use codexd_proto::replies::{Code, OmitReason, Omitted};

use super::Git;
use super::command::{path, records, split_once};
use super::disarm::disarm;
use super::files::{self, Found};
use crate::disk;
use crate::environment::Environment;
use crate::error::{Raise, Result};

#[derive(Clone)]
pub struct Repository {
    pub top: PathBuf,
    /// `None` before the first commit.
    pub head: Option<Oid>,
    pub(super) git: Git,
    pub(super) git_dir: PathBuf,
    /// What all worktrees of the repository share.
    pub(super) common_dir: PathBuf,
    pub(super) index: PathBuf,
    pub(super) object_format: String,
    pub(super) config: Vec<u8>,
}

/// The paths that are in the index, or else are not ignored.
#[derive(Default)]
pub struct Listing {
    pub tracked: Vec<PathBuf>,
    pub untracked: Vec<PathBuf>,
    pub submodules: Vec<(PathBuf, Oid)>,
    /// Tracked files that git has been told not to look at, as in a sparse checkout.
    pub unwatched: Vec<(PathBuf, Oid)>,
    /// The directories that git could not look into.
    pub unreadable: Vec<PathBuf>,
}

impl Listing {
    pub(super) async fn read(git: &Git, paths: &[PathBuf]) -> Result<Self> {
        let command = git.command("ls-files -z -v --stage --others --exclude-standard --");
        let (output, warnings) = command.args(paths).run_with_warnings().await?;
        let unreadable = warnings.split_str("warning: could not open directory '");
        let unreadable = unreadable.filter_map(|it| it.split_once_str("/': Permission denied"));
        let unreadable = unreadable.map(|(directory, _)| path(directory)).collect();
        let mut listing = Self { unreadable, ..Self::default() };
        for record in records(&output) {
            let (tag, rest) = split_once(record, b' ');
            let (entry, name) = split_once(rest, b'\t');
            match entry.strip_prefix(b"160000 ").and_then(|id| Oid::parse(split_once(id, b' ').0)) {
                _ if tag == b"?" => {
                    listing.untracked.push(path(rest.strip_suffix(b"/").unwrap_or(rest)))
                }
                Some(commit) => listing.submodules.push((path(name), commit)),
                None => listing.tracked.push(path(name)),
            }
            if matches!(tag, b"S" | b"s" | b"h") {
                let oid = Oid::parse(split_once(split_once(entry, b' ').1, b' ').0);
                listing.unwatched.extend(oid.map(|oid| (path(name), oid)));
            }
        }
        Ok(listing)
    }

    /// What every snapshot leaves out, whatever state the files are in: submodules, unreadable
    /// directories, and files outside a sparse checkout.
    pub(super) fn gaps(&self, top: &Path) -> Vec<Omitted> {
        let submodules = self.submodules.iter().map(|(path, _)| OmitReason::Submodule.of(path));
        submodules
            .chain(self.unreadable.iter().map(|path| OmitReason::Unreadable.of(path)))
            .chain(self.absent(top).map(|path| OmitReason::OutsideSparseCheckout.of(path)))
            .collect()
    }

    /// All that a snapshot would leave out.
    pub fn omitted(&self, top: &Path) -> Vec<Omitted> {
        let unusable = |path| Some(files::look(top, path).omission()?.of(path));
        let files = self.tracked.iter().chain(&self.untracked).map(PathBuf::as_path);
        files.filter_map(unusable).chain(self.gaps(top)).collect()
    }

    /// The tracked files that a sparse checkout leaves out.
    pub fn absent<'a>(&'a self, top: &Path) -> impl Iterator<Item = &'a PathBuf> {
        self.unwatched
            .iter()
            .map(|(path, _)| path)
            .filter(|path| top.join(path).symlink_metadata().is_err())
    }
}

impl Repository {
    pub async fn open(environment: &Environment, directory: &Path) -> Result<Self> {
        Self::with(Git::new(environment, directory)?).await
    }

    pub(super) async fn with(git: Git) -> Result<Self> {
        let places = "rev-parse --path-format=absolute --show-toplevel --git-dir --git-common-dir \
                      --show-object-format";
        let (places, head, config) = tokio::try_join!(
            git.command(places).attempt(),
            git.command("rev-parse --verify --quiet HEAD").find(),
            git.command("config --list -z").attempt(),
        )?;
        let directory = git.directory().display();
        let refused = |why: &str| {
            Code::NotAGitRepo.error(format_args!("{directory} is not in a git working tree: {why}"))
        };
        let places = places.map_err(|why| refused(&why))?;
        let lines: Vec<_> = places.trim_ascii_end().split(|byte| *byte == b'\n').collect();
        let [top, git_dir, common_dir, format] = lines[..] else {
            return Err(Code::GitUnavailable.error(
                "git is older than 2.36, or the repository's path has a line break in it.",
            ));
        };
        let top = path(top);
        let config = config.map_err(|why| refused(&why))?;
        if !git.directory().starts_with(&top) {
            return Err(refused("its core.worktree points elsewhere"));
        }
        Ok(Self {
            git: disarm(git.at(&top), &config),
            top,
            head,
            git_dir: path(git_dir),
            index: path(git_dir).join("index"),
            common_dir: path(common_dir),
            object_format: String::from_utf8_lossy(format).into_owned(),
            config,
        })
    }

    /// Opens the repository for work on the files of `directory`. Fails if git ignores that
    /// directory.
    pub async fn open_for_work(environment: &Environment, directory: &Path) -> Result<Self> {
        let repository = Self::open(environment, directory).await?;
        let git = repository.git.clone().variable("GIT_LITERAL_PATHSPECS", "0");
        // Asked from inside, git would match the patterns for the directory's files too.
        let check = git.command("check-ignore --quiet --").arg(directory);
        if directory != repository.top && check.attempt().await?.is_ok() {
            let directory = directory.display();
            let top = repository.top.display();
            return Err(Code::NotAGitRepo.error(format_args!(
                "The repository at {top} ignores {directory}. Run `git init` there."
            )));
        }
        Ok(repository)
    }

    /// Reads the index that git has made for a commit under way, as for `git commit --all`. A hook
    /// gets its path. One of another repository is ignored.
    pub fn with_index(self, index: Option<&Path>) -> Self {
        let index = index.and_then(|index| self.top.join(index).canonicalize().ok());
        match index.filter(|index| index.parent() == Some(&self.git_dir)) {
            Some(index) => Self { git: self.git.variable("GIT_INDEX_FILE", &index), index, ..self },
            None => self,
        }
    }

    /// Differs between branches. Empty if `HEAD` is detached.
    pub fn branch_mark(&self) -> String {
        let head = std::fs::read_to_string(self.git_dir.join("HEAD")).unwrap_or_default();
        head.strip_prefix("ref: ").unwrap_or_default().trim().to_owned()
    }

    /// The repository that is checked out at one of this one's paths.
    pub async fn inner(&self, path: &Path) -> Option<Self> {
        let git = (files::look(&self.top, path) == Found::Repository)
            .then(|| self.git.at(&self.top.join(path)).without("GIT_INDEX_FILE"))?;
        Self::with(git).await.ok().filter(|inner| inner.top != self.top)
    }

    /// This working tree, and then the main one if this is linked to it.
    pub fn tops(&self) -> Vec<&Path> {
        let main = self.common_dir.parent().filter(|_| self.common_dir.ends_with(".git"));
        [&*self.top].into_iter().chain(main.filter(|main| *main != self.top)).collect()
    }

    /// Lets another directory of objects read this repository's.
    pub(super) fn lend_objects(&self, borrower: &Path) -> std::io::Result<()> {
        let objects = self.common_dir.join("objects");
        disk::put(&borrower.join("info/alternates"), Some(objects.as_os_str().as_bytes()))
    }

    /// The value of a git setting. `key` must be in lower case.
    pub(super) fn setting(&self, key: &str) -> Option<&OsStr> {
        let all = records(&self.config).map(|entry| split_once(entry, b'\n'));
        all.filter(|(name, _)| *name == key.as_bytes()).last().map(|(_, v)| OsStr::from_bytes(v))
    }

    /// Whether a setting is there, and is true as git reads it.
    pub(super) fn is_on(&self, key: &str) -> bool {
        let is_off = |value: &OsStr| {
            ["false", "no", "off", "0"].iter().any(|it| value.eq_ignore_ascii_case(it))
        };
        self.setting(key).is_some_and(|value| !is_off(value))
    }

    /// Returns `None` if the revision names no commit.
    pub async fn commit(&self, revision: &str) -> Result<Option<Oid>> {
        let verify = || self.git.command("rev-parse --verify --quiet --end-of-options");
        // The lookup takes two steps, since a suffix would become part of a revision such as
        // `:/text`.
        let Some(object) = verify().arg(revision).find().await? else { return Ok(None) };
        verify().arg(format!("{object}^{{commit}}")).find().await
    }

    pub async fn merge_base(&self, one: &Oid, other: &Oid) -> Result<Option<Oid>> {
        self.git.command("merge-base").args([one, other]).find().await
    }

    /// The files that differ between a commit and `HEAD`. With no commit, all of `HEAD`'s.
    pub async fn changed_since(&self, commit: Option<&Oid>) -> Result<Vec<PathBuf>> {
        match (commit, &self.head) {
            (_, None) => Ok(Vec::new()),
            (None, Some(head)) => {
                self.git.command("ls-tree -r -z --name-only").arg(head).paths().await
            }
            (Some(commit), Some(head)) => {
                self.git.command("diff-tree -r -z --name-only").args([commit, head]).paths().await
            }
        }
    }

    /// The working tree that `directory` is in, or, if that is a linked worktree, its main working
    /// tree.
    pub async fn main_tree(environment: &Environment, directory: &Path) -> Option<PathBuf> {
        let top = directory.ancestors().find(|step| files::is_repository(step))?;
        let linked_to = async {
            let linked =
                top.join(".git").is_file().then(|| Self::open(environment, top))?.await.ok()?;
            let trees = linked.worktrees().await.ok()?;
            trees.into_iter().find(|tree| tree.join(".git") == linked.common_dir)
        };
        Some(linked_to.await.unwrap_or_else(|| top.to_owned()))
    }

    /// The tops of all the repository's working trees.
    pub async fn worktrees(&self) -> Result<Vec<PathBuf>> {
        let listing = self.git.command("worktree list --porcelain -z").run().await?;
        let listed: Vec<_> = records(&listing)
            .filter_map(|field| field.strip_prefix(b"worktree "))
            .map(path)
            .collect();
        let mut trees = Vec::new();
        for tree in listed.iter().filter_map(|tree| tree.canonicalize().ok()) {
            // A command can forge git's files in a directory that has none, so each listed tree
            // must confirm that it belongs to this repository.
            let is_kin = |other: Self| other.common_dir == self.common_dir;
            if tree == self.top || Self::with(self.git.at(&tree)).await.is_ok_and(is_kin) {
                trees.push(tree);
            }
        }
        Ok(if trees.contains(&self.top) { trees } else { Vec::new() })
    }

    /// Of the given paths, or of all if there are none.
    pub async fn list(&self, paths: &[PathBuf]) -> Result<Listing> {
        Listing::read(&self.git, paths).await
    }

    /// What is staged, changed or untracked.
    pub async fn uncommitted(&self) -> Result<Vec<PathBuf>> {
        let status =
            "status --porcelain -z --no-renames --untracked-files=normal --ignore-submodules=dirty";
        let (status, listing) = tokio::try_join!(self.git.command(status).run(), self.list(&[]))?;
        let mut paths: Vec<_> =
            records(&status).filter_map(|entry| entry.get(3..)).map(path).collect();
        paths.extend(self.dirty_submodules(&listing).await?);
        let present: Vec<_> = listing
            .unwatched
            .iter()
            .filter(|(path, _)| files::look(&self.top, path) == Found::File)
            .collect();
        for files in present.chunks(500) {
            let now = self
                .git
                .command("hash-object --")
                .args(files.iter().map(|(path, _)| path))
                .run()
                .await?;
            let pairs = files.iter().zip(now.split(|byte| *byte == b'\n'));
            paths.extend(
                pairs
                    .filter(|((_, then), now)| then.0.as_bytes() != *now)
                    .map(|((path, _), _)| path.clone()),
            );
        }
        Ok(paths)
    }

    /// The submodules with uncommitted changes. Each is asked separately, because git's own look
    /// into a submodule would run the submodule's filters.
    pub(super) async fn dirty_submodules(&self, listing: &Listing) -> Result<Vec<PathBuf>> {
        let mut dirty = Vec::new();
        for (path, _) in &listing.submodules {
            if let Some(inner) = self.inner(path).await
                && !Box::pin(inner.uncommitted()).await?.is_empty()
            {
                dirty.push(path.clone());
            }
        }
        Ok(dirty)
    }
}
