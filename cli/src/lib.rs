//! `codexctl`: the person's view of codexd.

mod access;
mod approvals;
mod control;
mod daemon;
mod jobs;
mod print;
mod status;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use codexd_proto::client::{self, IfAbsent};
use serde_json::Value;

use self::daemon::Daemon;

const USAGE: u8 = 2;
const NOT_RUNNING: u8 = 3;

/// Ask Codex, and see and control what codexd is doing.
#[derive(Parser)]
#[command(name = "codexctl", version)]
#[command(after_help = "Exit status: 0 well, 1 error, 2 usage, 3 not running, 4 cleanup pending.")]
struct Arguments {
    /// Print JSON.
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Ask Codex a question about this directory. It can change nothing. Ctrl-C cancels.
    Ask(jobs::Ask),
    /// List jobs, newest first.
    Jobs(jobs::List),
    /// Wait for a job, and print its answer.
    Wait { job: String },
    /// Call any operation. `codexctl call codex_tools` lists them.
    Call {
        name: String,
        /// A JSON object, or - to read one from standard input.
        #[arg(value_name = "JSON", default_value = "{}")]
        arguments: String,
    },
    /// Show runtimes, work and pending cleanup. Starts no daemon.
    Status,
    /// Show what Codex is waiting to have approved or answered.
    Approvals,
    /// Let Codex do what it has asked for.
    Approve { id: String },
    /// Refuse what Codex has asked for. Its turn goes on.
    Deny { id: String },
    /// Let go of a thread, and print the command that continues it in a terminal.
    Release {
        thread: String,
        /// Stop the turn that is running.
        #[arg(long)]
        interrupt: bool,
    },
    /// Give agents identities of their own, each with a token and a profile.
    #[command(subcommand)]
    Subject(access::Subject),
    /// Show which subject each Codex thread belongs to, or change that.
    Threads(access::Threads),
    /// Show who called what, and what was refused.
    Audit(access::Audit),
    /// Try pending cleanup again now.
    Cleanup {
        /// Write it off instead: its workspaces reopen, and its work stays unconfirmed.
        #[arg(long)]
        forget: bool,
    },
    /// Hand over to the installed codexd, and read the settings again. Work goes on.
    Restart,
    /// Stop all work, and the daemon.
    Stop,
}

enum Failure {
    Usage(String),
    Client(client::Error),
    /// A reply with `ok: false`.
    Operation(Value),
    Io(io::Error),
}

type Result<T> = std::result::Result<T, Failure>;

impl From<client::Error> for Failure {
    fn from(error: client::Error) -> Self {
        match error {
            client::Error::UnknownTool(message) => Self::Usage(message),
            error => Self::Client(error),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

pub fn main() -> ExitCode {
    let Arguments { json, command } = Arguments::parse();
    let json = json || matches!(command, Command::Call { .. });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome =
        runtime.map_err(Failure::Io).and_then(|runtime| runtime.block_on(run(command, json)));
    let (message, status) = match outcome {
        Ok(status) => return status,
        Err(Failure::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
            return ExitCode::SUCCESS;
        }
        Err(Failure::Operation(reply)) if json => {
            let _ = print::json(&reply);
            return ExitCode::FAILURE;
        }
        Err(Failure::Operation(reply)) => (print::error(&reply["error"]), 1),
        Err(Failure::Usage(message)) => (message, USAGE),
        Err(Failure::Client(error @ client::Error::NotRunning)) => (error.to_string(), NOT_RUNNING),
        Err(Failure::Client(error)) => (error.to_string(), 1),
        Err(Failure::Io(error)) => (error.to_string(), 1),
    };
    print::note(&format!("codexctl: {message}"));
    status.into()
}

async fn run(command: Command, json: bool) -> Result<ExitCode> {
    let (any, running) = (|| Daemon::new(IfAbsent::Start), || Daemon::new(IfAbsent::Fail));
    match command {
        Command::Ask(ask) => ask.run(&any()?, json).await?,
        Command::Jobs(list) => list.run(&any()?, json).await?,
        Command::Wait { job } => jobs::wait(&any()?, &job, json).await?,
        Command::Call { name, arguments } => {
            let arguments = serde_json::from_str(&or_stdin(arguments)?);
            let arguments = arguments
                .map_err(|error| Failure::Usage(format!("the arguments are not JSON: {error}")))?;
            print::json(&any()?.call(&name, arguments).await?)?;
        }
        Command::Approvals => approvals::list(&any()?, json).await?,
        Command::Approve { id } => approvals::decide(&any()?, &id, true, json).await?,
        Command::Deny { id } => approvals::decide(&any()?, &id, false, json).await?,
        Command::Release { thread, interrupt } => {
            approvals::release(&any()?, &thread, interrupt, json).await?
        }
        Command::Subject(subject) => subject.run(&any()?, json).await?,
        Command::Threads(threads) => threads.run(&any()?, json).await?,
        Command::Audit(audit) => audit.run(&any()?, json).await?,
        Command::Status => return status::show(&running()?, json).await,
        Command::Cleanup { forget } => return control::cleanup(&running()?, forget, json).await,
        Command::Restart => control::restart(&any()?, json).await?,
        Command::Stop => return control::stop(&running()?, json).await,
    }
    Ok(ExitCode::SUCCESS)
}

/// Reads standard input in place of `-`.
fn or_stdin(argument: String) -> Result<String> {
    if argument != "-" {
        return Ok(argument);
    }
    if io::stdin().is_terminal() {
        print::note("Reading from the terminal; end with Ctrl-D.");
    }
    Ok(io::read_to_string(io::stdin())?.trim_start_matches('\u{feff}').to_owned())
}
