//! The directory that a call works in.

use std::path::{Path, PathBuf};

use codexd_proto::replies::{Code, WorkspaceSource};
use serde::{Deserialize, Serialize};

use crate::error::{Raise, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workspace {
    pub path: PathBuf,
    pub source: WorkspaceSource,
}

impl Workspace {
    pub fn at(path: &Path, source: WorkspaceSource) -> Result<Self> {
        let name = if source == WorkspaceSource::Param {
            "workspace_root"
        } else {
            "The connection's workspace"
        };
        Ok(Self { path: directory(path, name)?, source })
    }

    pub fn warning(&self) -> Option<&'static str> {
        (self.source == WorkspaceSource::None).then_some(
            "No workspace is known, so Codex ran in an empty directory. Pass workspace_root.",
        )
    }
}

/// The real path of a directory. `name` says in an error which argument it was.
pub fn directory(path: &Path, name: &str) -> Result<PathBuf> {
    let fault = match path.canonicalize() {
        _ if !path.is_absolute() => "is not an absolute path".to_owned(),
        Err(error) => format!("can't be opened: {error}"),
        Ok(real) if !real.is_dir() => "is not a directory".to_owned(),
        Ok(real) if real.to_str().is_none() => "is not valid UTF-8, which Codex needs".to_owned(),
        Ok(real) => return Ok(real),
    };
    let advice = "Give the absolute path of an existing directory.";
    Err(Code::InvalidWorkspaceRoot.error(format_args!("{name} {fault}. {advice}")))
}
