//! Worktrees of the user's own repository, each on a branch of its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::{Oid, Repository};
use crate::error::{Context, Result};

/// A file among git's own for the worktree. One that a stranger makes at the same path has none.
const MARK: &str = "codexd-id";

/// Held by the daemon and by the git that it runs, so a new daemon waits for the git of a dead one.
pub struct Lock(File);

impl Lock {
    pub async fn take(path: PathBuf) -> Result<Self> {
        let lock = move || {
            File::options()
                .append(true)
                .read(true)
                .create(true)
                .open(path)
                .and_then(|file| file.lock().map(|()| file))
        };
        super::files::blocking("waiting for git", lock).await.map(Self)
    }
}

impl Repository {
    pub async fn is_branch_name(&self, name: &str) -> Result<bool> {
        let checked = self
            .git
            .command("check-ref-format")
            .arg(format!("refs/heads/{name}"))
            .attempt()
            .await?;
        Ok(checked.is_ok() && !name.starts_with('-') && !matches!(name, "HEAD" | "@"))
    }

    /// Whether neither that branch exists, nor one above or below it.
    pub async fn is_branch_free(&self, name: &str) -> Result<bool> {
        let all =
            self.git.command("for-each-ref --format=%(refname:lstrip=2) refs/heads/").run().await?;
        let clashes =
            |other: &str| Path::new(other).starts_with(name) || Path::new(name).starts_with(other);
        Ok(!String::from_utf8_lossy(&all).lines().any(clashes))
    }

    pub async fn branch(&self, name: &str) -> Result<Option<Oid>> {
        self.commit(&format!("refs/heads/{name}")).await
    }

    /// Fails if it exists.
    pub async fn create_branch(&self, name: &str, commit: &Oid, lock: &Lock) -> Result<()> {
        let create =
            self.git.command("update-ref").args([&format!("refs/heads/{name}"), &commit.0, ""]);
        create.holding(&lock.0)?.run().await.map(drop)
    }

    /// Fails if it has moved from `commit`.
    pub async fn delete_branch(&self, name: &str, commit: &Oid) -> Result<()> {
        self.git
            .command("update-ref -d")
            .arg(format!("refs/heads/{name}"))
            .arg(commit)
            .run()
            .await
            .map(drop)
    }

    pub async fn add_worktree(&self, path: &Path, branch: &str, lock: &Lock) -> Result<()> {
        self.disarmed_everywhere()
            .await?
            .command("worktree add --quiet --")
            .arg(path)
            .arg(branch)
            .holding(&lock.0)?
            .run()
            .await
            .map(drop)
    }

    /// Git itself refuses one that has changes.
    pub async fn remove_worktree(&self, worktree: &Self, lock: &Lock) -> Result<()> {
        // Its look for changes goes by the worktree's own settings.
        let remove = worktree.git.at(&self.top).command("worktree remove --").arg(&worktree.top);
        remove.holding(&lock.0)?.run().await.map(drop)
    }

    /// This repository's worktree at `path`, if there is one.
    pub async fn worktree_at(&self, path: &Path) -> Option<Self> {
        let found = Self::with(self.git.at(path)).await.ok()?;
        (found.top == path && found.common_dir == self.common_dir).then_some(found)
    }

    /// Whether `git worktree add` has got to its end here, for that branch.
    pub async fn is_checked_out(&self, branch: &str) -> bool {
        let head = self.git.command("symbolic-ref --quiet HEAD").run().await.unwrap_or_default();
        head.trim_ascii_end() == format!("refs/heads/{branch}").as_bytes()
            && self.git_dir.join("index").exists()
            && !self.git_dir.join("locked").exists()
    }

    /// Whether `HEAD` would outlive this worktree.
    pub async fn is_head_on_a_branch(&self) -> Result<bool> {
        let branches = self
            .git
            .command("for-each-ref --count=1 --contains=HEAD refs/heads/ refs/tags/ refs/remotes/");
        Ok(self.head.is_none() || !branches.run().await?.is_empty())
    }

    /// What `git status` does not show, and a removal would destroy.
    pub async fn hidden_work(&self) -> Option<String> {
        const FILES: [&str; 5] =
            ["rebase-merge", "rebase-apply", "MERGE_HEAD", "sequencer", "BISECT_LOG"];
        let mut is_unfinished = FILES.iter().any(|name| self.git_dir.join(name).exists());
        // With reftables these are no files.
        for name in ["CHERRY_PICK_HEAD", "REVERT_HEAD"] {
            is_unfinished |= !matches!(self.commit(name).await, Ok(None));
        }
        if is_unfinished {
            return Some(
                "A rebase, a merge or the like is under way there. Finish it, or abort it."
                    .to_owned(),
            );
        }
        let modules = self.git_dir.join("modules");
        if modules.exists() {
            let modules = modules.display();
            return Some(format!(
                "It has had submodules. Push what you need of them, run `git submodule deinit --all` there, and delete {modules}."
            ));
        }
        let mut all = WalkDir::new(&self.top).min_depth(1).into_iter().flatten();
        let inner = tokio::task::block_in_place(|| {
            all.find(|entry| {
                entry.file_type().is_dir() && super::files::is_repository(entry.path())
            })
        })?;
        Some(format!(
            "It holds another repository, {}. Move that away, or delete it.",
            inner.path().display()
        ))
    }

    pub fn mark(&self, id: &str) -> Result<()> {
        fs::write(self.git_dir.join(MARK), id).context(self.git_dir.display())
    }

    pub fn has_mark(&self, id: &str) -> bool {
        is_marked(&self.git_dir, id)
    }

    /// Drops git's entry for a marked worktree that is no longer at `path`, unless git has moved it.
    pub async fn forget_worktree(&self, id: &str, path: &Path) -> Result<()> {
        for entry in fs::read_dir(self.common_dir.join("worktrees"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
        {
            let link = fs::read_to_string(entry.join("gitdir")).unwrap_or_default();
            let is_moved = entry
                .join(link.trim_end())
                .canonicalize()
                .is_ok_and(|link| link != path.join(".git"));
            // A detached HEAD may be all that keeps its commits.
            let branch =
                self.git.clone().variable("GIT_DIR", &entry).command("symbolic-ref --quiet HEAD");
            if is_marked(&entry, id) && !is_moved && branch.attempt().await?.is_ok() {
                fs::remove_dir_all(&entry).context(entry.display())?;
            }
        }
        Ok(())
    }
}

fn is_marked(git_dir: &Path, id: &str) -> bool {
    fs::read(git_dir.join(MARK)).is_ok_and(|mark| mark == id.as_bytes())
}
