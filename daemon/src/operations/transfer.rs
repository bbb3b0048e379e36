//! Importing a Claude Code conversation as a Codex thread.

use std::ops::ControlFlow;
use std::path::PathBuf;

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::{Code, Profile};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::app::scope::Scope;
use super::{Call, Entry, Operation, Risk, Set, entry};
use crate::access::Need;
use crate::error::{Raise, Result};
use crate::json::members;
use crate::turns::events;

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

impl Operation for Transfer {
    const NAME: &str = "codex_transfer";
    const SET: Set = Set::MoreJobs;
    const RISK: Risk = Risk::Destructive;
    type Output = Value;

    async fn needs(&mut self, _: &Call) -> Result<Need> {
        Ok(Need::new(Profile::Standard, "Adding to Codex's history"))
    }

    async fn run(self, call: &Call) -> Result<Value> {
        let scope = Scope::of(call, self.workspace_root.as_deref(), None)?;
        let path = scope.workspace.join(&self.transcript_path).canonicalize();
        let path = path.map_err(|error| {
            Code::InvalidArguments.error(format_args!("transcript_path can't be opened: {error}."))
        })?;
        let (path, runtime, services) =
            (path.to_string_lossy(), scope.own_runtime(call).await?, call.services());
        let item = json!({"itemType": "SESSIONS", "description": "", "details": {"sessions": [{"path": path, "cwd": scope.workspace}]}});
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
        let imports = members(&result["itemTypeResults"]).chain(members(&history["data"]));
        let imported = imports
            .flat_map(|import| members(&import["successes"]))
            .find(|success| success["source"] == *path);
        let thread = imported.and_then(|success| ThreadId::deserialize(&success["target"]).ok());
        let thread = thread.ok_or_else(|| {
            Code::CodexFailed
                .error("Codex made no thread of that transcript. It may have no messages.")
        })?;
        call.daemon.threads.claim(scope.claimant(), thread.clone()).await?;
        Ok(json!({"thread_id": thread, "resume_command": thread.resume_command()}))
    }
}
