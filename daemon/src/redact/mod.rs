//! Takes secrets out of text and JSON before they are stored or logged.

mod files;
mod forms;
mod gitleaks;
mod pieces;
mod shapes;
mod variables;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

pub use self::files::{Masker, is_secret_file};
pub use self::pieces::take_settled;
use self::shapes::{NAME, find};
pub use self::variables::secret_variables;

pub const MARK: &str = "[REDACTED]";

pub fn text(text: &str) -> Cow<'_, str> {
    mask(text, find(text).filter_map(|(_, secret)| secret).collect())
}

fn mask(text: &str, mut secrets: Vec<Range<usize>>) -> Cow<'_, str> {
    secrets.retain(|secret| !secret.is_empty());
    if secrets.is_empty() {
        return text.into();
    }
    secrets.sort_by_key(|secret| secret.start);
    let mut clean = String::new();
    let mut done = 0;
    for secret in secrets {
        clean.push_str(&text[done..secret.start.max(done)]);
        if !clean.ends_with(MARK) {
            clean.push_str(MARK);
        }
        done = done.max(secret.end);
    }
    (clean + &text[done..]).into()
}

/// Redacts by key and by shape, and returns whether anything was redacted.
pub fn json(value: &mut Value) -> bool {
    match value {
        Value::String(string) => match text(string) {
            Cow::Owned(clean) => std::mem::replace(string, clean) != *string,
            Cow::Borrowed(_) => false,
        },
        Value::Array(items) => items.iter_mut().fold(false, |any, item| json(item) | any),
        Value::Object(members) => members.iter_mut().fold(false, |any, (key, member)| {
            any | if holds_secret(key, member) {
                std::mem::replace(member, MARK.into()) != MARK
            } else {
                json(member)
            }
        }),
        _ => false,
    }
}

fn holds_secret(key: &str, value: &Value) -> bool {
    static SECRET: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!("(?i-u){NAME}$|token|password|secret")).expect("valid")
    });
    static COUNTER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("(?i-u)tokens|token_?(budget|count|limit|usage)").expect("valid")
    });
    !value.is_null() && SECRET.is_match(key) && !(COUNTER.is_match(key) && only_counts(value))
}

fn only_counts(value: &Value) -> bool {
    let members = value.as_object().map(|members| {
        members.iter().all(|(key, member)| only_counts(member) && !holds_secret(key, member))
    });
    members.unwrap_or(value.is_number() || value.is_null())
}

#[cfg(test)]
mod tests;
