//! The model that a review goes to, and how much diff it can take.

use std::fs;
use std::path::Path;
use std::time::Duration;

use codexd_proto::replies::Isolation;
use serde_json::Value;

use crate::calls::Call;
use crate::codex::Program;
use crate::codex::settings::UserSettings;
use crate::jobs::record::JobOptions;
use crate::json::members;

/// No job has been accepted yet, so no deadline bounds the wait for a Codex that hangs.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Reviewer {
    /// `None` for Codex's default.
    pub model: Option<String>,
    /// In tokens. `None` for a model of Codex's own catalog, each of which takes a part of the
    /// default size.
    window: Option<u64>,
}

impl Reviewer {
    /// A fault in reading the user's Codex settings is left for the job itself to meet and report.
    pub async fn of(call: &Call, options: &JobOptions, workspace: &Path) -> Self {
        let user = user_settings(call, options, workspace).await;
        let config = user.as_ref().map_or(&Value::Null, |user| &user.config);
        let model = options.model.as_deref().or(config["review_model"].as_str());
        let listed = || {
            let name = model.or(config["model"].as_str())?;
            let catalog = fs::read(workspace.join(config["model_catalog_json"].as_str()?)).ok()?;
            let catalog: Value = serde_json::from_slice(&catalog).ok()?;
            members(&catalog["models"]).find(|it| it["slug"] == name)?["context_window"].as_u64()
        };
        let window = config["model_context_window"].as_u64().or_else(listed);
        let compacts_at = config["model_auto_compact_token_limit"].as_u64();
        Self {
            model: model.map(str::to_owned),
            window: window.into_iter().chain(compacts_at).min(),
        }
    }

    /// The bytes of diff in a part, beside `other_bytes` of the caller's text. At three bytes to a
    /// token that is a third of the window. The rest is for Codex's instructions, the files that
    /// the model reads, and its answer.
    pub fn part_bytes(&self, most: usize, other_bytes: usize) -> usize {
        let fitting = |window: u64| {
            (window as usize).saturating_sub(other_bytes).max(window as usize / 4).max(1000)
        };
        self.window.map_or(most, fitting).min(most)
    }
}

async fn user_settings(
    call: &Call,
    options: &JobOptions,
    workspace: &Path,
) -> Option<UserSettings> {
    if options.isolation != Isolation::Inherit {
        return None;
    }
    let services = &call.services;
    let program = Program::locate(&services.settings, &call.caller.environment, workspace).ok()?;
    let read = async {
        services.pool.hold(call.subject(), &program).await?.user_settings(workspace).await
    };
    tokio::time::timeout(PATIENCE, read).await.ok()?.ok()
}
