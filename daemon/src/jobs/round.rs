//! A job's turns. Most jobs have one, and a further one needs a reason.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use codexd_proto::replies::{CheckReport, JobKind};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::answer::Answer;
use super::delegate::{Candidate, brief};
use super::record::Job;
use super::review;
use crate::time;
use crate::turns::{End, Turn};

/// Which turn of its job a turn is, and what the job remembers of those before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Round {
    /// The reason for each turn after the first, up to this one.
    retries: Vec<Retry>,
    /// The answer of the turn before, which stands if this turn fails.
    earlier_answer: Option<Arc<str>>,
    /// The check before this round, which has failed.
    #[serde(default)]
    pub failed_check: Option<Box<FailedCheck>>,
    /// When the job was first held for a usage limit before this round.
    #[serde(default)]
    pub held_at: Option<Timestamp>,
    /// For how long the job has been held in all.
    #[serde(default)]
    pub held_for: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedCheck {
    pub candidate: Candidate,
    pub report: CheckReport,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Retry {
    /// The provider has refused a request that had an output schema.
    WithoutSchema,
    /// The answer to a review was not in its form.
    ForVerdict,
    /// A delegate's check has failed.
    AfterCheck,
    /// The turn has met a usage limit.
    AfterLimit,
}

impl Round {
    /// How many turns came before this one.
    pub fn number(&self) -> usize {
        self.retries.len()
    }

    /// The prompt of a further turn. `None` for the first, which has the caller's.
    pub fn prompt(&self) -> Option<String> {
        Some(match self.retries.last()? {
            Retry::WithoutSchema | Retry::AfterLimit => "Go on with the request above.".to_owned(),
            Retry::ForVerdict => {
                "That was not the JSON object that was asked for. Give the same review again, as \
                 that object and nothing else."
                    .to_owned()
            }
            Retry::AfterCheck => brief::after_failure(&self.failed_check.as_ref()?.report.output),
        })
    }

    /// The caller's images go with the caller's prompt.
    pub fn images<'a>(&self, job: &'a Job) -> &'a [PathBuf] {
        if self.number() == 0 { &job.images } else { &[] }
    }

    /// The form that the model is asked to answer in. `None` once the provider has refused one.
    pub fn answer_schema(&self, kind: JobKind) -> Option<Value> {
        let more = if kind == JobKind::Review { review::verdict_schema() } else { Value::Null };
        (!self.retries.contains(&Retry::WithoutSchema)).then(|| Answer::schema(&more))
    }

    /// The round that must follow this one, if any. Each reason is tried once.
    pub fn next(&self, kind: JobKind, ended: &Turn) -> Option<Self> {
        let retry = Retry::due(kind, ended).filter(|retry| !self.retries.contains(retry))?;
        Some(self.after(retry, ended))
    }

    pub fn after_limit(&self, ended: &Turn) -> Self {
        self.after(Retry::AfterLimit, ended)
    }

    /// This round, once it has waited until then.
    pub fn held_until(self, until: Timestamp) -> Self {
        let now = time::now();
        Self {
            held_at: self.held_at.or(Some(now)),
            held_for: self.held_for + time::between(now, until),
            ..self
        }
    }

    /// How many of the job's turns have met a usage limit.
    pub fn limits_met(&self) -> u32 {
        self.retries.iter().filter(|retry| **retry == Retry::AfterLimit).count() as u32
    }

    fn after(&self, retry: Retry, ended: &Turn) -> Self {
        // What the model had said when a limit cut it off is no answer.
        let answer = ended.messages.answer.clone().filter(|_| retry != Retry::AfterLimit);
        Self {
            retries: [&self.retries[..], &[retry]].concat(),
            earlier_answer: answer.or(self.earlier_answer.clone()),
            held_at: None,
            ..self.clone()
        }
    }

    /// How many turns Codex has had at the task, this one included.
    pub fn tries(&self) -> usize {
        1 + self.retries.iter().filter(|retry| **retry == Retry::AfterCheck).count()
    }

    pub fn after_check(&self, failed: FailedCheck) -> Self {
        Self {
            retries: [&self.retries[..], &[Retry::AfterCheck]].concat(),
            earlier_answer: None,
            failed_check: Some(failed.into()),
            held_at: None,
            held_for: self.held_for,
        }
    }

    #[cfg(test)]
    pub fn following(&self) -> Self {
        Self { retries: [&self.retries[..], &[Retry::ForVerdict]].concat(), ..Self::default() }
    }

    /// Gives a turn that has failed the answer that the job had before it.
    pub fn fall_back(&self, turn: &mut Turn) {
        if let (Some(End::Failed(failure)), Some(earlier)) = (&turn.end, &self.earlier_answer) {
            turn.warnings.push(format!("Asking once more failed: {}", failure.message));
            turn.messages.answer = Some(earlier.clone());
            turn.end = Some(End::Completed);
        }
    }
}

impl Retry {
    fn due(kind: JobKind, turn: &Turn) -> Option<Self> {
        if !turn.kind.is_sealed() || turn.halt.is_some() {
            return None;
        }
        let has_done_nothing = turn.tokens.usage.is_none() && !turn.commands.any_started;
        match turn.end.as_ref()? {
            // Nothing has run yet, so nothing runs twice.
            End::Failed(failure) if failure.is_bad_request() && has_done_nothing => {
                Some(Self::WithoutSchema)
            }
            End::Completed if kind == JobKind::Review => {
                let has_verdict = review::has_verdict(turn.messages.answer.as_deref()?);
                (!has_verdict).then_some(Self::ForVerdict)
            }
            _ => None,
        }
    }
}
