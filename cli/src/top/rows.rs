//! Jobs, threads and exec sessions as rows of one table.

use serde_json::{Value, json};

use super::Action;
use crate::print;
use crate::untyped::{items, text};

#[derive(Clone, Default)]
pub struct Row {
    pub id: String,
    /// What names its events.
    pub work: String,
    pub kind: String,
    pub state: String,
    /// When it began, while it runs, and otherwise for how many milliseconds it ran.
    pub time: Value,
    pub tokens: Option<u64>,
    pub cwd: String,
    pub prompt: String,
    pub activity: String,
    pub request: Option<Value>,
    pub cancel: Option<Action>,
}

/// Those that wait for an answer come first, and finished jobs last.
pub fn of(overview: &Value) -> Vec<Row> {
    let row = |record: &Value, id: &str, thread: &str, (operation, arguments)| Row {
        id: text(&record[id]),
        work: text(record.get("work_id").unwrap_or(&record[id])),
        state: text(&record["state"]),
        time: record.get("started_at").unwrap_or(&record["created_at"]).clone(),
        tokens: record["total_tokens"].as_u64(),
        cwd: text(&record["cwd"]),
        prompt: record["prompt"].as_str().unwrap_or_default().to_owned(),
        activity: record["activity"].as_str().unwrap_or_default().to_owned(),
        request: items(&overview["requests"])
            .iter()
            .find(|request| request["thread_id"] == record[thread] && !record["activity"].is_null())
            .cloned(),
        cancel: Some(Action {
            words: format!("Cancel {}", text(&record[id])),
            operation,
            arguments,
        }),
        kind: String::new(),
    };
    let job = |job: &Value| {
        let row = row(
            job,
            "job_id",
            "session_id",
            ("codex_job_cancel", json!({"job_id": job["job_id"]})),
        );
        let is_live = job["result_ok"].is_null();
        Row {
            kind: text(&job["kind"])
                .replace("codex_", "")
                .replace("_changes", "")
                .replace("-reply", ""),
            state: crate::jobs::state(job),
            time: if is_live { row.time } else { job["elapsed_ms"].clone() },
            cancel: row.cancel.filter(|_| is_live),
            ..row
        }
    };
    let thread = |thread: &Value| {
        let release = json!({"thread_id": thread["thread_id"], "interrupt_active_turn": true});
        Row {
            kind: "thread".to_owned(),
            ..row(thread, "thread_id", "thread_id", ("codex.app.thread.release", release))
        }
    };
    let session = |session: &Value| {
        let cancel = ("codex.exec.cancel", json!({"session_id": session["session_id"]}));
        Row { kind: "exec".to_owned(), ..row(session, "session_id", "upstream_session_id", cancel) }
    };
    let jobs = items(&overview["jobs"]);
    let has_no_job = |thread: &&Value| {
        !jobs
            .iter()
            .any(|job| job["session_id"] == thread["thread_id"] && job["result_ok"].is_null())
    };
    let mut rows: Vec<_> = jobs.iter().map(job).collect();
    rows.extend(items(&overview["exec_sessions"]).iter().map(session));
    rows.extend(items(&overview["threads"]).iter().filter(has_no_job).map(thread));
    rows.sort_by_key(|row| (row.request.is_none(), row.state == "idle"));
    rows.extend(
        items(&overview["recent_jobs"])
            .iter()
            .filter(|old| jobs.iter().all(|job| job["job_id"] != old["job_id"]))
            .map(job),
    );
    rows
}

impl Row {
    pub fn elapsed(&self) -> String {
        self.time
            .as_u64()
            .map_or_else(|| crate::by_name::age(&self.time), |millis| print::span(millis / 1000))
    }
}
