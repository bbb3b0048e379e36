//! Where a connection may write, short of the full profile.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::process::Stdio;

use crate::codex::Environment;

/// Files in these run programs or change settings, so Codex's own sandbox keeps them read-only.
const PROTECTED: [&str; 3] = [".git", ".codex", ".agents"];

/// Whether a real path lies in a root, in a root's repository, or in a worktree of that.
pub async fn contain(roots: &[PathBuf], path: &Path, environment: &Environment) -> bool {
    let roots: Vec<_> = roots.iter().filter_map(|root| root.canonicalize().ok()).collect();
    if roots.iter().any(|root| is_inside(root, path)) {
        return true;
    }
    // A home under version control is not what a person means by a project.
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok()).unwrap_or_default();
    for root in &roots {
        let trees = worktrees(root, environment).await;
        if trees.iter().any(|tree| !home.starts_with(tree) && is_inside(tree, path)) {
            return true;
        }
    }
    false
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

async fn worktrees(directory: &Path, environment: &Environment) -> Vec<PathBuf> {
    let mut git = tokio::process::Command::new("git");
    // Only these: `GIT_DIR` and its like would point at another repository.
    git.env_clear()
        .envs(["PATH", "HOME"].iter().filter_map(|name| Some((name, environment.get(name)?))));
    git.args(["worktree", "list", "--porcelain", "-z"]).current_dir(directory).stdin(Stdio::null());
    let listing = git.output().await.map(|output| output.stdout).unwrap_or_default();
    let paths =
        listing.split(|byte| *byte == 0).filter_map(|field| field.strip_prefix(b"worktree "));
    paths.filter_map(|path| Path::new(OsStr::from_bytes(path)).canonicalize().ok()).collect()
}
