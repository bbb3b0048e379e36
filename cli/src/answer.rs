//! A job's result, for a person.

use std::io;
use std::process::ExitCode;

use anstream::adapter::strip_str;
use codexd_proto::ids::Oid;
use codexd_proto::replies::{
    Aside, CheckReport, CheckStatus, Coverage, Finding, JobAnswer, JobMeta, JobResult, JobStatus,
    OmitReason, Omitted, Resolved, ReviewReport, ReviewStatus, ReviewedRange,
};

use crate::failure::{Failure, Result};
use crate::print::{self, name};
use crate::reply::Reply;

/// How many of the files that need no review are named.
const HARMLESS_LINES: usize = 10;

/// A review or a check that has not passed is a failure, so that it can guard a commit.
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
    let is_well = result.body.review.as_ref().is_none_or(ReviewReport::has_passed)
        && result.body.check.as_ref().is_none_or(|check| check.status == CheckStatus::Passed);
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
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
    paragraphs.extend(result.review.as_ref().and_then(|review| verdict(review, &result.meta)));
    paragraphs.extend(result.patch.as_ref().and_then(|patch| patch.diffstat.clone()));
    paragraphs.extend(result.check.as_ref().map(check));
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
fn verdict(review: &ReviewReport, meta: &JobMeta) -> Option<String> {
    let mut text = match review.review_status {
        ReviewStatus::NotRun if review.has_passed() => String::new(),
        _ => format!("Verdict: {} (confidence {})", name(review.verdict), name(review.confidence)),
    };
    text.extend(meta.round.filter(|round| *round > 1).map(|round| format!(", round {round}")));
    text.extend(meta.revisions.as_ref().map(starting_point));
    for Resolved { id, title, state } in &review.resolved {
        text += &format!("\n{id} is {}: {title}", name(state));
    }
    text += &omissions(&review.coverage);
    Some(text.trim_start().to_owned()).filter(|text| !text.is_empty())
}

/// A line on where a branch has left its base. Empty for any other scope.
pub fn starting_point(range: &ReviewedRange) -> String {
    let line = |(name, commit): (_, &Oid)| format!("\nFrom: {name} at {:.12}", commit.0);
    range.base_name.as_ref().zip(range.base.as_ref()).map(line).unwrap_or_default()
}

fn check(report: &CheckReport) -> String {
    let words = |status: CheckStatus| match status {
        CheckStatus::Passed => "passed",
        CheckStatus::Failed => "failed",
        CheckStatus::Timeout => "timed out",
        CheckStatus::NotRun => "not run to its end",
    };
    let rounds = |count: usize| format!("{count} round{}", if count == 1 { "" } else { "s" });
    let has_passed = report.status == CheckStatus::Passed;
    let status =
        report.exit_code.filter(|_| !has_passed).map(|code| format!(", exit status {code}"));
    let mut lines = vec![format!(
        "Check {} ({}{}): {}",
        words(report.status),
        rounds(report.rounds),
        status.unwrap_or_default(),
        report.command
    )];
    if !has_passed {
        lines.extend(report.output.lines().map(|line| format!("  {}", strip_str(line))));
    }
    lines.extend(report.passed_before.map(|passed| {
        if passed { "It passes without the patch." } else { "It also failed before the patch." }
            .to_owned()
    }));
    if !report.changed_tests.is_empty() {
        lines.push(format!("The patch changes tests: {}", report.changed_tests.join(", ")));
    }
    for it in &report.attempts {
        let outcome = match it.job_status {
            JobStatus::Done => format!("check {}", words(it.status)),
            other => name(other),
        };
        let chosen = if it.chosen { " (this result)" } else { "" };
        lines.push(format!("Attempt {}: {outcome}, {}{chosen}", it.attempt, rounds(it.rounds)));
    }
    lines.join("\n")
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
        let next = match &result.check {
            Some(check) if check.status != CheckStatus::Passed => {
                format!("or ask for more with `codexctl reply {job} TEXT`")
            }
            _ => format!("and take it with `codexctl apply {job}`"),
        };
        print::note(&format!("Read it with `codexctl diff {job}`, {next}."));
    } else if meta.diff_note.is_none() {
        print::note("Codex changed nothing.");
    }
}

pub fn omissions(coverage: &Coverage) -> String {
    let line = |file: &Omitted| {
        let is_notebook = file.reason == OmitReason::Generated && file.path.ends_with(".ipynb");
        let what = if is_notebook { "the outputs of " } else { "" };
        format!("\nNot reviewed: {what}{} ({})", file.path, name(file.reason).replace('_', " "))
    };
    let (harmless, missed): (Vec<_>, Vec<_>) =
        coverage.omitted.iter().partition(|file| file.reason.is_harmless());
    let mut lines: String =
        missed.into_iter().chain(harmless.iter().copied().take(HARMLESS_LINES)).map(line).collect();
    if harmless.len() > HARMLESS_LINES {
        lines += &format!(
            "\nAnd {} more that need no review. --json lists them.",
            harmless.len() - HARMLESS_LINES
        );
    }
    lines
}

pub fn finding(finding: &Finding) -> String {
    let place = match (&finding.file, finding.line) {
        (Some(file), Some(line)) => format!("{file}:{line}: "),
        (Some(file), None) => format!("{file}: "),
        (None, _) => String::new(),
    };
    let is_misplaced = finding.file.is_some() && !finding.location_verified;
    let doubt = if is_misplaced { " (no such place)" } else { "" };
    let details: String = [
        ("Evidence", &finding.evidence),
        ("Risk", &finding.risk),
        ("Fix", &finding.recommendation),
    ]
    .into_iter()
    .filter(|(_, text)| !text.is_empty())
    .map(|(label, text)| format!("\n  {label}: {}", text.replace('\n', "\n    ")))
    .collect();
    let id = finding.id.as_ref().map(|id| format!(" [{id}]")).unwrap_or_default();
    format!("{place}{}: {}{doubt}{id}{details}", name(finding.severity), finding.title)
}
