//! The one place where a lease is granted, and where a write is let in.

use std::sync::{Arc, Weak};

use codexd_proto::ids::{self, RecordId, WorkId};
use codexd_proto::replies::{Code, LeaseState};
use tokio::sync::{Mutex, MutexGuard};

use super::lease::{self, Lease};
use crate::driver::{Footprint, Registration, Registry};
use crate::error::{Raise, Result};
use crate::policy::callers::Viewer;
use crate::real_path::RealPath;
use crate::store::Store;
use crate::time;

pub struct LeaseGate {
    store: Store,
    registry: Registry,
    /// Held from reading the leases until the decision based on them has taken effect.
    order: Mutex<()>,
    /// Worktrees that are being removed.
    closed: parking_lot::Mutex<Vec<Weak<RealPath>>>,
}

/// The leases that are live, which nobody else can change meanwhile.
pub struct Leases<'a> {
    gate: &'a LeaseGate,
    live: Vec<Lease>,
    _order: MutexGuard<'a, ()>,
}

impl LeaseGate {
    pub fn new(store: Store, registry: Registry) -> Self {
        Self { store, registry, order: Mutex::default(), closed: Default::default() }
    }

    /// A lease as it stands now, which may be expired although it is stored as active.
    pub fn current(&self, lease: Lease) -> Lease {
        lease.at(time::now(), || self.registry.footprints())
    }

    /// Stores the end of each lease whose time is up, so that later work can't revive it.
    pub async fn lock(&self) -> Result<Leases<'_>> {
        let order = self.order.lock().await;
        let store = &self.store;
        let current = Lease::stored_as_active(store)?.into_iter().map(|it| self.current(it));
        let (live, expired): (_, Vec<_>) =
            current.partition(|lease| lease.state == LeaseState::Active);
        if !expired.is_empty() {
            store.write(move |txn| expired.iter().try_for_each(|lease| lease.save(txn))).await?;
        }
        Ok(Leases { gate: self, live, _order: order })
    }
}

impl Leases<'_> {
    /// Lets a call in. The call counts as writing until the registration is dropped. By then its
    /// work has its own entry in the registry.
    pub fn admit(
        &self,
        call: Footprint,
        viewer: Viewer,
        lease: Option<&RecordId>,
    ) -> Result<Registration> {
        let is_shown =
            |live: &&Lease| Some(&live.head.id) == lease && viewer.sees(&live.head.subject);
        let is_for_here = |live: &Lease| call.writes.is_empty() || call.writes_in(&live.path);
        if lease.is_some() && !self.live.iter().find(is_shown).is_some_and(is_for_here) {
            return Err(lease::stale());
        }
        if let Some(other) =
            self.live.iter().find(|live| call.writes_in(&live.path) && !is_shown(live))
        {
            return Err(other.conflict());
        }
        call.writes.iter().try_for_each(|place| self.require_open(place))?;
        let id = WorkId::derive(&call.subject, "call", &ids::random());
        Ok(self.gate.registry.enter(id, Arc::new(call)))
    }

    /// Fails unless the lease is live and covers the directory.
    pub fn require(&self, wanted: &Lease, directory: &RealPath) -> Result<()> {
        let is_it =
            |live: &Lease| live.head.id == wanted.head.id && directory.starts_with(&live.path);
        if self.live.iter().any(is_it) { Ok(()) } else { Err(lease::stale()) }
    }

    /// Returns the lease to store: `wanted`, or the lease that the same holder already has there.
    pub fn grant(&self, wanted: Lease) -> Result<Lease> {
        let holder = |lease: &Lease| {
            (lease.head.subject.clone(), lease.holder.agent_id.clone(), lease.path.clone())
        };
        if let Some(live) = self.live.iter().find(|live| live.path.overlaps(&wanted.path)) {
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
        if self
            .gate
            .registry
            .footprints()
            .iter()
            .any(|work| work.writes_in(&wanted.path) && !is_own(work))
        {
            return Err(Code::LeaseConflict.error(
                "A turn or its command can write there now. \
                 Wait for it, or if it is your own, pass its thread_id.",
            ));
        }
        self.require_open(&wanted.path).map(|()| wanted)
    }

    /// Keeps everyone out of a directory that nobody uses, for as long as the guard lives.
    pub fn close(&self, directory: &RealPath) -> Result<Arc<RealPath>> {
        if let Some(live) = self.live.iter().find(|live| live.path.overlaps(directory)) {
            return Err(live.conflict());
        }
        if self.gate.registry.footprints().iter().any(|work| work.is_in(directory)) {
            return Err(Code::WorktreeBusy
                .error("Work is running in that worktree. Wait for it, or cancel it."));
        }
        let guard = Arc::new(directory.clone());
        let mut closed = self.gate.closed.lock();
        closed.retain(|other| other.strong_count() > 0);
        closed.push(Arc::downgrade(&guard));
        Ok(guard)
    }

    fn require_open(&self, place: &RealPath) -> Result<()> {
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
