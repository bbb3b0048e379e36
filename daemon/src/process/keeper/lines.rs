//! Cuts a stream of bytes at line ends, so that a report never holds half a line.

use std::mem;

use bstr::ByteSlice;
use codexd_proto::keeper::{Oversized, report::Report};

/// Enough of an oversized line to see what it answers.
const HEAD_BYTES: usize = 512;

pub struct Lines {
    limit: usize,
    /// The unfinished line, or only its head if it is over the limit.
    line: Vec<u8>,
    length: usize,
}

impl Lines {
    pub fn new(limit: usize) -> Self {
        Self { limit, line: Vec::new(), length: 0 }
    }

    pub fn feed(&mut self, chunk: &[u8]) -> Vec<Report> {
        let mut reports = Vec::new();
        let mut whole = Vec::new();
        for piece in chunk.lines_with_terminator() {
            self.length += piece.len();
            self.line.extend_from_slice(piece);
            let oversized = self.length > self.limit;
            if oversized {
                self.line.truncate(HEAD_BYTES);
                self.line.shrink_to_fit();
            }
            if !piece.ends_with(b"\n") {
                break;
            }
            let length = mem::take(&mut self.length);
            let mut line = mem::take(&mut self.line);
            if oversized {
                reports.extend(lines(mem::take(&mut whole)));
                reports.push(Report::Oversized(Oversized {
                    length: length as u64,
                    head: line.into(),
                }));
            } else if whole.is_empty() {
                whole = line;
            } else {
                whole.append(&mut line);
            }
        }
        reports.extend(lines(whole));
        reports
    }

    /// Ends a last line that has no line end of its own.
    pub fn finish(&mut self) -> Vec<Report> {
        if self.length == 0 { Vec::new() } else { self.feed(b"\n") }
    }
}

fn lines(bytes: Vec<u8>) -> Option<Report> {
    (!bytes.is_empty()).then(|| Report::Lines(bytes.into()))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_line_arrives_whole_or_is_reported(
            sent in vec("[a-c]{0,30}\n", 0..20), chunk in 1..50usize, limit in 1..40usize,
        ) {
            let mut lines = Lines::new(limit);
            let mut received = Vec::new();
            let stream = sent.concat();
            for report in stream.as_bytes().chunks(chunk).flat_map(|bytes| lines.feed(bytes)) {
                match report {
                    Report::Lines(bytes) => {
                        let text = std::str::from_utf8(&bytes).unwrap();
                        received.extend(text.split_inclusive('\n').map(|line| Ok(line.to_owned())));
                    }
                    Report::Oversized(line) => received.push(Err(line.length as usize)),
                    other => panic!("{other:?}"),
                }
            }
            let fate = |line: String| if line.len() > limit { Err(line.len()) } else { Ok(line) };
            prop_assert_eq!(received, sent.into_iter().map(fate).collect::<Vec<_>>());
            prop_assert!(lines.finish().is_empty());
        }
    }
}
