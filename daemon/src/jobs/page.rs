//! Cuts a large result into pages that rejoin exactly: texts by concatenation, lists by appending.

use codexd_proto::replies::Code;
use serde_json::Value;

use crate::error::{Raise, Result};

/// Shortens the members of `result` at `pointers` to the part that belongs on the page at
/// `cursor`, and returns the cursor of the next page. A page holds at least one character or item.
pub fn cut(
    result: &mut Value,
    pointers: &[&str],
    cursor: Option<&str>,
    budget: usize,
) -> Result<Option<String>> {
    let invalid = || {
        Code::InvalidArguments
            .error("cursor: pass the next_cursor of the page before, with the same detail.")
    };
    let parse = |cursor: &str| {
        let (member, offset) = cursor.split_once(':')?;
        Some((member.parse().ok()?, offset.parse().ok()?))
    };
    let (first, offset): (usize, usize) = cursor.map_or(Some((0, 0)), parse).ok_or_else(invalid)?;
    if cursor.is_some() && pointers.get(first).and_then(|pointer| result.pointer(pointer)).is_none()
    {
        return Err(invalid());
    }
    let mut whole = Vec::new();
    for pointer in pointers {
        whole.push(result.pointer_mut(pointer).map(|member| match member {
            Value::String(text) => Value::String(std::mem::take(text)),
            Value::Array(items) => Value::Array(std::mem::take(items)),
            _ => Value::Null,
        }));
    }
    let mut page = Page { room: budget.saturating_sub(size(result)), empty: true };
    for (index, (pointer, member)) in pointers.iter().zip(whole).enumerate().skip(first) {
        let start = if index == first { offset } else { 0 };
        let (part, end, length) = match member {
            Some(Value::String(text)) => {
                let rest = text.get(start..).ok_or_else(invalid)?;
                let taken: usize = rest
                    .chars()
                    .take_while(|c| page.fits(escaped_size(*c)))
                    .map(char::len_utf8)
                    .sum();
                (Value::from(&rest[..taken]), start + taken, text.len())
            }
            Some(Value::Array(items)) => {
                let rest = items.get(start..).ok_or_else(invalid)?;
                let taken = rest.iter().take_while(|item| page.fits(size(item) + 1)).count();
                (Value::from(&rest[..taken]), start + taken, items.len())
            }
            _ => continue,
        };
        result.pointer_mut(pointer).into_iter().for_each(|member| *member = part.clone());
        if end < length {
            return Ok(Some(format!("{index}:{end}")));
        }
    }
    Ok(None)
}

struct Page {
    room: usize,
    empty: bool,
}

impl Page {
    fn fits(&mut self, size: usize) -> bool {
        let fits = size <= self.room || self.empty;
        (self.room, self.empty) = (self.room.saturating_sub(size), false);
        fits
    }
}

fn size(value: &Value) -> usize {
    value.to_string().len()
}

/// At most this many bytes stand for the character in JSON.
fn escaped_size(character: char) -> usize {
    match character {
        '"' | '\\' | '\n' | '\r' | '\t' => 2,
        ..' ' => 6,
        other => other.len_utf8(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    const POINTERS: [&str; 4] = ["/summary", "/list", "/absent", "/raw/text"];

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn pages_keep_to_their_size_and_rejoin_exactly(
            summary in "[a\"\n\u{1}語\u{2028}🦀]{0,300}", list in vec("[a語]{0,9}", 0..30),
            raw in "\\PC{0,200}", budget in 90..400usize,
        ) {
            let whole = json!({"summary": summary, "list": list, "raw": {"text": raw}});
            let (mut texts, mut items, mut cursor) = ([String::new(), String::new()], Vec::new(), None);
            loop {
                let mut page = whole.clone();
                cursor = cut(&mut page, &POINTERS, cursor.as_deref(), budget).unwrap();
                prop_assert!(size(&page) <= budget);
                texts[0] += page["summary"].as_str().unwrap();
                texts[1] += page["raw"]["text"].as_str().unwrap();
                items.extend(page["list"].as_array().unwrap().clone());
                if cursor.is_none() {
                    break;
                }
            }
            prop_assert_eq!(json!({"summary": texts[0], "list": items, "raw": {"text": texts[1]}}), whole);
        }

        #[test]
        fn a_made_up_cursor_gives_a_page_or_an_error(cursor in "[0-9:x-]{0,5}") {
            let mut result = json!({"summary": "語語", "list": [1]});
            match cut(&mut result, &POINTERS, Some(&cursor), 100) {
                Ok(_) => prop_assert!("語語".ends_with(result["summary"].as_str().unwrap())),
                Err(error) => prop_assert_eq!(error.code, Code::InvalidArguments),
            }
        }
    }
}
