//! A review's findings across its rounds.

use codexd_proto::replies::{Code, Finding, Resolution, Resolved};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Raise, Result};
use crate::text;

/// A gate's review goes on for as long as its branch lives, so only the latest are remembered.
const MAX_CLOSED: usize = 50;
/// How far a finding may have moved between rounds.
const NEAR_LINES: u64 = 50;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// The worst comes first.
    pub open: Vec<Finding>,
    pub closed: Vec<Closed>,
    /// How many ids have been given out.
    issued: usize,
    /// Findings that a follow-up may raise again, and that then keep their ids.
    reconsidered: Vec<Finding>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Closed {
    pub finding: Finding,
    /// `None` if it has been fixed.
    pub dismissed_because: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Dismissal {
    #[schemars(length(max = 20))]
    id: String,
    #[schemars(length(min = 1, max = 2000))]
    reason: String,
}

impl Ledger {
    /// Returns whether the finding was open.
    pub fn dismiss(&mut self, Dismissal { id, reason }: &Dismissal) -> Result<bool> {
        if self.close(id, Some(reason)) {
            return Ok(true);
        }
        if self.closed.iter().any(|closed| has_id(&closed.finding, id)) {
            return Ok(false);
        }
        let open = Vec::from_iter(self.open.iter().filter_map(|finding| finding.id.as_ref()));
        let open = if open.is_empty() { "none".to_owned() } else { text::some_of(&open) };
        let message =
            format!("dismiss names a finding that the review does not have. Open: {open}.");
        Err(Code::InvalidArguments.error(message).detail("field", "dismiss"))
    }

    /// Takes in a round's answers. A finding that is raised again stays open whatever else is said
    /// of it, unless it has been dismissed.
    pub fn record(&mut self, fixed: &[String], raised: Vec<Finding>) {
        for id in fixed {
            self.close(id, None);
        }
        let mut earlier = std::mem::take(&mut self.open);
        for finding in raised {
            let is_it = |other: &Finding| repeats(&finding, other);
            let was_closed = self.closed.iter().position(|closed| is_it(&closed.finding));
            let known = match was_closed {
                _ if let Some(at) = earlier.iter().position(is_it) => Some(earlier.remove(at)),
                Some(at) if self.closed[at].dismissed_because.is_some() => continue,
                Some(at) => Some(self.closed.remove(at).finding),
                None => {
                    self.reconsidered.iter().position(is_it).map(|at| self.reconsidered.remove(at))
                }
            };
            let id = known.and_then(|known| known.id).unwrap_or_else(|| {
                self.issued += 1;
                format!("F{}", self.issued)
            });
            self.open.push(Finding { id: Some(id), ..finding });
        }
        self.open.extend(earlier);
        self.open.sort_by_key(|finding| finding.severity);
        self.reconsidered.clear();
        while self.closed.len() > MAX_CLOSED {
            let oldest_fixed = self.closed.iter().position(|it| it.dismissed_because.is_none());
            self.closed.remove(oldest_fixed.unwrap_or(0));
        }
    }

    /// This ledger, for a follow-up that does the round again which has led to `after`.
    pub fn reconsidering(self, after: Self) -> Self {
        Self { issued: after.issued, reconsidered: after.open, ..self }
    }

    pub fn resolved(&self) -> Vec<Resolved> {
        let resolved = |Closed { finding, dismissed_because }: &Closed| Resolved {
            id: finding.id.clone().unwrap_or_default(),
            title: finding.title.clone(),
            state: dismissed_because.as_ref().map_or(Resolution::Fixed, |_| Resolution::Dismissed),
        };
        self.closed.iter().map(resolved).collect()
    }

    fn close(&mut self, id: &str, reason: Option<&String>) -> bool {
        let at = self.open.iter().position(|finding| has_id(finding, id));
        let closed = at
            .map(|at| Closed { finding: self.open.remove(at), dismissed_because: reason.cloned() });
        self.closed.extend(closed);
        at.is_some()
    }
}

fn has_id(finding: &Finding, id: &str) -> bool {
    finding.id.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(id.trim()))
}

/// Whether a finding only says again what an older one has said. In doubt it is a new one, since two
/// faults may have one title.
fn repeats(finding: &Finding, older: &Finding) -> bool {
    let is_near =
        finding.line.zip(older.line).is_none_or(|(one, other)| one.abs_diff(other) <= NEAR_LINES);
    finding.file == older.file
        && finding.severity == older.severity
        && finding.title.trim().eq_ignore_ascii_case(older.title.trim())
        && (is_near || !older.evidence.is_empty() && finding.evidence == older.evidence)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn ids(findings: impl IntoIterator<Item = Finding>) -> Vec<String> {
        findings.into_iter().map(|finding| finding.id.unwrap()).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_finding_closes_only_when_it_is_named_and_no_id_is_used_twice(
            rounds in vec((vec("F[1-6]", 0..3), vec("[a-d]", 0..4), vec("F[1-6]", 0..2)), 1..6),
        ) {
            let mut ledger = Ledger::default();
            let mut dismissed = Vec::new();
            for (fixed, titles, to_dismiss) in rounds {
                for id in to_dismiss {
                    if ledger.dismiss(&Dismissal { id: id.clone(), reason: "r".into() }).unwrap_or(false) {
                        dismissed.push(id);
                    }
                }
                let before = ids(ledger.open.clone());
                let finding = |title| serde_json::from_value(json!({"severity": "low", "title": title})).unwrap();
                ledger.record(&fixed, titles.iter().map(finding).collect());
                let open = ids(ledger.open.clone());
                prop_assert!(before.iter().all(|id| open.contains(id) || fixed.contains(id)));
                prop_assert!(dismissed.iter().all(|id| !open.contains(id)));
                let all = [open, ids(ledger.closed.iter().map(|it| it.finding.clone()))].concat();
                prop_assert_eq!((HashSet::<_>::from_iter(&all).len(), all.len()), (ledger.issued, ledger.issued));
            }
        }
    }
}
