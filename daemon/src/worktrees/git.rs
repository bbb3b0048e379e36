//! Making and removing a managed worktree. Each step looks first at what is there, and so can be
//! repeated after a crash.

use std::fs;

use codexd_proto::ids::Oid;
use codexd_proto::replies::Code;

use crate::coordination::worktree::ManagedWorktree;
use crate::disk::mirror::Mirror;
use crate::disk::redirect::Redirect;
use crate::environment::Environment;
use crate::error::{Context, Error, Raise, Result};
use crate::git::Repository;
use crate::git::dependencies::Dependencies;
use crate::git::linked::Lock;
use crate::process::conditions::USUAL_UMASK;
use crate::settings::Settings;
use crate::{blocking, disk, fault, text};

impl ManagedWorktree {
    /// Makes the branch and the worktree. After a failure, undoes what this attempt has done, and
    /// lists in the error what is left.
    pub async fn provision(&self, source: &Repository, lock: &Lock) -> Result<()> {
        let id = self.head.id.as_ref();
        let mut made_branch = false;
        let attempt = async {
            if self.find(source).await?.is_none() {
                source.discard_unfinished_worktree(id, &self.path).await?;
                source.unlock_branch(&self.branch);
                if source.branch(&self.branch).await?.as_ref() != Some(&self.head_oid) {
                    source.create_branch(&self.branch, &self.head_oid, lock).await?;
                    made_branch = true;
                }
                fault::point("branch made").await;
                self.path
                    .parent()
                    .map_or(Ok(()), fs::create_dir_all)
                    .context(self.path.display())?;
                source
                    .add_worktree(&self.path, &self.branch, self.umask.unwrap_or(USUAL_UMASK), lock)
                    .await?;
                fault::point("worktree added").await;
            }
            let missing = || Code::WorktreeError.error("git made no worktree on that branch.");
            self.find(source).await?.ok_or_else(missing)?.mark(id)
        };
        let Err(error) = attempt.await else { return Ok(()) };
        let _ = source.discard_unfinished_worktree(id, &self.path).await;
        source.unlock_branch(&self.branch);
        if made_branch && source.worktree_at(&self.path).await?.is_none() {
            let _ = source.delete_branch(&self.branch, &self.head_oid).await;
        }
        let branch = source.branch(&self.branch).await?.map(|_| format!("branch {}", self.branch));
        let path =
            self.path.symlink_metadata().ok().map(|_| format!("path {}", self.path.display()));
        Err(error.detail("left", branch.into_iter().chain(path).collect::<Vec<_>>()))
    }

    /// Gives the worktree the dependencies that a delegate's copy gets. Returns words on what it lacks.
    pub async fn add_dependencies(
        &self,
        source: &Repository,
        settings: &Settings,
    ) -> Result<Vec<String>> {
        let Dependencies { paths, mut warnings, .. } = source.dependencies(settings).await?;
        let Some(worktree) = self.find(source).await? else { return Ok(warnings) };
        let (paths, unignored) = worktree.split_ignored(&source.top, paths).await?;
        if !unignored.is_empty() {
            let names = Vec::from_iter(unignored.iter().map(|path| path.to_string_lossy()));
            warnings.push(format!(
                "The branch does not ignore {}, so the worktree has no copy.",
                text::some_of(&names)
            ));
        }
        let redirect = Redirect { from: &source.top, to: &self.path };
        let copied = blocking::run(|| Mirror::default().update(redirect, &paths));
        warnings.extend(copied.context("copying the dependencies")?);
        Ok(warnings)
    }

    /// The worktree that was made for this record, if it is still at its path.
    async fn find(&self, source: &Repository) -> Result<Option<Repository>> {
        let Some(found) = source.worktree_at(&self.path).await? else { return Ok(None) };
        let is_being_made = self.lease_id.is_none() && found.is_checked_out(&self.branch).await;
        Ok((is_being_made || found.has_mark(self.head.id.as_ref())).then_some(found))
    }

    /// One rename takes the whole worktree away, so a crash never leaves a part of it in its place.
    /// Without the worktree, only git's entry for it goes.
    pub async fn remove(&self, environment: &Environment) -> Result<()> {
        let id = self.head.id.as_ref();
        let trash = self.path.with_added_extension("removed");
        let source = self.open_source(environment).await?;
        if let Some(source) = &source {
            if let Some(worktree) = self.find(source).await? {
                require_nothing_to_lose(&worktree).await?;
                if worktree.head.is_some_and(|head| head != self.head_oid) {
                    return Err(head_has_moved());
                }
                fs::rename(&self.path, &trash).context(self.path.display())?;
                fault::point("worktree moved away").await;
            }
            if trash.exists() {
                source.unregister_worktree(id)?;
            } else {
                source.forget_worktree(id, &self.path).await?;
            }
        }
        let deleted = blocking::run(|| disk::remove(&trash));
        deleted.map_err(|error| {
            Code::WorktreeError.error(format_args!("Deleting {} failed: {error}", trash.display()))
        })
    }

    /// Opens the repository that the worktree was made from. `None` if that repository has gone.
    pub async fn open_source(&self, environment: &Environment) -> Result<Option<Repository>> {
        let mut source = None;
        // A worktree that git can't read is not gone, and the error says why.
        if self.path.join(".git").is_file() {
            source = Some(Repository::open(environment, &self.path).await?);
        }
        if self.source.is_dir() {
            source = Some(Repository::open(environment, &self.source).await?);
        }
        Ok(source)
    }

    /// The worktree's HEAD, or `None` if the worktree is no longer at its path. Fails if removing
    /// the worktree would lose work.
    pub async fn removable_head(&self, source: &Repository) -> Result<Option<Oid>> {
        let Some(worktree) = self.find(source).await? else { return Ok(None) };
        require_nothing_to_lose(&worktree).await.map(|()| worktree.head)
    }
}

pub fn head_has_moved() -> Error {
    Code::PlanExpired.error("The worktree's HEAD has moved since the plan. Plan again.")
}

async fn require_nothing_to_lose(worktree: &Repository) -> Result<()> {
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
        return Err(Code::WorktreeDirty.error(
            "The worktree's HEAD is on no branch, so its \
             commits would be lost. Give them a branch.",
        ));
    }
    Ok(())
}
