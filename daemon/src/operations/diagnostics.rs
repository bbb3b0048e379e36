//! One subject's whole state, with what needs attention. It starts no Codex and changes nothing.

use codexd_proto::replies::Profile;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Entry, Operation, ProjectList, Risk, Set, entry};
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::reports::diagnostics::{self, Diagnostics};

pub fn entries() -> Vec<Entry> {
    vec![entry::<Snapshot>()]
}

/// Runtimes, threads, approvals, runs, leases and worktrees at a glance, with findings on what
/// needs attention. It starts no Codex and changes nothing.
#[derive(Deserialize, JsonSchema)]
struct Snapshot {
    #[serde(flatten)]
    list: ProjectList,
}

impl Operation for Snapshot {
    const NAME: &str = "codex.diagnostics.snapshot";
    const SET: Set = Set::Diagnostics;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = Diagnostics;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<Diagnostics> {
        diagnostics::snapshot(call, daemon, &self.list.reach(call).await?, self.list.limit.get())
            .await
    }
}
