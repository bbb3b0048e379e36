//! `ask`, `review`, `delegate` and `reply`.

use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use crate::print::{self, text};
use crate::{Daemon, Result, follow, or_stdin};

#[derive(Args)]
pub struct Prompt {
    /// The text. Without it, or with -, it is read from standard input.
    #[arg(allow_hyphen_values = true, default_value = "-", hide_default_value = true)]
    text: String,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
pub struct Review {
    /// Only these files or directories.
    paths: Vec<String>,
    /// Review what the current branch adds to the default branch.
    #[arg(long, conflicts_with = "commit")]
    branch: bool,
    /// Review what the current branch adds to this revision.
    #[arg(long, value_name = "REV", conflicts_with = "commit")]
    base: Option<String>,
    /// Review one commit.
    #[arg(long, value_name = "REV")]
    commit: Option<String>,
    #[arg(long, value_parser = ["include", "explicit_only", "exclude"])]
    untracked: Option<String>,
    /// What to look at most, such as security.
    #[arg(long, value_name = "TEXT")]
    focus: Option<String>,
    /// Material to consider, or - to read it from standard input.
    #[arg(long, value_name = "TEXT")]
    context: Option<String>,
    /// Show what would be sent, and call no model.
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
pub struct Reply {
    job: String,
    /// The message. Without it, or with -, it is read from standard input.
    #[arg(allow_hyphen_values = true, default_value = "-", hide_default_value = true)]
    message: String,
    /// The lease of the working tree, if it has one.
    #[arg(long, value_name = "ID")]
    lease: Option<String>,
    /// Print the job's id, and don't wait.
    #[arg(long, short)]
    detach: bool,
}

#[derive(Args)]
struct Options {
    #[arg(long, short)]
    model: Option<String>,
    /// The reasoning effort, such as low, medium or high.
    #[arg(long)]
    effort: Option<String>,
    /// Stop the job after a time such as 90s or 2h.
    #[arg(long, value_name = "TIME", value_parser = codexd_proto::parse_duration)]
    timeout: Option<Duration>,
    /// Print the job's id, and don't wait.
    #[arg(long, short)]
    detach: bool,
}

impl Prompt {
    pub async fn ask(self, daemon: &Daemon, json: bool) -> Result<ExitCode> {
        let arguments = json!({"question": or_stdin(self.text)?});
        self.options.start(daemon, "codex_consult_async", arguments, json).await
    }

    pub async fn delegate(self, daemon: &Daemon, json: bool) -> Result<ExitCode> {
        let arguments = json!({"task": or_stdin(self.text)?});
        self.options.start(daemon, "codex_delegate_async", arguments, json).await
    }
}

impl Review {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<ExitCode> {
        let arguments = json!({
            "scope": self.branch.then_some("branch"), "base": self.base, "commit": self.commit,
            "paths": self.paths, "untracked": self.untracked, "focus": self.focus,
            "extra_context": self.context.map(or_stdin).transpose()?,
        });
        if !self.dry_run {
            return self.options.start(daemon, "codex_review_changes_async", arguments, json).await;
        }
        print::reply(&daemon.call("codex_dry_run", arguments).await?, json, |plan| {
            let (files, parts) =
                (&plan["coverage"]["files_reviewed"], print::items(&plan["parts"]).len());
            print::line(&format!(
                "files: {files}, parts: {parts}, bytes: {}{}",
                plan["prompt_bytes"],
                crate::answer::omissions(plan)
            ))
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Reply {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<ExitCode> {
        let job = daemon.job(&self.job).await?;
        let arguments = json!({"job_id": job, "message": or_stdin(self.message)?, "wait_seconds": 0, "worktree_lease_id": self.lease});
        attend(daemon, "codex_job_reply", arguments, self.detach, json).await
    }
}

impl Options {
    async fn start(
        self,
        daemon: &Daemon,
        tool: &str,
        mut arguments: Value,
        json: bool,
    ) -> Result<ExitCode> {
        (arguments["model"], arguments["reasoning_effort"]) =
            (json!(self.model), json!(self.effort));
        arguments["timeout_seconds"] = json!(self.timeout.map(|timeout| timeout.as_secs()));
        attend(daemon, tool, arguments, self.detach, json).await
    }
}

/// Starts a job, and sees it to its end. Ctrl-C cancels it.
async fn attend(
    daemon: &Daemon,
    tool: &str,
    arguments: Value,
    detach: bool,
    json: bool,
) -> Result<ExitCode> {
    // From here on Ctrl-C is noted, and acted on once the job's id is known.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let started = daemon.call(tool, arguments).await?;
    let job = text(&started["job_id"]);
    if detach {
        print::reply(&started, json, |_| print::line(&job))?;
        return Ok(ExitCode::SUCCESS);
    }
    tokio::select! {
        done = follow::wait(daemon, &job, json) => return done,
        _ = interrupt.recv() => daemon.call("codex_job_cancel", json!({"job_id": job})).await?,
    };
    follow::wait(daemon, &job, json).await
}
