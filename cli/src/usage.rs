//! `usage`.

use codexd_proto::replies::{RateLimit, RateWindow, UsageReport, UsageRow};
use jiff::ZonedDateTime;
use serde_json::json;

use crate::daemon::Daemon;
use crate::failure::Result;
use crate::print;

pub async fn show(daemon: &Daemon, json: bool) -> Result<()> {
    let arguments = json!({"utc_offset_seconds": ZonedDateTime::now().offset().seconds()});
    let report = daemon.call::<UsageReport>("codexd.usage", arguments).await?;
    print::reply(&report, json, |UsageReport { rate_limit, rows }| {
        print::line(&quota(rate_limit))?;
        if rows.is_empty() {
            return print::line("No work is on record.");
        }
        print::line("")?;
        print::table(["DAY", "KIND", "COUNT", "TOKENS", "PROJECT"], rows.iter().map(row))?;
        print::line(&format!(
            "In all: {} tokens",
            rows.iter().map(|row| row.total_tokens).sum::<u64>()
        ))
    })
}

fn quota(limit: &RateLimit) -> String {
    let line = |window: RateWindow| {
        let length = match window.window_minutes {
            Some(minutes) if minutes % (24 * 60) == 0 => {
                format!("{}-day window", minutes / (24 * 60))
            }
            Some(minutes) if minutes % 60 == 0 => format!("{}-hour window", minutes / 60),
            Some(minutes) => format!("{minutes}-minute window"),
            None => "Window".to_owned(),
        };
        let reset = window.resets_at.map(|at| print::local(at, ", resets %a %d %b %H:%M"));
        format!("{length}: {:.0}% used{}", window.used_percent, reset.unwrap_or_default())
    };
    let mut lines =
        Vec::from_iter([limit.primary, limit.secondary].into_iter().flatten().map(line));
    match limit.as_of {
        None => lines.push("Codex has reported no quota.".to_owned()),
        Some(at) if limit.is_stale => lines.push(format!("That was {} ago.", print::age(at))),
        Some(_) => {}
    }
    lines.join("\n")
}

fn row(row: &UsageRow) -> [String; 5] {
    let UsageRow { day, project, kind, count, total_tokens } = row;
    [
        day.clone(),
        kind.clone(),
        count.to_string(),
        total_tokens.to_string(),
        project.display().to_string(),
    ]
}
