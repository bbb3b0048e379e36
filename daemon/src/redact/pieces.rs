//! Text that comes in pieces, where a secret may lie across two.

use super::shapes::find;

/// How much of an unfinished line is held back, in case a secret is beginning in it.
pub const HOLD_BYTES: usize = 1024;
/// The most that is held of a secret that has not ended. Its middle is dropped.
pub const SECRET_BYTES: usize = 32 << 10;

/// Takes from `pending` the part in which no secret can still be unfinished.
pub fn take_settled(pending: &mut String) -> String {
    let line_start = pending.rfind('\n').map_or(0, |end| end + 1);
    let mut cut =
        line_start.max(pending.floor_char_boundary(pending.len().saturating_sub(HOLD_BYTES)));
    // Only a key has several lines, so without one the last line decides.
    let from = if pending.contains("PRIVATE KEY") { 0 } else { line_start };
    // What only looks like a secret stays whole too, since a part of it might pass for one.
    let wholes = find(&pending[from..])
        .filter(|(whole, secret)| secret.is_some() || whole.len() < HOLD_BYTES);
    let mut wholes: Vec<_> =
        wholes.map(|(whole, _)| from + whole.start..from + whole.end).collect();
    wholes.sort_by_key(|whole| std::cmp::Reverse(whole.start));
    for whole in wholes {
        if whole.start < cut && (cut < whole.end || whole.end == pending.len()) {
            cut = whole.start;
        }
    }
    let rest = pending.split_off(cut);
    let settled = std::mem::replace(pending, rest);
    if pending.len() > SECRET_BYTES {
        let middle = pending.floor_char_boundary(HOLD_BYTES)
            ..pending.floor_char_boundary(pending.len() - HOLD_BYTES);
        pending.drain(middle);
    }
    settled
}
