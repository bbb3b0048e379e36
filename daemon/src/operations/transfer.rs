//! Importing a Claude Code conversation as a Codex thread.

use std::path::PathBuf;
use std::time::Instant;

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
    tool: &'static str,
    thread_id: ThreadId,
    resume_command: String,
    source_path: PathBuf,
    meta: ImportMeta,
}

#[derive(Serialize, JsonSchema)]
struct ImportMeta {
    codex_home: PathBuf,
    thread_id_source: ThreadIdSource,
    elapsed_ms: u64,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ThreadIdSource {
    /// This import has made the thread.
    ImportNotification,
    /// The thread is in Codex's history of earlier imports.
    Ledger,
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
        let began = Instant::now();
        let imported = client.import_transcript(call, &self.transcript_path).await?;
        let meta = ImportMeta {
            codex_home: client.program.codex_home.clone(),
            thread_id_source: if imported.is_repeat {
                ThreadIdSource::Ledger
            } else {
                ThreadIdSource::ImportNotification
            },
            elapsed_ms: began.elapsed().as_millis() as u64,
        };
        Ok(ImportedThread {
            tool: Self::NAME,
            resume_command: imported.thread.resume_command(),
            thread_id: imported.thread,
            source_path: imported.source,
            meta,
        })
    }
}
