//! The commands that a sandbox or a rule has denied. In code mode Codex sends no event for many of
//! them, so they are read from the thread's history.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::RangeInclusive;
use std::path::Path;

use codexd_proto::replies::Denial;
use jiff::Timestamp;
use serde_json::Value;

use crate::{json, text};

/// What Codex or the system says of a denied command, and how a person is told.
const CAUSES: [(&str, &str); 6] = [
    ("policy forbids", "a rule forbids it"),
    ("Rejected(", "it needs an approval"),
    ("was blocked", "no network"),
    ("Read-only file system", "read-only file system"),
    ("Operation not permitted", "operation not permitted"),
    ("Permission denied", "permission denied"),
];

/// Those of one span of time, since a thread can serve several jobs.
pub fn read(history: &Path, span: RangeInclusive<Timestamp>) -> Vec<Denial> {
    let Ok(file) = File::open(history) else { return Vec::new() };
    let mut calls = HashMap::new();
    let mut denials = Vec::new();
    for line in BufReader::new(file).split(b'\n').map_while(Result::ok) {
        let line: Value = serde_json::from_slice(&line).unwrap_or_default();
        let at = line["timestamp"].as_str().and_then(|at| at.parse().ok());
        let entry = &line["payload"];
        let Some(id) =
            entry["call_id"].as_str().filter(|_| at.is_some_and(|at| span.contains(&at)))
        else {
            continue;
        };
        if let Some(input) = entry["input"].as_str().or(entry["arguments"].as_str()) {
            calls.insert(id.to_owned(), command_in(input));
        } else if let Some((command, cause)) =
            calls.remove(id).zip(cause_in(&entry["output"].to_string()))
        {
            denials.push(Denial { command, cause: cause.to_owned() });
        }
    }
    denials
}

/// The command of a tool's arguments, or of a script. Otherwise the start of the script itself.
fn command_in(input: &str) -> String {
    let command =
        json::objects_in(input).find_map(|(_, it)| Some(it.get("cmd")?.as_str()?.to_owned()));
    text::preview(command.as_deref().unwrap_or(input), 300)
}

fn cause_in(output: &str) -> Option<&'static str> {
    let output = output.replace('\\', "");
    let has_succeeded =
        ["\"exit_code\":0", "xited with code 0"].iter().any(|it| output.contains(it));
    let is_by_person = output.contains("rejected by user");
    CAUSES
        .iter()
        .find(|(sign, _)| output.contains(sign) && !has_succeeded && !is_by_person)
        .map(|(_, cause)| *cause)
}
