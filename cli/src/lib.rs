//! `codexctl`: the person's view of codexd.

mod access;
mod answer;
mod approvals;
mod attach;
mod call;
mod control;
mod coordination;
mod daemon;
mod disk;
mod doctor;
mod failure;
mod follow;
mod hook;
mod import;
mod input;
mod install;
mod jobs;
mod latest;
mod logs;
mod pages;
mod patch;
mod print;
mod reply;
mod review;
mod service;
mod setup;
mod start;
mod status;
mod tools;
mod top;
mod untyped;
mod usage;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use codexd_proto::client::IfAbsent;

use self::daemon::Daemon;
use self::failure::{Failure, Result};
use self::latest::Wanted;

/// Ask Codex, and see and control what codexd is doing.
///
/// Wherever a job, a thread, an approval or a lease is named, the start of its id is enough.
/// Where a job may be left out, it is this working tree's latest.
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
    Ask(start::Ask),
    /// Have Codex review changes, by default the uncommitted ones. Fails unless they pass.
    Review(review::Review),
    /// Have Codex do a task in a copy of this working tree. Fails unless its check passes.
    /// Ctrl-C cancels.
    Delegate(start::Delegate),
    /// Print a delegate's exact patch.
    Diff { job: Option<String> },
    /// Write a delegate's patch to the working tree, wholly or not at all, or commit it to a branch.
    Apply(patch::Apply),
    /// Steer a running job, or continue a finished one.
    Reply(start::Reply),
    /// List jobs, newest first.
    Jobs(jobs::List),
    /// Wait for jobs, and print their answers. Ctrl-C leaves them running.
    Wait {
        #[arg(value_name = "JOB")]
        jobs: Vec<String>,
    },
    /// Print a finished job's answer.
    Result { job: Option<String> },
    /// Stop a job or an exec session, and its commands. Its work so far is kept.
    Cancel { job: String },
    /// Delete finished jobs, with their results and patches.
    Rm(jobs::Remove),
    /// Print what Codex has said and done in a job, an exec session or a loaded thread.
    Logs {
        job: Option<String>,
        /// Go on until the job ends.
        #[arg(long, short)]
        follow: bool,
    },
    /// Open Codex's own terminal on a job or a thread, to watch and steer it. Leaving stops nothing.
    Attach { id: Option<String> },
    /// Watch all work live, and follow, attach to, approve, deny or cancel it.
    Top,
    /// List the operations, or show one's arguments.
    Tools(tools::Tools),
    /// Call any operation.
    Call {
        name: String,
        /// A JSON object, or - to read one from standard input.
        #[arg(value_name = "JSON", default_value = "{}")]
        arguments: String,
    },
    /// Show runtimes, work, the disk in use and pending cleanup. Starts no daemon.
    Status,
    /// Show the quota's windows, and the tokens used by day, project and kind of job.
    Usage,
    /// Show what Codex is waiting to have approved or answered.
    Approvals,
    /// Let Codex do what it has asked for.
    Approve {
        id: String,
        /// The lease of the working tree, if the turn was started read-only beside one.
        #[arg(long, value_name = "ID")]
        lease: Option<String>,
    },
    /// Refuse what Codex has asked for. Its turn goes on.
    Deny { id: String },
    /// Let go of a thread, or that of a job, and print the command that continues it in a terminal.
    Release {
        thread: String,
        /// Stop the turn that is running.
        #[arg(long)]
        interrupt: bool,
    },
    /// List acceptance runs, newest first.
    Runs(coordination::List),
    /// List the leases of working trees, or release one.
    Leases(coordination::Leases),
    /// List the worktrees that codexd has made for agents.
    Worktrees(coordination::List),
    /// Keep the history of the Computer MCP adapter.
    Import(import::Import),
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
    /// Free the disk room that no job needs: spare copies, old snapshots, gaps in the store.
    Prune {
        /// Also the snapshots of delegates with no patch left to apply. They then take no
        /// follow-up.
        #[arg(long)]
        all: bool,
    },
    /// Make a new store of all that can be read in a damaged one, which is kept.
    Salvage,
    /// Hand over to the codexd beside this program, and read the settings again. Work goes on.
    Restart,
    /// Stop all work, and the daemon.
    Stop,
    /// Register codexd with an editor.
    Setup(setup::Setup),
    /// Answer a hook of Claude Code or Gemini CLI, whose JSON comes on standard input.
    Hook { event: hook::Event },
    /// Have systemd or launchd run the daemon.
    #[command(subcommand)]
    Service(service::Service),
    /// Check all that codexd needs, and say how to mend what fails.
    Doctor,
    /// Print a shell's completion script.
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages of the three programs to a directory.
    #[command(hide = true)]
    Man { directory: PathBuf },
}

/// The command lines of the other two programs.
pub struct Others {
    pub daemon: fn() -> clap::Command,
    pub shim: fn() -> clap::Command,
}

pub fn main(others: Others) -> ExitCode {
    let Arguments { json, command } = Arguments::parse();
    let json = json || matches!(command, Command::Call { .. });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime
        .map_err(Failure::Io)
        .and_then(|runtime| runtime.block_on(run(command, json, others)))
        .unwrap_or_else(|failure| failure.report(json))
}

async fn run(command: Command, json: bool, others: Others) -> Result<ExitCode> {
    let only_looks = matches!(
        command,
        Command::Status | Command::Cleanup { .. } | Command::Stop | Command::Service(_)
    );
    let daemon = Daemon::new(if only_looks { IfAbsent::Fail } else { IfAbsent::Start })?;
    match command {
        Command::Ask(ask) => return ask.run(&daemon, json).await,
        Command::Review(review) => return review.run(&daemon, json).await,
        Command::Delegate(delegate) => return delegate.run(&daemon, json).await,
        Command::Reply(reply) => return reply.run(&daemon, json).await,
        Command::Diff { job } => patch::diff(&daemon, job, json).await?,
        Command::Apply(apply) => return apply.run(&daemon, json).await,
        Command::Rm(remove) => remove.run(&daemon, json).await?,
        Command::Jobs(list) => list.run(&daemon, json).await?,
        Command::Wait { jobs } => return follow::wait_for_all(&daemon, jobs, json).await,
        Command::Result { job } => {
            return follow::result(
                &daemon,
                &latest::job(&daemon, job, Wanted::AnyJob).await?,
                json,
            )
            .await;
        }
        Command::Cancel { job } => follow::cancel(&daemon, &job, json).await?,
        Command::Call { name, arguments } => return call::run(&daemon, &name, arguments).await,
        Command::Logs { job, follow } => logs::show(&daemon, job, follow, json).await?,
        Command::Usage => usage::show(&daemon, json).await?,
        Command::Attach { id } => return attach::run(&daemon, id).await,
        Command::Top => top::run(&daemon, json).await?,
        Command::Tools(tools) => tools.run(&daemon, json).await?,
        Command::Setup(setup) => setup.run(&daemon.home, others.shim, json)?,
        Command::Hook { event } => hook::run(&daemon, event).await,
        Command::Service(service) => return service.run(&daemon, json).await,
        Command::Doctor => return doctor::run(&daemon, json).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "codexctl", &mut script);
            print::piece(&String::from_utf8_lossy(&script))?;
        }
        Command::Man { directory } => {
            for command in [others.daemon, others.shim, Arguments::command] {
                clap_mangen::generate_to(command(), &directory)?;
            }
        }
        Command::Approvals => approvals::list(&daemon, json).await?,
        Command::Approve { id, lease } => {
            approvals::decide(&daemon, &id, true, lease, json).await?
        }
        Command::Deny { id } => approvals::decide(&daemon, &id, false, None, json).await?,
        Command::Release { thread, interrupt } => {
            approvals::release(&daemon, &thread, interrupt, json).await?
        }
        Command::Runs(list) => list.runs(&daemon, json).await?,
        Command::Leases(leases) => leases.run(&daemon, json).await?,
        Command::Worktrees(list) => list.worktrees(&daemon, json).await?,
        Command::Import(import) => import.run(&daemon, json).await?,
        Command::Subject(subject) => subject.run(&daemon, json).await?,
        Command::Threads(threads) => threads.run(&daemon, json).await?,
        Command::Audit(audit) => audit.run(&daemon, json).await?,
        Command::Status => return status::show(&daemon, json).await,
        Command::Cleanup { forget } => return control::cleanup(&daemon, forget, json).await,
        Command::Prune { all } => disk::prune(&daemon, all, json).await?,
        Command::Salvage => disk::salvage(json)?,
        Command::Restart => control::restart(&daemon, json).await?,
        Command::Stop => return control::stop(&daemon, json).await,
    }
    Ok(ExitCode::SUCCESS)
}
