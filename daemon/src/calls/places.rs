//! The directories that a call may work in. This gathers the facts, and `policy` judges them.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use codexd_proto::replies::{Profile, WorkspaceSource};

use super::Call;
use crate::access::workspace::Workspace;
use crate::coordination::worktree::ManagedWorktree;
use crate::error::Result;
use crate::policy::Need;
use crate::policy::places::{Granted, Places};
use crate::real_path::RealPath;
use crate::records::revised::Revised;

impl Call {
    /// The directories that the person gave this connection, as far as its subject may use them.
    pub fn roots(&self) -> (Vec<PathBuf>, WorkspaceSource) {
        let (roots, source) = match self.caller.root_source {
            WorkspaceSource::Cwd | WorkspaceSource::Roots if !self.editor_roots.is_empty() => {
                (&self.editor_roots, WorkspaceSource::Roots)
            }
            source => (&self.caller.roots, source),
        };
        let Some(granted) = self.granted_workspaces() else { return (roots.clone(), source) };
        let real = roots.iter().filter_map(|root| RealPath::directory(root, "A root").ok());
        let within = real.filter_map(|root| self.granted(root).ok());
        (within.chain(granted.iter().cloned()).map(|root| root.to_path_buf()).collect(), source)
    }

    pub fn no_workspace(&self) -> Result<Workspace> {
        Workspace::at(&self.services.home.empty(), WorkspaceSource::None)
    }

    pub fn workspace(&self, asked: Option<&Path>) -> Result<Workspace> {
        let (roots, source) = self.roots();
        let Workspace { path, source, .. } = match (asked, roots.first()) {
            (Some(path), _) => Workspace::at(path, WorkspaceSource::Param),
            (None, Some(first)) => Workspace::at(first, source),
            (None, None) => self.no_workspace(),
        }?;
        // To a person in a terminal, the directory that they are in is no guess.
        let is_guess = match source {
            WorkspaceSource::Cwd => !self.caller.owner,
            WorkspaceSource::Roots => roots.len() > 1 && self.granted_workspaces().is_none(),
            WorkspaceSource::Param | WorkspaceSource::Flag | WorkspaceSource::None => false,
        };
        Ok(Workspace { path: self.granted(path)?, source, is_guess })
    }

    /// The workspace, for a call that an empty directory can't stand in for.
    pub fn project(&self, asked: Option<&Path>) -> Result<RealPath> {
        let workspace = self.workspace(asked)?;
        workspace.require_known().map(|()| workspace.path)
    }

    /// Passes a path through, unless the subject is kept to other workspaces.
    pub fn granted(&self, path: RealPath) -> Result<RealPath> {
        let named = self.granted_workspaces().map(|all| Granted::Only(all.to_vec()));
        if !named.unwrap_or_default().covers(&path) {
            self.all_granted()?.require(&path)?;
        }
        Ok(path)
    }

    /// The subject's workspaces, with the managed worktrees that were made for it.
    pub fn all_granted(&self) -> Result<Granted> {
        let Some(workspaces) = self.granted_workspaces() else { return Ok(Granted::Everywhere) };
        let managed = ManagedWorktree::newest(
            &self.services.store,
            self.viewer(),
            usize::MAX,
            ManagedWorktree::is_workspace,
        )?;
        let own = managed.into_iter().map(|tree| tree.path);
        Ok(Granted::Only(workspaces.iter().cloned().chain(own).collect()))
    }

    /// The facts that `need` is checked against.
    pub(super) async fn places_for(&self, need: &Need) -> Result<Places> {
        let has_places = need.owned().next().is_some() || !need.entered().is_empty();
        if !has_places || self.caller.profile == Profile::Full {
            return Ok(Places::default());
        }
        let real = |root: &PathBuf| RealPath::directory(root, "A root").ok();
        let above = |cwd: &RealPath| std::iter::successors(Some(cwd.clone()), RealPath::parent);
        let mut places = Places {
            roots: self.roots().0.iter().filter_map(real).collect(),
            worktrees: Vec::new(),
            home: user_home(),
            granted: self.all_granted()?,
            with_settings: need.entered().iter().flat_map(above).filter(has_settings).collect(),
        };
        if places.depend_on_worktrees(need.owned()) {
            for root in &places.roots {
                places.worktrees.extend(self.worktrees_of(root).await);
            }
        }
        Ok(places)
    }

    fn granted_workspaces(&self) -> Option<&[RealPath]> {
        let grant = self.caller.grant.as_ref()?;
        (!grant.workspaces.is_empty()).then_some(&grant.workspaces)
    }
}

pub fn user_home() -> Option<RealPath> {
    RealPath::directory(&std::env::home_dir()?, "The home").ok()
}

/// An empty `.codex` does not count, because the sandbox leaves one behind when it is killed.
fn has_settings(directory: &RealPath) -> bool {
    match directory.join(".codex").read_dir() {
        Ok(mut files) => files.next().is_some(),
        Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
    }
}
