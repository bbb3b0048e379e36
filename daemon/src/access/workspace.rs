//! The directory that a call works in.

use std::path::Path;

use codexd_proto::replies::{Code, WorkspaceSource, WorkspaceView};
use serde::{Deserialize, Serialize};

use crate::error::{Raise, Result};
use crate::real_path::RealPath;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workspace {
    pub path: RealPath,
    pub source: WorkspaceSource,
    /// The client has not said which directory is meant.
    #[serde(default)]
    pub is_guess: bool,
}

impl Workspace {
    pub fn view(&self) -> WorkspaceView {
        WorkspaceView {
            cwd: self.path.to_path_buf(),
            workspace_source: self.source,
            workspace_warning: self.warning().map(str::to_owned),
        }
    }

    pub fn at(path: &Path, source: WorkspaceSource) -> Result<Self> {
        let name = if source == WorkspaceSource::Param {
            "workspace_root"
        } else {
            "The connection's workspace"
        };
        Ok(Self { path: RealPath::directory(path, name)?, source, is_guess: false })
    }

    pub fn require_known(&self) -> Result<()> {
        if self.source == WorkspaceSource::None {
            return Err(
                Code::InvalidWorkspaceRoot.error("No workspace is known. Pass workspace_root.")
            );
        }
        Ok(())
    }

    pub fn warning(&self) -> Option<&'static str> {
        Some(match self.source {
            WorkspaceSource::None => {
                "No workspace is known, so Codex ran in an empty directory. Pass workspace_root."
            }
            WorkspaceSource::Cwd if self.is_guess => {
                "The workspace is a guess: the directory that the server was started in. If cwd is not your project, pass workspace_root."
            }
            WorkspaceSource::Roots if self.is_guess => {
                "The workspace is a guess: the first of the editor's folders. If cwd is not the one you mean, pass workspace_root."
            }
            _ => return None,
        })
    }
}
