//! Importing a Claude Code conversation as a Codex thread.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::Code;
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::Client;
use crate::calls::Call;
use crate::error::{Raise, Result};
use crate::json::members;
use crate::turns::events;

pub struct Imported {
    pub thread: ThreadId,
    /// The transcript's real path.
    pub source: PathBuf,
    /// An earlier import has made the thread.
    pub is_repeat: bool,
}

impl Client {
    /// Claims the thread for the subject.
    pub async fn import_transcript(&self, call: &Call, transcript: &Path) -> Result<Imported> {
        let path = self.workspace.join(transcript).canonicalize();
        let path = path.map_err(|error| {
            Code::InvalidArguments.error(format_args!("transcript_path can't be opened: {error}."))
        })?;
        let path = path.to_string_lossy();
        let runtime = self.own_runtime(call).await?;
        let services = &call.services;
        let details = json!({"sessions": [{"path": path, "cwd": self.workspace}]});
        let item = json!({"itemType": "SESSIONS", "description": "", "details": details});
        let started = runtime
            .process
            .request("externalAgentConfig/import", json!({"migrationItems": [item]}))
            .await?;

        let mut result = Value::Null;
        let mut news = services.supervisor.news();
        let completed = news.wait_for(|()| {
            let _ = events::rewind(&services.store, &runtime.work, |event| {
                let mut event: Value =
                    serde_json::from_str(event.payload.get()).unwrap_or_default();
                if event["method"] != "externalAgentConfig/import/completed"
                    || event["params"]["importId"] != started["importId"]
                {
                    return ControlFlow::Continue(());
                }
                result = event["params"].take();
                ControlFlow::Break(())
            });
            !result.is_null()
        });
        call.allow(50, async { completed.await.is_ok() }).await;
        if let Some(cause) = result["itemTypeResults"][0]["failures"][0]["message"].as_str() {
            return Err(Code::InvalidArguments.error(format_args!(
                "Codex says: {cause}. It imports transcripts below ~/.claude/projects."
            )));
        }
        // A transcript that was imported before is only in the history of imports.
        let history = runtime
            .process
            .request("externalAgentConfig/import/readHistories", Value::Null)
            .await?;
        let success_in = |imports| {
            let mut successes = members(imports).flat_map(|import| members(&import["successes"]));
            successes.find(|success| success["source"] == *path)
        };
        let fresh = success_in(&result["itemTypeResults"]);
        let imported = fresh.or_else(|| success_in(&history["data"]));
        let thread = imported.and_then(|success| ThreadId::deserialize(&success["target"]).ok());
        let thread = thread.ok_or_else(|| {
            Code::CodexFailed
                .error("Codex made no thread of that transcript. It may have no messages.")
        })?;
        self.app.threads.claim(self.claimant(), thread.clone()).await?;
        Ok(Imported { thread, source: PathBuf::from(&*path), is_repeat: fresh.is_none() })
    }
}
