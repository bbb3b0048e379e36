//! Making and removing a managed worktree. Each step looks first at what is there, and so can be
//! repeated after a crash.

use std::fs;

use super::receipt::Receipt;
use crate::error::{Code, Context, Result};
use crate::git::Repository;
use crate::git::linked::Lock;
use crate::{fault, text};

impl Receipt {
    pub async fn require_free_branch(&self, source: &Repository) -> Result<()> {
        if !source.is_branch_name(&self.branch).await? {
            return Err(Code::InvalidArguments
                .error("branch is not a name that git takes.")
                .detail("field", "branch"));
        }
        if !source.is_branch_free(&self.branch).await? {
            return Err(Code::BranchExists
                .error("That branch exists, or one with such a prefix. Choose another name."));
        }
        Ok(())
    }

    /// A failure undoes what this very attempt has done, and lists the rest.
    pub async fn provision(&self, source: &Repository, lock: &Lock) -> Result<()> {
        let mut made_branch = false;
        let attempt = async {
            if self.find(source).await.is_none() {
                if source.branch(&self.branch).await?.as_ref() != Some(&self.head_oid) {
                    source.create_branch(&self.branch, &self.head_oid, lock).await?;
                    made_branch = true;
                }
                fault::point("branch made").await;
                self.path
                    .parent()
                    .map_or(Ok(()), fs::create_dir_all)
                    .context(self.path.display())?;
                source.add_worktree(&self.path, &self.branch, lock).await?;
                fault::point("worktree added").await;
            }
            let missing = || Code::WorktreeError.error("git made no worktree on that branch.");
            self.find(source).await.ok_or_else(missing)?.mark(self.head.id.as_ref())
        };
        let Err(error) = attempt.await else { return Ok(()) };
        if made_branch && source.worktree_at(&self.path).await.is_none() {
            let _ = source.delete_branch(&self.branch, &self.head_oid).await;
        }
        let branch = source.branch(&self.branch).await?.map(|_| format!("branch {}", self.branch));
        let path =
            self.path.symlink_metadata().ok().map(|_| format!("path {}", self.path.display()));
        Err(error.detail("left", branch.into_iter().chain(path).collect::<Vec<_>>()))
    }

    /// The worktree that was made for this receipt, if it is still at its path.
    pub async fn find(&self, source: &Repository) -> Option<Repository> {
        let found = source.worktree_at(&self.path).await?;
        let is_being_made = self.lease_id.is_none() && found.is_checked_out(&self.branch).await;
        (is_being_made || found.has_mark(self.head.id.as_ref())).then_some(found)
    }

    /// Without the worktree, only git's entry for it goes.
    pub async fn remove(&self, source: &Repository, lock: &Lock) -> Result<()> {
        match self.find(source).await {
            Some(worktree) => source.remove_worktree(&worktree, lock).await,
            None => source.forget_worktree(self.head.id.as_ref(), &self.path).await,
        }
    }
}

/// Fails if removing the worktree would lose work.
pub async fn require_nothing_to_lose(worktree: &Repository) -> Result<()> {
    if let Some(why) = worktree.hidden_work().await {
        return Err(Code::WorktreeDirty.error(format_args!("The worktree can't go yet. {why}")));
    }
    let uncommitted = worktree.uncommitted().await?;
    let paths: Vec<_> = uncommitted.iter().map(|path| path.to_string_lossy()).collect();
    if !paths.is_empty() {
        return Err(Code::WorktreeDirty.error(format_args!(
            "The worktree has uncommitted work: {}. Commit it, or take it out.",
            text::some_of(&paths)
        )));
    }
    if !worktree.is_head_on_a_branch().await? {
        return Err(Code::WorktreeDirty.error("The worktree's HEAD is on no branch, so its commits would be lost. Give them a branch."));
    }
    Ok(())
}
