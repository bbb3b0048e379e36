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

/// Whether Codex could load project settings for `cwd` that a sandboxed command could have
/// written. The sandbox protects `.codex` only at the top of its own directory.
pub async fn may_have_planted_settings(
    roots: &[PathBuf],
    cwd: &Path,
    environment: &Environment,
) -> bool {
    for directory in cwd.ancestors().filter(|directory| directory.join(".codex").exists()) {
        if let Some(parent) = directory.parent()
            && contain(roots, parent, environment).await
        {
            return true;
        }
    }
    false
}

/// A command can forge git's files in a root that has none, so each tree must confirm the kinship.
async fn worktrees(root: &Path, environment: &Environment) -> Vec<PathBuf> {
    let git = async |directory: &Path, arguments: &[&str]| {
        let mut git = tokio::process::Command::new("git");
        // Only these: `GIT_DIR` and its like would point at another repository.
        git.env_clear()
            .envs(["PATH", "HOME"].iter().filter_map(|name| Some((name, environment.get(name)?))));
        git.args(["-c", "safe.bareRepository=explicit"])
            .args(arguments)
            .current_dir(directory)
            .stdin(Stdio::null());
        git.output().await.map(|output| output.stdout).unwrap_or_default()
    };
    let repository = ["rev-parse", "--path-format=absolute", "--git-common-dir"];
    let (ours, listing) =
        (git(root, &repository).await, git(root, &["worktree", "list", "--porcelain", "-z"]).await);
    let mut trees = Vec::new();
    for path in
        listing.split(|byte| *byte == 0).filter_map(|field| field.strip_prefix(b"worktree "))
    {
        let Ok(tree) = Path::new(OsStr::from_bytes(path)).canonicalize() else { continue };
        if git(&tree, &repository).await == ours {
            trees.push(tree);
        }
    }
    if trees.iter().any(|tree| root.starts_with(tree)) { trees } else { Vec::new() }
}
