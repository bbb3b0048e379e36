//! Reading a job's result.

use codexd_proto::ids::WorkId;
use codexd_proto::replies::{ErrorBody, JobInBrief, JobResult, Profile};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Which;
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::jobs::result::{self, Detail};
use crate::operations::{Operation, Risk, Set};

/// A job's answer or its error, as often as you like. A long answer comes in pages: pass
/// meta.next_cursor as cursor, and join the texts and lists.
#[derive(Deserialize, JsonSchema)]
pub struct GetResult {
    #[serde(flatten)]
    which: Which,
    /// full adds the model's raw text.
    detail: Option<Detail>,
    cursor: Option<String>,
    /// How long to wait for the job to end.
    #[serde(default)]
    #[schemars(range(max = 3600))]
    wait_seconds: u64,
}

/// Like codex_job_result, and deletes the job with its last page (meta.consumed).
#[derive(Deserialize, JsonSchema)]
pub struct Consume {
    #[serde(flatten)]
    which: Which,
    detail: Option<Detail>,
    cursor: Option<String>,
}

/// Delete a job that has ended.
#[derive(Deserialize, JsonSchema)]
pub struct Remove {
    job_id: WorkId,
    /// Even if its patch was never applied.
    #[serde(default)]
    force: bool,
}

impl Operation for GetResult {
    const NAME: &str = "codex_job_result";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = JobResult;

    async fn run(self, call: &Call, _: &Daemon) -> Result<JobResult> {
        let cursor = self.cursor.as_deref();
        result::read(call, &self.which.job_id, self.wait_seconds, self.detail, cursor).await
    }

    fn failure(reply: &JobResult) -> Option<&ErrorBody> {
        reply.error.as_ref()
    }
}

impl Operation for Consume {
    const NAME: &str = "codex_job_consume_result";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::Destructive;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = JobResult;

    async fn run(self, call: &Call, _: &Daemon) -> Result<JobResult> {
        result::consume(call, &self.which.job_id, self.detail, self.cursor.as_deref()).await
    }

    fn failure(reply: &JobResult) -> Option<&ErrorBody> {
        reply.error.as_ref()
    }
}

impl Operation for Remove {
    const NAME: &str = "codexd.job.remove";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Record;
    type Output = JobInBrief;

    async fn run(self, call: &Call, _: &Daemon) -> Result<JobInBrief> {
        result::remove(call, &self.job_id, self.force).await
    }
}
