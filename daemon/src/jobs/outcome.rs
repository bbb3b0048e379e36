//! What a job comes to: its report, or the error that stands in for one.

use std::fmt::Display;
use std::ops::ControlFlow;

use codexd_proto::ids::WorkId;
use codexd_proto::replies::{
    Aside, CheckReport, Code, JobMeta, RateLimit, Reading, ReviewReport, ShownPatch, Usage,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::answer::Answer;
use super::record::Job;
use super::review::Standing;
use crate::error::{Error, Raise, Result};
use crate::store::{Read, Table, Txn};
use crate::turns::{End, Ending, Halt, Kind, Turn, deltas, events};
use crate::{redact, time};

pub const OUTCOMES: Table<Outcome> = Table::new("job_outcomes");
/// The same table, read for the `format` field alone. This tells a record in a later format from a
/// damaged record.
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
    /// What a review's next round starts from.
    #[serde(default)]
    pub standing: Option<Box<Standing>>,
    pub diff: Option<ShownPatch>,
    #[serde(default)]
    pub check: Option<CheckReport>,
    #[serde(default)]
    pub asides: Vec<Aside>,
    pub meta: JobMeta,
}

impl Outcome {
    /// The outcome of a job that had nothing to ask the model, such as a review with no changes.
    pub fn unasked(job: &Job) -> Self {
        Self::of(job, None, Ending::Answered, Ok(Answer::default()))
    }

    /// The outcome of a job that failed before Codex was given its prompt.
    pub fn unstarted(job: &Job, error: Error) -> Self {
        use Code::*;
        let (ending, error) = match error.code {
            CodexAuthRequired | CodexPolicyRefused | UserConfigRejected | ThreadBusy => {
                (Ending::Refused, error)
            }
            CodexFailed if error.temporary => (Ending::Refused, error),
            WorktreeError | DiskFull => (Ending::Failed, error),
            cause => {
                (Ending::Failed, failed(error.message.trim_end_matches('.')).detail("cause", cause))
            }
        };
        Self::of(job, None, ending, Err(error))
    }

    pub fn halted(job: &Job, halt: Halt) -> Self {
        Self::of(job, None, halt.ending(), Err(halted(job, halt)))
    }

    /// The outcome of a job whose last turn is over. `fault` is an error that codexd has found and
    /// Codex has not reported. It replaces the turn's own end.
    pub fn of_turn(
        job: &Job,
        turn: &Turn,
        fault: Option<Error>,
        quota: Option<RateLimit>,
        store: &impl Read,
    ) -> Self {
        let last_message = turn.messages.answer.as_deref().unwrap_or_default().to_owned();
        let (ending, answer) = match (fault, Ending::of(turn.end.as_ref(), turn.halt)) {
            (Some(fault), _) => (Ending::Refused, Err(fault)),
            (None, Ending::Answered) if job.setup.is_some() => {
                (Ending::Answered, Ok(Answer::plain(&last_message)))
            }
            (None, Ending::Answered) => {
                (Ending::Answered, Ok(Answer::read(&last_message, &job.cwd())))
            }
            (None, ending) => (ending, Err(error_of(job, turn, quota.as_ref()))),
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
        outcome.text = draft.unwrap_or(last_message);
        outcome.meta.rate_limit = quota;
        outcome
    }

    fn of(job: &Job, turn: Option<&Turn>, ending: Ending, answer: Result<Answer>) -> Self {
        let session_id = turn.and_then(|turn| turn.thread.clone()).or(job.thread.clone());
        let resumable = session_id.is_some() && ending != Ending::Refused;
        let answer =
            answer.map_err(|error| if resumable { resumable_by(job, error) } else { error });
        // `codex exec` counts for the whole thread.
        let is_exec = turn.is_some_and(|turn| matches!(turn.kind, Kind::ExecJob { .. }));
        let earlier = if is_exec { job.thread_usage } else { Usage::default() };
        let (tier, sandbox) = job.confinement();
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
            usage: turn.and_then(|turn| turn.tokens.usage).map(|usage| usage.since(earlier)),
            rate_limit: None,
            revisions: None,
            round: None,
            context_summary: None,
            redacted_paths: Vec::new(),
            diff_exact: None,
            diff_note: None,
            security_warnings: Vec::new(),
            reading: Reading::default(),
            compat_warnings: turn.map(|turn| turn.warnings.clone()).unwrap_or_default(),
        };
        let text = String::new();
        let asides = turn.map(|turn| turn.messages.asides.clone()).unwrap_or_default();
        Self {
            format: FORMAT,
            ending,
            text,
            answer,
            review: None,
            standing: None,
            diff: None,
            check: None,
            asides,
            meta,
        }
    }

    /// An attempt's outcome, as that of the job which has chosen it.
    pub fn adopted_by(mut self, job: &Job) -> Self {
        self.meta.job_id = job.id.clone();
        if self.meta.session_id.is_some() && self.ending != Ending::Refused {
            self.answer = self.answer.map_err(|error| resumable_by(job, error));
        }
        self
    }

    pub fn save(&self, txn: &Txn) -> Result<()> {
        txn.put(OUTCOMES, &self.meta.job_id, self)
    }

    /// Changes a stored outcome's `meta`, to report something that has happened since.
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

fn resumable_by(job: &Job, error: Error) -> Error {
    error.repair("codex_job_reply", json!({"job_id": job.id, "message": "Go on."}))
}

/// The error of a turn that has not answered.
fn error_of(job: &Job, turn: &Turn, quota: Option<&RateLimit>) -> Error {
    match (&turn.end, turn.halt) {
        (_, Some(Halt::Deadline)) if turn.activity.is_outage => {
            let stopped = halted(job, Halt::Deadline);
            let doing = &turn.activity.text;
            let message = format!("{stopped} The model was out of reach, and Codex was {doing}.");
            stopped.code.error(message).temporary(true)
        }
        (_, Some(halt)) => halted(job, halt),
        (Some(End::Failed(failure)), None) => failure.to_error(quota),
        (Some(End::Rejected(rejection)), None) => rejection.clone().into(),
        (Some(End::Interrupted), None) => failed("Codex interrupted the turn"),
        (Some(End::Completed | End::Lost) | None, None) => match &turn.termination {
            Some(termination) => failed(termination),
            None => failed("Codex has gone"),
        },
    }
}

fn halted(job: &Job, halt: Halt) -> Error {
    match halt {
        Halt::Cancel => Code::JobCancelled.error("The job was cancelled."),
        Halt::Disconnect => {
            Code::JobCancelled.error(format_args!("The job was cancelled because {halt}."))
        }
        Halt::Deadline => Code::JobTimeout.error(format_args!(
            "The job was stopped at its deadline of {} s (timeout_seconds).",
            job.options.timeout_seconds
        )),
        Halt::Budget | Halt::Shutdown | Halt::Unsealed => failed(halt),
    }
}

fn failed(cause: impl Display) -> Error {
    Code::JobFailed.error(format_args!("The job failed: {cause}."))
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
