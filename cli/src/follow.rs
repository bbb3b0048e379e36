//! `wait`, `result` and `cancel`.

use std::process::ExitCode;
use std::sync::Once;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

use crate::print;
use crate::untyped::{items, text};
use crate::{Daemon, Failure, Result, answer};

/// Waits for as long as it takes. On a terminal it shows meanwhile what Codex is doing.
pub async fn wait(
    daemon: &Daemon,
    job: &codexd_proto::ids::WorkId,
    json: bool,
) -> Result<ExitCode> {
    let job = job.as_ref();
    let style =
        ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}").expect("it is valid");
    let line = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
    if !line.is_hidden() {
        line.enable_steady_tick(Duration::from_millis(120));
    }
    let outage = Once::new();
    let tell = |progress: crate::daemon::Progress| {
        let crate::daemon::Progress::Activity(activity) = progress else { return };
        if line.is_hidden() && activity.starts_with("retrying") {
            outage.call_once(|| print::note(&format!("Codex is {}", print::one_line(activity))));
        }
        line.set_message(print::one_line(activity))
    };
    let mut shown = Vec::new();
    let mut first = loop {
        let arguments = json!({"job_id": job, "wait_seconds": 3600});
        let outcome = daemon.call_with_progress::<Value>("codex_job_result", arguments, tell).await;
        match outcome.map(|reply| reply.json) {
            Err(Failure::Operation(reply)) if reply.json["error"]["code"] == "job_running" => {
                let details = &reply.json["error"]["details"];
                for message in items(&details["messages"]) {
                    if !shown.contains(message) {
                        let advice = format!("To answer: `codexctl reply {job} TEXT`");
                        line.suspend(|| {
                            print::note(&format!("{}\n{advice}", answer::aside(message)))
                        });
                        shown.push(message.clone());
                    }
                }
                await_answers(daemon, job, &details["pending"], &line).await?
            }
            page => break page,
        }
    };
    drop(line);
    if let Ok(Some(Value::Array(messages))) = first.as_mut().map(|page| page.get_mut("messages")) {
        messages.retain(|message| json || !shown.contains(message));
    }
    answer::show(join_pages(daemon, job, first).await?, json)
}

pub async fn result(
    daemon: &Daemon,
    job: &codexd_proto::ids::WorkId,
    json: bool,
) -> Result<ExitCode> {
    let job = job.as_ref();
    let mut first = daemon.call_json("codex_job_result", json!({"job_id": job})).await;
    if let Err(Failure::Operation(reply)) = &mut first
        && reply.json["error"]["code"] == "job_running"
    {
        reply.body.message = format!("It has not ended. Run `codexctl wait {job}`.");
        reply.json["error"]["message"] = reply.body.message.clone().into();
    }
    answer::show(join_pages(daemon, job, first).await?, json)
}

pub async fn cancel(daemon: &Daemon, prefix: &str, json: bool) -> Result<()> {
    let work = daemon.lookup_json("work", prefix).await?;
    let (id, is_session) = (text(&work["id"]), work["kind"] == "session");
    let (operation, arguments, state) = match is_session {
        true => ("codex.exec.cancel", json!({"session_id": id}), "/result/state"),
        false => ("codex_job_cancel", json!({"job_id": id}), "/status"),
    };
    crate::by_name::reply(&daemon.call_json(operation, arguments).await?, json, |reply| {
        print::line(&format!("{id}: {}", reply.pointer(state).map_or("stopping".to_owned(), text)))
    })
}

async fn join_pages(daemon: &Daemon, job: &str, first: Result<Value>) -> Result<Value> {
    // A job's own error is a result too, and may have partial work.
    let read = |page| match page {
        Err(Failure::Operation(reply)) if reply.json["meta"].is_object() => Ok(reply.json),
        page => page,
    };
    let mut whole = read(first)?;
    while let Some(meta) = whole["meta"].as_object_mut()
        && let Some(cursor) = meta.shift_remove("next_cursor")
    {
        meta.shift_remove("truncated");
        let mut page = read(
            daemon.call_json("codex_job_result", json!({"job_id": job, "cursor": cursor})).await,
        )?;
        for pointer in codexd_proto::PAGED {
            match (whole.pointer_mut(pointer), page.pointer_mut(pointer)) {
                (Some(Value::String(text)), Some(Value::String(more))) => text.push_str(more),
                (Some(Value::Array(items)), Some(Value::Array(more))) => items.append(more),
                _ => {}
            }
        }
        if let Some(next) = page["meta"].get("next_cursor") {
            whole["meta"]["next_cursor"] = next.clone();
        }
    }
    Ok(whole)
}

/// A job that needs an answer ends every wait at once, so this waits on its thread's events.
async fn await_answers(
    daemon: &Daemon,
    job: &str,
    pending: &Value,
    line: &ProgressBar,
) -> Result<()> {
    let Some(request) = items(pending).first() else { return Ok(()) };
    let advice = format!(
        "The job is waiting: see `codexctl approvals`, then `{}`.",
        text(&request["command"])
    );
    line.suspend(|| print::note(&advice));
    let mut cursor = json!(0);
    while daemon.call_json("codex_job_status", json!({"job_id": job})).await?["pending"][0]["id"]
        == request["id"]
    {
        let next = json!({"thread_id": request["thread_id"], "after_cursor": cursor, "max_results": 1000, "wait_seconds": 50});
        cursor =
            daemon.call_json("codex.app.events.read", next).await?["result"]["next_cursor"].take();
    }
    Ok(())
}
