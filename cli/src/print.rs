//! Output. Whatever a model or a process wrote is shown as text, and never controls the terminal.

use std::io::{self, Write};

use jiff::Timestamp;
use serde_json::Value;

pub fn line(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", harmless(text))
}

/// To standard error.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", harmless(text));
}

/// As it comes, with no line break added.
pub fn piece(text: &str) -> io::Result<()> {
    write!(io::stdout(), "{}", harmless(text)).and_then(|()| io::stdout().flush())
}

pub fn json(value: &Value) -> io::Result<()> {
    json_text(format!("{value:#}"))
}

/// One of a stream.
pub fn json_line(value: &Value) -> io::Result<()> {
    json_text(value.to_string())
}

fn json_text(text: String) -> io::Result<()> {
    // JSON leaves DEL and the C1 controls as they are.
    let escape =
        |c: char| if is_control(c) { format!("\\u{:04x}", c as u32) } else { c.to_string() };
    let text = if text.contains(is_control) { text.chars().map(escape).collect() } else { text };
    writeln!(io::stdout(), "{text}")
}

/// The reply as JSON if that was asked for, and otherwise for a person.
pub fn reply(
    reply: &Value,
    as_json: bool,
    show: impl FnOnce(&Value) -> io::Result<()>,
) -> crate::Result<()> {
    Ok(if as_json { json(reply) } else { show(reply) }?)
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

pub fn error(error: &Value) -> String {
    format!("{} ({})", text(&error["message"]), text(&error["code"]))
}

/// A string without its quotes, and `-` for nothing.
pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => "-".to_owned(),
        other => other.to_string(),
    }
}

pub fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

/// The time since an RFC 3339 moment.
pub fn age(moment: &Value) -> String {
    let moment = moment.as_str().and_then(|moment| moment.parse::<Timestamp>().ok());
    moment.map_or("-".to_owned(), |moment| span(Timestamp::now().duration_since(moment).as_secs()))
}

pub fn span(seconds: i64) -> String {
    match seconds.max(0) {
        s @ ..120 => format!("{s}s"),
        s @ ..7200 => format!("{}m", s / 60),
        s @ ..172_800 => format!("{}h", s / 3600),
        s => format!("{}d", s / 86_400),
    }
}

pub fn one_line(text: &str) -> String {
    harmless(text).replace(['\n', '\t'], " ")
}

pub fn harmless(text: &str) -> String {
    text.replace("\r\n", "\n").replace(is_control, "\u{fffd}")
}

fn is_control(character: char) -> bool {
    character.is_control() && !matches!(character, '\n' | '\t')
}
