//! Cutting a large result into pages, and joining them again: texts by concatenation, and lists by
//! appending.

use std::any::Any;
use std::ops::Range;

use serde::Serialize;

use super::result::JobResult;

/// The cursor is not one that a page of this result has given.
#[derive(Debug)]
pub struct InvalidCursor;

/// A text or a list of a result that can be spread over several pages.
trait Paged: Any {
    /// The length and the bytes of JSON of each character or item from `start` on.
    fn units(&self, start: usize) -> Option<Box<dyn Iterator<Item = (usize, usize)> + '_>>;
    fn clear(&mut self);
    /// Becomes that range of `whole`.
    fn copy(&mut self, whole: &dyn Any, range: Range<usize>);
    fn append(&mut self, more: &mut dyn Any);
}

impl Paged for String {
    fn units(&self, start: usize) -> Option<Box<dyn Iterator<Item = (usize, usize)> + '_>> {
        let characters = self.get(start..)?.chars();
        Some(Box::new(characters.map(|it| (it.len_utf8(), escaped_size(it)))))
    }

    fn clear(&mut self) {
        *self = Self::new();
    }

    fn copy(&mut self, whole: &dyn Any, range: Range<usize>) {
        self.extend(whole.downcast_ref::<Self>().map(|whole| &whole[range]));
    }

    fn append(&mut self, more: &mut dyn Any) {
        self.extend(more.downcast_mut::<Self>().map(|more| more.as_str()));
    }
}

impl<T: Clone + Serialize + 'static> Paged for Vec<T> {
    fn units(&self, start: usize) -> Option<Box<dyn Iterator<Item = (usize, usize)> + '_>> {
        Some(Box::new(self.get(start..)?.iter().map(|item| (1, json_size(item) + 1))))
    }

    fn clear(&mut self) {
        *self = Self::new();
    }

    fn copy(&mut self, whole: &dyn Any, range: Range<usize>) {
        self.extend_from_slice(whole.downcast_ref::<Self>().map_or(&[], |whole| &whole[range]));
    }

    fn append(&mut self, more: &mut dyn Any) {
        self.extend(more.downcast_mut::<Self>().into_iter().flat_map(std::mem::take));
    }
}

/// A result that is ready to be cut. Each page then costs only its own size.
pub struct Pages {
    whole: JobResult,
    /// What every page has.
    frame: JobResult,
}

impl Pages {
    pub fn new(whole: JobResult) -> Self {
        let mut frame = whole.clone();
        frame.paged_members().into_iter().flatten().for_each(Paged::clear);
        Self { whole, frame }
    }

    /// The page at `cursor`, which says in `meta` if more follow. A page has at most `budget`
    /// bytes, but at least one character or item.
    pub fn at(&mut self, cursor: Option<&str>, budget: usize) -> Result<JobResult, InvalidCursor> {
        let (first, offset) = cursor.map_or(Some((0, 0)), parse_cursor).ok_or(InvalidCursor)?;
        let sources = self.whole.paged_members();
        if cursor.is_some() && sources.get(first).is_none_or(Option::is_none) {
            return Err(InvalidCursor);
        }
        let mut page = self.frame.clone();
        let mut room = budget.saturating_sub(json_size(&page));
        let mut is_empty = true;
        let mut next_cursor = None;
        for (index, pair) in page.paged_members().into_iter().zip(sources).enumerate().skip(first) {
            let (Some(member), Some(source)) = pair else { continue };
            let start = if index == first { offset } else { 0 };
            let mut end = start;
            for (length, bytes) in source.units(start).ok_or(InvalidCursor)? {
                if bytes > room && !is_empty {
                    next_cursor = Some(format!("{index}:{end}"));
                    break;
                }
                room = room.saturating_sub(bytes);
                is_empty = false;
                end += length;
            }
            member.copy(source, start..end);
            if next_cursor.is_some() {
                break;
            }
        }
        page.meta.reading.truncated = next_cursor.is_some();
        page.meta.reading.next_cursor = next_cursor;
        Ok(page)
    }
}

impl JobResult {
    /// Adds the next page.
    pub fn join(&mut self, mut page: Self) {
        for (member, more) in self.paged_members().into_iter().zip(page.paged_members()) {
            if let (Some(member), Some(more)) = (member, more) {
                member.append(more);
            }
        }
        self.meta.reading.truncated = page.meta.reading.truncated;
        self.meta.reading.next_cursor = page.meta.reading.next_cursor;
    }

    /// The members that can be paged, in the order of the pages. A cursor names a place in this
    /// list, so the list only grows at its end.
    fn paged_members(&mut self) -> Vec<Option<&mut dyn Paged>> {
        fn some(member: &mut impl Paged) -> Option<&mut dyn Paged> {
            Some(member)
        }
        let (mut members, raw_text) = match &mut self.answer {
            Some(answer) => (
                vec![
                    some(&mut answer.summary),
                    some(&mut answer.findings),
                    some(&mut answer.questions),
                    some(&mut answer.assumptions),
                    some(&mut answer.next_steps),
                ],
                answer.raw_response.text.as_mut(),
            ),
            None => (vec![None, None, None, None, None], None),
        };
        let (diff, diffstat) = match &mut self.patch {
            Some(patch) => (patch.diff.as_mut(), patch.diffstat.as_mut()),
            None => (None, None),
        };
        let (omitted, resolved) = match &mut self.review {
            Some(review) => (some(&mut review.coverage.omitted), some(&mut review.resolved)),
            None => (None, None),
        };
        members.extend([
            omitted,
            diff.and_then(some),
            diffstat.and_then(some),
            some(&mut self.meta.redacted_paths),
            self.partial_output.as_mut().and_then(some),
            raw_text.and_then(some),
            some(&mut self.messages),
            resolved,
        ]);
        members
    }
}

/// The member that a page begins with, and the offset in that.
fn parse_cursor(cursor: &str) -> Option<(usize, usize)> {
    let (member, offset) = cursor.split_once(':')?;
    Some((member.parse().ok()?, offset.parse().ok()?))
}

fn json_size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

/// At most this many bytes stand for the character in JSON.
fn escaped_size(character: char) -> usize {
    match character {
        '"' | '\\' | '\n' | '\r' | '\t' => 2,
        ..' ' => 6,
        other => other.len_utf8(),
    }
}
