//! Taking, keeping and ending leases.

use std::path::PathBuf;

use codexd_proto::ids::RecordId;
use codexd_proto::replies::{Holder, LeaseList, LeaseMode, LeaseView, Profile};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::calls::Call;
use crate::coordination::lease::Event;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::operations::{Entry, Operation, ProjectList, Risk, Set, entry, require_confirmed};
use crate::policy::Need;
use crate::text;
use crate::worktrees::leases::{self, LeaseRequest};

pub fn entries() -> Vec<Entry> {
    vec![
        entry::<Acquire>(),
        entry::<List>(),
        entry::<ReadOne>(),
        entry::<Heartbeat>(),
        entry::<Release>(),
        entry::<PreviewCleanup>(),
        entry::<PerformCleanup>(),
    ]
}

/// Become the only writer of the workspace's working tree. Until the lease ends, every call that
/// can write there needs its id as worktree_lease_id.
#[derive(Deserialize, JsonSchema)]
struct Acquire {
    #[serde(flatten)]
    holder: Holder,
    parent_lease_id: Option<RecordId>,
    #[schemars(length(max = 255))]
    branch: Option<String>,
    mode: Option<LeaseMode>,
    workspace_root: Option<PathBuf>,
}

/// This repository's leases, newest first.
#[derive(Deserialize, JsonSchema)]
struct List {
    #[serde(flatten)]
    list: ProjectList,
}

/// One lease, with its state and its revision.
#[derive(Deserialize, JsonSchema)]
struct ReadOne {
    lease_id: RecordId,
    workspace_root: Option<PathBuf>,
}

/// Keep a lease for another ttl_seconds from now.
#[derive(Deserialize, JsonSchema)]
struct Heartbeat {
    #[serde(flatten)]
    which: Which,
    #[schemars(range(min = 30, max = 86_400))]
    ttl_seconds: Option<u64>,
}

/// End a lease. A turn that runs under it goes on.
#[derive(Deserialize, JsonSchema)]
struct Release {
    #[serde(flatten)]
    which: Which,
    #[schemars(length(min = 1))]
    reason: String,
}

/// This repository's leases whose time is up, and whose end is not stored yet.
#[derive(Deserialize, JsonSchema)]
struct PreviewCleanup {
    workspace_root: Option<PathBuf>,
}

/// Store the end of the leases whose time is up. It changes no file.
#[derive(Deserialize, JsonSchema)]
struct PerformCleanup {
    confirm_cleanup: bool,
    workspace_root: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
struct Which {
    #[serde(flatten)]
    lease: ReadOne,
    expected_revision: u64,
}

impl Operation for Acquire {
    const NAME: &str = "codex.worktree.leases.acquire";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Record;
    type Output = LeaseView;

    async fn needs(&mut self, call: &Call, _: &Daemon) -> Result<Need> {
        Ok(Need::none().owning("A lease", [call.project(self.workspace_root.as_deref())?]))
    }

    async fn run(self, call: &Call, _: &Daemon) -> Result<LeaseView> {
        let request = LeaseRequest {
            holder: self.holder,
            parent: self.parent_lease_id,
            branch: self.branch,
            mode: self.mode.unwrap_or_default(),
        };
        leases::acquire(call, call.project(self.workspace_root.as_deref())?, request).await
    }
}

impl Operation for List {
    const NAME: &str = "codex.worktree.leases.list";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = LeaseList;

    async fn run(self, call: &Call, _: &Daemon) -> Result<LeaseList> {
        Ok(LeaseList {
            leases: leases::newest(call, &self.list.reach(call).await?, self.list.limit.get())?,
        })
    }
}

impl Operation for ReadOne {
    const NAME: &str = "codex.worktree.leases.read";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = LeaseView;

    async fn run(self, call: &Call, _: &Daemon) -> Result<LeaseView> {
        leases::read(call, &self.lease_id, self.workspace_root.as_deref()).await
    }
}

impl Operation for Heartbeat {
    const NAME: &str = "codex.worktree.leases.heartbeat";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Record;
    const PROFILE: Profile = Profile::Standard;
    type Output = LeaseView;

    async fn run(self, call: &Call, _: &Daemon) -> Result<LeaseView> {
        self.which.change(call, Event::Heartbeat { ttl_seconds: self.ttl_seconds }).await
    }
}

impl Operation for Release {
    const NAME: &str = "codex.worktree.leases.release";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Record;
    const PROFILE: Profile = Profile::Standard;
    type Output = LeaseView;

    async fn run(self, call: &Call, _: &Daemon) -> Result<LeaseView> {
        self.which.change(call, Event::Release { reason: text::preview(&self.reason, 500) }).await
    }
}

impl Operation for PreviewCleanup {
    const NAME: &str = "codex.worktree.leases.cleanup.preview";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = LeaseList;

    async fn run(self, call: &Call, _: &Daemon) -> Result<LeaseList> {
        let reach = call.reach(self.workspace_root.as_deref()).await?;
        Ok(LeaseList { leases: leases::overdue(call, &reach)? })
    }
}

impl Operation for PerformCleanup {
    const NAME: &str = "codex.worktree.leases.cleanup.perform";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Record;
    const PROFILE: Profile = Profile::Standard;
    type Output = LeaseList;

    async fn run(self, call: &Call, _: &Daemon) -> Result<LeaseList> {
        require_confirmed("confirm_cleanup", self.confirm_cleanup)?;
        let reach = call.reach(self.workspace_root.as_deref()).await?;
        Ok(LeaseList { leases: leases::end_overdue(call, &reach).await? })
    }
}

impl Which {
    async fn change(self, call: &Call, event: Event) -> Result<LeaseView> {
        let ReadOne { lease_id, workspace_root } = self.lease;
        let root = workspace_root.as_deref();
        leases::change(call, &lease_id, self.expected_revision, root, event).await
    }
}
