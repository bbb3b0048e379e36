//! `hook`: what Claude Code and Gemini CLI run at their events.

mod gate;
mod session_start;
mod streak;

use std::path::PathBuf;
use std::time::Duration;
use std::{env, io};

use clap::ValueEnum;
use serde::Deserialize;
use serde_json::Value;

pub use self::gate::{Gate, TIME_LIMIT};
use crate::daemon::Daemon;
use crate::failure::Result;
use crate::{input, print};

#[derive(Clone, Copy, ValueEnum)]
pub enum Event {
    /// Tells a new conversation of unread results, unapplied patches and open approvals.
    SessionStart,
    /// Reviews what has changed since the last review, and sends open findings back to the agent.
    Stop,
    /// Has Codex criticise a plan before you are asked to accept it.
    Plan,
}

/// What a client tells its hook.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Occasion {
    cwd: Option<PathBuf>,
    session_id: Option<String>,
    transcript_path: Option<PathBuf>,
    hook_event_name: Option<String>,
    tool_input: Value,
}

/// Never fails, since a client would show that at each event, or hold its agent up.
pub async fn run(daemon: &Daemon, event: Event) {
    if let Err(failure) = answer(daemon, event).await {
        print::note(&format!("codexctl: {failure}"));
    }
}

async fn answer(daemon: &Daemon, event: Event) -> Result<()> {
    let given = input::piped(Duration::from_secs(1))?.unwrap_or_default();
    let occasion: Occasion = serde_json::from_str(&given).unwrap_or_default();
    match event {
        Event::SessionStart => daemon.unless_frozen(session_start::run(daemon, &occasion)).await,
        Event::Stop => Gate::Stop.run(daemon, &occasion).await,
        Event::Plan => Gate::Plan.run(daemon, &occasion).await,
    }
}

impl Occasion {
    fn directory(&self) -> io::Result<PathBuf> {
        self.cwd.as_ref().map_or_else(env::current_dir, |cwd| cwd.canonicalize())
    }
}
