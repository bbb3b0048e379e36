//! Saying more to a job.

use std::path::PathBuf;

use codexd_proto::replies::{ErrorBody, JobReply};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Which;
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::jobs::reply;
use crate::jobs::result::Detail;
use crate::jobs::submit::Wait;
use crate::operations::{Operation, Risk, Set};
use crate::policy::Need;
use crate::policy::setup::Setup;

/// Say more to a job. A running one is steered. After a finished one, a new job continues the same
/// conversation, with the same settings and for a delegate the same changes.
#[derive(Deserialize, JsonSchema)]
pub struct Reply {
    #[serde(flatten)]
    which: Which,
    #[schemars(length(min = 1))]
    message: String,
    /// A finished delegate goes on from the user's present tree, with its patch merged in.
    #[serde(default)]
    rebase: bool,
    #[serde(default)]
    #[schemars(length(max = 20))]
    images: Vec<PathBuf>,
    /// Default: what your client allows.
    #[schemars(range(max = 3600))]
    wait_seconds: Option<u64>,
    detail: Option<Detail>,
    #[serde(skip)]
    setup: Option<Setup>,
}

impl Operation for Reply {
    const NAME: &str = "codex_job_reply";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::FullShell;
    type Output = JobReply;

    async fn needs(&mut self, call: &Call, daemon: &Daemon) -> Result<Need> {
        let (need, setup) = reply::need(call, &daemon.app, &self.which.job_id).await?;
        self.setup = setup;
        Ok(need)
    }

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<JobReply> {
        let wait = Wait { seconds: self.wait_seconds, detail: self.detail };
        let images = call.images(&self.images)?;
        let message = reply::Message {
            text: self.message,
            images,
            rebase: self.rebase,
            model: None,
            effort: None,
        };
        daemon.jobs.reply(call, &self.which.job_id, message, self.setup, wait).await
    }

    fn failure(reply: &JobReply) -> Option<&ErrorBody> {
        reply.error()
    }
}
