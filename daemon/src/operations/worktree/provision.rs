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
use crate::leases::Lease;
use crate::operations::{Call, Operation, Risk, Set};
use crate::records::revised::Revised;
use crate::time;
use crate::worktrees::record::{Event, ManagedWorktree, PLAN_TIME};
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
            (Head::new(call.subject().clone(), time::now()), &call.services().home.worktrees);
        let name = format!("{}-{}", source.top.file_name().unwrap_or_default().display(), head.id);
        let worktree = ManagedWorktree {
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
        check(call, &worktree, &source).await?;
        call.transact(move |txn| worktree.save(txn).map(|()| json!(worktree))).await
    }
}

impl Operation for Perform {
    const NAME: &str = "codex.worktree.provision.perform";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Record;
    type Output = ManagedWorktree;

    async fn needs(&mut self, call: &Call) -> Result<Need> {
        Ok(call.need_to_own(&load(call, &self.plan_id)?.source, "A worktree").await)
    }

    async fn run(self, call: &Call) -> Result<ManagedWorktree> {
        require_consent(call, "confirm_provision", self.confirm_provision)?;
        let (services, environment) = (call.services(), &call.caller.environment);
        let lock = steps::lock(services).await?;
        let mut worktree = load(call, &self.plan_id)?;
        require_source(&worktree, &call.project(self.workspace_root.as_deref())?)?;
        // The caller may have seen it half made, before a new daemon finished it.
        let was_finished_since = worktree.state == WorktreeState::Active
            && self.expected_revision > 1
            && worktree.head.revision == self.expected_revision + 1;
        if worktree.request_id.as_ref() != Some(&call.request) && !was_finished_since {
            worktree.expect_revision(self.expected_revision)?;
            if worktree.state == WorktreeState::Planned {
                check(call, &worktree, &Repository::open(environment, &worktree.source).await?)
                    .await?;
            }
            worktree.umask = Some(environment.umask());
            worktree = steps::begin(services, worktree, Event::Provision, &call.request).await?;
        }
        steps::finish(services, worktree, environment, &lock).await
    }
}

/// What a plan is bound to.
async fn check(call: &Call, worktree: &ManagedWorktree, source: &Repository) -> Result<()> {
    let parent = Lease::load(&call.services().store, call.viewer(), &worktree.parent_lease_id)?;
    call.daemon.leases().await?.require(&parent, &worktree.source)?;
    worktree.require_free_branch(source).await
}
