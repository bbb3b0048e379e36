//! Output. Whatever a model or a process wrote is shown as text, and never controls the terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use crate::reply::Reply;

pub fn line(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", for_stream(text, &io::stdout()))
}

/// Writes a line to standard error.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", for_stream(text, &io::stderr()));
}

/// Writes text at once, and adds no line break.
pub fn piece(text: &str) -> io::Result<()> {
    write!(io::stdout(), "{}", for_stream(text, &io::stdout())).and_then(|()| io::stdout().flush())
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    json_text(serde_json::to_string_pretty(value)?)
}

/// Writes one value of a stream, on a single line.
pub fn json_line(value: &impl Serialize) -> io::Result<()> {
    json_text(serde_json::to_string(value)?)
}

fn json_text(text: String) -> io::Result<()> {
    // JSON leaves DEL and the C1 controls as they are.
    let is_unsafe = |c: char| is_control(c) || reorders(c);
    let escape =
        |c: char| if is_unsafe(c) { format!("\\u{:04x}", c as u32) } else { c.to_string() };
    let text = if text.contains(is_unsafe) { text.chars().map(escape).collect() } else { text };
    writeln!(io::stdout(), "{text}")
}

/// Prints the reply as JSON if that was asked for, and otherwise has `show` print it for a person.
pub fn reply<T>(
    reply: &Reply<T>,
    as_json: bool,
    show: impl FnOnce(&T) -> io::Result<()>,
) -> crate::Result<()> {
    Ok(if as_json { json(&reply.json) } else { show(&reply.body) }?)
}

/// Aligns all columns but the last.
pub fn table<const N: usize>(
    heads: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> = std::iter::once(heads.map(str::to_owned))
        .chain(rows.into_iter().map(|row| row.map(|cell| one_line(&cell))))
        .collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
        line(cells.collect::<Vec<_>>().join("  ").trim_end())
    })
}

/// The name that a plain variant of an enum has on the wire, such as `timed_out`.
pub fn name(variant: impl Serialize) -> String {
    let quoted = serde_json::to_string(&variant).unwrap_or_default();
    quoted.trim_matches('"').to_owned()
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

/// A moment in the person's time zone, in a format of `strftime`.
pub fn local(moment: Timestamp, format: &str) -> String {
    moment.to_zoned_datetime(TimeZone::system()).strftime(format).to_string()
}

/// The time since a moment.
pub fn age(moment: Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(moment).as_secs();
    span(seconds.try_into().unwrap_or(0))
}

pub fn span(seconds: u64) -> String {
    match seconds {
        s @ ..120 => format!("{s}s"),
        s @ ..7200 => format!("{}m", s / 60),
        s @ ..172_800 => format!("{}h", s / 3600),
        s => format!("{}d", s / 86_400),
    }
}

pub fn one_line(text: &str) -> String {
    harmless(text).replace(['\n', '\t'], " ")
}

/// Text for a terminal, with the characters that would reorder it spelled out.
pub fn harmless(text: &str) -> String {
    let mut shown = String::new();
    for character in without_controls(text).chars() {
        if reorders(character) {
            shown.extend(character.escape_unicode());
        } else {
            shown.push(character);
        }
    }
    shown
}

fn for_stream(text: &str, stream: &impl IsTerminal) -> String {
    if stream.is_terminal() { harmless(text) } else { without_controls(text) }
}

fn without_controls(text: &str) -> String {
    text.replace("\r\n", "\n").replace(is_control, "\u{fffd}")
}

/// Unicode's `Bidi_Control`.
fn reorders(character: char) -> bool {
    matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn is_control(character: char) -> bool {
    character.is_control() && !matches!(character, '\n' | '\t')
}
