//! A job's result, for a person.

use std::io;
use std::process::ExitCode;

use codexd_proto::replies::{
    Aside, Coverage, CoverageStatus, Finding, JobAnswer, JobResult, Omitted, ReviewReport,
    ReviewStatus, Verdict,
};

use crate::print::{self, name};
use crate::reply::Reply;
use crate::{Failure, Result};

/// A review that has not passed is a failure, so that it can guard a commit.
pub fn show(result: Reply<JobResult>, json: bool) -> Result<ExitCode> {
    if !json {
        describe(&result.body)?;
    }
    if let Some(error) = result.body.error {
        return Err(Failure::Operation(Box::new(Reply { json: result.json, body: error })));
    }
    if json {
        print::json(&result.json)?;
    }
    let is_well = result.body.review.as_ref().is_none_or(has_passed);
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn has_passed(review: &ReviewReport) -> bool {
    let had_nothing_to_review = review.review_status == ReviewStatus::NotRun
        && review.coverage.status == CoverageStatus::Complete;
    review.verdict == Verdict::Pass || had_nothing_to_review
}

pub fn aside(message: &Aside) -> String {
    let verb = if message.is_question { "asks" } else { "says" };
    format!("Codex {verb}: {}", message.text)
}

fn describe(result: &JobResult) -> io::Result<()> {
    for message in &result.messages {
        print::note(&aside(message));
    }
    let mut paragraphs = result.answer.as_ref().map(answer_paragraphs).unwrap_or_default();
    paragraphs.extend(result.partial_output.clone());
    paragraphs.extend(result.review.as_ref().and_then(verdict));
    paragraphs.extend(result.patch.as_ref().and_then(|patch| patch.diffstat.clone()));
    if !paragraphs.is_empty() {
        print::line(&paragraphs.join("\n\n"))?;
    }
    print_notes(result);
    Ok(())
}

fn answer_paragraphs(answer: &JobAnswer) -> Vec<String> {
    let mut paragraphs = vec![answer.summary.clone()];
    paragraphs.extend(answer.findings.iter().map(finding));
    let lists = [
        ("Questions", &answer.questions),
        ("Assumptions", &answer.assumptions),
        ("Next steps", &answer.next_steps),
    ];
    for (title, items) in lists {
        if !items.is_empty() {
            paragraphs.push(format!("{title}:\n- {}", items.join("\n- ")));
        }
    }
    paragraphs
}

/// A review that was not run and left nothing out has no verdict to show.
fn verdict(review: &ReviewReport) -> Option<String> {
    if review.review_status == ReviewStatus::NotRun && review.coverage.omitted.is_empty() {
        return None;
    }
    Some(format!(
        "Verdict: {} (confidence {}){}",
        name(review.verdict),
        name(review.confidence),
        omissions(&review.coverage)
    ))
}

/// Prints the warnings, and what to do with a delegate's patch.
fn print_notes(result: &JobResult) {
    let meta = &result.meta;
    for warning in meta.security_warnings.iter().chain(&meta.compat_warnings) {
        print::note(&format!("Note: {warning}"));
    }
    if let Some(note) = &meta.diff_note {
        print::note(note);
    }
    let Some(patch) = &result.patch else { return };
    if patch.diff.is_some() {
        let job = &meta.job_id;
        print::note(&format!(
            "Read it with `codexctl diff {job}`, and take it with `codexctl apply {job}`."
        ));
    } else if meta.diff_note.is_none() {
        print::note("Codex changed nothing.");
    }
}

pub fn omissions(coverage: &Coverage) -> String {
    let line = |file: &Omitted| {
        format!("\nNot reviewed: {} ({})", file.path, name(file.reason).replace('_', " "))
    };
    coverage.omitted.iter().map(line).collect()
}

fn finding(finding: &Finding) -> String {
    let place = match (&finding.file, finding.line) {
        (Some(file), Some(line)) => format!("{file}:{line}: "),
        (Some(file), None) => format!("{file}: "),
        (None, _) => String::new(),
    };
    let is_misplaced = finding.file.is_some() && !finding.location_verified;
    let doubt = if is_misplaced { " (no such place)" } else { "" };
    let details: String = [&finding.evidence, &finding.risk, &finding.recommendation]
        .into_iter()
        .filter(|text| !text.is_empty())
        .map(|text| format!("\n  {text}"))
        .collect();
    format!("{place}{}: {}{doubt}{details}", name(finding.severity), finding.title)
}
