use codexd_proto::replies::{Code, Profile};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::result::Detail;
use super::start::{self, Wait};
use super::{DEFAULT_WAIT, Which, reached};
use crate::access::Need;
use crate::error::{Raise, Result};
use crate::jobs::outcome::Outcome;
use crate::jobs::record::{JOBS, Job};
use crate::jobs::review::MATERIALS;
use crate::jobs::{Offer, Stage, answer};
use crate::operations::{Call, Operation, Risk, Set, conversation};
use crate::store::Read;
use crate::threads::record::Setup;

/// Say more to a job. A running one is steered. After a finished one, a new job continues the same
/// conversation, with the same settings and for a delegate the same changes.
#[derive(Deserialize, JsonSchema)]
pub struct Reply {
    #[serde(flatten)]
    which: Which,
    #[schemars(length(min = 1))]
    message: String,
    /// Default 50.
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
    type Output = Value;

    async fn needs(&mut self, call: &Call) -> Result<Need> {
        // A job that is gone is `run`'s to report.
        let Some(job) = self.which.load(call).ok() else {
            return Ok(Need::new(Profile::ReadOnly, "A reply"));
        };
        call.granted(job.workspace.path.clone())?;
        let (setup, need) = match (job.setup, job.thread) {
            (None, thread) if job.delegation.is_some() => {
                return Ok(Need::new(Profile::Standard, "A reply to a delegate").working_on(thread));
            }
            (None, thread) => {
                return Ok(call.need_to_enter(&job.workspace.path).await.working_on(thread));
            }
            (Some(_), Some(thread)) => conversation::setup_of(call, &thread).await?,
            (Some(_), None) => {
                return Err(Code::JobNotSteerable
                    .error("That job has no thread. Wait for it to start, or start a new one."));
            }
        };
        self.setup = Some(setup);
        Ok(need)
    }

    async fn run(self, call: &Call) -> Result<Value> {
        call.services().check_prompt(&self.message)?;
        let (store, wait) =
            (&call.services().store, Wait { seconds: self.wait_seconds, detail: self.detail });
        // If this call was resent, its follow-up may be there and the earlier job gone.
        let earlier = match store.get(JOBS, call.work_id())? {
            Some(follow_up) => follow_up,
            None if self.steer(call).await? => {
                return start::conclude(call, &self.which.job_id, wait).await;
            }
            None => self.which.load(call)?,
        };
        let thread = earlier.thread.ok_or_else(|| {
            Code::JobNotSteerable
                .error("That job ended before Codex had a thread for it. Start a new job.")
        })?;
        let job = Job {
            setup: self.setup.or(earlier.setup),
            delegation: earlier.delegation,
            thread: Some(thread),
            thread_usage: earlier.thread_usage,
            ..start::new_job(call, earlier.kind, earlier.workspace, earlier.options, &self.message)
        };
        let offer = async |job| {
            let Some(material) = store.get(MATERIALS, &earlier.id)? else {
                return Ok(Offer::new(job, self.message));
            };
            let mut prompt = self.message;
            if !earlier.parts.is_empty() {
                prompt =
                    answer::frame("answers-of-all-parts", &Outcome::load(store, &earlier.id)?.text)
                        + &prompt;
            }
            Ok(Offer::review(job, material.first_part(), vec![prompt]))
        };
        start::submit(call, job, offer, wait).await
    }
}

impl Reply {
    /// Whether the message has reached the job's own turn. If not, the job has ended.
    async fn steer(&self, call: &Call) -> Result<bool> {
        let job = self.which.load(call)?;
        if job.state.ended().is_some() {
            return Ok(job.steered_by.contains(&call.request.0));
        }
        let later = json!({"job_id": job.id, "wait_seconds": DEFAULT_WAIT});
        let turn = call.services().supervisor.turn(&job.id)?.map(|turn| turn.borrow().clone());
        if job.runs_in_exec(turn.as_ref()) || !job.parts.is_empty() {
            return Err(Code::JobNotSteerable
                .error("A job in `codex exec`, as with this isolation, or a review in parts, can't be steered. Reply when it has ended.")
                .repair("codex_job_status", later));
        }
        let undelivered = || {
            let message = "The job can't take a message yet, so this one was not delivered.";
            Code::JobRunning.error(message).repair("codex_job_status", later.clone())
        };
        let patience = call.seconds_left(self.wait_seconds.unwrap_or(DEFAULT_WAIT)).max(10);
        call.allow(patience, reached(call, &job.id, Stage::Running))
            .await
            .ok_or_else(undelivered)?;
        if call.daemon.jobs.steer(&job, &call.request, &self.message).await? {
            return Ok(true);
        }
        call.allow(patience, reached(call, &job.id, Stage::Ended)).await.ok_or_else(undelivered)?;
        Ok(self.which.load(call)?.steered_by.contains(&call.request.0))
    }
}
