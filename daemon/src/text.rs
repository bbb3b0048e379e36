//! Shortening text.

use crate::redact;

/// The start of `text` on one line, redacted, with `…` where it was cut.
pub fn preview(text: &str, max_chars: usize) -> String {
    let text = redact::text(&text[..text.floor_char_boundary(4 * max_chars + 4096)]);
    let mut chars = text.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
    let mut preview: String = chars.by_ref().take(max_chars).collect();
    preview.extend(chars.next().map(|_| '…'));
    preview
}
