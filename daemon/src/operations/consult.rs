//! Asking Codex a question.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::job::start::{self, Request, Run};
use super::{Call, Entry, Operation, Risk, Set, entry};
use crate::access::Need;
use crate::error::{Code, Result};
use crate::jobs::answer;
use crate::jobs::record::Kind;

pub fn entries() -> Vec<Entry> {
    vec![entry::<Consult>(), entry::<ConsultAsync>()]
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
    run: Run,
}

/// Like codex_consult, but returns the job's status as soon as it has started.
#[derive(Deserialize, JsonSchema)]
struct ConsultAsync {
    #[serde(flatten)]
    consult: Consult,
}

impl Operation for Consult {
    const NAME: &str = "codex_consult";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::ReadOnly;
    type Output = Value;

    async fn needs(&mut self, call: &Call) -> Result<Need> {
        self.run.needs(call).await
    }

    async fn run(self, call: &Call) -> Result<Value> {
        let Self { question, extra_context, run } = self;
        if question.trim().is_empty() {
            return Err(Code::InvalidArguments
                .error("The question is blank.")
                .detail("field", "question"));
        }
        call.core()
            .check_prompt(&[&question, extra_context.as_deref().unwrap_or_default()].concat())?;
        let prompt = answer::consult_prompt(&question, extra_context.as_deref());
        start::start(call, Request { kind: Kind::Consult, asked: &question, prompt }, run).await
    }
}

impl Operation for ConsultAsync {
    const NAME: &str = "codex_consult_async";
    const SET: Set = Set::MoreJobs;
    const RISK: Risk = Risk::ReadOnly;
    type Output = Value;

    async fn needs(&mut self, call: &Call) -> Result<Need> {
        self.consult.needs(call).await
    }

    async fn run(mut self, call: &Call) -> Result<Value> {
        self.consult.run.wait_seconds.get_or_insert(0);
        self.consult.run(call).await
    }
}
