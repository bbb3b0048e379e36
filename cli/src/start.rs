//! `ask`, `delegate` and `reply`, and starting any job.

use std::io;
use std::path::{self, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clap::Args;
use codexd_proto::replies::{JobReply, JobView};
use serde_json::{Value, json};
use signal_hook::consts::SIGINT;
use signal_hook::flag;
use signal_hook::low_level::emulate_default_handler;
use tokio::signal::unix::{SignalKind, signal};

use crate::daemon::Daemon;
use crate::failure::Result;
use crate::input;
use crate::latest::{self, Wanted};
use crate::{follow, print};

#[derive(Args)]
pub struct Ask {
    #[command(flatten)]
    prompt: Prompt,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
pub struct Delegate {
    #[command(flatten)]
    prompt: Prompt,
    /// A shell command that the patch must pass. A failure goes back to Codex. Default: the
    /// repository's entry in [checks].
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// Codex's turns in all, at most 10. Default: 3.
    #[arg(long, value_name = "N")]
    max_rounds: Option<u32>,
    /// Work on the task so many times side by side, at most 4. The first to pass the check wins.
    #[arg(long, value_name = "N")]
    attempts: Option<u32>,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
struct Prompt {
    /// The text, in quotes. Without it, or with -, it is read from standard input.
    #[arg(allow_hyphen_values = true, value_parser = prose)]
    text: Option<String>,
    /// Material to consider, or - to wait for it on standard input. Piped input is added in any case.
    #[arg(long, value_name = "TEXT")]
    context: Option<String>,
}

/// A list or a diff may begin with a hyphen. A single such word is a mistyped flag.
fn prose(text: &str) -> std::result::Result<String, &'static str> {
    let is_flag = text.len() > 1 && text.starts_with('-') && !text.contains(char::is_whitespace);
    if is_flag { Err("there is no such option") } else { Ok(text.to_owned()) }
}

#[derive(Args)]
pub struct Reply {
    /// Default: this working tree's latest job.
    #[arg(allow_hyphen_values = true, value_parser = prose)]
    job: Option<String>,
    /// The text, in quotes. Without it, or with -, it is read from standard input.
    #[arg(allow_hyphen_values = true, value_parser = prose)]
    text: Option<String>,
    /// Have a finished delegate go on from your present tree, with its patch merged in.
    #[arg(long)]
    rebase: bool,
    #[command(flatten)]
    images: Images,
    /// The lease of the working tree, if it has one.
    #[arg(long, value_name = "ID")]
    lease: Option<String>,
    /// Print the job's id, and don't wait.
    #[arg(long, short)]
    detach: bool,
}

#[derive(Args)]
struct Images {
    /// Attach an image. It can be given several times.
    #[arg(long = "image", alias = "images", short = 'i', value_name = "FILE")]
    files: Vec<PathBuf>,
}

impl Images {
    fn absolute(&self) -> io::Result<Option<Vec<PathBuf>>> {
        (!self.files.is_empty())
            .then(|| self.files.iter().map(path::absolute).collect())
            .transpose()
    }
}

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    images: Images,
    /// Default: that of Codex's own settings.
    #[arg(long, short)]
    model: Option<String>,
    /// The reasoning effort, such as low, medium or high.
    #[arg(long)]
    effort: Option<String>,
    /// Stop the job after a time such as 90s or 2h.
    #[arg(long, value_name = "TIME", value_parser = codexd_proto::parse_duration)]
    timeout: Option<Duration>,
    /// With wait, a job that meets a usage limit is held until that resets. Default: the setting.
    #[arg(long, value_parser = ["fail", "wait"])]
    on_rate_limit: Option<String>,
    /// Print the job's id, and don't wait.
    #[arg(long, short)]
    detach: bool,
}

impl Ask {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<ExitCode> {
        let prompt = input::Prompt::read(self.prompt.text, self.prompt.context)?;
        let arguments = json!({"question": prompt.text, "extra_context": prompt.context});
        self.options.start(daemon, "codex_consult_async", arguments, json).await
    }
}

impl Delegate {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<ExitCode> {
        let prompt = input::Prompt::read(self.prompt.text, self.prompt.context)?;
        let arguments = json!({
            "task": prompt.text,
            "extra_context": prompt.context,
            "check": self.check,
            "max_rounds": self.max_rounds,
            "attempts": self.attempts,
        });
        self.options.start(daemon, "codex_delegate_async", arguments, json).await
    }
}

impl Reply {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<ExitCode> {
        // A single argument is the text, unless it could be the start of an id.
        let (job, text) = match (self.job, self.text) {
            (Some(text), None) if !latest::could_be_id(&text) => (None, Some(text)),
            both => both,
        };
        let wanted = if self.rebase { Wanted::Delegate } else { Wanted::AnyJob };
        let job = latest::job(daemon, job, wanted).await?;
        let arguments = json!({
            "job_id": job,
            "message": input::text_or_stdin(text)?,
            "rebase": self.rebase.then_some(true),
            "images": self.images.absolute()?,
            "wait_seconds": 0,
            "worktree_lease_id": self.lease,
        });
        attend(daemon, "codex_job_reply", arguments, self.detach, json).await
    }
}

impl Options {
    pub async fn start(
        self,
        daemon: &Daemon,
        tool: &str,
        arguments: Value,
        json: bool,
    ) -> Result<ExitCode> {
        attend(daemon, tool, self.added_to(arguments)?, self.detach, json).await
    }

    pub fn added_to(&self, mut arguments: Value) -> io::Result<Value> {
        arguments["images"] = json!(self.images.absolute()?);
        arguments["on_rate_limit"] = json!(self.on_rate_limit);
        arguments["model"] = json!(self.model);
        arguments["reasoning_effort"] = json!(self.effort);
        arguments["timeout_seconds"] = json!(self.timeout.map(|timeout| timeout.as_secs()));
        Ok(arguments)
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
    // The first Ctrl-C is acted on once the job's id is known. A second one ends this program.
    let was_pressed = Arc::new(AtomicBool::new(false));
    flag::register_conditional_default(SIGINT, was_pressed.clone())?;
    flag::register(SIGINT, was_pressed.clone())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let started = daemon.call::<JobReply>(tool, arguments).await?;
    let job = started.body.job_id();
    if detach && !was_pressed.load(Ordering::SeqCst) {
        print::reply(&started, json, |_| print::line(job.as_ref()))?;
        return Ok(ExitCode::SUCCESS);
    }
    tokio::select! {
        done = follow::wait(daemon, job, json) => return done,
        _ = interrupt.recv() => {}
    }
    daemon.call::<JobView>("codex_job_cancel", json!({"job_id": job})).await?;
    if let Err(failure) = follow::wait(daemon, job, json).await {
        _ = failure.report(json);
    }
    // A shell leaves its loop only if the signal has ended the command.
    emulate_default_handler(SIGINT)?;
    Ok(ExitCode::FAILURE)
}
