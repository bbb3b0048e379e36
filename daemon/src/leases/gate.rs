//! The one place where a lease is granted, and where a write is let in.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use codexd_proto::ids::RecordId;
use codexd_proto::replies::{Code, LeaseState};
use tokio::sync::{Mutex, MutexGuard};

use super::Lease;
use crate::access::callers::Viewer;
use crate::driver::footprint::{Footprint, overlap};
use crate::error::{Raise, Result};
use crate::store::Store;
use crate::{leases, time};

#[derive(Default)]
pub struct LeaseGate {
    /// Held from a look at the leases until what follows from it has taken effect.
    order: Mutex<()>,
    /// Calls that have been let in, whose work may not be visible yet.
    passing: parking_lot::Mutex<Vec<Weak<Footprint>>>,
    /// Worktrees that are being removed.
    closed: parking_lot::Mutex<Vec<Weak<PathBuf>>>,
}

/// The leases that are live, which nobody else can change meanwhile.
pub struct Leases<'a> {
    gate: &'a LeaseGate,
    live: Vec<Lease>,
    _order: MutexGuard<'a, ()>,
}

impl LeaseGate {
    pub fn passing(&self) -> Vec<Footprint> {
        self.passing.lock().iter().filter_map(Weak::upgrade).map(|call| (*call).clone()).collect()
    }

    /// Stores the end of each lease whose time is up, so that later work can't revive it.
    pub async fn leases(
        &self,
        store: &Store,
        footprints: impl Fn() -> Vec<Footprint>,
    ) -> Result<Leases<'_>> {
        let order = self.order.lock().await;
        let current = Lease::stored_as_active(store)?
            .into_iter()
            .map(|lease| lease.at(time::now(), &footprints));
        let (live, expired): (_, Vec<_>) =
            current.partition(|lease| lease.state == LeaseState::Active);
        if !expired.is_empty() {
            store.write(move |txn| expired.iter().try_for_each(|lease| lease.save(txn))).await?;
        }
        Ok(Leases { gate: self, live, _order: order })
    }
}

impl Leases<'_> {
    /// Lets a call in. It counts as writing for as long as the pass lives.
    pub fn admit(
        &self,
        call: Footprint,
        viewer: Viewer,
        lease: Option<&RecordId>,
    ) -> Result<Arc<Footprint>> {
        let is_shown =
            |live: &&Lease| Some(&live.head.id) == lease && viewer.sees(&live.head.subject);
        let is_for_here = |live: &Lease| call.writes.is_empty() || call.writes_in(&live.path);
        if lease.is_some() && !self.live.iter().find(is_shown).is_some_and(is_for_here) {
            return Err(leases::stale());
        }
        if let Some(other) =
            self.live.iter().find(|live| call.writes_in(&live.path) && !is_shown(live))
        {
            return Err(other.conflict());
        }
        call.writes.iter().try_for_each(|place| self.require_open(place))?;
        Ok(register(&self.gate.passing, call))
    }

    /// Fails unless the lease is live and covers the directory.
    pub fn require(&self, wanted: &Lease, directory: &Path) -> Result<()> {
        let is_it =
            |live: &Lease| live.head.id == wanted.head.id && directory.starts_with(&live.path);
        if self.live.iter().any(is_it) { Ok(()) } else { Err(leases::stale()) }
    }

    /// The lease that is to be: the wanted one, or the one that its holder has already.
    pub fn grant(&self, wanted: Lease, footprints: &[Footprint]) -> Result<Lease> {
        let holder = |lease: &Lease| {
            (lease.head.subject.clone(), lease.holder.agent_id.clone(), lease.path.clone())
        };
        if let Some(live) = self.live.iter().find(|live| overlap(&live.path, &wanted.path)) {
            return if holder(live) == holder(&wanted) {
                Ok(live.clone())
            } else {
                Err(live.conflict())
            };
        }
        let is_own = |work: &Footprint| {
            work.subject == wanted.head.subject
                && work.thread.is_some()
                && work.thread == wanted.holder.thread_id
        };
        if footprints.iter().any(|work| work.writes_in(&wanted.path) && !is_own(work)) {
            return Err(Code::LeaseConflict.error("A turn or its command can write there now. Wait for it, or if it is your own, pass its thread_id."));
        }
        self.require_open(&wanted.path).map(|()| wanted)
    }

    /// Keeps everyone out of a directory that nobody uses, for as long as the guard lives.
    pub fn close(&self, directory: &Path, footprints: &[Footprint]) -> Result<Arc<PathBuf>> {
        if let Some(live) = self.live.iter().find(|live| overlap(&live.path, directory)) {
            return Err(live.conflict());
        }
        if footprints.iter().any(|work| work.is_in(directory)) {
            return Err(Code::WorktreeBusy
                .error("Work is running in that worktree. Wait for it, or cancel it."));
        }
        Ok(register(&self.gate.closed, directory.to_owned()))
    }

    fn require_open(&self, place: &Path) -> Result<()> {
        if self
            .gate
            .closed
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .any(|closed| place.starts_with(&*closed))
        {
            return Err(Code::WorktreeBusy.error("That worktree is being removed."));
        }
        Ok(())
    }
}

fn register<T>(list: &parking_lot::Mutex<Vec<Weak<T>>>, item: T) -> Arc<T> {
    let (mut list, item) = (list.lock(), Arc::new(item));
    list.retain(|other| other.strong_count() > 0);
    list.push(Arc::downgrade(&item));
    item
}
