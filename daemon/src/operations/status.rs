//! Whether codexd and Codex are ready for work.

use std::path::PathBuf;

use codexd_proto::replies::{Profile, Readiness};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Entry, Operation, Risk, Set, entry};
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::reports::readiness;

pub fn entries() -> Vec<Entry> {
    vec![entry::<GetStatus>()]
}

/// Whether Codex is installed, logged in and ready, with the queue and the rate limit. No model call.
#[derive(Deserialize, JsonSchema)]
struct GetStatus {
    workspace_root: Option<PathBuf>,
}

impl Operation for GetStatus {
    const NAME: &str = "codex_status";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = Readiness;

    async fn run(self, call: &Call, _: &Daemon) -> Result<Readiness> {
        let workspace = call.workspace(self.workspace_root.as_deref())?.path;
        Ok(readiness::examine(call, &workspace).await)
    }
}
