//! Asking Codex a question.

use codexd_proto::replies::{ErrorBody, JobKind, JobReply};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::job::start::{self, AdviceArguments, Async, JobArguments, Starter};
use super::{Entry, Operation, Risk, Set, entry};
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::jobs::{Offer, answer};
use crate::policy::Need;

pub fn entries() -> Vec<Entry> {
    vec![entry::<Consult>().always_loaded(), entry::<Async<Consult>>()]
}

/// Ask OpenAI Codex for a second opinion. It can read the workspace and run commands there, and can
/// change nothing. Returns the answer, or after wait_seconds the job's status with the call to make
/// next. The job goes on if the editor closes.
#[derive(Deserialize, JsonSchema)]
struct Consult {
    /// Codex sees nothing of your conversation, so make it self-contained.
    #[schemars(length(min = 1))]
    question: String,
    /// Material to consider, such as a plan or a log.
    extra_context: Option<String>,
    #[serde(flatten)]
    arguments: AdviceArguments,
}

impl Operation for Consult {
    const NAME: &str = "codex_consult";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::ReadOnly;
    type Output = JobReply;

    async fn needs(&mut self, call: &Call, _: &Daemon) -> Result<Need> {
        self.arguments.common.need(call)
    }

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<JobReply> {
        let Self { question, extra_context, arguments } = self;
        start::check_text(call, "question", &question)?;
        call.services
            .check_prompt(&[&question, extra_context.as_deref().unwrap_or_default()].concat())?;
        let prompt = answer::consult_prompt(&question, extra_context.as_deref());
        let asked = json!([question, extra_context]).to_string();
        let job = arguments.job(call, JobKind::Consult, &question, &asked)?;
        let offer = async |job| Ok(Offer::new(job, prompt));
        daemon.jobs.submit(call, job, offer, arguments.common.wait()).await
    }

    fn failure(reply: &JobReply) -> Option<&ErrorBody> {
        reply.error()
    }
}

impl Starter for Consult {
    const ASYNC_NAME: &str = "codex_consult_async";

    fn options(&mut self) -> &mut JobArguments {
        &mut self.arguments.common
    }
}
