//! `codex.worktree.*`: leases and managed worktrees.

mod leases;
mod provision;
mod remove;

use std::path::PathBuf;

use codexd_proto::ids::RecordId;
use codexd_proto::replies::{Code, Profile, WorktreeList, WorktreeView};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Entry, Operation, ProjectList, Risk, Set, entry, require_confirmed};
use crate::calls::Call;
use crate::calls::project::Intent;
use crate::coordination::worktree::ManagedWorktree;
use crate::daemon::Daemon;
use crate::error::{Raise, Result};
use crate::worktrees::managed;

pub fn entries() -> Vec<Entry> {
    let worktrees = [
        entry::<provision::Plan>(),
        entry::<provision::Perform>(),
        entry::<List>(),
        entry::<ReadOne>(),
        entry::<remove::Plan>(),
        entry::<remove::Perform>(),
    ];
    leases::entries().into_iter().chain(worktrees).collect()
}

/// The worktrees that codexd has planned or made for this repository, newest first.
#[derive(Deserialize, JsonSchema)]
struct List {
    #[serde(flatten)]
    list: ProjectList,
}

/// One managed worktree's record.
#[derive(Deserialize, JsonSchema)]
struct ReadOne {
    managed_worktree_id: RecordId,
    workspace_root: Option<PathBuf>,
}

impl Operation for List {
    const NAME: &str = "codex.worktree.managed.list";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = WorktreeList;

    async fn run(self, call: &Call, _: &Daemon) -> Result<WorktreeList> {
        Ok(WorktreeList {
            worktrees: managed::newest(call, &self.list.reach(call).await?, self.list.limit.get())?,
        })
    }
}

impl Operation for ReadOne {
    const NAME: &str = "codex.worktree.managed.read";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = WorktreeView;

    async fn run(self, call: &Call, _: &Daemon) -> Result<WorktreeView> {
        Ok(self.load(call, Intent::Read).await?.view())
    }
}

impl ReadOne {
    async fn load(&self, call: &Call, intent: Intent) -> Result<ManagedWorktree> {
        let worktree = managed::load(call, &self.managed_worktree_id)?;
        call.require_own(&worktree.source, self.workspace_root.as_deref(), intent).await?;
        Ok(worktree)
    }
}

fn require_consent(call: &Call, field: &str, is_confirmed: bool) -> Result<()> {
    if !call.services.settings.host_services {
        return Err(Code::HostServicesUnavailable.error(
            "codexd makes and removes no worktrees: `host_services` is false in its config.toml.",
        ));
    }
    require_confirmed(field, is_confirmed)
}
