use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::status::{self, JobView};
use super::{Which, reached};
use crate::error::Result;
use crate::jobs::Stage;
use crate::operations::{Call, Operation, Risk, Set};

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
    type Output = JobView;

    async fn run(self, call: &Call) -> Result<JobView> {
        let job = self.which.load(call)?;
        // After its end, a sub-agent of it may still run.
        if job.cleanup.is_none() {
            call.daemon.jobs.cancel(&job.id);
            call.allow(30, reached(call, &job.id, Stage::Ended)).await;
            let cleaned = reached(call, &job.id, Stage::Closed);
            let _ = tokio::time::timeout(Duration::from_secs(2), cleaned).await;
        }
        Ok(status::of(call, &self.which.load(call)?))
    }
}
