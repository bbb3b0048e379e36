//! The permissions that Codex has stored with a thread, and restores when it is resumed.
//!
//! No request returns them short of loading the thread, so they are read from its history file.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use codexd_proto::replies::Code;
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Error, Raise};

#[derive(Default)]
pub struct SavedPermissions {
    /// The last settings had no sandbox.
    pub unconfined: bool,
    /// The name of the last settings' permission profile.
    pub profile: Option<String>,
    pub reviewer: Option<String>,
    /// Once added, directories come back with any writable sandbox.
    pub has_added_directories: bool,
}

/// A line of the file: its head, a turn's context or a change of settings.
#[derive(Deserialize)]
struct Line {
    payload: Settings,
}

#[derive(Deserialize)]
struct Settings {
    thread_settings: Option<Box<Settings>>,
    cwd: Option<PathBuf>,
    runtime_workspace_roots: Option<Vec<PathBuf>>,
    workspace_roots: Option<Vec<PathBuf>>,
    permission_profile: Option<Value>,
    active_permission_profile: Option<Value>,
    approvals_reviewer: Option<String>,
}

pub fn unknown_thread() -> Error {
    Code::ExecResumeTargetNotFound.error(
        "Codex has no such thread, or it belongs to another subject. Pass the upstream_session_id \
         of an earlier session, or a job's session_id.",
    )
}

impl SavedPermissions {
    /// Also fails if the file states no permissions.
    pub fn read(history: &Path) -> io::Result<Self> {
        let mut permissions = Self::default();
        let mut stated = false;
        for line in BufReader::new(File::open(history)?).split(b'\n') {
            let Ok(Line { mut payload }) = serde_json::from_slice(&line?) else { continue };
            let settings = payload.thread_settings.take().map_or(payload, |settings| *settings);
            let mut roots = [settings.runtime_workspace_roots, settings.workspace_roots]
                .into_iter()
                .flatten()
                .flatten();
            permissions.has_added_directories |=
                roots.any(|root| Some(&root) != settings.cwd.as_ref());
            if let Some(profile) = settings.permission_profile {
                let name = settings
                    .active_permission_profile
                    .and_then(|active| Some(active["id"].as_str()?.to_owned()));
                permissions.unconfined = profile["type"] != "managed";
                permissions.profile = name;
                permissions.reviewer = settings.approvals_reviewer;
                stated = true;
            }
        }
        if stated { Ok(permissions) } else { Err(io::ErrorKind::InvalidData.into()) }
    }
}
