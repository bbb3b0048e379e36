//! The project that a call is about. Leases, runs and managed worktrees belong to one.

use std::path::Path;

use codexd_proto::replies::Code;

use super::Call;
use super::places::user_home;
use crate::coordination::worktree::ManagedWorktree;
use crate::error::{Raise, Result};
use crate::git::Repository;
use crate::policy::Need;
use crate::real_path::RealPath;
use crate::records::revised::Revised;

/// The directories whose records a call is about.
pub enum Reach {
    Everywhere,
    Only(Project),
}

/// The directories of one project.
pub struct Project {
    /// With all that lies below them.
    directories: Vec<RealPath>,
    /// A repository of dotfiles does not make one project of everything in the home.
    homes: Vec<RealPath>,
}

/// What a caller wants to do with a record.
#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    Read,
    Change,
}

impl Reach {
    pub fn covers(&self, place: &RealPath) -> bool {
        match self {
            Self::Everywhere => true,
            Self::Only(project) => project.covers(place),
        }
    }
}

impl Project {
    fn covers(&self, place: &RealPath) -> bool {
        self.directories.iter().any(|it| place.starts_with(it)) || self.homes.contains(place)
    }
}

impl Call {
    /// What a list shows by default. A connection with no workspace is shown everything.
    pub async fn reach(&self, asked: Option<&Path>) -> Result<Reach> {
        match self.workspaces(asked)? {
            none if none.is_empty() => Ok(Reach::Everywhere),
            workspaces => self.with_worktrees(workspaces).await.map(Reach::Only),
        }
    }

    /// Fails if the record at `place` is another project's. The person reaches every project.
    pub async fn require_own(
        &self,
        place: &RealPath,
        asked: Option<&Path>,
        intent: Intent,
    ) -> Result<()> {
        if self.caller.owner {
            return Ok(());
        }
        let workspaces = self.workspaces(asked)?;
        if intent == Intent::Change && asked.is_some() {
            self.authorize(&Need::none().owning("That change", workspaces.clone())).await?;
        }
        let is_near = workspaces.iter().any(|workspace| place.starts_with(workspace));
        if is_near || self.with_worktrees(workspaces).await?.covers(place) {
            return Ok(());
        }
        Err(Code::InvalidWorkspaceRoot.error(format_args!(
            "That record belongs to another project, at {}. Call from there, or pass that as \
             workspace_root.",
            place.display()
        )))
    }

    /// Fails if a new record in `workspace` may not have the one at `parent` as its parent.
    pub async fn require_own_parent(&self, parent: &RealPath, workspace: &RealPath) -> Result<()> {
        if self.require_own(parent, None, Intent::Read).await.is_ok() {
            return Ok(());
        }
        self.require_own(parent, Some(workspace), Intent::Read).await
    }

    /// The workspace that the call names, or else all of the connection's.
    fn workspaces(&self, asked: Option<&Path>) -> Result<Vec<RealPath>> {
        if asked.is_some() {
            return Ok(vec![self.project(asked)?]);
        }
        let roots = self.roots().0;
        Ok(roots.iter().filter_map(|root| RealPath::directory(root, "A root").ok()).collect())
    }

    /// Adds every worktree of the workspaces' repositories, and the managed ones that have gone.
    async fn with_worktrees(&self, workspaces: Vec<RealPath>) -> Result<Project> {
        let home = user_home();
        let mut project = Project { directories: workspaces.clone(), homes: Vec::new() };
        for workspace in &workspaces {
            for tree in self.worktrees_of(workspace).await {
                let holds_home = home.as_ref().is_some_and(|it| it.starts_with(&tree));
                if holds_home { &mut project.homes } else { &mut project.directories }.push(tree);
            }
        }
        let is_from_here = |tree: &ManagedWorktree| project.covers(&tree.source);
        let managed =
            ManagedWorktree::newest(&self.services.store, self.viewer(), usize::MAX, is_from_here)?;
        project.directories.extend(managed.into_iter().map(|tree| tree.path));
        Ok(project)
    }

    /// Empty outside a repository.
    pub(super) async fn worktrees_of(&self, directory: &Path) -> Vec<RealPath> {
        let listed = async {
            Repository::open(&self.caller.environment, directory).await?.worktrees().await
        };
        let real = |tree| RealPath::directory(tree, "A worktree").ok();
        listed.await.unwrap_or_default().iter().map(AsRef::as_ref).filter_map(real).collect()
    }
}
