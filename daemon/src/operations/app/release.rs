//! Handing a thread over to another Codex.

use std::path::PathBuf;

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::{Profile, ReleasedThread};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::app::release::Diagnosis;
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::jobs::delegate::terminal;
use crate::operations::{Entry, Operation, Risk, Set, entry};

pub fn entries() -> Vec<Entry> {
    vec![entry::<Release>(), entry::<Diagnose>()]
}

/// Unload a thread and end its commands, so that `codex resume` in a terminal can take it. Its Goal
/// stays, and it can be reclaimed later.
#[derive(Deserialize, JsonSchema)]
struct Release {
    thread_id: ThreadId,
    /// The forced mode stops the thread's whole runtime.
    mode: Option<Mode>,
    #[serde(default)]
    interrupt_active_turn: bool,
    workspace_root: Option<PathBuf>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
enum Mode {
    #[serde(rename = "graceful")]
    Graceful,
    #[serde(rename = "force-computer-mcp-owned-runtime-only")]
    Force,
}

/// Who holds a thread, and the safe calls to make next.
#[derive(Deserialize, JsonSchema)]
struct Diagnose {
    thread_id: ThreadId,
    /// An error that you got on opening the thread, to have it explained.
    observed_error: Option<String>,
    workspace_root: Option<PathBuf>,
}

impl Operation for Release {
    const NAME: &str = "codex.app.thread.release";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Destructive;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = ReleasedThread;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<ReleasedThread> {
        let client =
            daemon.app.client_for(call, self.workspace_root.as_deref(), &self.thread_id).await?;
        let force = self.mode == Some(Mode::Force);
        let mut released =
            client.release(call, &self.thread_id, force, self.interrupt_active_turn).await?;
        if let Some(command) = &mut released.resume_command
            && let Some(directory) = terminal::directory_for(call, &self.thread_id).await?
        {
            let quoted =
                shlex::try_quote(&directory.to_string_lossy()).unwrap_or_default().into_owned();
            *command += &format!(" --sandbox workspace-write --cd {quoted}");
            released.directory = Some(directory);
        }
        Ok(released)
    }
}

impl Operation for Diagnose {
    const NAME: &str = "codex.app.handoff.diagnose";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = Diagnosis;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<Diagnosis> {
        let client =
            daemon.app.client_for(call, self.workspace_root.as_deref(), &self.thread_id).await?;
        client.diagnose(call, &self.thread_id, self.observed_error.as_deref())
    }
}
