//! Reports that the daemon has not stored yet.
//!
//! They stay in memory, so that a full disk loses none and no unredacted output is written there.

use std::collections::{BTreeMap, VecDeque};

use codexd_proto::keeper::{Memo, Report, report};
use prost::Message;

/// Past this many bytes the keeper stops reading, and Codex waits.
const CAPACITY: usize = 16 << 20;

#[derive(Default)]
pub struct Spool {
    reports: VecDeque<Report>,
    memos: BTreeMap<String, Memo>,
    last: u64,
    bytes: usize,
}

impl Spool {
    pub fn has_room(&self) -> bool {
        self.bytes < CAPACITY
    }

    pub fn push(&mut self, report: report::Report) {
        self.last += 1;
        let report = Report { number: self.last, report: Some(report) };
        self.bytes += report.encoded_len();
        self.reports.push_back(report);
    }

    /// The first report with a higher number.
    pub fn after(&self, number: u64) -> Option<&Report> {
        self.reports.get(self.reports.partition_point(|report| report.number <= number))
    }

    pub fn keep(&mut self, memo: Memo) {
        self.memos.remove(&memo.key);
        self.memos.extend((!memo.data.is_empty()).then(|| (memo.key.clone(), memo)));
    }

    pub fn memos(&self) -> Vec<report::Report> {
        self.memos.values().cloned().map(report::Report::Memo).collect()
    }

    pub fn forget(&mut self, stored: u64) {
        while let Some(report) = self.reports.pop_front_if(|report| report.number <= stored) {
            self.bytes -= report.encoded_len();
        }
    }
}
