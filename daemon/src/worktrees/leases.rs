//! What callers can do with leases.

use std::path::Path;

use codexd_proto::ids::RecordId;
use codexd_proto::replies::{Code, Head, Holder, LeaseMode, LeaseState, LeaseView};

use crate::calls::Call;
use crate::calls::places::user_home;
use crate::calls::project::{Intent, Reach};
use crate::coordination::lease::{Event, Lease};
use crate::error::{Raise, Result};
use crate::git::Repository;
use crate::policy::places::Places;
use crate::real_path::RealPath;
use crate::records::revised::Revised;
use crate::time;

/// What a caller asks for in a new lease.
pub struct LeaseRequest {
    pub holder: Holder,
    pub parent: Option<RecordId>,
    pub branch: Option<String>,
    pub mode: LeaseMode,
}

pub async fn acquire(call: &Call, workspace: RealPath, request: LeaseRequest) -> Result<LeaseView> {
    if let Some(parent) = &request.parent {
        call.require_own_parent(&load(call, parent)?.path, &workspace).await?;
    }
    let path = leasable(call, workspace).await;
    let leases = call.services.leases.lock().await?;
    if let Some(parent) = &request.parent {
        let parent = load(call, parent)?;
        leases.require(&parent, &parent.path)?;
    }
    let head = Head::new(call.subject().clone(), time::now());
    let lease = leases.grant(Lease {
        parent_lease_id: request.parent,
        branch: request.branch,
        mode: request.mode,
        ..Lease::new(head, path, request.holder)
    })?;
    call.transact(move |txn| lease.save(txn).map(|()| lease.view())).await
}

/// Renews or releases a lease. For a child lease, `workspace_root` must lie in the leased
/// directory.
pub async fn change(
    call: &Call,
    id: &RecordId,
    expected_revision: u64,
    workspace_root: Option<&Path>,
    event: Event,
) -> Result<LeaseView> {
    call.require_own(&load(call, id)?.path, workspace_root, Intent::Change).await?;
    let _leases = call.services.leases.lock().await?;
    let lease = load(call, id)?;
    // A child lease whose directory has gone is not bound to it, or nobody could end the lease.
    let is_bound = lease.parent_lease_id.is_some() && lease.path.is_dir() && !call.caller.owner;
    if is_bound && !call.workspace(workspace_root)?.path.starts_with(&lease.path) {
        return Err(Code::InvalidWorkspaceRoot.error(format_args!(
            "A child lease is changed only from its own workspace. Pass workspace_root {}.",
            lease.path.display()
        )));
    }
    let lease = lease.after(expected_revision, event, time::now())?;
    call.transact(move |txn| lease.save(txn).map(|()| lease.view())).await
}

pub async fn read(call: &Call, id: &RecordId, workspace_root: Option<&Path>) -> Result<LeaseView> {
    let lease = load(call, id)?;
    call.require_own(&lease.path, workspace_root, Intent::Read).await?;
    Ok(call.services.leases.current(lease).view())
}

/// The leases whose time is up, and whose end is not stored yet.
pub fn overdue(call: &Call, reach: &Reach) -> Result<Vec<LeaseView>> {
    let mut stored = Lease::stored_as_active(&call.services.store)?;
    stored.retain(|it| call.viewer().sees(&it.head.subject) && reach.covers(&it.path));
    let current = stored.into_iter().map(|lease| call.services.leases.current(lease));
    Ok(current.filter(|lease| lease.state == LeaseState::Expired).map(Lease::view).collect())
}

/// Stores the end of the overdue leases, and returns them.
pub async fn end_overdue(call: &Call, reach: &Reach) -> Result<Vec<LeaseView>> {
    let overdue = overdue(call, reach)?;
    call.services.leases.lock().await.map(|_| overdue)
}

pub fn newest(call: &Call, reach: &Reach, limit: usize) -> Result<Vec<LeaseView>> {
    let stored =
        Lease::newest(&call.services.store, call.viewer(), limit, |it| reach.covers(&it.path))?;
    Ok(stored.into_iter().map(|lease| call.services.leases.current(lease).view()).collect())
}

pub(super) fn load(call: &Call, id: &RecordId) -> Result<Lease> {
    Lease::load(&call.services.store, call.viewer(), id)
}

/// The directory to lease: the whole working tree, or just the workspace if that tree holds the
/// user's home or is more than the subject may use.
async fn leasable(call: &Call, workspace: RealPath) -> RealPath {
    let repository = Repository::open(&call.caller.environment, &workspace).await;
    let top = repository.and_then(|it| call.granted(RealPath::resolve(&it.top, "The repository")?));
    let places = Places { home: user_home(), ..Places::default() };
    top.ok().filter(|top| !places.holds_home(top)).unwrap_or(workspace)
}
