//! `codex.worktree.*`: leases and managed worktrees.

pub mod leases;
mod provision;
mod remove;

use std::path::{Path, PathBuf};

use codexd_proto::ids::RecordId;
use codexd_proto::replies::Code;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Call, Entry, Limit, Operation, Risk, Set, entry};
use crate::error::{Raise, Result};
use crate::records::revised::Revised;
use crate::worktrees::record::ManagedWorktree;

pub fn entries() -> Vec<Entry> {
    let managed = [
        entry::<provision::Plan>(),
        entry::<provision::Perform>(),
        entry::<List>(),
        entry::<ReadOne>(),
        entry::<remove::Plan>(),
        entry::<remove::Perform>(),
    ];
    leases::entries().into_iter().chain(managed).collect()
}

/// The worktrees that codexd has planned or made, newest first.
#[derive(Deserialize, JsonSchema)]
struct List {
    #[serde(flatten)]
    limit: Limit,
}

/// One managed worktree's receipt.
#[derive(Deserialize, JsonSchema)]
struct ReadOne {
    managed_worktree_id: RecordId,
    #[expect(dead_code, reason = "callers send it with every operation")]
    workspace_root: Option<PathBuf>,
}

impl Operation for List {
    const NAME: &str = "codex.worktree.managed.list";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        Ok(
            json!({"worktrees": ManagedWorktree::newest(&call.services().store, call.viewer(), self.limit.get())?}),
        )
    }
}

impl Operation for ReadOne {
    const NAME: &str = "codex.worktree.managed.read";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Inspect;
    type Output = ManagedWorktree;

    async fn run(self, call: &Call) -> Result<ManagedWorktree> {
        load(call, &self.managed_worktree_id)
    }
}

fn load(call: &Call, id: &RecordId) -> Result<ManagedWorktree> {
    ManagedWorktree::load(&call.services().store, call.viewer(), id)
}

fn require_consent(call: &Call, field: &str, is_confirmed: bool) -> Result<()> {
    if !call.services().settings.host_services {
        return Err(Code::HostServicesUnavailable.error(
            "codexd makes and removes no worktrees: `host_services` is false in its config.toml.",
        ));
    }
    if !is_confirmed {
        return Err(Code::InvalidArguments
            .error(format_args!("{field} must be true."))
            .detail("field", field));
    }
    Ok(())
}

fn require_source(worktree: &ManagedWorktree, workspace: &Path) -> Result<()> {
    if workspace.starts_with(&worktree.source) {
        return Ok(());
    }
    Err(Code::InvalidWorkspaceRoot.error(format_args!(
        "That plan is bound to {}. Pass that as workspace_root.",
        worktree.source.display()
    )))
}
