//! Worktrees of the user's own repository, each on a branch of its own.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use codexd_proto::ids::Oid;
use codexd_proto::replies::Code;
use walkdir::WalkDir;

use super::Repository;
use crate::error::{Context, Result};
use crate::{blocking, disk, fault};

/// A file in the worktree's git directory that marks the worktree as ours. A worktree that someone
/// else makes at the same path has no such file.
const MARK: &str = "codexd-id";

/// Held by the daemon and by the git that it runs, so a new daemon waits for the git of a dead
/// daemon.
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
    /// Fails if the branch exists.
    pub async fn create_branch(&self, name: &str, commit: &Oid, lock: &Lock) -> Result<()> {
        let create =
            self.git.command("update-ref").args([&format!("refs/heads/{name}"), &commit.0, ""]);
        create.holding(&lock.0)?.run().await.map(drop)
    }

    /// Fails if the branch has moved from `commit`.
    pub async fn delete_branch(&self, name: &str, commit: &Oid) -> Result<()> {
        self.git
            .command("update-ref -d")
            .arg(format!("refs/heads/{name}"))
            .arg(commit)
            .run()
            .await
            .map(drop)
    }

    /// Removes the lock that a killed git may have left on the new branch. Call this only while no
    /// git of ours runs.
    pub fn unlock_branch(&self, name: &str) {
        let _ = fs::remove_file(self.common_dir.join(format!("refs/heads/{name}.lock")));
    }

    /// The new worktree stays locked until its checkout is complete, so the lock identifies a
    /// worktree that a crash has left unfinished.
    pub async fn add_worktree(
        &self,
        path: &Path,
        branch: &str,
        umask: u32,
        lock: &Lock,
    ) -> Result<()> {
        let git = self.disarmed_everywhere().await?.with_umask(umask);
        // Git's own checkout would lock refs that all worktrees share.
        let add = git.command("worktree add --quiet --lock --no-checkout --").arg(path).arg(branch);
        add.holding(&lock.0)?.run().await?;
        fault::point("worktree registered").await;
        let checkout = git.at(path).command("read-tree --reset -u --no-recurse-submodules HEAD");
        checkout.holding(&lock.0)?.run().await?;
        git.command("worktree unlock --").arg(path).holding(&lock.0)?.run().await.map(drop)
    }

    /// Deletes what an `add_worktree` that did not come to its end has made.
    pub async fn discard_unfinished_worktree(&self, id: &str, path: &Path) -> Result<()> {
        let is_unfinished = |entry: &PathBuf| {
            !is_marked(entry, id)
                && (entry.join("locked").exists() || !entry.join("gitdir").exists())
        };
        for entry in self.entries_of(id).into_iter().filter(is_unfinished) {
            // Git writes `gitdir` once it has found the path free, and before it puts anything
            // there.
            let own = entry.join("gitdir").exists().then(|| path.to_owned());
            let remove = move || own.iter().chain([&entry]).try_for_each(|it| disk::remove(it));
            super::files::blocking("deleting a half-made worktree", remove).await?;
        }
        Ok(())
    }

    /// Drops git's entries for a worktree whose files have been taken away.
    pub fn unregister_worktree(&self, id: &str) -> Result<()> {
        for entry in self.entries_of(id) {
            // Without `gitdir`, git passes over whatever a crash leaves of the rest.
            let _ = fs::remove_file(entry.join("gitdir"));
            disk::remove(&entry).context(entry.display())?;
        }
        Ok(())
    }

    /// Git names an entry after the worktree's directory, which has the id in its name.
    fn entries_of(&self, id: &str) -> Vec<PathBuf> {
        let mut entries = disk::entries(&self.common_dir.join("worktrees"));
        entries.retain(|entry| entry.as_os_str().as_bytes().ends_with(id.as_bytes()));
        entries
    }

    /// This repository's worktree at `path`, if there is one.
    pub async fn worktree_at(&self, path: &Path) -> Result<Option<Self>> {
        if !path.join(".git").is_file() {
            return Ok(None);
        }
        match Self::with(self.git.at(path)).await {
            Err(error) if error.code == Code::NotAGitRepo => Ok(None),
            found => {
                Ok(Some(found?).filter(|it| it.top == path && it.common_dir == self.common_dir))
            }
        }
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
        // With reftables these refs are not files.
        for name in ["CHERRY_PICK_HEAD", "REVERT_HEAD"] {
            is_unfinished |= !matches!(self.commit(name).await, Ok(None));
        }
        if is_unfinished {
            return Some(
                "A rebase, a merge or the like is under way there. Finish it, or abort it."
                    .to_owned(),
            );
        }
        if self.git_dir.join("locked").exists() {
            return Some("It is locked. Run `git worktree unlock` on it.".to_owned());
        }
        let modules = self.git_dir.join("modules");
        if modules.exists() {
            let modules = modules.display();
            return Some(format!(
                "It has had submodules. Push what you need of them, run \
                 `git submodule deinit --all` there, and delete {modules}."
            ));
        }
        let mut all = WalkDir::new(&self.top).min_depth(1).into_iter().flatten();
        let inner = blocking::run(|| {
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
        disk::put(&self.git_dir.join(MARK), Some(id.as_bytes())).context(self.git_dir.display())
    }

    pub fn has_mark(&self, id: &str) -> bool {
        is_marked(&self.git_dir, id)
    }

    /// Drops git's entry for a marked worktree that is no longer at `path`, unless git has moved
    /// it.
    pub async fn forget_worktree(&self, id: &str, path: &Path) -> Result<()> {
        for entry in self.entries_of(id) {
            let link = fs::read_to_string(entry.join("gitdir")).unwrap_or_default();
            let is_moved = entry
                .join(link.trim_end())
                .canonicalize()
                .is_ok_and(|link| link != path.join(".git"));
            // A detached HEAD may be all that keeps its commits.
            let branch =
                self.git.clone().variable("GIT_DIR", &entry).command("symbolic-ref --quiet HEAD");
            if is_marked(&entry, id) && !is_moved && branch.attempt().await?.is_ok() {
                self.unregister_worktree(id)?;
            }
        }
        Ok(())
    }
}

fn is_marked(git_dir: &Path, id: &str) -> bool {
    fs::read(git_dir.join(MARK)).is_ok_and(|mark| mark == id.as_bytes())
}
