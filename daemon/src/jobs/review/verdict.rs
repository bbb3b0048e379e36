//! From the answers of a review's parts to its result.

use std::path::Path;

use codexd_proto::replies::{Confidence, CoverageStatus, OmitReason, Verdict};

use super::Material;
use super::reading::{Opinion, read};
use super::standing::{Judgement, Standing};
use crate::environment::Environment;
use crate::git::Repository;
use crate::git::revisions::Revisions;
use crate::jobs::answer::{self, Answer};
use crate::jobs::outcome::Outcome;
use crate::turns::Ending;

const NO_OPINION: Opinion =
    Opinion { verdict: Verdict::Unknown, confidence: Confidence::Low, fixed: Vec::new() };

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
    whole.text = Vec::from_iter(parts.iter().map(|part| &*part.text)).join("\n").trim().to_owned();
    let round = material.round.clone().unwrap_or_default();
    whole.meta.context_summary = Some(material.summary);
    whole.meta.revisions = Some(material.revisions.clone().into());
    whole.meta.round = Some(round.number.max(1));
    whole.meta.redacted_paths = material.redacted_paths.clone();
    whole.meta.compat_warnings.extend(material.warnings.clone());
    let cancelled = parts.iter().find(|part| part.ending == Ending::Cancelled);
    if let Some(part) = cancelled.filter(|_| whole.ending != Ending::Cancelled) {
        whole.ending = part.ending;
        whole.answer = part.answer.clone();
    }
    if cancelled.is_some() || whole.answer.is_err() && parts.iter().all(|part| part.answer.is_err())
    {
        return whole;
    }

    let (mut standing, mut answer) = match &parts[..] {
        [] => unchanged(&material, round.before),
        parts => merge(&mut material, &round.before, parts, &mut whole),
    };
    answer.findings = std::mem::take(&mut standing.ledger.open);
    verify(&mut answer, &material, environment).await;
    standing.ledger.open = answer.findings.clone();
    whole.ending = Ending::Answered;
    whole.answer = Ok(answer);
    let coverage = material.coverage();
    coverage
        .omitted
        .iter()
        .filter_map(|it| way_on(it.reason))
        .for_each(|way| whole.meta.warn(way.to_owned()));
    whole.review = Some(standing.report(coverage, round.fail_on));
    whole.standing = Some(standing.into());
    whole
}

/// What a caller can do about a file that keeps the review from passing.
fn way_on(reason: OmitReason) -> Option<&'static str> {
    use OmitReason::*;
    match reason {
        TooManyParts => Some(
            "The change is too large for one review. Name the rest in paths, or raise \
             `max_review_parts` in codexd's config.toml and run `codexctl restart`.",
        ),
        Filtered => Some(
            "A filtered file is reviewed only as git stores it: stage it, and use the scope staged.",
        ),
        Binary | SecretFile | Submodule | NestedRepository | Untracked => Some(
            "What is left out keeps the review from passing. Check it yourself, and name the other files in paths.",
        ),
        _ => None,
    }
}

/// For a round that had nothing to send.
fn unchanged(material: &Material, standing: Standing) -> (Standing, Answer) {
    let coverage = material.coverage();
    let place = match &material.revisions {
        Revisions { head: Some(_), .. } => "the commits",
        Revisions { is_staged: true, .. } => "what is staged",
        Revisions { .. } => "the working tree",
    };
    let summary = match (standing.judgement, coverage.status) {
        (Some(_), _) => format!(
            "Nothing to review has changed in {place} since the last round, so no model was asked. For a new look, leave out since.\n\n{}",
            standing.summary
        ),
        (None, CoverageStatus::Partial) => "None of the changes could be reviewed.".to_owned(),
        (None, _) if coverage.omitted.is_empty() => "There are no changes to review.".to_owned(),
        (None, _) => "None of the changes needs a review.".to_owned(),
    };
    (standing, Answer::plain(&summary))
}

fn merge(
    material: &mut Material,
    before: &Standing,
    parts: &[Outcome],
    whole: &mut Outcome,
) -> (Standing, Answer) {
    let mut standing = Standing { ledger: before.ledger.clone(), ..Standing::default() };
    let mut judgement = Judgement::BEST;
    let mut merged = Answer::default();
    let mut summaries = Vec::new();
    let readings = Vec::from_iter(parts.iter().map(|part| read(&part.text)));
    let opinions = parts.iter().zip(&readings).filter(|(part, _)| part.answer.is_ok());
    let fixed =
        Vec::from_iter(opinions.flat_map(|(_, (_, it))| it).flat_map(|it| it.fixed.clone()));
    let explained = before.verdict_without(&fixed);
    for (index, (part, (answer, opinion))) in parts.iter().zip(readings).enumerate() {
        if let Err(error) = &part.answer {
            material.omit(index, OmitReason::PartFailed);
            standing.unsettled.extend(material.parts[index].clone());
            standing.has_failed_part = true;
            whole.meta.warn(format!("Part {} was not reviewed: {error}", index + 1));
            continue;
        }
        if opinion.is_none() {
            judgement.is_structured = false;
            whole.meta.warn("The model did not give its verdict in the form asked for.".to_owned());
        }
        let Opinion { verdict, confidence, .. } = opinion.unwrap_or(NO_OPINION);
        let has_findings = !answer.findings.is_empty() || verdict <= explained;
        if has_findings && verdict != Verdict::Unknown {
            judgement.for_findings = judgement.for_findings.max(verdict);
        } else if verdict != Verdict::Pass {
            judgement.for_other_reasons = judgement.for_other_reasons.max(verdict);
            standing.unsettled.extend(material.parts[index].clone());
        }
        judgement.confidence = judgement.confidence.min(confidence);
        let label = if parts.len() > 1 { format!("Part {}: ", index + 1) } else { String::new() };
        summaries.push(label + &answer.summary);
        merged.add_lists(answer);
    }
    merged.findings.sort_by_key(|finding| finding.severity);
    standing.ledger.record(&fixed, std::mem::take(&mut merged.findings));
    if standing.is_still_held_up(before) {
        judgement.for_findings = judgement.for_findings.max(Verdict::Concerns);
    }
    merged.summary = summaries.join("\n\n");
    (Standing { judgement: Some(judgement), summary: merged.summary.clone(), ..standing }, merged)
}

/// Checks each finding's file and lines against the version that was reviewed.
async fn verify(answer: &mut Answer, material: &Material, environment: &Environment) {
    let Material { repository: top, revisions, .. } = material;
    if answer.findings.is_empty() || revisions.head.is_none() && !revisions.is_staged {
        return answer.verify(top);
    }
    let repository = Repository::open(environment, top).await;
    // The index of a `git commit --all` is not the repository's own, and has what is on disk.
    answer.verify(top);
    for finding in &mut answer.findings {
        let file = finding.file.as_deref().map(Path::new);
        let file = file.and_then(|file| file.strip_prefix(top).unwrap_or(file).to_str());
        let content = match (&repository, file) {
            (Ok(repository), Some(file)) => repository.file(revisions.head.as_ref(), file).await,
            _ => None,
        };
        finding.location_verified = revisions.is_staged && finding.location_verified
            || content.is_some_and(|content| answer::has_lines_of(finding, content.as_slice()));
    }
}
