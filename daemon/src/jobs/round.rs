//! A job's turns. Most jobs have one, and a further one needs a reason.

use std::sync::Arc;

use codexd_proto::replies::JobKind;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::answer::Answer;
use super::review;
use crate::turns::{End, Turn};

/// Which turn of its job a turn is, and what the job remembers of those before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Round {
    /// The reason for each turn after the first, up to this one.
    retries: Vec<Retry>,
    /// The answer of the turn before, which stands if this turn fails.
    earlier_answer: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Retry {
    /// The provider has refused a request that had an output schema.
    WithoutSchema,
    /// The answer to a review was not in its form.
    ForVerdict,
}

impl Round {
    /// How many turns came before this one.
    pub fn number(&self) -> usize {
        self.retries.len()
    }

    /// The prompt of a further turn. `None` for the first, which has the caller's.
    pub fn prompt(&self) -> Option<&'static str> {
        Some(match self.retries.last()? {
            Retry::WithoutSchema => "Go on with the request above.",
            Retry::ForVerdict => {
                "That was not the JSON object that was asked for. Give the same review again, as \
                 that object and nothing else."
            }
        })
    }

    /// The form that the model is asked to answer in. `None` once the provider has refused one.
    pub fn answer_schema(&self, kind: JobKind) -> Option<Value> {
        let more = if kind == JobKind::Review { review::verdict_schema() } else { Value::Null };
        (!self.retries.contains(&Retry::WithoutSchema)).then(|| Answer::schema(&more))
    }

    /// The round that must follow this one, if any. Each reason is tried once.
    pub fn next(&self, kind: JobKind, ended: &Turn) -> Option<Self> {
        let retry = Retry::due(kind, ended).filter(|retry| !self.retries.contains(retry))?;
        Some(Self {
            retries: [&self.retries[..], &[retry]].concat(),
            earlier_answer: ended.messages.answer.clone().or(self.earlier_answer.clone()),
        })
    }

    #[cfg(test)]
    pub fn following(&self) -> Self {
        Self { retries: [&self.retries[..], &[Retry::ForVerdict]].concat(), earlier_answer: None }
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
