//! `ask`, `wait` and `jobs`.

use clap::Args;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use crate::print::{self, items, text};
use crate::{Daemon, Failure, Result, or_stdin};

#[derive(Args)]
pub struct Ask {
    /// The question, or - to read it from standard input.
    #[arg(allow_hyphen_values = true)]
    question: String,
    #[arg(long, short)]
    model: Option<String>,
    /// The reasoning effort, such as low, medium or high.
    #[arg(long)]
    effort: Option<String>,
    /// Stop the job after a time such as 90s or 2h.
    #[arg(long, value_name = "TIME", value_parser = codexd_proto::parse_duration)]
    timeout: Option<std::time::Duration>,
}

#[derive(Args)]
pub struct List {
    /// Only those of this directory.
    #[arg(long)]
    here: bool,
    #[arg(long, value_parser = ["queued", "running", "waiting", "done", "failed", "cancelled", "timeout"])]
    status: Option<String>,
    #[arg(long, short = 'n', default_value_t = 20)]
    limit: u32,
}

impl Ask {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<()> {
        let arguments = json!({
            "question": or_stdin(self.question)?,
            "model": self.model,
            "reasoning_effort": self.effort,
            "timeout_seconds": self.timeout.map(|timeout| timeout.as_secs()),
        });
        // From here on Ctrl-C is noted, and acted on once the job's id is known.
        let mut interrupt = signal(SignalKind::interrupt())?;
        let job = text(&daemon.call("codex_consult_async", arguments).await?["job_id"]);
        tokio::select! {
            done = wait(daemon, &job, json) => return done,
            _ = interrupt.recv() => daemon.call("codex_job_cancel", json!({"job_id": job})).await?,
        };
        wait(daemon, &job, json).await
    }
}

pub async fn wait(daemon: &Daemon, job: &str, json: bool) -> Result<()> {
    let result = whole_result(daemon, job).await?;
    if result["ok"] != true {
        if let Some(partial) = result["partial_output"].as_str().filter(|_| !json) {
            print::line(partial)?;
        }
        return Err(Failure::Operation(result));
    }
    print::reply(&result, json, |result| print::line(&answer(result)))
}

/// Waits for as long as it takes, and joins the pages.
async fn whole_result(daemon: &Daemon, job: &str) -> Result<Value> {
    let (mut whole, mut cursor) = (Value::Null, Value::Null);
    loop {
        let arguments = json!({"job_id": job, "wait_seconds": 3600, "cursor": cursor});
        let page = match daemon.call("codex_job_result", arguments).await {
            Err(Failure::Operation(reply)) if reply["error"]["code"] == "job_running" => {
                await_answers(daemon, job, &reply["error"]["details"]["pending"]).await?;
                continue;
            }
            // A job's own error is a result too, and may have partial output.
            Err(Failure::Operation(reply)) if reply["meta"].is_object() => reply,
            page => page?,
        };
        cursor = page["meta"]["next_cursor"].clone();
        join(&mut whole, page);
        if cursor.is_null() {
            return Ok(whole);
        }
    }
}

/// A job that needs an answer ends every wait at once, so this waits on its thread's events.
async fn await_answers(daemon: &Daemon, job: &str, pending: &Value) -> Result<()> {
    let Some(request) = items(pending).first() else { return Ok(()) };
    print::note(&format!(
        "The job is waiting: see `codexctl approvals`, then `{}`.",
        text(&request["command"])
    ));
    let mut cursor = json!(0);
    while daemon.call("codex_job_status", json!({"job_id": job})).await?["pending"][0]["id"]
        == request["id"]
    {
        let next = json!({"thread_id": request["thread_id"], "after_cursor": cursor, "max_results": 1000, "wait_seconds": 50});
        cursor = daemon.call("codex.app.events.read", next).await?["result"]["next_cursor"].take();
    }
    Ok(())
}

fn join(whole: &mut Value, page: Value) {
    let Value::Object(page) = page else { return };
    for (name, member) in page {
        match (&mut whole[&name], member) {
            (Value::String(text), Value::String(more)) if name != "tool" => text.push_str(&more),
            (Value::Array(items), Value::Array(more)) => items.extend(more),
            (old, new) => *old = new,
        }
    }
}

fn answer(result: &Value) -> String {
    let finding = |finding: &Value| {
        let place = match (finding["file"].as_str(), finding["line"].as_u64()) {
            (Some(file), Some(line)) => format!("{file}:{line}: "),
            (Some(file), None) => format!("{file}: "),
            (None, _) => String::new(),
        };
        let details =
            ["evidence", "risk", "recommendation"].iter().filter_map(|name| finding[name].as_str());
        let details: String =
            details.filter(|text| !text.is_empty()).map(|text| format!("\n  {text}")).collect();
        format!("{place}{}: {}{details}", text(&finding["severity"]), text(&finding["title"]))
    };
    let mut parts = vec![text(&result["summary"])];
    parts.extend(items(&result["findings"]).iter().map(finding));
    for (name, title) in
        [("questions", "Questions"), ("assumptions", "Assumptions"), ("next_steps", "Next steps")]
    {
        let lines: String =
            items(&result[name]).iter().map(|item| format!("\n- {}", text(item))).collect();
        parts.extend((!lines.is_empty()).then(|| format!("{title}:{lines}")));
    }
    parts.join("\n\n")
}

impl List {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<()> {
        let arguments =
            json!({"all_workspaces": !self.here, "status": self.status, "limit": self.limit});
        let listed = daemon.call("codex_job_list", arguments).await?;
        match items(&listed["jobs"]) {
            _ if json => print::json(&listed)?,
            [] => print::note("No jobs."),
            jobs => table(jobs)?,
        }
        if !json && !listed["next_cursor"].is_null() {
            print::note("There are older jobs: raise --limit.");
        }
        Ok(())
    }
}

pub fn table(jobs: &[Value]) -> std::io::Result<()> {
    let row = |job: &Value| {
        let status = if job["result_ok"] == false && job["status"] == "done" {
            "error".to_owned()
        } else {
            text(&job["status"])
        };
        let prompt = text(&job["prompt"]);
        let what = job["activity"]
            .as_str()
            .map_or(prompt.clone(), |activity| format!("{prompt} [{activity}]"));
        [text(&job["job_id"]), status, print::age(&job["created_at"]), text(&job["cwd"]), what]
    };
    print::table(["JOB", "STATUS", "AGE", "WORKSPACE", "PROMPT"], jobs.iter().map(row))
}
