//! `jobs`.

use clap::Args;
use serde_json::{Value, json};

use crate::print;
use crate::untyped::{items, text};
use crate::{Daemon, Result};

#[derive(Args)]
pub struct List {
    /// Only those of this directory.
    #[arg(long)]
    here: bool,
    /// With `error` Codex gave one, such as a usage limit. With `failed` the job could not be run.
    #[arg(long, value_parser = ["queued", "running", "waiting", "done", "error", "failed", "cancelled", "timeout"])]
    status: Option<String>,
    #[arg(long, short = 'n', default_value_t = 20)]
    limit: u32,
}

impl List {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<()> {
        let (status, result_ok) = match self.status.as_deref() {
            Some(shown @ ("done" | "error")) => (Some("done"), Some(shown == "done")),
            status => (status, None),
        };
        let arguments = json!({
            "all_workspaces": !self.here, "limit": self.limit,
            "status": status, "result_ok": result_ok,
        });
        let listed = daemon.call_json("codex_job_list", arguments).await?;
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

pub fn state(job: &Value) -> String {
    let is_refused = job["result_ok"] == false && job["status"] == "done";
    if is_refused { "error".to_owned() } else { text(&job["status"]) }
}

pub fn table(jobs: &[Value]) -> std::io::Result<()> {
    let row = |job: &Value| {
        let prompt = text(&job["prompt"]);
        let what = job["activity"]
            .as_str()
            .map_or(prompt.clone(), |activity| format!("{prompt} [{activity}]"));
        [
            text(&job["job_id"]),
            state(job),
            crate::by_name::age(&job["created_at"]),
            text(&job["cwd"]),
            what,
        ]
    };
    print::table(["JOB", "STATUS", "AGE", "WORKSPACE", "PROMPT"], jobs.iter().map(row))
}
