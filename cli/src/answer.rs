//! A job's result, for a person.

use std::io;
use std::process::ExitCode;

use serde_json::Value;

use crate::print;
use crate::untyped::{items, text};
use crate::{Failure, Result};

/// A review that has not passed is a failure, so that it can guard a commit.
pub fn show(result: Value, json: bool) -> Result<ExitCode> {
    if !json {
        describe(&result)?;
    }
    if result["ok"] != true {
        let body = crate::reply::decode(&result["error"])?;
        return Err(Failure::Operation(Box::new(crate::reply::Reply { json: result, body })));
    }
    if json {
        print::json(&result)?;
    }
    let had_nothing =
        result["review_status"] == "not_run" && result["coverage"]["status"] == "complete";
    let is_well = result["verdict"].as_str().is_none_or(|verdict| verdict == "pass" || had_nothing);
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn aside(message: &Value) -> String {
    let verb = if message["is_question"] == true { "asks" } else { "says" };
    format!("Codex {verb}: {}", text(&message["text"]))
}

fn describe(result: &Value) -> io::Result<()> {
    items(&result["messages"]).iter().for_each(|message| print::note(&aside(message)));
    let said = ["summary", "partial_output"].iter().filter_map(|name| result[name].as_str());
    let mut parts: Vec<_> = said.map(str::to_owned).collect();
    parts.extend(items(&result["findings"]).iter().map(finding));
    for (name, title) in
        [("questions", "Questions"), ("assumptions", "Assumptions"), ("next_steps", "Next steps")]
    {
        let lines: String =
            items(&result[name]).iter().map(|item| format!("\n- {}", text(item))).collect();
        parts.extend((!lines.is_empty()).then(|| format!("{title}:{lines}")));
    }
    if !result["verdict"].is_null()
        && (result["review_status"] != "not_run" || !omissions(result).is_empty())
    {
        let (verdict, confidence) = (text(&result["verdict"]), text(&result["confidence"]));
        parts.push(format!("Verdict: {verdict} (confidence {confidence}){}", omissions(result)));
    }
    parts.extend(result["diffstat"].as_str().map(str::to_owned));
    if !parts.is_empty() {
        print::line(&parts.join("\n\n"))?;
    }
    let (meta, job) = (&result["meta"], text(&result["meta"]["job_id"]));
    let warnings = [items(&meta["security_warnings"]), items(&meta["compat_warnings"])].concat();
    warnings.iter().for_each(|warning| print::note(&format!("Note: {}", text(warning))));
    meta["diff_note"].as_str().inspect(|note| print::note(note));
    match result.get("diff") {
        Some(Value::Null) if meta["diff_note"].is_string() => {}
        Some(Value::Null) => print::note("Codex changed nothing."),
        Some(_) => print::note(&format!(
            "Read it with `codexctl diff {job}`, and take it with `codexctl apply {job}`."
        )),
        None => {}
    }
    Ok(())
}

pub fn omissions(result: &Value) -> String {
    let line = |file: &Value| {
        format!(
            "\nNot reviewed: {} ({})",
            text(&file["path"]),
            text(&file["reason"]).replace('_', " ")
        )
    };
    items(&result["coverage"]["omitted"]).iter().map(line).collect()
}

fn finding(finding: &Value) -> String {
    let place = match (finding["file"].as_str(), finding["line"].as_u64()) {
        (Some(file), Some(line)) => format!("{file}:{line}: "),
        (Some(file), None) => format!("{file}: "),
        (None, _) => String::new(),
    };
    let doubt = if place.is_empty() || finding["location_verified"] == true {
        ""
    } else {
        " (no such place)"
    };
    let details =
        ["evidence", "risk", "recommendation"].iter().filter_map(|name| finding[name].as_str());
    let details: String =
        details.filter(|text| !text.is_empty()).map(|text| format!("\n  {text}")).collect();
    format!("{place}{}: {}{doubt}{details}", text(&finding["severity"]), text(&finding["title"]))
}
