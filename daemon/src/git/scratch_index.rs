//! A temporary copy of a repository's index, which can be changed with no effect on the repository.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use codexd_proto::ids::Oid;
use codexd_proto::replies::{OmitReason, Omitted};
use tempfile::TempDir;

use super::files::{self, Found};
use super::{Git, Repository};
use crate::error::{Context, Result};

pub struct ScratchIndex {
    pub git: Git,
    git_dir: PathBuf,
    directory: TempDir,
}

impl ScratchIndex {
    pub fn new(repository: &Repository, scratch: &Path) -> Result<Self> {
        let directory = tempfile::tempdir_in(scratch).context(scratch.display())?;
        let [index, objects] = ["index", "objects"].map(|name| directory.path().join(name));
        copy_index(&repository.index, &index).context("copying git's index")?;
        // Writing a sparse index makes trees.
        repository.lend_objects(&objects).context(objects.display())?;
        let git = repository.git.clone().variable("GIT_INDEX_FILE", index);
        let git = git.variable("GIT_OBJECT_DIRECTORY", objects);
        Ok(Self { git, git_dir: repository.git_dir.clone(), directory })
    }

    /// Adds entries that match no file, so git reads the files themselves, and no object is
    /// written. `any` is some object of the repository.
    pub async fn announcing(self, new: &[PathBuf], any: &Oid) -> Result<Self> {
        let entry = |path: &PathBuf| {
            OsString::from_iter([format!("100644 {any}\t").as_ref(), path.as_os_str()])
        };
        let update = self.git.command("update-index -z --index-info");
        update.records(new.iter().map(entry)).run().await.map(|_| self)
    }

    /// Stages the paths as they are below `top` now. Returns those that can't be read.
    pub async fn add_copies(&self, top: &Path, paths: Vec<PathBuf>) -> Result<Vec<Omitted>> {
        let (top, tree) = (top.to_owned(), self.directory.path().join("tree"));
        let git = self.git.at(&tree).variable("GIT_WORK_TREE", &tree);
        let git = git.variable("GIT_DIR", &self.git_dir).setting("core.looseCompression", "0");
        let copy_all = move || {
            fs::create_dir(&tree)?;
            let (mut readable, mut omitted) = (Vec::new(), Vec::new());
            for path in paths {
                match copy(&top, &tree, &path) {
                    Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                        omitted.push(OmitReason::Unreadable.of(&path));
                    }
                    Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                    _ => readable.push(path),
                }
            }
            Ok((readable, omitted))
        };
        let (readable, omitted) = files::blocking("reading the working tree", copy_all).await?;
        let update = git.command("update-index -z --add --remove --replace --stdin");
        update.records(readable).run().await.map(|_| omitted)
    }
}

fn copy(top: &Path, tree: &Path, path: &Path) -> io::Result<()> {
    let (from, to) = (top.join(path), tree.join(path));
    let make_room = || to.parent().map_or(Ok(()), fs::create_dir_all);
    match files::look(top, path) {
        Found::File => make_room().and_then(|()| fs::copy(from, &to)).map(drop),
        Found::Link => make_room().and_then(|()| symlink(fs::read_link(from)?, &to)),
        Found::Unreadable => Err(ErrorKind::PermissionDenied.into()),
        Found::Absent | Found::Directory | Found::Repository => Ok(()),
    }
}

/// Copies the index with its modification time, by which git knows which entries it can't trust.
fn copy_index(from: &Path, to: &Path) -> io::Result<()> {
    let Ok(modified) = fs::metadata(from).and_then(|index| index.modified()) else { return Ok(()) };
    fs::copy(from, to)?;
    File::open(to)?.set_modified(modified)
}
