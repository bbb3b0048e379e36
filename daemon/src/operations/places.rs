//! The directories that a call may work in.

use std::path::{Path, PathBuf};

use codexd_proto::replies::{Code, Profile, WorkspaceSource};

use super::Call;
use crate::access::workspace::Workspace;
use crate::access::{Need, roots};
use crate::error::{Raise, Result};
use crate::records::revised::Revised;
use crate::worktrees::record::ManagedWorktree;

impl Call {
    /// The directories that the person gave this connection, as far as its subject may use them.
    pub fn roots(&self) -> (Vec<PathBuf>, WorkspaceSource) {
        let (roots, source) = match self.caller.root_source {
            WorkspaceSource::Cwd if !self.editor_roots.is_empty() => {
                (&self.editor_roots, WorkspaceSource::Roots)
            }
            source => (&self.caller.roots, source),
        };
        let Some(granted) = self.grants() else { return (roots.clone(), source) };
        let within = roots.iter().filter_map(|root| self.granted(root.canonicalize().ok()?).ok());
        (within.chain(granted.iter().cloned()).collect(), source)
    }

    pub fn workspace(&self, asked: Option<&Path>) -> Result<Workspace> {
        let (roots, source) = self.roots();
        let Workspace { path, source } = match (asked, roots.first()) {
            (Some(path), _) => Workspace::at(path, WorkspaceSource::Param),
            (None, Some(first)) => Workspace::at(first, source),
            (None, None) => Workspace::at(&self.services().home.empty(), WorkspaceSource::None),
        }?;
        Ok(Workspace { path: self.granted(path)?, source })
    }

    /// The workspace, for a call that an empty directory can't stand in for.
    pub fn project(&self, asked: Option<&Path>) -> Result<PathBuf> {
        match self.workspace(asked)? {
            Workspace { source: WorkspaceSource::None, .. } => {
                Err(Code::InvalidWorkspaceRoot.error("No workspace is known. Pass workspace_root."))
            }
            Workspace { path, .. } => Ok(path),
        }
    }

    /// Passes a real path through, unless the subject is kept to other workspaces.
    pub fn granted(&self, path: PathBuf) -> Result<PathBuf> {
        let covers =
            |granted: &[PathBuf]| granted.iter().any(|workspace| path.starts_with(workspace));
        let is_own = |tree: &ManagedWorktree| tree.is_workspace() && path.starts_with(&tree.path);
        if self.grants().is_none_or(covers)
            || ManagedWorktree::newest(&self.services().store, self.viewer(), usize::MAX)?
                .iter()
                .any(is_own)
        {
            return Ok(path);
        }
        let grant = "A person can grant it with `codexctl subject add NAME --workspace DIR`.";
        Err(Code::PermissionDenied
            .error(format_args!("That directory is outside this subject's workspaces. {grant}")))
    }

    /// What it needs to have Codex load the project settings of a directory.
    pub async fn need_to_enter(&self, cwd: &Path) -> Need {
        let is_suspect = self.caller.profile < Profile::Full
            && roots::may_have_planted_settings(&self.roots().0, cwd, &self.caller.environment)
                .await;
        let cause = "Working below a .codex that is not at the top of the project, which a sandboxed command could have written,";
        Need::new(if is_suspect { Profile::Full } else { Profile::ReadOnly }, cause)
    }

    /// What it needs to write in a directory, or to keep others from it.
    pub async fn need_to_own(&self, directory: &Path, what: &str) -> Need {
        if self.caller.profile == Profile::Standard
            && !roots::contain(&self.roots().0, directory, &self.caller.environment).await
        {
            return Need::new(
                Profile::Full,
                format_args!(
                    "{what} outside this connection's workspaces (see --workspace), or in .git or .codex,"
                ),
            );
        }
        Need::new(Profile::Standard, what)
    }

    pub fn grants(&self) -> Option<&[PathBuf]> {
        self.caller
            .grant
            .as_ref()
            .map(|grant| &*grant.workspaces)
            .filter(|granted| !granted.is_empty())
    }
}
