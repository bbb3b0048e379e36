//! `logs`: what Codex says and does in a piece of work.

use std::collections::HashSet;

use anstream::adapter::StripStr;
use codexd_proto::ids::WorkId;
use codexd_proto::replies::{Denial, EventPage, IdKind, LogEvent, WorkEvents};
use serde_json::{Value, json};

use crate::daemon::Daemon;
use crate::failure::Result;
use crate::latest::{self, Wanted};
use crate::print;
use crate::untyped::{items, text};

/// A reader of one piece of work's events.
pub struct Log {
    work: WorkId,
    cursor: u64,
    /// The items whose text has come in pieces.
    streamed: HashSet<String>,
    /// Drops the colours of commands, even one that two pieces share.
    plain: StripStr,
    is_mid_line: bool,
    pub is_over: bool,
    /// Those that are not shown yet.
    denials: Vec<Denial>,
}

pub async fn show(daemon: &Daemon, job: Option<String>, follow: bool, json: bool) -> Result<()> {
    let mut log = Log::of(match job {
        Some(job) => daemon.complete(IdKind::Work, &job).await?.work_id,
        None => latest::job(daemon, None, Wanted::AnyJob).await?,
    });
    loop {
        let page = log.take(log.ask(daemon, follow).await?);
        match json {
            true => page.events.iter().try_for_each(print::json_line)?,
            false => print::piece(&log.render(&page))?,
        }
        if log.is_over || !follow && page.remaining_events == 0 {
            return Ok(print::piece(if log.is_mid_line { "\n" } else { "" })?);
        }
    }
}

impl Log {
    pub fn of(work: WorkId) -> Self {
        Self {
            work,
            cursor: 0,
            streamed: HashSet::new(),
            plain: StripStr::new(),
            is_mid_line: false,
            is_over: false,
            denials: Vec::new(),
        }
    }

    /// Asks the daemon for the next page. Pass the reply to `take`.
    pub fn ask<'a>(
        &self,
        daemon: &'a Daemon,
        wait: bool,
    ) -> impl Future<Output = Result<WorkEvents>> + use<'a> {
        let arguments = json!({"work_id": self.work, "after_cursor": self.cursor, "wait": wait});
        async move { Ok(daemon.call("codexd.events", arguments).await?.body) }
    }

    /// Moves the reader past the page, and returns the page.
    pub fn take(&mut self, events: WorkEvents) -> EventPage {
        self.cursor = events.page.next_cursor;
        self.is_over = events.is_over && events.page.remaining_events == 0;
        self.denials = events.denials;
        events.page
    }

    pub fn render(&mut self, page: &EventPage) -> String {
        let mut shown = String::new();
        if page.missed_events != 0 {
            self.line(&mut shown, &format!("[{} older events are gone]", page.missed_events));
        }
        for event in &page.events {
            self.event(&mut shown, event);
        }
        for Denial { command, cause } in std::mem::take(&mut self.denials) {
            self.line(&mut shown, &format!("[denied ({cause}): {command}]"));
        }
        shown
    }

    fn event(&mut self, shown: &mut String, event: &LogEvent) {
        let payload: Value = serde_json::from_str(event.payload.get()).unwrap_or_default();
        // The App Server's notifications and the events of `codex exec` differ in spelling.
        let params = payload.get("params").unwrap_or(&payload);
        let method = payload.get("method").map_or_else(|| event.kind.clone(), text);
        let item = &params["item"];
        let item_type = text(&item["type"]).replace('_', "").to_lowercase();
        match (&*method.replace('.', "/"), &*item_type) {
            ("item/agentMessage/delta" | "item/commandExecution/outputDelta", _) => {
                self.streamed.insert(text(&params["itemId"]));
                self.piece(shown, &text(&params["delta"]));
            }
            ("item/started", "commandexecution") => {
                self.line(shown, &format!("$ {}", text(&item["command"])));
            }
            ("item/started", "mcptoolcall") => {
                self.line(shown, &format!("[{} {}]", text(&item["server"]), text(&item["tool"])));
            }
            ("item/completed", "filechange") => {
                let verb = match item["status"].as_str() {
                    Some("declined") => "denied: edit of",
                    Some("failed") => "failed to edit",
                    _ => "edited",
                };
                for change in items(&item["changes"]) {
                    self.line(shown, &format!("[{verb} {}]", text(&change["path"])));
                }
            }
            ("item/completed", "agentmessage" | "commandexecution") => {
                self.finish_item(shown, item)
            }
            ("check", _) => {
                self.line(shown, &format!("[check, {}]", text(&params["of"])));
                self.piece(shown, &text(&params["output"]));
                self.line(shown, &format!("[{}]", text(&params["summary"])));
            }
            ("error" | "turn/failed", _) => {
                let error = params.get("error").unwrap_or(params);
                self.line(shown, &format!("[error: {}]", text(&error["message"])));
            }
            _ => {}
        }
    }

    /// Adds an item's text, unless that came in pieces, and a command's failing exit status.
    fn finish_item(&mut self, shown: &mut String, item: &Value) {
        let whole = ["text", "aggregatedOutput", "aggregated_output"]
            .iter()
            .find_map(|name| item[name].as_str());
        let was_streamed = self.streamed.remove(&text(&item["id"]));
        self.piece(shown, whole.filter(|_| !was_streamed).unwrap_or_default());
        match item["exitCode"].as_i64().or(item["exit_code"].as_i64()) {
            _ if item["status"] == "declined" => self.line(shown, "[denied: it did not run]"),
            None | Some(0) => self.line(shown, ""),
            Some(status) => self.line(shown, &format!("[exit status {status}]")),
        }
    }

    fn piece(&mut self, shown: &mut String, piece: &str) {
        let piece = self.plain.strip_next(piece).collect::<String>();
        let piece = piece.replace("\r\n", "\n").replace('\r', "\n");
        shown.push_str(&piece);
        self.is_mid_line = piece.chars().last().map_or(self.is_mid_line, |last| last != '\n');
    }

    /// Adds text on a line of its own. Empty text only ends the line before.
    fn line(&mut self, shown: &mut String, line: &str) {
        // An escape sequence that was left open must not swallow what follows.
        self.plain = StripStr::new();
        if self.is_mid_line {
            shown.push('\n');
        }
        if !line.is_empty() {
            shown.push_str(&codexd_proto::unhidden(line));
            shown.push('\n');
        }
        self.is_mid_line = false;
    }
}
