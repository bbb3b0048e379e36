//! `diff` and `apply`.

use std::io::{self, IsTerminal, Write};
use std::path::{self, PathBuf};
use std::process::ExitCode;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use codexd_proto::ids::WorkId;
use codexd_proto::replies::{AppliedCheck, AppliedPatch, CheckStatus, Code, PatchPage};
use serde::Serialize;
use serde_json::json;

use crate::daemon::Daemon;
use crate::failure::{Failure, Result};
use crate::latest::{self, Wanted};
use crate::print;

#[derive(Args)]
pub struct Apply {
    /// Default: this working tree's latest delegate.
    job: Option<String>,
    /// Take only these files or directories.
    #[arg(long, alias = "path", value_name = "PATH", num_args = 1..)]
    paths: Vec<PathBuf>,
    /// Commit the patch on this new branch, and touch neither the tree nor the index.
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// With markers, write conflict markers, and exit with 1 if there are any. Default: refuse.
    #[arg(long, value_parser = ["refuse", "markers"], value_name = "WHAT")]
    on_conflict: Option<String>,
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
pub async fn diff(daemon: &Daemon, job: Option<String>, json: bool) -> Result<()> {
    let job_id = latest::job(daemon, job, Wanted::Delegate).await?;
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
    pub async fn run(mut self, daemon: &Daemon, json: bool) -> Result<ExitCode> {
        // `--paths` takes all that follows it, the job too.
        let is_job = |last: &mut PathBuf| {
            latest::could_be_id(&last.to_string_lossy())
                && last.as_os_str().len() > 3
                && !last.exists()
        };
        if self.job.is_none() && self.paths.len() > 1 {
            self.job = self.paths.pop_if(is_job).map(|it| it.display().to_string());
        }
        let job = latest::job(daemon, self.job, Wanted::Delegate).await?;
        let paths = self.paths.iter().map(path::absolute).collect::<io::Result<Vec<_>>>()?;
        let arguments = json!({
            "job_id": job,
            "check_only": self.check,
            "paths": (!paths.is_empty()).then_some(paths),
            "branch": self.branch,
            "on_conflict": self.on_conflict,
            "worktree_lease_id": self.lease,
        });
        let applied = match daemon.call::<AppliedPatch>("codex_job_apply", arguments).await {
            Err(Failure::Operation(mut reply))
                if reply.body.code == Code::PatchConflict && !json =>
            {
                reply.body.message = with_options(&reply.body.message);
                let status = Failure::Operation(reply).report(json);
                print::note(&format!(
                    "For example: codexctl reply {job} --rebase \"Resolve the conflicts.\""
                ));
                return Ok(status);
            }
            Err(Failure::Operation(mut reply)) if reply.body.code == Code::JobRunning => {
                reply.body.message = format!("It has not ended. Run `codexctl wait {job}`.");
                return Err(Failure::Operation(reply));
            }
            applied => applied?,
        };
        print::reply(&applied, json, describe)?;
        Ok(if applied.body.conflicts.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// Spells the tools' arguments in a message as the options that they are here.
fn with_options(message: &str) -> String {
    message
        .replace("`paths`", "`--paths`")
        .replace("`branch`", "`--branch`")
        .replace("`on_conflict`", "`--on-conflict markers`")
        .replace("`rebase`", "`--rebase`")
}

fn describe(patch: &AppliedPatch) -> io::Result<()> {
    let mark =
        |file: &String| if patch.conflicts.contains(file) { " (conflict markers)" } else { "" };
    let files: String =
        patch.files.iter().map(|file| format!("\n  {file}{}", mark(file))).collect();
    let repository = patch.repository.display();
    print::line(&match (&patch.branch, patch.applied) {
        (Some(branch), true) => {
            format!("Committed to the branch {branch}, in {repository}:{files}")
        }
        (Some(branch), false) => {
            format!("It would commit to the branch {branch}, in {repository}:{files}")
        }
        (None, _) if files.is_empty() => format!("There is nothing to change in {repository}."),
        (None, false) => format!("It would change, in {repository}:{files}"),
        (None, true) => format!("Changed, in {repository}:{files}"),
    })?;
    let Some(AppliedCheck { status, speaks_for_tree }) = patch.check else { return Ok(()) };
    print::line(match (status, speaks_for_tree) {
        (CheckStatus::Passed, true) => "The check passed on exactly these files.",
        (CheckStatus::Passed, false) => {
            "The check passed on a tree that differs from this one. Run it again."
        }
        _ => "This patch has not passed its check.",
    })
}
