//! What a job comes to: its report, or the error that stands in for one.

use std::ops::ControlFlow;

use codexd_proto::ids::WorkId;
use codexd_proto::replies::{
    Aside, Code, JobMeta, RateLimit, Reading, ReviewReport, ShownPatch, Usage,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::answer::Answer;
use super::record::Job;
use super::state::Ending;
use crate::error::{Error, Raise, Result};
use crate::store::{Read, Table, Txn};
use crate::turns::{End, Halt, RETRYING, Turn, deltas, events};
use crate::{redact, time};

pub const OUTCOMES: Table<Outcome> = Table::new("job_outcomes");
/// The same records, as far as any format shares them. It tells a later one from a damaged one.
const FORMATS: Table<Format> = Table::new("job_outcomes");
const FORMAT: u64 = 1;

#[derive(Deserialize)]
struct Format {
    format: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Outcome {
    format: u64,
    pub ending: Ending,
    /// The model's answer, or as much of it as had come.
    pub text: String,
    pub answer: Result<Answer>,
    pub review: Option<ReviewReport>,
    pub diff: Option<ShownPatch>,
    #[serde(default)]
    pub asides: Vec<Aside>,
    pub meta: JobMeta,
}

impl Outcome {
    /// Of a job with nothing to ask.
    pub fn unasked(job: &Job) -> Self {
        Self::of(job, None, Ending::Answered, Ok(Answer::default()))
    }

    /// Of a job that Codex was never given.
    pub fn unstarted(job: &Job, error: Error) -> Self {
        use Code::*;
        let (ending, error) = match error.code {
            CodexAuthRequired | CodexPolicyRefused | UserConfigRejected | ThreadBusy => {
                (Ending::Refused, error)
            }
            CodexFailed if error.temporary => (Ending::Refused, error),
            WorktreeError | DiskFull => (Ending::Failed, error),
            cause => {
                let (ending, failure) = failed(error.message.trim_end_matches('.'));
                (ending, failure.detail("cause", cause))
            }
        };
        Self::of(job, None, ending, Err(error))
    }

    pub fn halted(job: &Job, halt: Halt) -> Self {
        let (ending, error) = halted(job, halt);
        Self::of(job, None, ending, Err(error))
    }

    /// `fault` is what a closer look has found, and stands in for the turn's own end.
    pub fn of_turn(
        job: &Job,
        turn: &Turn,
        fault: Option<Error>,
        quota: Option<RateLimit>,
        store: &impl Read,
    ) -> Self {
        let last_message = turn.answer.as_deref().unwrap_or_default().to_owned();
        let refused = |error| (Ending::Refused, Err(error));
        let cut_short = |(ending, error)| (ending, Err(error));
        let (ending, answer) = match (&turn.end, turn.halt) {
            _ if let Some(fault) = fault => refused(fault),
            (_, Some(Halt::Unsealed)) => cut_short(halted(job, Halt::Unsealed)),
            (Some(End::Completed), _) if job.setup.is_some() => {
                (Ending::Answered, Ok(Answer::plain(&last_message)))
            }
            (Some(End::Completed), _) => {
                (Ending::Answered, Ok(Answer::read(&last_message, &job.cwd())))
            }
            (_, Some(Halt::Deadline)) if turn.activity.starts_with(RETRYING) => {
                let (ending, error) = halted(job, Halt::Deadline);
                let message =
                    format!("{error} The model was out of reach, and Codex was {}.", turn.activity);
                (ending, Err(error.code.error(message).temporary(true)))
            }
            (_, Some(halt)) => cut_short(halted(job, halt)),
            (Some(End::Failed(failure)), None) => refused(failure.to_error(quota.as_ref())),
            (Some(End::Rejected(rejection)), None) => refused(rejection.clone().into()),
            (Some(End::Interrupted), None) => cut_short(failed("Codex interrupted the turn")),
            (Some(End::Lost) | None, None) => {
                let cause = turn.termination.as_ref().map(ToString::to_string);
                cut_short(failed(cause.as_deref().unwrap_or("Codex has gone")))
            }
        };
        let draft = answer
            .is_err()
            .then(|| draft(store, &job.id) + turn.held.of_message())
            .filter(|draft| !draft.is_empty());
        let mut outcome = Self::of(job, Some(turn), ending, answer);
        if draft.as_ref().is_some_and(|draft| draft.contains(redact::MARK)) {
            outcome
                .meta
                .security_warnings
                .push("Secrets in partial_output are redacted.".to_owned());
        }
        if draft.is_some()
            && events::page(store, &job.id, 0, 1).is_ok_and(|page| page.missed_events > 0)
        {
            outcome.meta.compat_warnings.push(
                "Old events were dropped, so partial_output may lack its beginning.".to_owned(),
            );
        }
        (outcome.text, outcome.meta.rate_limit) = (draft.unwrap_or(last_message), quota);
        outcome
    }

    fn of(job: &Job, turn: Option<&Turn>, ending: Ending, answer: Result<Answer>) -> Self {
        let session_id = turn.and_then(|turn| turn.thread.clone()).or(job.thread.clone());
        let resumable = session_id.is_some() && ending != Ending::Refused;
        let answer = answer.map_err(|error| match resumable {
            true => error.repair("codex_job_reply", json!({"job_id": job.id, "message": "Go on."})),
            false => error,
        });
        // `codex exec` counts for the whole thread.
        let earlier = if job.runs_in_exec(turn) { job.thread_usage } else { Usage::default() };
        let (tier, sandbox) = match (&job.setup, &job.delegation) {
            (Some(setup), _) => ("direct", setup.policy.name()),
            (None, Some(_)) => ("propose", "workspace-write"),
            (None, None) => ("consult", "read-only"),
        };
        let meta = JobMeta {
            job_id: job.id.clone(),
            session_id,
            cwd: job.workspace.path.to_path_buf(),
            workspace_source: job.workspace.source,
            workspace_warning: job.workspace.warning().map(str::to_owned),
            tier: tier.to_owned(),
            sandbox: sandbox.to_owned(),
            model: turn.and_then(|turn| turn.model.clone()),
            isolation: job.options.isolation,
            timeout_seconds: job.options.timeout_seconds,
            elapsed_ms: turn.map_or(0, |turn| time::millis_between(turn.began_at, time::now())),
            usage: turn.and_then(|turn| turn.usage).map(|usage| usage.since(earlier)),
            rate_limit: None,
            revisions: None,
            context_summary: None,
            redacted_paths: Vec::new(),
            diff_exact: None,
            diff_note: None,
            security_warnings: Vec::new(),
            reading: Reading::default(),
            compat_warnings: turn.map(|turn| turn.warnings.clone()).unwrap_or_default(),
        };
        let (text, asides) = (String::new(), turn.map(|it| it.asides.clone()).unwrap_or_default());
        Self { format: FORMAT, ending, text, answer, review: None, diff: None, asides, meta }
    }

    pub fn save(&self, txn: &Txn) -> Result<()> {
        txn.put(OUTCOMES, &self.meta.job_id, self)
    }

    /// For what has happened since the outcome was stored.
    pub fn amend(txn: &Txn, id: &WorkId, change: impl FnOnce(&mut JobMeta)) -> Result<()> {
        let mut outcome = Self::load(txn, id)?;
        change(&mut outcome.meta);
        outcome.save(txn)
    }

    pub fn load(store: &impl Read, id: &WorkId) -> Result<Self> {
        match store.get(OUTCOMES, id) {
            Ok(Some(outcome)) if outcome.format <= FORMAT => Ok(outcome),
            _ if store.get(FORMATS, id)?.is_some_and(|stored| stored.format > FORMAT) => {
                Err(Code::JobResultIncompatible.error(
                    "This result was stored by a newer codexd. It is kept: upgrade to read it.",
                ))
            }
            Err(error) => Err(error),
            Ok(_) => Err(Code::StoreDamaged.error("The job's result is missing from the store.")),
        }
    }
}

fn halted(job: &Job, halt: Halt) -> (Ending, Error) {
    match halt {
        Halt::Cancel => (Ending::Cancelled, Code::JobCancelled.error("The job was cancelled.")),
        Halt::Disconnect => {
            let message = format!("The job was cancelled because {halt}.");
            (Ending::Cancelled, Code::JobCancelled.error(message))
        }
        Halt::Deadline => {
            let seconds = job.options.timeout_seconds;
            let message =
                format!("The job was stopped at its deadline of {seconds} s (timeout_seconds).");
            (Ending::TimedOut, Code::JobTimeout.error(message))
        }
        Halt::Budget | Halt::Shutdown | Halt::Unsealed => failed(&halt.to_string()),
    }
}

fn failed(cause: &str) -> (Ending, Error) {
    (Ending::Failed, Code::JobFailed.error(format_args!("The job failed: {cause}.")))
}

/// The message that the model was still writing.
fn draft(store: &impl Read, job: &WorkId) -> String {
    let mut pieces = Vec::new();
    let _ = events::rewind(store, job, |event| {
        let event: Value = serde_json::from_str(event.payload.get()).unwrap_or_default();
        match event["method"].as_str() {
            Some(deltas::MESSAGE) => {
                pieces.extend(event["params"]["delta"].as_str().map(str::to_owned))
            }
            Some("item/started" | "item/completed") => return ControlFlow::Break(()),
            _ => {}
        }
        ControlFlow::Continue(())
    });
    pieces.into_iter().rev().collect()
}
