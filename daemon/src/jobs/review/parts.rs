//! Packing the diffs of files into parts, each of which one turn reviews.

use codexd_proto::replies::OmitReason;

pub struct Parts {
    pub all: Vec<Part>,
    /// The bytes of diff that a part takes.
    size: usize,
    most: usize,
}

#[derive(Default)]
pub struct Part {
    /// A large file is in several parts.
    pub files: Vec<String>,
    pub diff: String,
}

impl Parts {
    pub fn new(size: usize, most: usize) -> Self {
        Self { all: Vec::new(), size, most }
    }

    pub fn room(&self) -> usize {
        let unopened = self.most - self.all.len();
        self.size.saturating_mul(unopened).saturating_add(self.room_in_last().unwrap_or(0))
    }

    /// The room that costs no further turn. The first turn is free.
    pub fn free_room(&self) -> usize {
        self.room_in_last().unwrap_or(self.size)
    }

    /// Fails for a file that the model does not get whole.
    pub fn add(&mut self, path: &str, header: &str, hunks: &str) -> Result<(), OmitReason> {
        // A file that can't fit leaves its room to those after it.
        if header.len() + hunks.len() > self.room() {
            return Err(OmitReason::TooManyParts);
        }
        for piece in pieces(header, hunks, self.size) {
            if self.room_in_last().is_none_or(|room| piece.len() > room) {
                if self.all.len() == self.most {
                    return Err(OmitReason::TooManyParts);
                }
                self.all.push(Part::default());
            }
            if let Some(part) = self.all.last_mut() {
                part.diff.push_str(&piece);
                part.files.push(path.to_owned());
            }
        }
        Ok(())
    }

    fn room_in_last(&self) -> Option<usize> {
        self.all.last().map(|last| self.size.saturating_sub(last.diff.len()))
    }
}

/// Cuts a file's diff into pieces of about `size`, each with the header and its line numbers.
fn pieces(header: &str, body: &str, size: usize) -> Vec<String> {
    let room = size.saturating_sub(header.len() + 64).max(64);
    let mut pieces = Vec::new();
    let mut piece = header.to_owned();
    let mut old = 1;
    let mut new = 1;
    let mut used = 0;
    for line in body.split_inclusive('\n') {
        let mut rest = line;
        while !rest.is_empty() {
            if used > 0 && used + rest.len() > room {
                pieces.push(std::mem::replace(
                    &mut piece,
                    format!("{header}@@ -{old} +{new} @@ (continued)\n"),
                ));
                used = 0;
            }
            let taken;
            (taken, rest) = rest.split_at(rest.floor_char_boundary(room));
            piece.push_str(taken);
            used += taken.len();
        }
        let start = |range: &str| range.get(1..)?.split(',').next()?.parse::<u64>().ok();
        match line.as_bytes()[0] {
            b'@' => {
                let mut starts = line.split(' ').skip(1).map(start);
                old = starts.next().flatten().unwrap_or(old);
                new = starts.next().flatten().unwrap_or(new);
            }
            b' ' => {
                old += 1;
                new += 1;
            }
            b'-' => old += 1,
            b'+' => new += 1,
            _ => {}
        }
    }
    pieces.push(piece);
    pieces
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn pieces_keep_to_their_size_and_lose_nothing(
            body in "([ +-][a語]{0,150}\n){0,20}",
            size in 200..600usize,
        ) {
            let pieces = pieces("head\n", &body, size);
            prop_assert!(pieces.iter().all(|piece| piece.len() <= size));
            let content = |piece: &String| piece.rsplit(['d', ')']).next().unwrap()[1..].to_owned();
            prop_assert_eq!(pieces.iter().map(content).collect::<String>(), body);
        }
    }

    #[test]
    fn a_later_piece_says_at_which_lines_it_goes_on() {
        let body = format!("@@ -7,2 +9,3 @@\n+{0}\n {0}\n-{0}\n", "x".repeat(50));
        assert!(pieces("h\n", &body, 200)[1].starts_with("h\n@@ -8 +11 @@"));
    }
}
