//! A caller's environment, which its Codex gets. It is kept in memory only.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// Set by codexd, or by a Codex or a git that the caller itself runs under. Passed on, they would mislead.
const NOT_INHERITED: &[&str] = &[
    "CODEXD_TOKEN",
    "CODEXD_MARK",
    "CODEX_THREAD_ID",
    "CODEX_SESSION_ID",
    "CODEX_CI",
    "CODEX_SANDBOX*",
    "CODEX_INTERNAL_*",
    "CODEX_MANAGED_*",
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
];

/// What differs between two terminals or editor windows of one person.
#[rustfmt::skip]
const NOISE: &[&str] = &[
    "_", "PWD", "OLDPWD", "SHLVL", "COLUMNS", "LINES", "TTY", "GPG_TTY", "STY", "WINDOW*",
    "TERM", "TERM_*", "COLORTERM", "TMUX", "TMUX_PANE", "ZELLIJ*", "ITERM_*", "KITTY_*",
    "WEZTERM_*", "ALACRITTY_*", "GHOSTTY_*", "KONSOLE_*", "GNOME_TERMINAL_*", "WT_SESSION",
    "SSH_TTY", "SSH_CLIENT", "SSH_CONNECTION", "XDG_SESSION_ID", "SECURITYSESSIONID",
    "INVOCATION_ID", "JOURNAL_STREAM", "SYSTEMD_EXEC_PID", "STARSHIP_SESSION_KEY", "ATUIN_SESSION",
    "ATUIN_HISTORY_ID", "VSCODE_*", "CURSOR_TRACE_ID", "WORKSPACE_FOLDER_PATHS", "CLAUDECODE",
    "CLAUDE_PROJECT_DIR", "CLAUDE_CODE_SSE_PORT", "CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_ENTRYPOINT",
];

/// Deliberately not `Debug`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<(Vec<u8>, Vec<u8>)>", into = "Vec<(Vec<u8>, Vec<u8>)>")]
pub struct Environment(BTreeMap<Vec<u8>, Vec<u8>>);

impl Environment {
    /// The daemon's own, for git where no caller is at hand.
    pub fn own() -> Self {
        Self(std::env::vars_os().map(|(name, value)| (name.into_vec(), value.into_vec())).collect())
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(name.as_bytes()).filter(|value| !value.is_empty()).map(|v| OsStr::from_bytes(v))
    }

    pub fn set(&mut self, name: &str, value: &OsStr) {
        self.0.insert(name.into(), value.as_bytes().into());
    }

    /// What callers must have in common to share a runtime.
    pub fn without_noise(&self) -> Self {
        let mut quiet = self.clone();
        quiet.0.retain(|name, _| !listed(NOISE, name));
        quiet
    }

    pub fn variables(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0.iter().map(|(name, value)| (OsStr::from_bytes(name), OsStr::from_bytes(value)))
    }

    /// Each variable as `NAME=value`, in the order of their names.
    pub fn entries(&self) -> Vec<Bytes> {
        self.0.iter().map(|(name, value)| [name, &b"="[..], value].concat().into()).collect()
    }
}

impl From<Vec<(Vec<u8>, Vec<u8>)>> for Environment {
    fn from(variables: Vec<(Vec<u8>, Vec<u8>)>) -> Self {
        Self(variables.into_iter().filter(|(name, _)| !listed(NOT_INHERITED, name)).collect())
    }
}

impl From<Environment> for Vec<(Vec<u8>, Vec<u8>)> {
    fn from(environment: Environment) -> Self {
        environment.0.into_iter().collect()
    }
}

fn listed(patterns: &[&str], name: &[u8]) -> bool {
    patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix.as_bytes()),
        None => name == pattern.as_bytes(),
    })
}
