//! `diff` and `apply`.

use std::io::{self, IsTerminal, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use codexd_proto::ids::WorkId;
use codexd_proto::replies::{AppliedPatch, PatchPage};
use serde::Serialize;
use serde_json::json;

use crate::{Daemon, Result, print};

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

/// What `diff --json` prints.
#[derive(Serialize)]
struct EncodedPatch {
    job_id: WorkId,
    base64: String,
}

/// Prints the patch byte for byte, except to a terminal.
pub async fn diff(daemon: &Daemon, job: &str, json: bool) -> Result<()> {
    let job_id = daemon.job(job).await?;
    let patch = fetch(daemon, &job_id).await?;
    if json {
        print::json(&EncodedPatch { job_id, base64: BASE64_STANDARD.encode(&patch) })?;
    } else if io::stdout().is_terminal() {
        print::line(String::from_utf8_lossy(&patch).trim_end_matches('\n'))?;
    } else {
        io::stdout().write_all(&patch)?;
        io::stdout().flush()?;
    }
    Ok(())
}

async fn fetch(daemon: &Daemon, job: &WorkId) -> Result<Vec<u8>> {
    let mut patch = Vec::new();
    let mut next_offset = Some(0);
    while let Some(offset) = next_offset {
        let arguments = json!({"job_id": job, "offset": offset});
        let page: PatchPage = daemon.call("codexd.job.patch", arguments).await?.body;
        BASE64_STANDARD.decode_vec(page.base64, &mut patch).map_err(io::Error::other)?;
        next_offset = page.next_offset;
    }
    Ok(patch)
}

impl Apply {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<()> {
        let arguments = json!({
            "job_id": daemon.job(&self.job).await?,
            "check_only": self.check,
            "worktree_lease_id": self.lease,
        });
        let applied = daemon.call::<AppliedPatch>("codex_job_apply", arguments).await?;
        print::reply(&applied, json, |applied| {
            let files: String = applied.files.iter().map(|file| format!("\n  {file}")).collect();
            let repository = applied.repository.display();
            print::line(&match (files.is_empty(), self.check) {
                (true, _) => format!("There is nothing to change in {repository}."),
                (false, true) => format!("It would change, in {repository}:{files}"),
                (false, false) => format!("Changed, in {repository}:{files}"),
            })
        })
    }
}
