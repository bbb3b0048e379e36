//! Where a connection may write, short of the full profile.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use crate::codex::Environment;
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

/// The path with its links resolved, as far as it exists. Nothing, if it then has a `..` left.
pub fn resolve(path: &Path) -> Option<PathBuf> {
    let (existing, real) =
        path.ancestors().find_map(|start| Some((start, start.canonicalize().ok()?)))?;
    let mut rest = path.strip_prefix(existing).ok()?.components();
    rest.try_fold(real, |real, step| matches!(step, Component::Normal(_)).then(|| real.join(step)))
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
    let has_settings = |directory: &&Path| {
        directory.join(".codex").read_dir().is_ok_and(|mut files| files.next().is_some())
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
