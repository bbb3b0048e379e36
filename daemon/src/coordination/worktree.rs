//! The record of a managed worktree, and the only ways between its states.

use std::time::Duration;

use codexd_proto::ids::{Oid, RecordId, RequestId};
use codexd_proto::replies::{Code, ErrorBody, Head, Holder, WorktreeState, WorktreeView};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Raise, Result};
use crate::real_path::RealPath;
use crate::records::revised::Revised;
use crate::store::{Table, Txn};

pub const PLAN_TIME: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ManagedWorktree {
    #[serde(flatten)]
    pub head: Head,
    pub state: WorktreeState,
    pub path: RealPath,
    /// The top of the working tree that it was planned from.
    pub source: RealPath,
    pub branch: String,
    /// The commit that the latest plan is bound to.
    pub head_oid: Oid,
    #[serde(flatten)]
    pub holder: Holder,
    pub lease_id: Option<RecordId>,
    pub parent_lease_id: RecordId,
    pub plan_expires_at: Option<Timestamp>,
    pub last_error: Option<Error>,
    /// The call that began the latest step. If that call is sent again, it continues the step.
    pub request_id: Option<RequestId>,
    /// The umask of the caller who made the worktree. The worktree's files are created with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub umask: Option<u32>,
    /// On the dependencies that the worktree lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Provision,
    PlanRemoval,
    Remove,
    Succeed,
    Fail,
}

impl Revised for ManagedWorktree {
    const TABLE: Table<Self> = Table::new("managed_worktrees");
    const NOUN: &str = "managed worktree";
    const NOT_FOUND: Code = Code::WorktreeNotFound;

    fn head(&self) -> &Head {
        &self.head
    }
}

fn transition(state: WorktreeState, event: Event) -> Option<WorktreeState> {
    use {Event::*, WorktreeState::*};
    match (state, event) {
        (Planned | Provisioning, Provision) => Some(Provisioning),
        (Provisioning, Succeed) => Some(Active),
        (Provisioning, Fail) => Some(Failed),
        (RemovalPlanned, Remove) => Some(Removing),
        (Removing, Succeed) => Some(Removed),
        (Removed, _) => None,
        (_, PlanRemoval) | (Removing, Fail) => Some(RemovalPlanned),
        (_, Provision | Remove | Succeed | Fail) => None,
    }
}

impl ManagedWorktree {
    pub fn after(mut self, event: Event, now: Timestamp) -> Result<Self> {
        let Some(state) = transition(self.state, event) else {
            let message = "That step does not follow from the worktree's state. A removal \
                 begins with its plan.";
            return Err(Code::InvalidTransition.error(message).detail("state", self.state));
        };
        let follows_plan = matches!(
            (self.state, event),
            (WorktreeState::Planned, Event::Provision) | (_, Event::Remove)
        );
        if follows_plan && self.plan_expires_at.is_none_or(|end| end <= now) {
            return Err(Code::PlanExpired.error("The plan has expired. Plan again."));
        }
        self.state = state;
        self.plan_expires_at = (event == Event::PlanRemoval).then(|| now + PLAN_TIME);
        self.head.advance(now);
        Ok(self)
    }

    pub fn view(self) -> WorktreeView {
        WorktreeView {
            head: self.head,
            state: self.state,
            path: self.path.to_path_buf(),
            source: self.source.to_path_buf(),
            branch: self.branch,
            head_oid: self.head_oid,
            holder: self.holder,
            lease_id: self.lease_id,
            parent_lease_id: self.parent_lease_id,
            plan_expires_at: self.plan_expires_at,
            last_error: self.last_error.map(ErrorBody::from),
            request_id: self.request_id,
            umask: self.umask,
            warnings: self.warnings,
        }
    }

    /// Whether the worktree's subject may work in it.
    pub fn is_workspace(&self) -> bool {
        self.lease_id.is_some()
            && matches!(self.state, WorktreeState::Active | WorktreeState::RemovalPlanned)
    }

    pub fn save(&self, txn: &Txn) -> Result<()> {
        txn.put(Self::TABLE, &self.head.id, self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::{collection, sample};

    use super::Event::*;
    use super::*;
    use codexd_proto::ids::{AgentId, Subject};

    const EVENTS: [Event; 5] = [Provision, PlanRemoval, Remove, Succeed, Fail];

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_step_takes_one_revision_and_a_removal_can_follow_any(
            steps in collection::vec((sample::select(EVENTS.to_vec()), 0..400u64), 0..10),
        ) {
            let head = Head::new(Subject::local(), Timestamp::now());
            let mut now = head.created_at;
            let mut worktree = ManagedWorktree {
                state: WorktreeState::Planned,
                path: RealPath::assumed("/w"),
                source: RealPath::assumed("/s"),
                branch: "b".into(),
                head_oid: Oid("0".into()),
                holder: Holder {
                    agent_id: AgentId("a".into()),
                    thread_id: None,
                    run_id: None,
                    ttl_seconds: 60,
                },
                lease_id: None,
                parent_lease_id: head.id.clone(),
                plan_expires_at: Some(now + PLAN_TIME),
                last_error: None,
                request_id: None,
                umask: None,
                warnings: Vec::new(),
                head,
            };
            for (event, pause) in steps {
                now += Duration::from_secs(pause);
                let Ok(next) = worktree.clone().after(event, now) else { continue };
                prop_assert_eq!(next.head.revision, worktree.head.revision + 1);
                prop_assert!(event != Remove || worktree.plan_expires_at > Some(now));
                if next.state == WorktreeState::Removed {
                    prop_assert_eq!(worktree.state, WorktreeState::Removing);
                }
                worktree = next;
            }
            if worktree.state != WorktreeState::Removed {
                let ended = [PlanRemoval, Remove, Succeed]
                    .into_iter()
                    .try_fold(worktree, |worktree, event| worktree.after(event, now));
                prop_assert_eq!(ended.unwrap().state, WorktreeState::Removed);
            }
        }
    }
}
