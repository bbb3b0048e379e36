//! The directory that a call works in.

use std::path::Path;

use codexd_proto::replies::{Code, WorkspaceSource};
use serde::{Deserialize, Serialize};

use crate::error::{Raise, Result};
use crate::real_path::RealPath;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workspace {
    pub path: RealPath,
    pub source: WorkspaceSource,
}

impl Workspace {
    pub fn at(path: &Path, source: WorkspaceSource) -> Result<Self> {
        let name = if source == WorkspaceSource::Param {
            "workspace_root"
        } else {
            "The connection's workspace"
        };
        Ok(Self { path: RealPath::directory(path, name)?, source })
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
        (self.source == WorkspaceSource::None).then_some(
            "No workspace is known, so Codex ran in an empty directory. Pass workspace_root.",
        )
    }
}
