//! The event log of a piece of work.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct LogEvent {
    pub cursor: u64,
    #[schemars(with = "String")]
    pub timestamp: Timestamp,
    pub kind: String,
    pub payload: Box<RawValue>,
    /// Whether long text in the payload was cut.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub redacted: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EventPage {
    pub events: Vec<LogEvent>,
    pub next_cursor: u64,
    pub missed_events: u64,
    pub remaining_events: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WorkEvents {
    /// Whether the work has ended, so that no events follow those that are stored.
    pub is_over: bool,
    pub page: EventPage,
    /// With the last page of a job that has ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub denials: Vec<Denial>,
}

/// A command that the sandbox or a rule has kept from doing its work.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Denial {
    pub command: String,
    pub cause: String,
}

/// A question or a notice that the model has sent during its turn, without waiting for a reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Aside {
    #[schemars(with = "String")]
    pub sent_at: Timestamp,
    pub text: String,
    pub is_question: bool,
}
