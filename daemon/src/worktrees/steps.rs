//! A managed worktree's two steps, making and removal, from their record to their end.
//!
//! A step is stored as begun before git is touched. A daemon that finds one so finishes it.

use std::sync::Arc;

use codexd_proto::ids::RequestId;
use codexd_proto::replies::{Head, LeaseMode, WorktreeState};

use super::lease::Lease;
use super::receipt::{Event, Receipt};
use crate::environment::Environment;
use crate::error::Result;
use crate::git::Repository;
use crate::git::linked::Lock;
use crate::records::revised::Revised;
use crate::store::Read;
use crate::work::Core;
use crate::{fault, time};

/// Whoever holds it is alone in changing receipts.
pub async fn lock(core: &Core) -> Result<Lock> {
    Lock::take(core.home.state.join("worktrees.lock")).await
}

/// Returns at once. Calls wait for the outcome if they take the lock.
pub fn recover(core: Arc<Core>) -> Result<()> {
    let is_under_way =
        |it: &Receipt| matches!(it.state, WorktreeState::Provisioning | WorktreeState::Removing);
    for receipt in core.store.all(Receipt::TABLE)?.into_iter().filter(is_under_way) {
        let resuming = core.clone();
        core.activity.spawn(async move {
            let id = receipt.head.id.clone();
            if let Err(error) = resume(&resuming, receipt).await {
                tracing::warn!("finishing the worktree {id}: {error}");
            }
        });
    }
    Ok(())
}

async fn resume(core: &Core, found: Receipt) -> Result<()> {
    let lock = lock(core).await?;
    // Its call may have been sent again, and come first.
    if core.store.get(Receipt::TABLE, &found.head.id)?.as_ref() != Some(&found) {
        return Ok(());
    }
    finish(core, found, &Environment::own(), &lock).await.map(drop)
}

pub async fn begin(core: &Core, receipt: Receipt, event: Event, by: &RequestId) -> Result<Receipt> {
    let receipt = Receipt { request_id: Some(by.clone()), ..receipt.after(event, time::now())? };
    let begun = core.store.write(move |txn| receipt.save(txn).map(|()| receipt)).await;
    fault::point("worktree step begun").await;
    begun
}

/// Does the step that has begun, if one has, and stores how it went.
pub async fn finish(
    core: &Core,
    receipt: Receipt,
    environment: &Environment,
    lock: &Lock,
) -> Result<Receipt> {
    let outcome = match receipt.state {
        WorktreeState::Provisioning => match Repository::open(environment, &receipt.source).await {
            Ok(source) => receipt.provision(&source, lock).await,
            Err(error) => Err(error),
        },
        WorktreeState::Removing => receipt.remove(environment).await,
        _ => return conclude(receipt),
    };
    fault::point("worktree step done").await;
    let event = if outcome.is_ok() { Event::Succeed } else { Event::Fail };
    let mut receipt = Receipt { last_error: outcome.err(), ..receipt.after(event, time::now())? };
    let lease = (receipt.state == WorktreeState::Active).then(|| lease_of(&receipt));
    receipt.lease_id = lease.as_ref().map(|lease| lease.head.id.clone()).or(receipt.lease_id);
    let ended = receipt.clone();
    let stored = core.store.insist(move |txn| {
        lease.iter().try_for_each(|lease| lease.save(txn))?;
        ended.save(txn)
    });
    stored.await.and_then(|()| conclude(receipt))
}

fn lease_of(receipt: &Receipt) -> Lease {
    let head = Head::new(receipt.head.subject.clone(), time::now());
    Lease {
        parent_lease_id: Some(receipt.parent_lease_id.clone()),
        branch: Some(receipt.branch.clone()),
        mode: LeaseMode::IsolatedWorktree,
        ..Lease::new(head, receipt.path.clone(), receipt.holder.clone())
    }
}

fn conclude(receipt: Receipt) -> Result<Receipt> {
    match receipt.last_error.clone() {
        Some(error) => Err(error
            .detail("managed_worktree_id", &receipt.head.id)
            .detail("state", receipt.state)),
        None => Ok(receipt),
    }
}
