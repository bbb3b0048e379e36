use std::path::{Path, PathBuf};

use codexd_proto::ids::RecordId;
use codexd_proto::replies::{Code, Head, Holder, LeaseMode};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::access::{Need, roots};
use crate::error::{Raise, Result};
use crate::git::Repository;
use crate::leases::{Event, Lease};
use crate::operations::{Call, Entry, Limit, Operation, Risk, Set, entry};
use crate::records::revised::Revised;
use crate::{text, time};

pub fn entries() -> Vec<Entry> {
    vec![
        entry::<Acquire>(),
        entry::<List>(),
        entry::<ReadOne>(),
        entry::<Heartbeat>(),
        entry::<Release>(),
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

/// The leases, newest first.
#[derive(Deserialize, JsonSchema)]
struct List {
    #[serde(flatten)]
    limit: Limit,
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
    type Output = Value;

    async fn needs(&mut self, call: &Call) -> Result<Need> {
        Ok(call.need_to_own(&call.project(self.workspace_root.as_deref())?, "A lease").await)
    }

    async fn run(self, call: &Call) -> Result<Value> {
        let path = leasable(call, &call.project(self.workspace_root.as_deref())?).await;
        let leases = call.daemon.leases().await?;
        if let Some(parent) = &self.parent_lease_id {
            let parent = Lease::load(&call.services().store, call.viewer(), parent)?;
            leases.require(&parent, &parent.path)?;
        }
        let wanted = Lease {
            parent_lease_id: self.parent_lease_id,
            branch: self.branch,
            mode: self.mode.unwrap_or_default(),
            ..Lease::new(Head::new(call.subject().clone(), time::now()), path, self.holder)
        };
        let lease = leases.grant(wanted, &call.daemon.footprints())?;
        call.transact(move |txn| lease.save(txn).map(|()| json!(lease))).await
    }
}

impl Operation for List {
    const NAME: &str = "codex.worktree.leases.list";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        Ok(json!({"leases": newest(call, self.limit.get())?}))
    }
}

impl Operation for ReadOne {
    const NAME: &str = "codex.worktree.leases.read";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Inspect;
    type Output = Lease;

    async fn run(self, call: &Call) -> Result<Lease> {
        Ok(current(call, Lease::load(&call.services().store, call.viewer(), &self.lease_id)?))
    }
}

impl Operation for Heartbeat {
    const NAME: &str = "codex.worktree.leases.heartbeat";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Record;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        self.which.change(call, Event::Heartbeat { ttl_seconds: self.ttl_seconds }).await
    }
}

impl Operation for Release {
    const NAME: &str = "codex.worktree.leases.release";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Record;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        self.which.change(call, Event::Release { reason: text::preview(&self.reason, 500) }).await
    }
}

impl Which {
    async fn change(self, call: &Call, event: Event) -> Result<Value> {
        let _leases = call.daemon.leases().await?;
        let lease = Lease::load(&call.services().store, call.viewer(), &self.lease.lease_id)?;
        // Where its directory has gone, nobody could end it otherwise.
        let is_bound = lease.parent_lease_id.is_some() && lease.path.is_dir() && !call.caller.owner;
        if is_bound
            && !call.workspace(self.lease.workspace_root.as_deref())?.path.starts_with(&lease.path)
        {
            let message = format!(
                "A child lease is changed only from its own workspace. Pass workspace_root {}.",
                lease.path.display()
            );
            return Err(Code::InvalidWorkspaceRoot.error(message));
        }
        let lease = lease.after(self.expected_revision, event, time::now())?;
        call.transact(move |txn| lease.save(txn).map(|()| json!(lease))).await
    }
}

pub fn newest(call: &Call, limit: usize) -> Result<Vec<Lease>> {
    let stored = Lease::newest(&call.services().store, call.viewer(), limit)?;
    Ok(stored.into_iter().map(|lease| current(call, lease)).collect())
}

fn current(call: &Call, lease: Lease) -> Lease {
    lease.at(time::now(), || call.daemon.footprints())
}

/// The whole working tree, unless that is the home or more than the subject may use.
async fn leasable(call: &Call, workspace: &Path) -> PathBuf {
    let top = Repository::open(&call.caller.environment, workspace)
        .await
        .map(|repository| repository.top);
    let top = top.and_then(|top| call.granted(top)).ok();
    top.filter(|top| !roots::holds_home(top)).unwrap_or_else(|| workspace.to_owned())
}
