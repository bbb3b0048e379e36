//! Tokens used, and the account's rate limits.

use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub input_tokens: u64,
    pub cached_input_tokens: u64,
    pub output_tokens: u64,
    pub total_tokens: u64,
}

impl Usage {
    pub fn new(input_tokens: u64, cached_input_tokens: u64, output_tokens: u64) -> Self {
        let total_tokens = input_tokens.saturating_add(output_tokens);
        Self { input_tokens, cached_input_tokens, output_tokens, total_tokens }
    }

    pub fn plus(self, more: Self) -> Self {
        self.combine(more, u64::saturating_add)
    }

    pub fn since(self, earlier: Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self::new(
            operation(self.input_tokens, other.input_tokens),
            operation(self.cached_input_tokens, other.cached_input_tokens),
            operation(self.output_tokens, other.output_tokens),
        )
    }
}

/// The account's rate limits, as Codex last reported them.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct RateLimit {
    pub status: RateLimitStatus,
    pub plan_type: Option<String>,
    #[schemars(with = "Option<String>")]
    pub as_of: Option<Timestamp>,
    pub is_stale: bool,
    pub limiting_window: Option<WindowName>,
    pub primary: Option<RateWindow>,
    pub secondary: Option<RateWindow>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RateLimitStatus {
    Available,
    Limited,
    Exhausted,
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WindowName {
    Primary,
    Secondary,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RateWindow {
    pub used_percent: f64,
    pub remaining_percent: f64,
    pub window_minutes: Option<i64>,
    #[schemars(with = "Option<String>")]
    pub resets_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UsageReport {
    pub rate_limit: RateLimit,
    /// The latest day comes first.
    pub rows: Vec<UsageRow>,
}

/// The tokens of one kind of work, in one project, on one day.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UsageRow {
    /// As in 2027-01-31.
    pub day: String,
    pub project: PathBuf,
    /// A kind of job, `exec`, or `thread` for a live thread's turns that were no jobs.
    pub kind: String,
    pub count: u64,
    pub total_tokens: u64,
}
