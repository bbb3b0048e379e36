//! `runs`, `leases` and `worktrees`.

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use crate::by_name::age;
use crate::print;
use crate::untyped::{items, text};
use crate::{Daemon, Result};

#[derive(Args)]
pub struct List {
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
        let row = |run: &Value| {
            let criteria = items(&run["acceptance_criteria"]);
            let passed = criteria.iter().filter(|criterion| criterion["state"] == "passed").count();
            let blockers: String = items(&run["blockers"])
                .iter()
                .map(|blocker| format!(" [{}]", text(&blocker["code"])))
                .collect();
            let objective: String = text(&run["objective"]).chars().take(60).collect();
            let [id, state, turns, tokens] =
                [&run["id"], &run["state"], &run["used"]["turns"], &run["used"]["tokens"]]
                    .map(text);
            [
                id,
                state,
                age(&run["created_at"]),
                format!("{passed}/{}", criteria.len()),
                turns,
                tokens,
                objective + &blockers,
            ]
        };
        let heads = ["RUN", "STATE", "AGE", "PASSED", "TURNS", "TOKENS", "OBJECTIVE"];
        self.show(daemon, "codex.run.list", "runs", json, heads, row).await
    }

    pub async fn worktrees(self, daemon: &Daemon, json: bool) -> Result<()> {
        let row = |tree: &Value| {
            ["id", "state", "agent_id", "branch", "path"].map(|name| text(&tree[name]))
        };
        let heads = ["WORKTREE", "STATE", "AGENT", "BRANCH", "PATH"];
        self.show(daemon, "codex.worktree.managed.list", "worktrees", json, heads, row).await
    }

    async fn show<const N: usize>(
        self,
        daemon: &Daemon,
        operation: &str,
        list: &str,
        json: bool,
        heads: [&str; N],
        row: impl Fn(&Value) -> [String; N],
    ) -> Result<()> {
        let listed = daemon.call_json(operation, json!({"limit": self.limit})).await?;
        crate::by_name::reply(&listed["result"], json, |listed| {
            print::table(heads, items(&listed[list]).iter().map(row))
        })
    }
}

impl Leases {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<()> {
        let Some(Release::Release { lease }) = self.release else {
            let row = |lease: &Value| {
                ["id", "state", "subject", "agent_id", "expires_at", "path"]
                    .map(|name| text(&lease[name]))
            };
            let heads = ["LEASE", "STATE", "SUBJECT", "AGENT", "EXPIRES", "PATH"];
            return self
                .list
                .show(daemon, "codex.worktree.leases.list", "leases", json, heads, row)
                .await;
        };
        let id = daemon.complete_json("lease", &lease).await?;
        let revision = daemon
            .call_json("codex.worktree.leases.read", json!({"lease_id": id}))
            .await?["result"]["revision"]
            .take();
        let arguments = json!({"lease_id": id, "expected_revision": revision, "reason": "released with codexctl"});
        let released = daemon.call_json("codex.worktree.leases.release", arguments).await?;
        crate::by_name::reply(&released["result"], json, |lease| {
            print::line(&format!("{} is free.", text(&lease["path"])))
        })
    }
}
