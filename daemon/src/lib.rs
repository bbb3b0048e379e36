//! The codexd daemon. `docs/architecture.md` has its layers, which a test enforces.

mod access;
mod admin;
mod app;
mod blocking;
mod calls;
mod checks;
mod codex;
mod confinement;
mod coordination;
mod daemon;
mod disk;
mod disk_usage;
mod driver;
mod environment;
mod error;
mod exec;
mod fault;
mod git;
mod imports;
mod jobs;
mod json;
mod lifecycle;
mod locks;
mod migration;
mod notify;
mod operations;
mod policy;
mod pool;
mod process;
mod real_path;
mod records;
mod redact;
mod reports;
mod runs;
mod services;
mod settings;
mod store;
mod supervisor;
mod tables;
mod terminal;
mod text;
mod threads;
mod time;
mod transport;
mod turns;
mod upkeep;
mod worktrees;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use codexd_proto::{Home, ids};
use tokio::runtime::Builder;

use self::error::{Context, Result};
use self::lifecycle::{StartedBy, handover, launcher};
use self::settings::Settings;

/// The daemon that owns Codex processes. Its clients start it when they need it.
#[derive(Parser)]
#[command(name = "codexd", version)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run in the foreground (the default). TERM and INT stop all work; HUP restarts in place.
    Run {
        #[arg(long = "origin", hide = true, default_value = "foreground")]
        started_by: StartedBy,
    },
    /// Start in the background, unless a daemon is running.
    Start {
        #[arg(long, hide = true)]
        replace: Option<i32>,
    },
    /// Check the settings file.
    Check,
    #[command(hide = true)]
    Salvage,
    #[command(hide = true)]
    Keeper { id: String },
    #[command(hide = true)]
    Relay,
}

pub fn command() -> clap::Command {
    Arguments::command()
}

pub fn main() -> ExitCode {
    let command =
        Arguments::parse().command.unwrap_or(Command::Run { started_by: StartedBy::Foreground });
    execute(command).unwrap_or_else(|error| {
        eprintln!("codexd: {error}");
        ExitCode::FAILURE
    })
}

fn execute(command: Command) -> Result<ExitCode> {
    if matches!(command, Command::Keeper { .. }) {
        // macOS can't make a pipe that is closed on exec from the start, so a keeper may have
        // inherited one of the daemon's, whose reader would then never see its end.
        process::keeper::close_inherited();
    }
    let home = Home::locate().context("finding codexd's files")?;
    // Remembers where this program lies, before an upgrade can replace it.
    process::program::path();
    process::return_large_blocks();
    let mut runtime = match command {
        Command::Run { .. } => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    let runtime = runtime.worker_threads(2).enable_all().build().context("starting")?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Run { started_by } => return lifecycle::run(home, started_by).await,
            Command::Start { replace } => launcher::start(&home, replace).await?,
            Command::Check => drop(Settings::load(&home.settings)?),
            Command::Salvage => lifecycle::salvage::run(&home).await?,
            Command::Keeper { id } => {
                process::keeper::run(home, ids::ProcessId(id)).await.context("keeper")?
            }
            Command::Relay => handover::relay().context("relay")?,
        }
        Ok(ExitCode::SUCCESS)
    });
    // Dropping the tasks would close connections one by one, while the process still lives.
    std::mem::forget(runtime);
    outcome
}

/// The same cases on every run, unless `PROPTEST_RNG_SEED` asks for others.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let asked = Config { failure_persistence: None, ..Config::default() };
    if asked.rng_seed == RngSeed::Random {
        Config { rng_seed: RngSeed::Fixed(1), ..asked }
    } else {
        asked
    }
}
