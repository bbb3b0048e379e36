//! A managed worktree's two steps, making and removal, from their record to their end.
//!
//! A step is stored as begun before git is touched. A daemon that finds one so finishes it.

use std::sync::Arc;

use codexd_proto::ids::RequestId;
use codexd_proto::replies::{Head, LeaseMode, WorktreeState};

use crate::coordination::lease::Lease;
use crate::coordination::worktree::{Event, ManagedWorktree};
use crate::driver::{Recover, Task};
use crate::environment::Environment;
use crate::error::Result;
use crate::git::Repository;
use crate::git::linked::Lock;
use crate::records::revised::Revised;
use crate::services::Services;
use crate::store::Read;
use crate::{fault, time};

/// The holder of this lock is alone in changing managed worktrees.
pub async fn lock(services: &Services) -> Result<Lock> {
    Lock::take(services.home.state.join("worktrees.lock")).await
}

pub struct Worktrees(pub Arc<Services>);

impl Recover for Worktrees {
    /// Calls wait for the outcome of these tasks if they take the lock.
    fn unfinished(self: Arc<Self>) -> Result<Vec<Task>> {
        let is_under_way = |worktree: &ManagedWorktree| {
            matches!(worktree.state, WorktreeState::Provisioning | WorktreeState::Removing)
        };
        let task = |worktree: ManagedWorktree| -> Task {
            let services = self.0.clone();
            Box::pin(async move {
                let id = worktree.head.id.clone();
                if let Err(error) = resume(&services, worktree).await {
                    tracing::warn!("finishing the worktree {id}: {error}");
                }
            })
        };
        let all = self.0.store.all(ManagedWorktree::TABLE)?;
        Ok(all.into_iter().filter(is_under_way).map(task).collect())
    }
}

async fn resume(services: &Services, found: ManagedWorktree) -> Result<()> {
    let lock = lock(services).await?;
    // The call that began the step may have been sent again, and have finished the step first.
    if services.store.get(ManagedWorktree::TABLE, &found.head.id)?.as_ref() != Some(&found) {
        return Ok(());
    }
    finish(services, found, &Environment::own(), &lock).await.map(drop)
}

pub async fn begin(
    services: &Services,
    worktree: ManagedWorktree,
    event: Event,
    by: &RequestId,
) -> Result<ManagedWorktree> {
    let worktree =
        ManagedWorktree { request_id: Some(by.clone()), ..worktree.after(event, time::now())? };
    let begun = services.store.write(move |txn| worktree.save(txn).map(|()| worktree)).await;
    fault::point("worktree step begun").await;
    begun
}

/// Does the step that has begun, if one has, and stores how it went.
pub async fn finish(
    services: &Services,
    mut worktree: ManagedWorktree,
    environment: &Environment,
    lock: &Lock,
) -> Result<ManagedWorktree> {
    let outcome = match worktree.state {
        WorktreeState::Provisioning => {
            match Repository::open(environment, &worktree.source).await {
                Ok(source) => {
                    let made = worktree.provision(&source, lock).await;
                    if made.is_ok() {
                        let added = worktree.add_dependencies(&source, &services.settings).await;
                        worktree.warnings = added.unwrap_or_else(|error| vec![error.to_string()]);
                    }
                    made
                }
                Err(error) => Err(error),
            }
        }
        WorktreeState::Removing => worktree.remove(environment).await,
        _ => return conclude(worktree),
    };
    fault::point("worktree step done").await;
    let event = if outcome.is_ok() { Event::Succeed } else { Event::Fail };
    let mut worktree =
        ManagedWorktree { last_error: outcome.err(), ..worktree.after(event, time::now())? };
    let lease = (worktree.state == WorktreeState::Active).then(|| lease_of(&worktree));
    worktree.lease_id = lease.as_ref().map(|lease| lease.head.id.clone()).or(worktree.lease_id);
    let ended = worktree.clone();
    let stored = services.store.insist(move |txn| {
        if let Some(lease) = &lease {
            lease.save(txn)?;
        }
        ended.save(txn)
    });
    stored.await.and_then(|()| conclude(worktree))
}

fn lease_of(worktree: &ManagedWorktree) -> Lease {
    let head = Head::new(worktree.head.subject.clone(), time::now());
    Lease {
        parent_lease_id: Some(worktree.parent_lease_id.clone()),
        branch: Some(worktree.branch.clone()),
        mode: LeaseMode::IsolatedWorktree,
        ..Lease::new(head, worktree.path.clone(), worktree.holder.clone())
    }
}

fn conclude(worktree: ManagedWorktree) -> Result<ManagedWorktree> {
    match worktree.last_error.clone() {
        Some(error) => Err(error
            .detail("managed_worktree_id", &worktree.head.id)
            .detail("state", worktree.state)),
        None => Ok(worktree),
    }
}
