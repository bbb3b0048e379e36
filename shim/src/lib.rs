//! `codexd-mcp`: an MCP server on standard input and output that forwards to the daemon.
//! It knows no tool by name.

mod clients;
mod forms;
mod roots;
mod server;
mod stdio;
mod tasks;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use codexd_proto::Home;
use codexd_proto::api::{Hello, Profile};
use codexd_proto::client::{Client, IfAbsent};
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;

/// The MCP server for Codex. An editor runs it; it starts the daemon if need be.
#[derive(Parser)]
#[command(name = "codexd-mcp", version)]
struct Arguments {
    /// The tool sets to list. Unlisted operations can still be reached through codex_call.
    #[arg(long, value_name = "SET,…", value_delimiter = ',', default_value = "jobs")]
    #[arg(value_parser = codexd_proto::TOOL_SETS, ignore_case = true)]
    tools: Vec<String>,
    /// What this connection may do. Default: standard, or with CODEXD_TOKEN its subject's profile.
    #[arg(long, value_parser = ["read-only", "standard", "full"], ignore_case = true)]
    profile: Option<String>,
    /// List names such as codex.exec.start with their dots, which some clients can't take.
    #[arg(long)]
    dotted_names: bool,
    /// A directory to work in; the first is the default. Default: the editor's project.
    #[arg(long, value_name = "DIR")]
    workspace: Vec<PathBuf>,
    /// When the editor closes: `continue` its work, `cancel` it, or cancel it unless the editor is
    /// back within a time such as 5m.
    #[arg(long, value_name = "POLICY", default_value = "continue", value_parser = policy)]
    on_disconnect: CancelAfter,
}

#[derive(Clone)]
struct CancelAfter(Option<Duration>);

fn policy(text: &str) -> Result<CancelAfter, String> {
    Ok(CancelAfter(match text {
        "continue" => None,
        "cancel" => Some(Duration::ZERO),
        time => Some(
            codexd_proto::parse_duration(time)
                .map_err(|why| format!("{why}, or continue or cancel"))?,
        ),
    }))
}

pub fn command() -> clap::Command {
    Arguments::command()
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    // Remembers where the daemon lies, before an upgrade can move this program.
    let _ = codexd_proto::program::daemon();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(serve(arguments));
        runtime.shutdown_background();
        outcome
    });
    outcome.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("codexd-mcp: {error}");
        ExitCode::FAILURE
    })
}

async fn serve(arguments: Arguments) -> Result<(), Box<dyn std::error::Error>> {
    let (roots, source) = roots::at_launch(&arguments.workspace)?;
    let profile = arguments
        .profile
        .and_then(|name| Profile::from_str_name(&name.to_uppercase().replace('-', "_")));
    let hello = Hello {
        profile: profile.unwrap_or_default().into(),
        roots,
        root_source: source.into(),
        tool_sets: arguments.tools.iter().map(|set| set.to_lowercase()).collect(),
        dotted_names: arguments.dotted_names,
        cancel_after_ms: arguments.on_disconnect.0.map(|wait| wait.as_millis() as u64),
        ..Hello::default()
    };
    let server = server::Server::new(Client::new(Home::locate()?, hello, IfAbsent::Start), source);
    match server.serve(stdio::Stdio::open()).await {
        // Some clients start a server only to see whether it starts.
        Err(ServerInitializeError::ConnectionClosed(_)) => {}
        service => drop(service?.waiting().await?),
    }
    Ok(())
}
