//! `runs`, `leases` and `worktrees`.

use clap::{Args, Subcommand};
use codexd_proto::replies::{
    CriterionState, IdKind, LeaseList, LeaseView, RunList, RunView, WorktreeList, WorktreeView,
};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::daemon::Daemon;
use crate::failure::Result;
use crate::print::{self, age, name};
use crate::reply::Reply;

#[derive(Args)]
pub struct List {
    /// Only those of this repository.
    #[arg(long)]
    here: bool,
    #[arg(long, short = 'n', default_value_t = 100)]
    limit: u32,
}

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Leases {
    #[command(subcommand)]
    release: Option<Release>,
    #[command(flatten)]
    list: List,
}

#[derive(Subcommand)]
enum Release {
    /// End a lease whose holder has gone.
    Release { lease: String },
}

impl List {
    pub async fn runs(self, daemon: &Daemon, json: bool) -> Result<()> {
        let listed = self.fetch::<RunList>(daemon, "codex.run.list").await?;
        let heads = ["RUN", "STATE", "AGE", "PASSED", "TURNS", "TOKENS", "OBJECTIVE"];
        print::reply(&listed, json, |listed| print::table(heads, listed.runs.iter().map(run_row)))
    }

    pub async fn worktrees(self, daemon: &Daemon, json: bool) -> Result<()> {
        let listed = self.fetch::<WorktreeList>(daemon, "codex.worktree.managed.list").await?;
        let heads = ["WORKTREE", "STATE", "AGENT", "BRANCH", "PATH"];
        print::reply(&listed, json, |listed| {
            print::table(heads, listed.worktrees.iter().map(worktree_row))
        })
    }

    async fn leases(self, daemon: &Daemon, json: bool) -> Result<()> {
        let listed = self.fetch::<LeaseList>(daemon, "codex.worktree.leases.list").await?;
        let heads = ["LEASE", "STATE", "SUBJECT", "AGENT", "EXPIRES", "PATH"];
        print::reply(&listed, json, |listed| {
            print::table(heads, listed.leases.iter().map(lease_row))
        })
    }

    async fn fetch<T: DeserializeOwned>(
        self,
        daemon: &Daemon,
        operation: &str,
    ) -> Result<Reply<T>> {
        daemon
            .call_wrapped(operation, json!({"limit": self.limit, "all_workspaces": !self.here}))
            .await
    }
}

impl Leases {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<()> {
        match self.release {
            Some(Release::Release { lease }) => release(daemon, &lease, json).await,
            None => self.list.leases(daemon, json).await,
        }
    }
}

async fn release(daemon: &Daemon, prefix: &str, json: bool) -> Result<()> {
    let id = daemon.complete(IdKind::Lease, prefix).await?.id;
    let lease: LeaseView =
        daemon.call_wrapped("codex.worktree.leases.read", json!({"lease_id": id})).await?.body;
    let arguments = json!({
        "lease_id": id,
        "expected_revision": lease.head.revision,
        "reason": "released with codexctl",
    });
    let released =
        daemon.call_wrapped::<LeaseView>("codex.worktree.leases.release", arguments).await?;
    print::reply(&released, json, |lease| {
        print::line(&format!("{} is free.", lease.path.display()))
    })
}

fn run_row(run: &RunView) -> [String; 7] {
    let criteria = &run.acceptance_criteria;
    let passed =
        criteria.iter().filter(|criterion| criterion.state == CriterionState::Passed).count();
    let objective: String = run.terms.objective.chars().take(60).collect();
    let blockers: String =
        run.blockers.iter().map(|blocker| format!(" [{}]", name(blocker.code))).collect();
    [
        run.head.id.to_string(),
        name(run.state),
        age(run.head.created_at),
        format!("{passed}/{}", criteria.len()),
        run.used.turns.to_string(),
        run.used.tokens.to_string(),
        objective + &blockers,
    ]
}

fn worktree_row(worktree: &WorktreeView) -> [String; 5] {
    [
        worktree.head.id.to_string(),
        name(worktree.state),
        worktree.holder.agent_id.to_string(),
        worktree.branch.clone(),
        worktree.path.display().to_string(),
    ]
}

fn lease_row(lease: &LeaseView) -> [String; 6] {
    [
        lease.head.id.to_string(),
        name(lease.state),
        lease.head.subject.to_string(),
        lease.holder.agent_id.to_string(),
        lease.expires_at.to_string(),
        lease.path.display().to_string(),
    ]
}
