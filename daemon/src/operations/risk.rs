//! What an operation can do, as editors are told.

use codexd_proto::replies::ToolAnnotations;
use serde::Serialize;

/// The most that an operation can do. Clients approve calls by it, so it must be true.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Risk {
    /// Only looks at codexd's own state.
    Inspect,
    /// Has the model work in the read-only sandbox.
    ReadOnly,
    /// Has the model work in a worktree of codexd's own.
    Propose,
    /// Keeps a record of codexd's own, or adds a worktree.
    Record,
    /// Stops work, or changes what is stored of it.
    Destructive,
    /// Can have Codex change files and run commands.
    FullShell,
}

impl Risk {
    pub fn annotations(self) -> ToolAnnotations {
        let is_read_only = matches!(self, Self::Inspect | Self::ReadOnly);
        ToolAnnotations {
            read_only_hint: is_read_only,
            open_world_hint: matches!(self, Self::ReadOnly | Self::Propose | Self::FullShell),
            destructive_hint: (!is_read_only)
                .then_some(matches!(self, Self::Destructive | Self::FullShell)),
        }
    }
}
