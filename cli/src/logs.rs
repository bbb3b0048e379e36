//! `logs`: what Codex says and does in a piece of work.

use std::collections::HashSet;

use anstream::adapter::StripStr;
use serde_json::{Value, json};

use crate::print;
use crate::untyped::{items, text};
use crate::{Daemon, Result};

/// A reader of one piece of work's events.
pub struct Log {
    work: String,
    cursor: Value,
    /// The items whose text has come in pieces.
    streamed: HashSet<String>,
    /// Drops the colours of commands, even one that two pieces share.
    plain: StripStr,
    is_mid_line: bool,
    pub is_over: bool,
}

pub async fn show(daemon: &Daemon, job: &str, follow: bool, json: bool) -> Result<()> {
    let mut log = Log::of(text(&daemon.lookup_json("work", job).await?["work_id"]));
    loop {
        let page = log.take(log.ask(daemon, follow).await?);
        match json {
            true => items(&page["events"]).iter().try_for_each(print::json_line)?,
            false => print::piece(&log.render(&page))?,
        }
        if log.is_over || !follow && page["remaining_events"] == 0 {
            return Ok(print::piece(if log.is_mid_line { "\n" } else { "" })?);
        }
    }
}

impl Log {
    pub fn of(work: String) -> Self {
        Self {
            work,
            cursor: json!(0),
            streamed: HashSet::new(),
            plain: StripStr::new(),
            is_mid_line: false,
            is_over: false,
        }
    }

    /// The next page, for `take`.
    pub fn ask<'a>(
        &self,
        daemon: &'a Daemon,
        wait: bool,
    ) -> impl Future<Output = Result<Value>> + use<'a> {
        daemon.call_json(
            "codexd.events",
            json!({"work_id": self.work, "after_cursor": self.cursor, "wait": wait}),
        )
    }

    pub fn take(&mut self, mut reply: Value) -> Value {
        self.cursor = reply["page"]["next_cursor"].clone();
        self.is_over = reply["is_over"] == true && reply["page"]["remaining_events"] == 0;
        reply["page"].take()
    }

    pub fn render(&mut self, page: &Value) -> String {
        let mut shown = String::new();
        if page["missed_events"] != 0 {
            self.line(&mut shown, &format!("[{} older events are gone]", page["missed_events"]));
        }
        for event in items(&page["events"]) {
            // The App Server's notifications and the events of `codex exec` differ in spelling.
            let payload = &event["payload"];
            let (params, name) = (
                payload.get("params").unwrap_or(payload),
                payload.get("method").unwrap_or(&event["kind"]),
            );
            let item = &params["item"];
            let kind = text(&item["type"]).replace('_', "").to_lowercase();
            match (&*text(name).replace('.', "/"), &*kind) {
                ("item/agentMessage/delta" | "item/commandExecution/outputDelta", _) => {
                    self.streamed.insert(text(&params["itemId"]));
                    self.piece(&mut shown, &text(&params["delta"]));
                }
                ("item/started", "commandexecution") => {
                    self.line(&mut shown, &format!("$ {}", text(&item["command"])))
                }
                ("item/started", "mcptoolcall") => self.line(
                    &mut shown,
                    &format!("[{} {}]", text(&item["server"]), text(&item["tool"])),
                ),
                ("item/completed", "filechange") => {
                    items(&item["changes"]).iter().for_each(|change| {
                        self.line(&mut shown, &format!("[edited {}]", text(&change["path"])))
                    })
                }
                ("item/completed", "agentmessage" | "commandexecution") => {
                    let whole = ["text", "aggregatedOutput", "aggregated_output"]
                        .iter()
                        .find_map(|name| item[name].as_str());
                    let was_streamed = self.streamed.remove(&text(&item["id"]));
                    self.piece(&mut shown, whole.filter(|_| !was_streamed).unwrap_or_default());
                    let status = item["exitCode"]
                        .as_i64()
                        .or(item["exit_code"].as_i64())
                        .filter(|status| *status != 0);
                    self.line(
                        &mut shown,
                        &status.map(|status| format!("[exit status {status}]")).unwrap_or_default(),
                    );
                }
                ("error" | "turn/failed", _) => self.line(
                    &mut shown,
                    &format!(
                        "[error: {}]",
                        text(&params.get("error").unwrap_or(params)["message"])
                    ),
                ),
                _ => {}
            }
        }
        shown
    }

    fn piece(&mut self, shown: &mut String, piece: &str) {
        let piece = self.plain.strip_next(piece).collect::<String>();
        let piece = piece.replace("\r\n", "\n").replace('\r', "\n");
        shown.push_str(&piece);
        self.is_mid_line = piece.chars().last().map_or(self.is_mid_line, |last| last != '\n');
    }

    /// On a line of its own. An empty one only ends the line before.
    fn line(&mut self, shown: &mut String, line: &str) {
        // A sequence that was left open must not swallow what follows.
        self.plain = StripStr::new();
        let (before, after) =
            (if self.is_mid_line { "\n" } else { "" }, if line.is_empty() { "" } else { "\n" });
        shown.push_str(&format!("{before}{}{after}", codexd_proto::unhidden(line)));
        self.is_mid_line = false;
    }
}
