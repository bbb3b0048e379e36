//! Shortening text.

use serde_json::Value;

use crate::redact;

/// The start of `text` on one line, redacted, with `…` where it was cut.
pub fn preview(text: &str, max_chars: usize) -> String {
    let text = redact::text(&text[..text.floor_char_boundary(4 * max_chars + 4096)]);
    let mut chars = text.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
    let mut preview: String = chars.by_ref().take(max_chars).collect();
    preview.extend(chars.next().map(|_| '…'));
    preview
}

/// The first few names, and how many more there are.
pub fn some_of(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 20;
    let first = names.iter().take(SHOWN).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if names.len() > SHOWN { format!("{first} and {} more", names.len() - SHOWN) } else { first }
}

/// Cuts each string in `value` to `bytes`. Returns whether anything was cut.
pub fn cut_strings(value: &mut Value, bytes: usize) -> bool {
    match value {
        Value::String(text) if text.len() > bytes => {
            text.truncate(text.floor_char_boundary(bytes));
            true
        }
        Value::Array(items) => {
            items.iter_mut().fold(false, |any, item| cut_strings(item, bytes) | any)
        }
        Value::Object(members) => {
            members.values_mut().fold(false, |any, member| cut_strings(member, bytes) | any)
        }
        _ => false,
    }
}

/// The end of `text`, of at most that many bytes.
pub fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}
