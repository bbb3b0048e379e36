//! Taking a delegate's patch.

use codexd_proto::replies::{AppliedPatch, PatchPage};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Which;
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::jobs::delegate::take;
use crate::operations::{Operation, Risk, Set};
use crate::policy::Need;

/// Write a delegate's exact patch to the user's working tree, wholly or not at all. It merges with
/// edits made since, and stages nothing.
#[derive(Deserialize, JsonSchema)]
pub struct Apply {
    #[serde(flatten)]
    which: Which,
    #[serde(flatten)]
    wanted: take::Wanted,
}

/// A page of a delegate's exact patch, in base64.
#[derive(Deserialize, JsonSchema)]
pub struct ReadPatch {
    #[serde(flatten)]
    which: Which,
    #[serde(default)]
    offset: usize,
}

impl Operation for Apply {
    const NAME: &str = "codex_job_apply";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::FullShell;
    type Output = AppliedPatch;

    async fn needs(&mut self, call: &Call, _: &Daemon) -> Result<Need> {
        take::need(call, &self.which.job_id, &self.wanted).await
    }

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<AppliedPatch> {
        daemon.applies.take(call, self.which.job_id, &self.wanted).await
    }
}

impl Operation for ReadPatch {
    const NAME: &str = "codexd.job.patch";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = PatchPage;

    async fn run(self, call: &Call, _: &Daemon) -> Result<PatchPage> {
        take::read_page(call, &self.which.job_id, self.offset)
    }
}
