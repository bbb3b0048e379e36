//! The branches of a user's repository, and committing a patch to a new one.

use std::path::Path;

use codexd_proto::ids::Oid;
use codexd_proto::replies::Code;

use super::merge::{self, Patch};
use super::{Git, Repository};
use crate::environment::Environment;
use crate::error::{Raise, Result};
use crate::text;

/// The variables from which git takes the user's identity.
const IDENTITY: [&str; 5] =
    ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL"];

/// A commit that is not made yet.
pub struct NewCommit {
    git: Git,
    pub tree: Oid,
    parent: Option<Oid>,
}

impl Repository {
    /// Merges a patch with `HEAD`, or with the commit that its task `began_at` if `HEAD` does not
    /// descend from that. The user's uncommitted work stays out.
    pub async fn commit_for(
        &self,
        patch: &Patch,
        began_at: Option<&Oid>,
        environment: &Environment,
    ) -> Result<NewCommit> {
        let filtered = self.with_filter("check-attr -z --stdin filter", patch.paths()).await?;
        if !filtered.is_empty() {
            return Err(Code::InvalidArguments.error(format_args!(
                "codexd runs no git filter, so it can't commit {}. Apply the patch to the working tree, and commit it there.",
                text::some_of(&Vec::from_iter(filtered))
            )));
        }
        let parent = match (began_at, &self.head) {
            (Some(then), Some(now)) if self.merge_base(then, now).await?.as_ref() != Some(then) => {
                Some(then)
            }
            (then, now) => now.as_ref().or(then),
        };
        let git = self
            .git
            .clone()
            .variable("GIT_DIR", &self.git_dir)
            .setting("core.fsync", "committed,reference");
        let identity = IDENTITY.iter().filter_map(|name| Some((name, environment.get(name)?)));
        let git = identity.fold(git, |git, (name, value)| git.variable(name, value));
        let git = git.with_umask(environment.umask());
        let grafted = patch.graft_on_commit(&git, parent).await?;
        if !grafted.conflicts.is_empty() {
            let why = "the patch builds on uncommitted work, or conflicts with later commits, in";
            return Err(merge::conflict_because(grafted.conflicts, why));
        }
        Ok(NewCommit { git, tree: grafted.tree, parent: parent.cloned() })
    }

    /// The branch's commit, if that is just the new one: an earlier try of the same call made it.
    pub async fn branch_like(&self, name: &str, new: &NewCommit) -> Result<Option<Oid>> {
        let Some(tip) = self.branch(name).await? else { return Ok(None) };
        let tree = self.git.command("rev-parse").arg(format!("{tip}^{{tree}}")).oid().await?;
        let parent = self.commit(&format!("{tip}^")).await?;
        Ok((tree == new.tree && parent == new.parent).then_some(tip))
    }

    pub async fn require_free_branch(&self, name: &str) -> Result<()> {
        if !self.is_branch_name(name).await? {
            return Err(Code::InvalidArguments
                .error("branch is not a name that git takes.")
                .detail("field", "branch"));
        }
        // The branch that is checked out does not exist before its first commit.
        let current = self.git.command("symbolic-ref --quiet HEAD").run().await.unwrap_or_default();
        if current == format!("refs/heads/{name}\n").as_bytes()
            || !self.is_branch_free(name).await?
        {
            return Err(Code::BranchExists
                .error("That branch exists, or one with such a prefix. Choose another name."));
        }
        Ok(())
    }

    async fn is_branch_name(&self, name: &str) -> Result<bool> {
        let checked = self
            .git
            .command("check-ref-format")
            .arg(format!("refs/heads/{name}"))
            .attempt()
            .await?;
        Ok(checked.is_ok()
            && !name.starts_with('-')
            && !name.starts_with("refs/")
            && !matches!(name, "HEAD" | "@"))
    }

    /// Whether neither that branch exists, nor one above or below it.
    async fn is_branch_free(&self, name: &str) -> Result<bool> {
        let all =
            self.git.command("for-each-ref --format=%(refname:lstrip=2) refs/heads/").run().await?;
        let clashes =
            |other: &str| Path::new(other).starts_with(name) || Path::new(name).starts_with(other);
        Ok(!String::from_utf8_lossy(&all).lines().any(clashes))
    }

    pub async fn branch(&self, name: &str) -> Result<Option<Oid>> {
        self.commit(&format!("refs/heads/{name}")).await
    }
}

impl NewCommit {
    /// Fails if the branch exists.
    pub async fn make(&self, branch: &str, message: &str) -> Result<Oid> {
        let commit =
            self.git.command("commit-tree").arg(&self.tree).input(format!("{message}\n").into());
        let commit =
            commit.args(self.parent.iter().flat_map(|parent| ["-p", &parent.0])).oid().await?;
        let create = self.git.command("update-ref -m").arg("codexd: apply");
        create.args([&format!("refs/heads/{branch}"), &commit.0, ""]).run().await.map(|_| commit)
    }
}
