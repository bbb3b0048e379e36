//! `attach`: Codex's own terminal, on a thread that codexd keeps.

use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;
use std::time::Duration;

use codexd_proto::api::output::Output;
use codexd_proto::client::Call;
use codexd_proto::replies::{IdKind, TerminalLaunch};
use codexd_proto::socket;
use crossterm::cursor::Show;
use crossterm::event::{
    DisableBracketedPaste, DisableFocusChange, DisableMouseCapture, PopKeyboardEnhancementFlags,
};
use crossterm::execute;
use crossterm::style::Print;
use crossterm::terminal::LeaveAlternateScreen;
use rustix::process::{Pid, Signal, kill_process};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use crate::daemon::Daemon;
use crate::failure::{Failure, Result};
use crate::latest::{self, Wanted};
use crate::print;
use crate::reply::{self, Reply};

pub async fn run(daemon: &Daemon, id: Option<String>) -> Result<ExitCode> {
    let id = match id {
        Some(id) => id,
        None => latest::job(daemon, None, Wanted::AnyJob).await?.0,
    };
    let thread = daemon.complete(IdKind::Thread, &id).await?.id;
    let mut call = daemon.begin("codexd.attach", json!({"thread_id": thread}));
    let launch = next_launch(&mut call).await?;
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return Err(Failure::Usage(format!(
            "attach needs a terminal. Use `codexctl logs --follow {id}`."
        )));
    }
    let (socket, _link) = socket::shorten(&launch.socket)?;
    // Ctrl-C is the terminal's.
    let _interrupts = signal(SignalKind::interrupt())?;
    let modes = tcgetattr(io::stdin()).map_err(io::Error::from)?;
    let mut terminal = Command::new(&launch.codex)
        .args(["resume", "--remote", &format!("unix://{}", socket.display()), &thread])
        .current_dir(&launch.cwd)
        .spawn()?;
    let served = async {
        loop {
            // A new daemon says it again.
            next_launch(&mut call).await?;
        }
    };
    let failure: Result<()> = tokio::select! {
        _ = terminal.wait() => Ok(()),
        failure = served => failure,
    };
    if failure.is_err() {
        // It would try to reconnect for ever.
        end(&mut terminal).await?;
        restore(&modes)?;
    }
    failure?;
    let status = terminal.wait().await?;
    if status.success() {
        print::note(&format!(
            "codexd keeps the thread. Codex's own commands above don't reach it. To come back: codexctl attach {id}"
        ));
    }
    let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
    Ok(ExitCode::from(code as u8))
}

/// npm's `codex` is a launcher, which passes TERM on to Codex itself. KILL would leave that running.
async fn end(terminal: &mut Child) -> io::Result<()> {
    if let Some(pid) = terminal.id().and_then(|pid| Pid::from_raw(pid as i32)) {
        kill_process(pid, Signal::TERM)?;
    }
    match timeout(Duration::from_secs(5), terminal.wait()).await {
        Ok(ended) => ended.map(drop),
        Err(_) => terminal.kill().await,
    }
}

/// Undoes what Codex's terminal would have undone as it ends.
fn restore(modes: &Termios) -> io::Result<()> {
    tcsetattr(io::stdin(), OptionalActions::Flush, modes)?;
    execute!(
        io::stdout(),
        PopKeyboardEnhancementFlags,
        DisableFocusChange,
        DisableBracketedPaste,
        DisableMouseCapture,
        LeaveAlternateScreen,
        Show,
        Print("\r\n")
    )
}

async fn next_launch(call: &mut Call) -> Result<TerminalLaunch> {
    loop {
        match call.next().await? {
            Output::Update(json) => return reply::decode(&reply::parse(&json)?),
            Output::Reply(message) => {
                Reply::<IgnoredAny>::read(&message)?;
                return Err(io::Error::other("codexd has let go of the terminal").into());
            }
            Output::Progress(_)
            | Output::Question(_)
            | Output::Withdrawn(_)
            | Output::Outage(_) => {}
        }
    }
}
