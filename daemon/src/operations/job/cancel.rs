//! Stopping a job.

use codexd_proto::replies::{JobView, Profile};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Which;
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::jobs::status;
use crate::operations::{Operation, Risk, Set};

/// Stop a job and its commands. What it has written so far is kept. A finished job stays as it is.
#[derive(Deserialize, JsonSchema)]
pub struct Cancel {
    #[serde(flatten)]
    which: Which,
}

impl Operation for Cancel {
    const NAME: &str = "codex_job_cancel";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::Destructive;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = JobView;

    async fn run(self, call: &Call, _: &Daemon) -> Result<JobView> {
        status::cancel(call, &self.which.job_id).await
    }
}
