use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{begin, conclude, end, load, lock, require_consent, require_source};
use crate::access::{Need, roots};
use crate::error::{Code, Result};
use crate::git::Repository;
use crate::ids::RecordId;
use crate::operations::{Call, Operation, Risk, Set};
use crate::work::revised::{Head, Revised};
use crate::worktrees::lease::{Holder, Lease, Mode};
use crate::worktrees::receipt::{Event, PLAN_TIME, Receipt, State};

/// Plan a git worktree on a new branch for another agent. It changes nothing in git, and holds for
/// five minutes.
#[derive(Deserialize, JsonSchema)]
pub struct Plan {
    #[serde(flatten)]
    holder: Holder,
    /// A branch that does not exist yet.
    #[schemars(regex(pattern = "^[^\\x00-\\x1f]{1,200}$"))]
    branch: String,
    /// A live lease of this workspace.
    parent_lease_id: RecordId,
    /// Any revision. Default HEAD.
    #[schemars(regex(pattern = "^[^\\x00-\\x1f]{1,1000}$"))]
    start_point: Option<String>,
    workspace_root: Option<PathBuf>,
}

/// Make a planned worktree, and take its lease. It also finishes one that a crash has interrupted.
#[derive(Deserialize, JsonSchema)]
pub struct Perform {
    plan_id: RecordId,
    expected_revision: u64,
    confirm_provision: bool,
    workspace_root: Option<PathBuf>,
}

impl Operation for Plan {
    const NAME: &str = "codex.worktree.provision.plan";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Record;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let source = Repository::open(
            &call.caller.environment,
            &call.project(self.workspace_root.as_deref())?,
        )
        .await?;
        call.granted(source.top.clone())?;
        let commit = source.commit(self.start_point.as_deref().unwrap_or("HEAD")).await?;
        let (head, parent) = (Head::new(call.subject().clone()), &call.core().home.worktrees);
        let name = format!("{}-{}", source.top.file_name().unwrap_or_default().display(), head.id);
        let receipt = Receipt {
            state: State::Planned,
            path: roots::resolve(parent).unwrap_or_else(|| parent.clone()).join(name),
            source: source.top.clone(),
            branch: self.branch,
            head_oid: commit.ok_or_else(|| {
                Code::InvalidCommit
                    .error("start_point names no commit here.")
                    .detail("field", "start_point")
            })?,
            holder: self.holder,
            lease_id: None,
            parent_lease_id: self.parent_lease_id,
            plan_expires_at: Some(head.created_at + PLAN_TIME),
            last_error: None,
            request_id: None,
            head,
        };
        check(call, &receipt, &source).await?;
        call.transact(move |txn| receipt.save(txn).map(|()| json!(receipt))).await
    }
}

impl Operation for Perform {
    const NAME: &str = "codex.worktree.provision.perform";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Record;
    type Output = Receipt;

    async fn needs(&mut self, call: &Call) -> Result<Need> {
        Ok(call.need_to_own(&load(call, &self.plan_id)?.source, "A worktree").await)
    }

    async fn run(self, call: &Call) -> Result<Receipt> {
        require_consent(call, "confirm_provision", self.confirm_provision)?;
        let lock = lock(call).await?;
        let mut receipt = load(call, &self.plan_id)?;
        require_source(&receipt, &call.project(self.workspace_root.as_deref())?)?;
        let source = Repository::open(&call.caller.environment, &receipt.source).await?;
        if receipt.request_id.as_ref() != Some(&call.request) {
            receipt.head.expect(self.expected_revision)?;
            if receipt.state == State::Planned {
                check(call, &receipt, &source).await?;
            }
            receipt = begin(call, receipt, Event::Provision).await?;
        }
        if receipt.state != State::Provisioning {
            return conclude(receipt);
        }
        let outcome = receipt.provision(&source, &lock).await;
        let lease_it = |txn: &_, receipt: &mut Receipt| {
            let lease = Lease {
                parent_lease_id: Some(receipt.parent_lease_id.clone()),
                branch: Some(receipt.branch.clone()),
                mode: Mode::IsolatedWorktree,
                ..Lease::new(
                    Head::new(receipt.head.subject.clone()),
                    receipt.path.clone(),
                    receipt.holder.clone(),
                )
            };
            receipt.lease_id = Some(lease.head.id.clone());
            lease.save(txn)
        };
        end(call, receipt, outcome, lease_it).await
    }
}

/// What a plan is bound to.
async fn check(call: &Call, receipt: &Receipt, source: &Repository) -> Result<()> {
    let parent = Lease::load(&call.core().store, call.viewer(), &receipt.parent_lease_id)?;
    call.daemon.leases().await?.require(&parent, &receipt.source)?;
    receipt.require_free_branch(source).await
}
