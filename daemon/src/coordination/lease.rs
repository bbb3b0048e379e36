//! A lease: one agent's sole right to write in a directory.

use std::time::Duration;

use codexd_proto::ids::RecordId;
use codexd_proto::replies::{Code, Head, Holder, LeaseMode, LeaseState, LeaseView};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::driver::Footprint;
use crate::error::{Error, Raise, Result};
use crate::real_path::RealPath;
use crate::records::expiry::{Due, Kind};
use crate::records::revised::Revised;
use crate::store::{Read, Table, Txn};

/// The leases that are stored as active, though their time may be up.
pub const ACTIVE_LEASES: Table<Lease> = Table::new("leases_active");
const KEEP_ENDED: Duration = Duration::from_hours(30 * 24);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    #[serde(flatten)]
    pub head: Head,
    pub state: LeaseState,
    /// The top of a working tree, or a directory outside any.
    pub path: RealPath,
    pub expires_at: Timestamp,
    #[serde(flatten)]
    pub holder: Holder,
    pub parent_lease_id: Option<RecordId>,
    pub branch: Option<String>,
    pub mode: LeaseMode,
    pub release_reason: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Event {
    Heartbeat { ttl_seconds: Option<u64> },
    Release { reason: String },
}

impl Revised for Lease {
    const TABLE: Table<Self> = Table::new("leases");
    const NOUN: &str = "lease";
    const NOT_FOUND: Code = Code::LeaseNotFound;

    fn head(&self) -> &Head {
        &self.head
    }
}

impl Lease {
    pub fn new(head: Head, path: RealPath, holder: Holder) -> Self {
        Self {
            expires_at: head.created_at + Duration::from_secs(holder.ttl_seconds),
            head,
            state: LeaseState::Active,
            path,
            holder,
            parent_lease_id: None,
            branch: None,
            mode: LeaseMode::Exclusive,
            release_reason: None,
        }
    }

    pub fn view(self) -> LeaseView {
        LeaseView {
            head: self.head,
            state: self.state,
            path: self.path.to_path_buf(),
            expires_at: self.expires_at,
            holder: self.holder,
            parent_lease_id: self.parent_lease_id,
            branch: self.branch,
            mode: self.mode,
            release_reason: self.release_reason,
        }
    }

    pub fn stored_as_active(store: &impl Read) -> Result<Vec<Self>> {
        store.every(ACTIVE_LEASES)
    }

    /// The lease as it stands at `now`. It does not expire while any work writes in its directory,
    /// since that work was let in under the lease.
    pub fn at(mut self, now: Timestamp, footprints: impl FnOnce() -> Vec<Footprint>) -> Self {
        let is_in_use = || footprints().iter().any(|footprint| footprint.writes_in(&self.path));
        if self.state == LeaseState::Active && now >= self.expires_at && !is_in_use() {
            self.state = LeaseState::Expired;
        }
        self
    }

    pub fn after(mut self, revision: u64, event: Event, now: Timestamp) -> Result<Self> {
        self.expect_revision(revision)?;
        match (self.state, event) {
            (LeaseState::Released | LeaseState::Expired, _) => return Err(stale()),
            (LeaseState::Active, Event::Heartbeat { ttl_seconds }) => {
                self.holder.ttl_seconds = ttl_seconds.unwrap_or(self.holder.ttl_seconds);
                self.expires_at = now + Duration::from_secs(self.holder.ttl_seconds);
            }
            (LeaseState::Active, Event::Release { reason }) => {
                self.state = LeaseState::Released;
                self.release_reason = Some(reason);
            }
        }
        self.head.advance(now);
        Ok(self)
    }

    pub fn save(&self, txn: &Txn) -> Result<()> {
        let id = &self.head.id;
        txn.put(Self::TABLE, id, self)?;
        if self.state == LeaseState::Active {
            return txn.put(ACTIVE_LEASES, id, self);
        }
        Due::new(self.expires_at + KEEP_ENDED, Kind::Lease, id).schedule(txn)?;
        txn.remove(ACTIVE_LEASES, id)
    }

    /// The error for a caller that the lease keeps out. It names the holder but never the lease's
    /// id, because the id lets a caller write.
    pub fn conflict(&self) -> Error {
        let Self { path, holder: Holder { agent_id, .. }, expires_at, .. } = self;
        let advice = "Its holder passes worktree_lease_id (--lease in codexctl). Anyone else \
             waits, or works in a worktree of their own.";
        Code::LeaseConflict
            .error(format_args!("{} is leased to the agent {agent_id}. {advice}", path.display()))
            .detail("agent_id", agent_id)
            .detail("expires_at", expires_at)
    }
}

pub fn stale() -> Error {
    Code::LeaseStale.error(
        "That lease is not live here: it was released, has expired, or is \
         for another directory. Acquire a new one.",
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::{collection, option};

    use super::*;
    use codexd_proto::ids::{AgentId, Subject};

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_change_takes_one_revision_an_end_is_final_and_every_lease_ends(
            steps in collection::vec(
                (1..5u64, option::of(30..90u64), 0..60u64, any::<bool>()),
                0..12,
            ),
        ) {
            let agent_id = AgentId("a".into());
            let holder = Holder { agent_id, thread_id: None, run_id: None, ttl_seconds: 60 };
            let head = Head::new(Subject::local(), Timestamp::now());
            let mut lease = Lease::new(head, RealPath::assumed("/d"), holder);
            let mut now = lease.head.created_at;
            let mut changes = 0;
            let writes = vec![RealPath::assumed("/d/sub")];
            let writer = Footprint { subject: Subject::local(), thread: None, cwd: None, writes };
            for (revision, ttl_seconds, pause, is_in_use) in steps {
                now += Duration::from_secs(pause);
                let before = lease.state;
                lease = lease.at(now, || Vec::from_iter(is_in_use.then(|| writer.clone())));
                let can_end = before == LeaseState::Active && !is_in_use && now >= lease.expires_at;
                prop_assert!(lease.state == before || can_end);
                let event = match ttl_seconds {
                    Some(_) => Event::Heartbeat { ttl_seconds },
                    None => Event::Release { reason: String::new() },
                };
                let changed = lease.clone().after(revision, event, now);
                let is_allowed = revision == changes + 1 && lease.state == LeaseState::Active;
                prop_assert_eq!(changed.is_ok(), is_allowed);
                if let Ok(changed) = changed {
                    lease = changed;
                    changes += 1;
                }
                prop_assert_eq!(lease.head.revision, changes + 1);
            }
            let later = lease.at(now + Duration::from_secs(90), Vec::new);
            prop_assert_ne!(later.state, LeaseState::Active);
        }
    }
}
