//! The form of a review's answer, and reading one.

use codexd_proto::replies::{Confidence, Verdict};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::jobs::answer::Answer;
use crate::json::{self, members};

/// `verdict_schema` in words.
pub const VERDICT_FORM: &str = concat!(
    r#""verdict": "pass|concerns|fail|unknown", "confidence": "low|medium|high", "#,
    r#""fixed": [ids of earlier findings, if any], "#
);

/// What a review's answer has beside the members of every answer.
#[derive(Deserialize)]
pub struct Opinion {
    pub verdict: Verdict,
    pub confidence: Confidence,
    /// The ids of the open findings that the model calls fixed.
    pub fixed: Vec<String>,
}

/// The members that the model is asked for.
pub fn verdict_schema() -> Value {
    json!({
        "verdict": {"type": "string", "enum": ["pass", "concerns", "fail", "unknown"]},
        "confidence": {"type": "string", "enum": ["low", "medium", "high"]},
        "fixed": {"type": "array", "items": {"type": "string"}},
    })
}

pub fn has_verdict(text: &str) -> bool {
    read(text).1.is_some()
}

/// Reads a part's answer. The opinion is `None` if the text lacks the JSON that was asked for. Of
/// several opinions the worst counts, since the others may be drafts or quotations from the diff.
pub fn read(text: &str) -> (Answer, Option<Opinion>) {
    let structured = json::objects_in(text).filter_map(|(place, mut object)| {
        let fixed = object.remove("fixed").unwrap_or_default();
        let fixed =
            Vec::from_iter(members(&fixed).filter_map(|it| it.as_str().or(it["id"].as_str())));
        let mut word = |name| Some(object.remove(name)?.as_str()?.to_lowercase());
        let opinion =
            json!({"verdict": word("verdict"), "confidence": word("confidence"), "fixed": fixed});
        let opinion = Opinion::deserialize(opinion).ok()?;
        Some((Answer::found(text, place, object)?, opinion))
    });
    let structured: Vec<_> = structured.collect();
    // A verdict that is malformed or cut off may be the real one.
    let begun = text.split("\"verdict\"").skip(1).filter(|rest| rest.trim_start().starts_with(':'));
    let is_all_read = begun.count() <= structured.len();
    match structured.into_iter().max_by_key(|(_, opinion)| opinion.verdict) {
        Some((answer, opinion)) if is_all_read || opinion.verdict == Verdict::Fail => {
            (answer, Some(opinion))
        }
        _ => (Answer::plain(text), None),
    }
}
