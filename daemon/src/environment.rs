//! A caller's environment, which its Codex gets. It is kept in memory only.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use bytes::Bytes;
use codexd_proto::conditions::Conditions;
use serde::{Deserialize, Serialize};

use crate::process::Process;
use crate::process::conditions::USUAL_UMASK;
use crate::redact;

/// Variables that are set by codexd, or by a Codex or a git that the caller itself runs under.
/// Passed on, they would mislead.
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

/// What an MCP client tells its own children about one window. Some of it is that window's token.
#[rustfmt::skip]
const OF_THE_CLIENT: &[&str] = &[
    "CLAUDECODE", "CLAUDE_CODE_*", "CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_*", "CLAUDE_PID",
    "CLAUDE_ENV_FILE", "AI_AGENT", "GEMINI_CLI*", "OPENCODE", "OPENCODE_PID", "OPENCODE_RUN_ID",
    "OPENCODE_PROCESS_ROLE", "OPENCODE_CLIENT", "OPENCODE_SERVER_*", "OPENCODE_CONFIG*", "CURSOR_TRACE_ID",
    "WORKSPACE_FOLDER_PATHS", "VSCODE_*",
];

/// What differs between two terminals, editor windows or runs of a hook of one person.
#[rustfmt::skip]
const NOISE: &[&str] = &[
    "_", "PWD", "OLDPWD", "SHLVL", "COLUMNS", "LINES", "TTY", "GPG_TTY", "STY", "WINDOW*",
    "TERM", "TERM_*", "COLORTERM", "TMUX", "TMUX_PANE", "ZELLIJ*", "ITERM_*", "KITTY_*",
    "WEZTERM_*", "ALACRITTY_*", "GHOSTTY_*", "KONSOLE_*", "GNOME_TERMINAL_*", "WT_SESSION",
    "SSH_TTY", "SSH_CLIENT", "SSH_CONNECTION", "XDG_SESSION_ID", "SECURITYSESSIONID",
    "INVOCATION_ID", "JOURNAL_STREAM", "SYSTEMD_EXEC_PID", "STARSHIP_SESSION_KEY", "ATUIN_SESSION",
    "ATUIN_HISTORY_ID", 
    "NVIM", "NVIM_LISTEN_ADDRESS", "VIM_SERVERNAME", "INSIDE_EMACS", "ZED_*", "TERMINAL_EMULATOR",
    "IDEA_INITIAL_DIRECTORY", "INTELLIJ_*", "ELECTRON_RUN_AS_NODE", "CHROME_DESKTOP",
    "GIO_LAUNCHED_*", "DESKTOP_STARTUP_ID", "XDG_ACTIVATION_TOKEN", "XPC_*", "WARP_*", "TILIX_ID",
    "TERMINATOR_UUID", "P9K_*", "_P9K_*", "POSH_SESSION_ID", "POSH_PID", "MCFLY_*",
    "DIRENV_*", "__MISE_*", "__zoxide_*", "npm_lifecycle_*", "npm_command",
    "INIT_CWD", "PRE_COMMIT", "PRE_COMMIT_FROM_REF", "PRE_COMMIT_TO_REF", "PRE_COMMIT_ORIGIN",
    "PRE_COMMIT_SOURCE", "PRE_COMMIT_LOCAL_BRANCH", "PRE_COMMIT_REMOTE_*", "PRE_COMMIT_COMMIT_*",
];

/// What git tells the hooks and aliases that it runs about the command under way.
#[rustfmt::skip]
const FROM_GIT: &[&str] = &[
    "GIT_EXEC_PATH", "GIT_AUTHOR_*", "GIT_COMMITTER_DATE", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR",
    "GIT_REFLOG_ACTION", "GIT_CONFIG_PARAMETERS", "GIT_CHERRY_PICK_HELP", "GIT_PUSH_*",
    "GIT_QUARANTINE_PATH", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_IMPLICIT_WORK_TREE",
    "GIT_PAGER_IN_USE", "GIT_TRACE2_PARENT_*", "GITHEAD_*",
];

/// Deliberately not `Debug`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<(Vec<u8>, Vec<u8>)>", into = "Vec<(Vec<u8>, Vec<u8>)>")]
pub struct Environment(BTreeMap<Vec<u8>, Vec<u8>>);

impl Environment {
    /// The daemon's own environment, used to run git when there is no caller.
    pub fn own() -> Self {
        Self(std::env::vars_os().map(|(name, value)| (name.into_vec(), value.into_vec())).collect())
    }

    /// The environment that a running program was started with.
    pub fn of(process: &Process) -> Option<Self> {
        let variables = process.variables()?.into_iter();
        Some(
            Vec::from_iter(variables.map(|(name, value)| (name.into_vec(), value.into_vec())))
                .into(),
        )
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(name.as_bytes()).filter(|value| !value.is_empty()).map(|v| OsStr::from_bytes(v))
    }

    pub fn set(&mut self, name: &str, value: &OsStr) {
        self.0.insert(name.into(), value.as_bytes().into());
    }

    /// The caller's umask, niceness and limits. `None` if the client is too old to send them.
    pub fn conditions(&self) -> Option<Conditions> {
        self.get(Conditions::VARIABLE)?.to_str()?.parse().ok()
    }

    pub fn umask(&self) -> u32 {
        self.conditions().map_or(USUAL_UMASK, |conditions| conditions.umask.into())
    }

    /// What callers must have in common to share a runtime.
    pub fn without_noise(&self) -> Self {
        let mut quiet = self.clone();
        quiet.0.retain(|name, _| !listed(NOISE, name));
        if let Some(path) = self.path_outside_git() {
            quiet.0.retain(|name, _| !listed(FROM_GIT, name));
            quiet.set("PATH", path);
        }
        quiet
    }

    /// `PATH` without the directory that git puts first for the programs that it starts. Returns
    /// `None` unless git has started the caller.
    fn path_outside_git(&self) -> Option<&OsStr> {
        let own = [self.get("GIT_EXEC_PATH")?.as_bytes(), b":"].concat();
        let mut path = self.get("PATH")?.as_bytes().strip_prefix(&*own)?;
        while let Some(rest) = path.strip_prefix(&*own) {
            path = rest;
        }
        Some(OsStr::from_bytes(path))
    }

    pub fn secret_names(&self) -> Vec<String> {
        redact::secret_variables(self.variables())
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
        let is_kept = |name: &[u8]| !listed(NOT_INHERITED, name) && !listed(OF_THE_CLIENT, name);
        Self(variables.into_iter().filter(|(name, _)| is_kept(name)).collect())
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
