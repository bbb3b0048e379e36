//! Telling the model's answer from all else that it says in a turn.

use std::sync::Arc;

use codexd_proto::replies::Aside;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::json::{self, members};
use crate::redact;

/// How many of the latest asides are kept.
const ASIDES: usize = 8;
const ASIDE_BYTES: usize = 2000;

/// What the model has said in a turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Messages {
    /// The model's answer, with any parts of it that came first.
    pub answer: Option<Arc<str>>,
    pub asides: Vec<Aside>,
    /// How many responses the model has given. It gives a further one after each call of a tool.
    pub responses: u64,
    standing: Standing,
    /// The number of `responses` before the one with the answer.
    answered_in: u64,
    /// The parts of an answer that is not complete yet.
    answer_parts: String,
}

/// How sure it is that a message is the answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Standing {
    /// The provider marks no phases. If work follows the message, it was a progress note.
    #[default]
    Unmarked,
    /// The model has marked the message as its answer, or as a part of its answer.
    Declared,
    /// The user has spoken since the message, so any new answer replaces it.
    Outdated,
}

impl Messages {
    /// Clears the answer before the job's next turn. The asides are kept.
    pub fn forget_answer(&mut self) {
        self.answer = None;
        self.answer_parts.clear();
    }

    /// Takes in a whole message of the model.
    pub fn said(&mut self, item: &Value) {
        let text = item["text"].as_str().unwrap_or_default();
        let phase = item["phase"].as_str();
        if text.trim().is_empty() || phase == Some("commentary") {
            return;
        }
        if item["delivery"] == "async" {
            return self.set_aside(text, members(&item["questions"]).next().is_some());
        }
        let mut before = self.answer_parts.clone();
        let earlier = self.answer.clone().filter(|_| self.standing != Standing::Outdated);
        if let Some(earlier) = earlier.filter(|_| before.is_empty()) {
            let is_declared = self.standing == Standing::Declared;
            // `codex exec` does not say which messages are asides, and calls them answers too.
            let is_sure = is_declared && item["type"] == "agentMessage";
            match (is_json(&earlier), is_json(text)) {
                // Both are read, so that a second verdict can't hide the first.
                (true, true) => before = format!("{earlier}\n\n"),
                (true, false) => return,
                (false, false) if is_sure && self.responses == self.answered_in => {
                    if phase.is_some() {
                        self.set_aside(text, false);
                    }
                    return;
                }
                (false, _) if is_declared => self.set_aside(&earlier, false),
                (false, _) => {}
            }
        } else if text.starts_with('{') && is_json(text) {
            // An answer that follows a schema has to stay JSON.
            before.clear();
        }
        self.answer = Some((before + text).into());
        self.answered_in = self.responses;
        if phase == Some("partial_answer") {
            self.answer_parts.extend([text, "\n\n"]);
        } else {
            self.answer_parts.clear();
        }
        self.standing = phase.map_or(Standing::Unmarked, |_| Standing::Declared);
    }

    /// The model has called a tool.
    pub fn works_on(&mut self) {
        if self.standing == Standing::Unmarked {
            self.answer = None;
        }
    }

    /// Counts a complete response. Any response after the one with the answer shows that the model
    /// called a tool in between.
    pub fn responded(&mut self) {
        self.responses += 1;
        if self.responses > self.answered_in + 1 {
            self.works_on();
        }
    }

    /// Takes back the last message of a `codex exec`, which its history shows to be no answer.
    pub fn retract(&mut self) {
        if let Some(text) = self.answer.take().filter(|_| self.standing == Standing::Declared) {
            self.set_aside(&text, false);
        }
    }

    /// Restores an answer that was taken for an aside, because another message trailed it.
    pub fn reinstate(&mut self, answer: String) {
        if self.answer.as_ref().is_some_and(|last| !last.contains(&answer) && !is_json(last)) {
            self.asides.pop_if(|aside| redact::text(&answer).starts_with(&aside.text));
            self.answer = Some(answer.into());
        }
    }

    pub fn was_spoken_to(&mut self) {
        self.standing = Standing::Outdated;
    }

    fn set_aside(&mut self, text: &str, is_question: bool) {
        let text = redact::text(text);
        let text = text[..text.floor_char_boundary(ASIDE_BYTES)].to_owned();
        self.asides.push(Aside { sent_at: Timestamp::now(), text, is_question });
        self.asides.drain(..self.asides.len().saturating_sub(ASIDES));
    }
}

/// Whether the text holds an answer in the form that jobs ask for.
fn is_json(text: &str) -> bool {
    json::objects_in(text).any(|(_, object)| object.contains_key("summary"))
}

/// The answer among the items of a turn in Codex's history.
pub fn answer_among(items: &Value) -> Option<&str> {
    let is_answer = |item: &&Value| {
        item["type"] == "agentMessage"
            && item["phase"] != "commentary"
            && item["delivery"] != "async"
    };
    let texts = members(items).filter(is_answer).filter_map(|item| item["text"].as_str());
    texts.filter(|text| !text.trim().is_empty()).last()
}
