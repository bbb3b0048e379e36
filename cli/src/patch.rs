//! `diff` and `apply`.

use std::io::{self, IsTerminal, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use serde_json::json;

use crate::print;
use crate::untyped::{items, text};
use crate::{Daemon, Result};

#[derive(Args)]
pub struct Apply {
    job: String,
    /// Only say whether it would apply.
    #[arg(long)]
    check: bool,
    /// The lease of the working tree, if it has one.
    #[arg(long, value_name = "ID")]
    lease: Option<String>,
}

/// Byte for byte, except to a terminal.
pub async fn diff(daemon: &Daemon, job: &str, json: bool) -> Result<()> {
    let (job, mut patch, mut offset) = (daemon.job_json(job).await?, Vec::new(), json!(0));
    while !offset.is_null() {
        let mut page =
            daemon.call_json("codexd.job.patch", json!({"job_id": job, "offset": offset})).await?;
        BASE64_STANDARD.decode_vec(text(&page["base64"]), &mut patch).map_err(io::Error::other)?;
        offset = page["next_offset"].take();
    }
    Ok(match String::from_utf8_lossy(&patch) {
        _ if json => print::json(&json!({"job_id": job, "base64": BASE64_STANDARD.encode(&patch)})),
        shown if io::stdout().is_terminal() => print::line(shown.trim_end_matches('\n')),
        _ => io::stdout().write_all(&patch).and_then(|()| io::stdout().flush()),
    }?)
}

impl Apply {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<()> {
        let arguments = json!({"job_id": daemon.job_json(&self.job).await?, "check_only": self.check, "worktree_lease_id": self.lease});
        crate::by_name::reply(
            &daemon.call_json("codex_job_apply", arguments).await?,
            json,
            |applied| {
                let files: String = items(&applied["files"])
                    .iter()
                    .map(|file| format!("\n  {}", text(file)))
                    .collect();
                let repository = text(&applied["repository"]);
                print::line(&match (files.is_empty(), self.check) {
                    (true, _) => format!("There is nothing to change in {repository}."),
                    (false, true) => format!("It would change, in {repository}:{files}"),
                    (false, false) => format!("Changed, in {repository}:{files}"),
                })
            },
        )
    }
}
