//! Importing a Claude Code conversation as a Codex thread.

use std::path::PathBuf;

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::Profile;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Entry, Operation, Risk, Set, entry};
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::policy::Need;

pub fn entries() -> Vec<Entry> {
    vec![entry::<Transfer>()]
}

/// Import a Claude Code transcript as a Codex thread, to go on with it in Codex. No model call.
#[derive(Deserialize, JsonSchema)]
struct Transfer {
    /// A .jsonl file below ~/.claude/projects.
    transcript_path: PathBuf,
    workspace_root: Option<PathBuf>,
}

#[derive(Serialize, JsonSchema)]
struct ImportedThread {
    thread_id: ThreadId,
    resume_command: String,
}

impl Operation for Transfer {
    const NAME: &str = "codex_transfer";
    const SET: Set = Set::MoreJobs;
    const RISK: Risk = Risk::Destructive;
    type Output = ImportedThread;

    async fn needs(&mut self, _: &Call, _: &Daemon) -> Result<Need> {
        Ok(Need::new(Profile::Standard, "Adding to Codex's history"))
    }

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<ImportedThread> {
        let client = daemon.app.client(call, self.workspace_root.as_deref(), None)?;
        let thread_id = client.import_transcript(call, &self.transcript_path).await?;
        Ok(ImportedThread { resume_command: thread_id.resume_command(), thread_id })
    }
}
