//! Where a connection may write, short of the full profile.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use codexd_proto::replies::Code;

use crate::environment::Environment;
use crate::error::{Raise, Result};
use crate::git::Repository;

/// Files in these run programs or change settings, so Codex's own sandbox keeps them read-only.
const PROTECTED: [&str; 3] = [".git", ".codex", ".agents"];

/// Whether a real path lies in a root, in a root's repository, or in a worktree of that.
pub async fn contain(roots: &[PathBuf], path: &Path, environment: &Environment) -> bool {
    contain_all(roots, &[path.to_owned()], environment).await
}

pub async fn contain_all(roots: &[PathBuf], paths: &[PathBuf], environment: &Environment) -> bool {
    let roots: Vec<_> = roots.iter().filter_map(|root| root.canonicalize().ok()).collect();
    let covers = |places: &[PathBuf]| {
        paths.iter().all(|path| places.iter().any(|place| is_inside(place, path)))
    };
    if covers(&roots) {
        return true;
    }
    let mut places = roots.clone();
    for root in &roots {
        places.extend(
            worktrees(root, environment).await.into_iter().filter(|tree| !holds_home(tree)),
        );
    }
    covers(&places)
}

/// A home under version control is not what a person means by a project.
pub fn holds_home(tree: &Path) -> bool {
    std::env::home_dir()
        .and_then(|home| home.canonicalize().ok())
        .is_some_and(|home| home.starts_with(tree))
}

/// The real path: its links resolved as far as it exists, and plain names after that. `name` says
/// in an error which argument it was.
pub fn resolve(path: &Path, name: &str) -> Result<PathBuf> {
    let refused = |why: &dyn Display| {
        Code::InvalidArguments
            .error(format_args!("{name} can't be resolved: {why}."))
            .detail("field", name)
    };
    let is_missing = |start: &&Path| {
        start.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
    };
    let existing = path.ancestors().find(|start| !is_missing(start)).unwrap_or(path);
    let mut real = existing.canonicalize().map_err(|error| refused(&error))?;
    for step in path.components().skip(existing.components().count()) {
        match step {
            Component::Normal(step) => real.push(step),
            _ => return Err(refused(&"it has `..` after a directory that does not exist")),
        }
    }
    real.to_str().map(PathBuf::from).ok_or_else(|| refused(&"it is not valid UTF-8"))
}

/// The same, except that a link in the last place stays a link.
pub fn resolve_but_last(path: &Path, name: &str) -> Result<PathBuf> {
    match path.parent().zip(path.file_name()) {
        Some((parent, last)) => Ok(resolve(parent, name)?.join(last)),
        None => resolve(path, name),
    }
}

/// For a writable directory from the user's own Codex settings. One that can't be resolved could
/// turn out to be anywhere.
pub fn resolve_configured(path: &Path) -> PathBuf {
    resolve(path, "").unwrap_or_else(|_| "/".into())
}

fn is_inside(root: &Path, path: &Path) -> bool {
    let is_protected = |step: &OsStr| PROTECTED.iter().any(|name| step.eq_ignore_ascii_case(name));
    path.strip_prefix(root).is_ok_and(|rest| !rest.iter().any(is_protected))
}

/// Whether Codex could load project settings for `cwd` that a sandboxed command could have
/// written. The sandbox protects `.codex` only at the top of its own directory.
pub async fn may_have_planted_settings(
    roots: &[PathBuf],
    cwd: &Path,
    environment: &Environment,
) -> bool {
    // The sandbox itself leaves an empty one behind when it is killed.
    let has_settings = |directory: &&Path| match directory.join(".codex").read_dir() {
        Ok(mut files) => files.next().is_some(),
        Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
    };
    for directory in cwd.ancestors().filter(has_settings) {
        if let Some(parent) = directory.parent()
            && contain(roots, parent, environment).await
        {
            return true;
        }
    }
    false
}

async fn worktrees(root: &Path, environment: &Environment) -> Vec<PathBuf> {
    let trees = async { Repository::open(environment, root).await?.worktrees().await };
    trees.await.unwrap_or_default()
}
