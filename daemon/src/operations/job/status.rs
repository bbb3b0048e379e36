//! Reading a job's status.

use std::path::PathBuf;

use codexd_proto::ids::WorkId;
use codexd_proto::replies::{Code, JobView, Profile};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::{Raise, Result};
use crate::jobs::status;
use crate::operations::{Operation, Risk, Set};

/// A job's status and what Codex is doing. With wait_seconds it returns as soon as the job ends or needs an answer, so
/// there is no need to poll.
#[derive(Deserialize, JsonSchema)]
pub struct GetStatus {
    job_id: Option<WorkId>,
    /// In place of job_id: wait for the first of these.
    #[schemars(length(min = 1, max = 1000))]
    job_ids: Option<Vec<WorkId>>,
    #[serde(default)]
    #[schemars(range(max = 3600))]
    wait_seconds: u64,
    #[expect(dead_code, reason = "other bridges need it, so their callers send it")]
    workspace_root: Option<PathBuf>,
}

impl Operation for GetStatus {
    const NAME: &str = "codex_job_status";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = JobView;

    async fn run(self, call: &Call, _: &Daemon) -> Result<JobView> {
        match (self.job_id, self.job_ids) {
            (Some(id), None) => Ok(status::first_of(call, &[id], self.wait_seconds).await?.0),
            (None, Some(ids)) => {
                let (first, jobs) = status::first_of(call, &ids, self.wait_seconds).await?;
                Ok(JobView { jobs, ..first })
            }
            _ => Err(Code::InvalidArguments.error("Pass either job_id or job_ids.")),
        }
    }
}
