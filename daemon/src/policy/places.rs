//! Where a connection may write, short of the full profile.

use std::ffi::OsStr;

use codexd_proto::replies::Code;

use crate::error::{Raise, Result};
use crate::real_path::RealPath;

/// Files in these run programs or change settings, so Codex's own sandbox keeps them read-only.
const PROTECTED: [&str; 3] = [".git", ".codex", ".agents"];

/// The facts about a connection's directories. A fact that is left out allows less, never more,
/// except for `with_settings`.
#[derive(Default)]
pub struct Places {
    /// The directories that the person gave the connection.
    pub roots: Vec<RealPath>,
    /// The working trees of the roots' repositories.
    pub worktrees: Vec<RealPath>,
    pub home: Option<RealPath>,
    pub granted: Granted,
    /// Every directory at or above an entered one that has something in a `.codex`.
    pub with_settings: Vec<RealPath>,
}

/// The directories that a subject is kept to.
#[derive(Default)]
pub enum Granted {
    #[default]
    Everywhere,
    Only(Vec<RealPath>),
}

impl Granted {
    pub fn covers(&self, path: &RealPath) -> bool {
        match self {
            Self::Everywhere => true,
            Self::Only(directories) => directories.iter().any(|it| path.starts_with(it)),
        }
    }

    pub fn require(&self, path: &RealPath) -> Result<()> {
        if self.covers(path) {
            return Ok(());
        }
        Err(Code::PermissionDenied.error(
            "That directory is outside this subject's workspaces. A person can grant it with \
             `codexctl subject remove NAME`, then `codexctl subject add NAME --workspace DIR` and \
             the new token.",
        ))
    }
}

impl Places {
    pub fn may_own(&self, path: &RealPath) -> bool {
        self.granted.covers(path) && self.contain(path)
    }

    /// Whether Codex could load project settings for `cwd` that a sandboxed command could have
    /// written. The sandbox protects `.codex` only at the top of its own directory.
    pub fn may_have_planted_settings(&self, cwd: &RealPath) -> bool {
        let above = self.with_settings.iter().filter(|directory| cwd.starts_with(directory));
        above.filter_map(RealPath::parent).any(|parent| self.contain(&parent))
    }

    /// Whether `worktrees` could change an answer about those paths or about the settings. Listing
    /// them takes a run of git for each root.
    pub fn depend_on_worktrees<'a>(&self, mut owned: impl Iterator<Item = &'a RealPath>) -> bool {
        let is_open = |path: &RealPath| !self.contain(path) && !self.holds_home(path);
        owned.any(is_open)
            || self.with_settings.iter().filter_map(RealPath::parent).any(|it| is_open(&it))
    }

    /// A home under version control is not what a person means by a project.
    pub fn holds_home(&self, directory: &RealPath) -> bool {
        self.home.as_ref().is_some_and(|home| home.starts_with(directory))
    }

    /// Whether a path lies in a root, in a root's repository, or in a worktree of that.
    fn contain(&self, path: &RealPath) -> bool {
        let worktrees = self.worktrees.iter().filter(|tree| !self.holds_home(tree));
        self.roots.iter().chain(worktrees).any(|place| is_inside(place, path))
    }
}

fn is_inside(root: &RealPath, path: &RealPath) -> bool {
    let is_protected = |step: &OsStr| PROTECTED.iter().any(|name| step.eq_ignore_ascii_case(name));
    path.strip_prefix(root).is_ok_and(|rest| !rest.iter().any(is_protected))
}
