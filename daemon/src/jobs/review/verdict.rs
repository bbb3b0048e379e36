//! From the answers of a review's parts to its verdict.

use std::path::Path;

use codexd_proto::replies::{
    Confidence, CoverageStatus, OmitReason, ReviewReport, ReviewStatus, Severity, Verdict,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Material;
use crate::environment::Environment;
use crate::git::Repository;
use crate::jobs::answer::{self, Answer};
use crate::jobs::outcome::Outcome;
use crate::json;
use crate::turns::Ending;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Judgement {
    verdict: Verdict,
    confidence: Confidence,
}

const UNKNOWN: Judgement = Judgement { verdict: Verdict::Unknown, confidence: Confidence::Low };

/// `verdict_schema` in words.
pub const VERDICT_FORM: &str =
    r#""verdict": "pass|concerns|fail|unknown", "confidence": "low|medium|high", "#;

/// The members that the model is asked for.
pub fn verdict_schema() -> Value {
    json!({
        "verdict": {"type": "string", "enum": ["pass", "concerns", "fail", "unknown"]},
        "confidence": {"type": "string", "enum": ["low", "medium", "high"]},
    })
}

/// Merges the outcomes of the further parts into that of the first.
pub async fn conclude(
    mut material: Material,
    mut whole: Outcome,
    others: Vec<Outcome>,
    environment: &Environment,
) -> Outcome {
    let parts: Vec<_> =
        [whole.clone()].into_iter().chain(others).take(material.parts.len()).collect();
    for usage in parts.iter().skip(1).filter_map(|part| part.meta.usage) {
        whole.meta.usage = Some(whole.meta.usage.unwrap_or_default().plus(usage));
    }
    whole.text = parts
        .iter()
        .map(|part| part.text.as_str())
        .collect::<Vec<_>>()
        .join("\n")
        .trim()
        .to_owned();
    whole.meta.context_summary = Some(material.summary);
    whole.meta.revisions = Some(material.revisions.clone().into());
    whole.meta.redacted_paths = material.redacted_paths.clone();
    let cancelled = parts.iter().find(|part| part.ending == Ending::Cancelled);
    if let Some(part) = cancelled.filter(|_| whole.ending != Ending::Cancelled) {
        whole.ending = part.ending;
        whole.answer = part.answer.clone();
    }
    if cancelled.is_some() || whole.answer.is_err() && parts.iter().all(|part| part.answer.is_err())
    {
        return whole;
    }

    let mut merged = Answer::default();
    let mut judgements = Vec::new();
    let mut summaries = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        if let Err(error) = &part.answer {
            material.omit(index, OmitReason::PartFailed);
            whole
                .meta
                .compat_warnings
                .push(format!("Part {} was not reviewed: {error}", index + 1));
            continue;
        }
        let (answer, judgement) = read(&part.text);
        if judgement.is_none() {
            whole.meta.warn("The model did not give its verdict in the form asked for.".to_owned());
        }
        let label = if parts.len() > 1 { format!("Part {}: ", index + 1) } else { String::new() };
        summaries.push(label + &answer.summary);
        merged.add_lists(answer);
        judgements.push(judgement);
    }
    let coverage = material.coverage();
    merged.summary = match (parts.is_empty(), coverage.status) {
        (true, CoverageStatus::Complete) => "There are no changes to review.".to_owned(),
        (true, CoverageStatus::Partial) => "None of the changes could be reviewed.".to_owned(),
        (false, _) => summaries.join("\n\n"),
    };
    merged.findings.sort_by_key(|finding| finding.severity);
    verify(&mut merged, &material, environment).await;

    let each = || judgements.iter().map(|judgement| judgement.unwrap_or(UNKNOWN));
    let is_serious = merged.findings.first().is_some_and(|worst| worst.severity <= Severity::High);
    let floor = match coverage.status {
        _ if is_serious => Verdict::Concerns,
        CoverageStatus::Partial => Verdict::Unknown,
        CoverageStatus::Complete => Verdict::Pass,
    };
    let judgement = Judgement {
        verdict: each().map(|part| part.verdict).max().unwrap_or(UNKNOWN.verdict).max(floor),
        confidence: each().map(|part| part.confidence).min().unwrap_or(UNKNOWN.confidence),
    };
    let review_status = if parts.is_empty() {
        ReviewStatus::NotRun
    } else if judgements.iter().all(Option::is_some) {
        ReviewStatus::Completed
    } else {
        ReviewStatus::Unstructured
    };
    whole.ending = Ending::Answered;
    whole.answer = Ok(merged);
    let Judgement { verdict, confidence } = judgement;
    whole.review = Some(ReviewReport { verdict, confidence, review_status, coverage });
    whole
}

pub fn has_verdict(text: &str) -> bool {
    read(text).1.is_some()
}

/// Reads a part's answer. The judgement is `None` if the text lacks the JSON that was asked for. Of
/// several judgements the worst counts, since the others may be drafts or quotations from the diff.
fn read(text: &str) -> (Answer, Option<Judgement>) {
    let structured = json::objects_in(text).filter_map(|(place, mut members)| {
        let mut word = |name| Some(members.remove(name)?.as_str()?.to_lowercase());
        let judgement = json!({"verdict": word("verdict"), "confidence": word("confidence")});
        let judgement = Judgement::deserialize(judgement).ok()?;
        Some((Answer::found(text, place, members)?, judgement))
    });
    let structured: Vec<_> = structured.collect();
    // A verdict that is malformed or cut off may be the real one.
    let begun = text.split("\"verdict\"").skip(1).filter(|rest| rest.trim_start().starts_with(':'));
    let is_all_read = begun.count() <= structured.len();
    match structured.into_iter().max_by_key(|(_, judgement)| judgement.verdict) {
        Some((answer, judgement)) if is_all_read || judgement.verdict == Verdict::Fail => {
            (answer, Some(judgement))
        }
        _ => (Answer::plain(text), None),
    }
}

/// Checks each finding's file and lines against the version that was reviewed.
async fn verify(answer: &mut Answer, material: &Material, environment: &Environment) {
    let Some(commit) = material.revisions.head.as_ref().filter(|_| !answer.findings.is_empty())
    else {
        return answer.verify(&material.repository);
    };
    let repository = Repository::open(environment, &material.repository).await;
    for finding in &mut answer.findings {
        let file = finding.file.as_deref().map(Path::new);
        let file =
            file.and_then(|file| file.strip_prefix(&material.repository).unwrap_or(file).to_str());
        let content = match (&repository, file) {
            (Ok(repository), Some(file)) => repository.file(commit, file).await,
            _ => None,
        };
        finding.location_verified =
            content.is_some_and(|content| answer::has_lines_of(finding, content.as_slice()));
    }
}
