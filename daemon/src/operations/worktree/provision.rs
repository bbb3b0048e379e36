use std::path::PathBuf;

use codexd_proto::ids::RecordId;
use codexd_proto::replies::{Code, Head, Holder, WorktreeState};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{load, require_consent, require_source};
use crate::access::{Need, roots};
use crate::error::{Raise, Result};
use crate::git::Repository;
use crate::operations::{Call, Operation, Risk, Set};
use crate::records::revised::Revised;
use crate::time;
use crate::worktrees::lease::Lease;
use crate::worktrees::receipt::{Event, PLAN_TIME, Receipt};
use crate::worktrees::steps;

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

/// Make a planned worktree, and take its lease.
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
        let (head, parent) =
            (Head::new(call.subject().clone(), time::now()), &call.core().home.worktrees);
        let name = format!("{}-{}", source.top.file_name().unwrap_or_default().display(), head.id);
        let receipt = Receipt {
            state: WorktreeState::Planned,
            path: roots::resolve(parent, "The directory for worktrees")?.join(name),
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
            umask: None,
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
        let (core, environment) = (call.core(), &call.caller.environment);
        let lock = steps::lock(core).await?;
        let mut receipt = load(call, &self.plan_id)?;
        require_source(&receipt, &call.project(self.workspace_root.as_deref())?)?;
        // The caller may have seen it half made, before a new daemon finished it.
        let was_finished_since = receipt.state == WorktreeState::Active
            && self.expected_revision > 1
            && receipt.head.revision == self.expected_revision + 1;
        if receipt.request_id.as_ref() != Some(&call.request) && !was_finished_since {
            receipt.expect_revision(self.expected_revision)?;
            if receipt.state == WorktreeState::Planned {
                check(call, &receipt, &Repository::open(environment, &receipt.source).await?)
                    .await?;
            }
            receipt.umask = Some(environment.umask());
            receipt = steps::begin(core, receipt, Event::Provision, &call.request).await?;
        }
        steps::finish(core, receipt, environment, &lock).await
    }
}

/// What a plan is bound to.
async fn check(call: &Call, receipt: &Receipt, source: &Repository) -> Result<()> {
    let parent = Lease::load(&call.core().store, call.viewer(), &receipt.parent_lease_id)?;
    call.daemon.leases().await?.require(&parent, &receipt.source)?;
    receipt.require_free_branch(source).await
}
