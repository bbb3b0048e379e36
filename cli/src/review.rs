//! `review`.

use std::process::ExitCode;

use clap::Args;
use codexd_proto::replies::ReviewPreview;
use serde_json::{Value, json};

use crate::daemon::Daemon;
use crate::failure::Result;
use crate::input::or_stdin;
use crate::start::Options;
use crate::{answer, print};

#[derive(Args)]
pub struct Review {
    /// Only these files, directories or globs.
    paths: Vec<String>,
    /// Default: working_tree, which is all that is not committed.
    #[arg(long, group = "what", value_parser = ["working_tree", "staged", "branch", "commit"])]
    scope: Option<String>,
    /// Review what a commit would take, as a commit hook needs.
    #[arg(long, group = "what", conflicts_with_all = ["base", "commit"])]
    staged: bool,
    /// Review what the current branch adds to the default branch.
    #[arg(long, group = "what", conflicts_with = "commit")]
    branch: bool,
    /// Review what the current branch adds to this revision.
    #[arg(long, value_name = "REV", conflicts_with = "commit")]
    base: Option<String>,
    /// Review one commit, or a range such as v1.2..HEAD.
    #[arg(long, value_name = "REV")]
    commit: Option<String>,
    /// Send only what has changed since an earlier review, with its open findings.
    #[arg(long, value_name = "JOB|last")]
    since: Option<String>,
    /// Close a finding unfixed, as in F2="meant so". It can be given several times.
    #[arg(long, value_name = "ID=REASON", requires = "since", value_parser = dismissal)]
    dismiss: Vec<Value>,
    /// The least severity that keeps the review from passing.
    #[arg(long, value_parser = ["critical", "high", "medium", "low", "nit"])]
    fail_on: Option<String>,
    /// Which files that git does not track are reviewed. Default: include.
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

fn dismissal(text: &str) -> std::result::Result<Value, &'static str> {
    let (id, reason) = text
        .split_once(['=', ':'])
        .ok_or("give the finding's id and a reason, as in F2=\"meant so\"")?;
    Ok(json!({"id": id, "reason": reason}))
}

impl Review {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<ExitCode> {
        let since = match self.since {
            Some(prefix) if prefix != "last" => Some(daemon.job(&prefix).await?.0),
            since => since,
        };
        let flagged = self.branch.then_some("branch").or(self.staged.then_some("staged"));
        let arguments = json!({
            "scope": self.scope.as_deref().or(flagged), "base": self.base, "commit": self.commit,
            "paths": self.paths, "untracked": self.untracked, "focus": self.focus,
            "extra_context": self.context.map(or_stdin).transpose()?,
            "since": since, "dismiss": self.dismiss, "fail_on": self.fail_on,
        });
        if !self.dry_run {
            return self.options.start(daemon, "codex_review_changes_async", arguments, json).await;
        }
        let preview = daemon
            .call::<ReviewPreview>("codex_dry_run", self.options.added_to(arguments)?)
            .await?;
        print::reply(&preview, json, |preview| {
            for warning in &preview.warnings {
                print::note(&format!("Note: {warning}"));
            }
            print::line(&format!(
                "files: {}, parts: {}, bytes: {}{}{}",
                preview.coverage.files_reviewed,
                preview.parts.len(),
                preview.prompt_bytes,
                answer::starting_point(&preview.revisions),
                answer::omissions(&preview.coverage)
            ))
        })?;
        Ok(ExitCode::SUCCESS)
    }
}
