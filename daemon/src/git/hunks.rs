//! Making and following the hunks of a unified diff, for text that git does not have as it is.

use std::time::Duration;

use similar::TextDiff;

/// After this long the search for the shortest diff settles for a longer one.
const PATIENCE: Duration = Duration::from_millis(500);

/// The hunks that lead from one text to the other.
pub fn between(old: &str, new: &str) -> String {
    let [old, new] = [old, new].map(|text| Vec::from_iter(text.split_inclusive('\n')));
    let diff = TextDiff::configure().timeout(PATIENCE).diff_slices(&old, &new);
    let mut hunks = String::new();
    for hunk in diff.unified_diff().iter_hunks() {
        hunks += &format!("{}\n", hunk.header());
        for change in hunk.iter_changes() {
            hunks += &format!("{}{}", change.tag(), change.value());
            if !hunks.ends_with('\n') {
                hunks += "\n\\ No newline at end of file\n";
            }
        }
    }
    hunks
}

/// The text that the hunks make of `old`. Their own context and removed lines are only counted, so
/// those may be masked. `None` if `old` is too short.
pub fn apply(old: &str, hunks: &str) -> Option<String> {
    let old = Vec::from_iter(old.split_inclusive('\n'));
    let mut new = String::new();
    let mut next = 0;
    let mut was_added = false;
    for line in hunks.split_inclusive('\n') {
        match line.split_at_checked(1)? {
            ("@", rest) => {
                let range = rest.split(' ').nth(1)?.strip_prefix('-')?;
                let (first, count) = range.split_once(',').unwrap_or((range, "1"));
                // An empty range names the line before it.
                let start = first.parse::<usize>().ok()?.checked_sub(usize::from(count != "0"))?;
                new.extend(old.get(next..start)?.iter().copied());
                next = start;
            }
            (" ", _) => {
                new += old.get(next)?;
                next += 1;
            }
            ("-", _) => next += 1,
            ("+", added) => new += added,
            ("\\", _) if was_added => _ = new.pop(),
            _ => {}
        }
        was_added = line.starts_with('+');
    }
    new.extend(old.get(next..)?.iter().copied());
    Some(new)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_hunks_between_two_texts_lead_from_one_to_the_other(
            old in "([a@+\\\\語\r-]?\n){0,20}b?", new in "([a@+\\\\語\r-]?\n){0,20}b?",
        ) {
            prop_assert_eq!(apply(&old, &between(&old, &new)), Some(new));
        }

        #[test]
        fn any_text_is_followed_or_refused(old in "(a\n){0,3}", hunks in "(@@ -[0-9](,0)? |[ +\\\\語\n-]){0,12}") {
            let longest = old.len() + hunks.len();
            prop_assert!(apply(&old, &hunks).is_none_or(|new| new.len() <= longest));
        }
    }
}
