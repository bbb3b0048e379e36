//! A private git directory that borrows a repository's objects, and holds snapshots of its files.
//!
//! A snapshot has each file's very bytes: no setting or attribute converts anything here.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use codexd_proto::Home;
use codexd_proto::ids::Oid;
use codexd_proto::replies::{Code, Omitted};
use tempfile::TempDir;
use walkdir::{DirEntry, WalkDir};

use super::files::{self, Found};
use super::shadows::Claim;
use super::{Git, Repository, Room};
use crate::blocking;
use crate::disk::put;
use crate::error::{Context, Result};

const ATTRIBUTES: &str = "* -text -eol -filter -ident -working-tree-encoding !diff !merge\n";

#[derive(Clone)]
pub struct Shadow {
    pub directory: PathBuf,
    pub(super) git: Git,
    pub(super) home: Home,
    _claim: Arc<Claim>,
}

pub struct Snapshot {
    pub tree: Oid,
    pub omitted: Vec<Omitted>,
    pub files: HashSet<PathBuf>,
    pub submodules: Vec<(PathBuf, Oid)>,
}

/// A working tree with a temporary index. Since nothing else uses that index, no lock is ever in
/// the way, not even one that a crash has left.
pub(super) struct Draft {
    pub git: Git,
    pub scratch: TempDir,
}

impl Shadow {
    pub(super) fn new(home: &Home, directory: PathBuf, git: Git, claim: Claim) -> Self {
        let git = git.at(&directory).variable("GIT_DIR", &directory).without_users_settings();
        Self { directory, git, home: home.clone(), _claim: Arc::new(claim) }
    }

    /// Makes the shadow, or brings it up to date with the repository's settings.
    pub(super) fn follow(&self, repository: &Repository) -> Result<()> {
        let Repository { common_dir, object_format, .. } = repository;
        let mut config = format!(
            "[core]\nrepositoryformatversion = 1\nbare = false\ncompression = 1\n\
             [extensions]\nobjectformat = {object_format}\n[index]\nskipHash = true\n\
             [checkout]\nworkers = 0\n"
        );
        if let Some(file) = repository.setting("core.excludesfile").and_then(OsStr::to_str) {
            config += &format!("[core]\nexcludesFile = {}\n", serde_json::Value::from(file));
        }
        // `git init` sets these from what the file system does, as on a Mac.
        for key in ["ignorecase", "precomposeunicode"] {
            if repository.is_on(&format!("core.{key}")) {
                config += &format!("[core]\n{key} = true\n");
            }
        }
        let copy = |name| (name, fs::read(common_dir.join(name)).ok());
        let files = [
            ("config", Some(config.into_bytes())),
            ("info/attributes", Some(ATTRIBUTES.into())),
            copy("info/exclude"),
            copy("shallow"),
            ("HEAD", Some("ref: refs/heads/none\n".into())),
        ];
        let write = || {
            fs::create_dir_all(self.directory.join("refs"))?;
            repository.lend_objects(&self.directory.join("objects"))?;
            fs::write(self.directory.join("used"), "\n")?;
            files
                .iter()
                .try_for_each(|(name, bytes)| put(&self.directory.join(name), bytes.as_deref()))
        };
        write().context(self.directory.display())
    }

    /// The working tree as it is now: tracked files, and all others that are not ignored.
    pub async fn snapshot(&self, repository: &Repository, room: Room) -> Result<Snapshot> {
        match self.snapshot_changes(repository, room).await {
            Err(error) if error.code != Code::DiskFull => self.snapshot_afresh(repository).await,
            snapshot => snapshot,
        }
    }

    /// Reads every file, which replaces any borrowed object that the repository has lost.
    pub async fn snapshot_afresh(&self, repository: &Repository) -> Result<Snapshot> {
        // Git does not sync its objects, and takes one that a power cut has emptied for whole.
        let objects = WalkDir::new(self.directory.join("objects")).into_iter().flatten();
        let is_emptied = |object: &DirEntry| {
            object.metadata().is_ok_and(|file| file.len() == 0 && file.permissions().readonly())
                && !object.file_name().as_bytes().starts_with(b"tmp_")
        };
        let emptied = objects.filter(is_emptied).map(DirEntry::into_path);
        emptied.chain([self.cache()]).for_each(|file| _ = fs::remove_file(file));
        self.snapshot_changes(repository, Room::UNLIMITED).await
    }

    async fn snapshot_changes(&self, repository: &Repository, room: Room) -> Result<Snapshot> {
        let draft = self.draft(&repository.top, Some(&self.cache()))?;
        let (listing, known, changed) = tokio::try_join!(
            repository.list(&[]),
            draft.git.command("ls-files -z").paths(),
            draft.git.command("diff-files --name-only -z").paths(),
        )?;
        // In a home that is under version control, a snapshot must not hold the snapshots.
        let state = self.home.state.canonicalize().unwrap_or_default();
        let own = state.strip_prefix(&repository.top).ok();
        let gaps = listing.gaps(&repository.top);
        let listed = listing.tracked.into_iter().chain(listing.untracked);
        let files: HashSet<_> =
            listed.filter(|path| own.is_none_or(|own| !path.starts_with(own))).collect();
        let known = HashSet::from_iter(known);
        let stale = changed.into_iter().filter(|path| files.contains(path));
        let stale: Vec<_> = files.difference(&known).cloned().chain(stale).collect();
        if blocking::run(|| room.check(&repository.top, &stale)).is_err() {
            // What the repository has already is borrowed, and takes no room.
            let unstaged =
                repository.git.command("ls-files -z --modified --others --exclude-standard");
            let unstaged: HashSet<_> = unstaged.paths().await?.into_iter().collect();
            let new = Vec::from_iter(stale.iter().filter(|it| unstaged.contains(*it)).cloned());
            blocking::run(|| room.check(&repository.top, &new))?;
        }
        let mut omitted = draft.stage(stale, known.difference(&files).cloned().collect()).await?;
        omitted.extend(gaps);
        omitted.sort_by_key(|omitted| omitted.reason);
        let tree = draft.tree().await?;
        draft.keep(&self.cache())?;
        Ok(Snapshot { tree, omitted, files, submodules: listing.submodules })
    }

    /// The files that differ between two trees.
    pub async fn differing(&self, one: &Oid, other: &Oid) -> Result<Vec<PathBuf>> {
        self.git.command("diff-tree -r -z --name-only").args([one, other]).paths().await
    }

    /// The exact patch between two trees, in the form that `git apply` takes.
    pub async fn patch(&self, from: &Oid, to: &Oid) -> Result<Vec<u8>> {
        self.git.command("diff-tree -r -p -M --binary --full-index").args([from, to]).run().await
    }

    /// The time since the latest snapshot was begun.
    pub fn unused_for(&self) -> Duration {
        let used = fs::metadata(self.directory.join("used")).and_then(|file| file.modified());
        used.ok().and_then(|used| used.elapsed().ok()).unwrap_or_default()
    }

    /// The index of the latest snapshot, by which git knows the files that have not changed.
    pub(super) fn cache(&self) -> PathBuf {
        self.directory.join("index")
    }

    pub(super) fn draft(&self, tree: &Path, index: Option<&Path>) -> Result<Draft> {
        let scratch = tempfile::tempdir_in(self.home.scratch()).context("making a directory")?;
        let own = scratch.path().join("index");
        // Git never changes an index in place, so a link is as good as a copy.
        if let Some(index) = index.filter(|index| index.exists()) {
            fs::hard_link(index, &own).context(index.display())?;
        }
        let git = self.git.at(tree).variable("GIT_WORK_TREE", tree).variable("GIT_INDEX_FILE", own);
        Ok(Draft { git, scratch })
    }
}

impl Draft {
    /// Records `paths` as they are now, and drops `gone`. Returns the paths that git can't hold.
    pub async fn stage(
        &self,
        mut paths: Vec<PathBuf>,
        mut gone: Vec<PathBuf>,
    ) -> Result<Vec<Omitted>> {
        let top = self.git.directory().to_owned();
        let sort = move || {
            let mut present = Vec::new();
            let mut omitted = Vec::new();
            // Git inserts into a sorted array.
            paths.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
            for path in paths {
                let found = files::look(&top, &path);
                omitted.extend(found.omission().map(|reason| reason.of(&path)));
                match found {
                    Found::File | Found::Link => present.push(path),
                    Found::Unreadable => {}
                    Found::Absent | Found::Directory | Found::Repository => gone.push(path),
                }
            }
            Ok((present, gone, omitted))
        };
        let (present, gone, omitted) = files::blocking("reading a working tree", sort).await?;
        if !gone.is_empty() {
            self.git.command("update-index -z --force-remove --stdin").records(gone).run().await?;
        }
        // The index is written even if unchanged: git reads again each file that is as young as the
        // index.
        let add = "update-index -z --force-write-index --add --remove --replace --stdin";
        self.git.command(add).records(present).run().await?;
        Ok(omitted)
    }

    pub async fn tree(&self) -> Result<Oid> {
        self.git.command("write-tree").oid().await
    }

    pub fn keep(self, index: &Path) -> Result<()> {
        fs::rename(self.scratch.path().join("index"), index).context(index.display())
    }
}
