//! Counting the tokens of a turn.

use codexd_proto::replies::Usage;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tokens {
    /// The tokens of the turn and its sub-agents. `codex exec` reports the whole thread's instead.
    pub usage: Option<Usage>,
    /// The thread's total at the last count, to tell a repeated count from a new one.
    pub thread_total: u64,
    pub tally: Tally,
}

/// The turns and tokens that one turn record has counted in all. The thread's meter adds them up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub turns: u64,
    pub tokens: u64,
}

impl Tokens {
    /// Takes in a thread's `tokenUsage`. Returns whether it counts a new response.
    pub fn count(&mut self, report: &Value) -> bool {
        let is_new = self.thread_total != total(report);
        if is_new {
            self.thread_total = total(report);
            self.add_last_response(report);
        }
        is_new
    }

    pub fn add_last_response(&mut self, report: &Value) {
        let count = |name| report["last"][name].as_u64().unwrap_or(0);
        let used =
            Usage::new(count("inputTokens"), count("cachedInputTokens"), count("outputTokens"));
        self.usage = Some(self.usage.unwrap_or_default().plus(used));
        self.tally.tokens = self.tally.tokens.saturating_add(used.total_tokens);
    }
}

/// The total in a thread's `tokenUsage`.
pub fn total(report: &Value) -> u64 {
    report["total"]["totalTokens"].as_u64().unwrap_or(0)
}

/// Reads the counts that `codex exec` prints, and that a history file holds.
pub fn of_exec(counts: &Value) -> Usage {
    let count = |name| counts[name].as_u64().unwrap_or(0);
    Usage::new(count("input_tokens"), count("cached_input_tokens"), count("output_tokens"))
}
