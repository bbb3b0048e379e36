//! What callers can do with managed worktrees. Making and removing one each take a plan first.

use std::path::Path;
use std::sync::Arc;

use codexd_proto::ids::{Oid, RecordId};
use codexd_proto::replies::{Code, Head, Holder, WorktreeState, WorktreeView};

use super::git::head_has_moved;
use super::{leases, steps};
use crate::calls::Call;
use crate::calls::project::Reach;
use crate::coordination::worktree::{Event, ManagedWorktree, PLAN_TIME};
use crate::error::{Raise, Result};
use crate::git::Repository;
use crate::real_path::RealPath;
use crate::records::revised::Revised;
use crate::time;

/// What a caller asks for in a new worktree.
pub struct WorktreeRequest {
    pub holder: Holder,
    pub branch: String,
    pub parent_lease_id: RecordId,
    pub start_point: String,
}

/// A worktree that can be removed, and that nobody can enter meanwhile.
struct Cleared {
    /// `None` if the worktree is no longer at its path.
    head: Option<Oid>,
    _closed: Arc<RealPath>,
}

pub fn load(call: &Call, id: &RecordId) -> Result<ManagedWorktree> {
    ManagedWorktree::load(&call.services.store, call.viewer(), id)
}

pub fn newest(call: &Call, reach: &Reach, limit: usize) -> Result<Vec<WorktreeView>> {
    let stored = ManagedWorktree::newest(&call.services.store, call.viewer(), limit, |it| {
        reach.covers(&it.source)
    })?;
    Ok(stored.into_iter().map(ManagedWorktree::view).collect())
}

pub async fn plan(call: &Call, workspace: &Path, request: WorktreeRequest) -> Result<WorktreeView> {
    let source = Repository::open(&call.caller.environment, workspace).await?;
    let top = call.granted(RealPath::resolve(&source.top, "The repository")?)?;
    let head_oid = source.commit(&request.start_point).await?.ok_or_else(|| {
        Code::InvalidCommit
            .error("start_point names no commit here.")
            .detail("field", "start_point")
    })?;
    let head = Head::new(call.subject().clone(), time::now());
    let name = format!("{}-{}", top.file_name().unwrap_or_default().display(), head.id);
    let path = call.services.home.worktrees.join(name);
    let worktree = ManagedWorktree {
        state: WorktreeState::Planned,
        path: RealPath::resolve(&path, "The directory for worktrees")?,
        source: top,
        branch: request.branch,
        head_oid,
        holder: request.holder,
        lease_id: None,
        parent_lease_id: request.parent_lease_id,
        plan_expires_at: Some(head.created_at + PLAN_TIME),
        last_error: None,
        request_id: None,
        umask: None,
        warnings: Vec::new(),
        head,
    };
    check_plan(call, &worktree, &source).await?;
    call.transact(move |txn| worktree.save(txn).map(|()| worktree.view())).await
}

pub async fn provision(
    call: &Call,
    id: &RecordId,
    expected_revision: u64,
    workspace: &RealPath,
) -> Result<WorktreeView> {
    let services = &call.services;
    let environment = &call.caller.environment;
    let lock = steps::lock(services).await?;
    let mut worktree = load(call, id)?;
    if !workspace.starts_with(&worktree.source) {
        return Err(Code::InvalidWorkspaceRoot.error(format_args!(
            "That plan is bound to {}. Pass that as workspace_root.",
            worktree.source.display()
        )));
    }
    // The caller may have seen the worktree half made, before a new daemon finished it.
    let was_finished_since = worktree.state == WorktreeState::Active
        && expected_revision > 1
        && worktree.head.revision == expected_revision + 1;
    if worktree.request_id.as_ref() != Some(&call.request) && !was_finished_since {
        worktree.expect_revision(expected_revision)?;
        if worktree.state == WorktreeState::Planned {
            let source = Repository::open(environment, &worktree.source).await?;
            check_plan(call, &worktree, &source).await?;
        }
        worktree.umask = Some(environment.umask());
        worktree = steps::begin(services, worktree, Event::Provision, &call.request).await?;
    }
    Ok(steps::finish(services, worktree, environment, &lock).await?.view())
}

pub async fn plan_removal(call: &Call, id: &RecordId) -> Result<WorktreeView> {
    let _lock = steps::lock(&call.services).await?;
    let mut worktree = load(call, id)?.after(Event::PlanRemoval, time::now())?;
    worktree.head_oid = clear(call, &worktree).await?.head.unwrap_or(worktree.head_oid);
    call.transact(move |txn| worktree.save(txn).map(|()| worktree.view())).await
}

pub async fn remove(call: &Call, id: &RecordId, expected_revision: u64) -> Result<WorktreeView> {
    let services = &call.services;
    let lock = steps::lock(services).await?;
    let mut worktree = load(call, id)?;
    let mut cleared = None;
    if worktree.request_id.as_ref() != Some(&call.request) {
        worktree.expect_revision(expected_revision)?;
        let Cleared { head, .. } = cleared.insert(clear(call, &worktree).await?);
        if head.as_ref().is_some_and(|head| *head != worktree.head_oid) {
            return Err(head_has_moved());
        }
        worktree = steps::begin(services, worktree, Event::Remove, &call.request).await?;
    }
    Ok(steps::finish(services, worktree, &call.caller.environment, &lock).await?.view())
}

/// Fails unless the parent lease is live and the branch is free.
async fn check_plan(call: &Call, worktree: &ManagedWorktree, source: &Repository) -> Result<()> {
    let parent = leases::load(call, &worktree.parent_lease_id)?;
    call.services.leases.lock().await?.require(&parent, &worktree.source)?;
    source.require_free_branch(&worktree.branch).await
}

async fn clear(call: &Call, worktree: &ManagedWorktree) -> Result<Cleared> {
    let closed = call.services.leases.lock().await?.close(&worktree.path)?;
    let head = match worktree.open_source(&call.caller.environment).await? {
        Some(source) => worktree.removable_head(&source).await?,
        None => None,
    };
    Ok(Cleared { head, _closed: closed })
}
