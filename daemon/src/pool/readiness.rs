//! Checks of what a job needs from Codex, each with advice on mending it. Status and jobs share
//! them.

use std::path::Path;
use std::time::Duration;

use codexd_proto::replies::Code;
use serde_json::json;
use tokio::time::timeout;

use super::runtime::Runtime;
use crate::codex::failure::broken_sandbox;
use crate::codex::settings::UserSettings;
use crate::environment::Environment;
use crate::error::{Raise, Result};

/// The oldest version of Codex that the tests run against.
pub const LEAST_VERSION: &str = "0.153.4";

const PROBE_WAIT: Duration = Duration::from_secs(10);

pub fn require_version(version: &str) -> Result<()> {
    let numbers = |version: &str| -> Option<Vec<u32>> {
        version.split(['.', '-']).take(3).map(|number| number.parse().ok()).collect()
    };
    // A build from source calls itself 0.0.0.
    match numbers(version).filter(|it| it != &[0; 3]) {
        found @ Some(_) if found < numbers(LEAST_VERSION) => {
            Err(Code::CliContractChanged.error(format_args!(
                "Codex {version} is too old: codexd needs {LEAST_VERSION} or later. Run `npm \
                 install -g @openai/codex`."
            )))
        }
        _ => Ok(()),
    }
}

pub fn require_provider_key(user: &UserSettings, environment: &Environment) -> Result<()> {
    match user.provider()["env_key"].as_str() {
        Some(name) if environment.get(name).is_none() => {
            Err(Code::CodexAuthRequired.error(format_args!(
                "Your Codex provider takes its key from the variable {name}, which the caller does \
                 not have. Set it in the terminal, or where the editor registers this MCP server."
            )))
        }
        _ => Ok(()),
    }
}

/// What to do about a login that the model service has refused.
pub async fn login_advice(runtime: &Runtime, user: &UserSettings) -> Option<String> {
    if let Some(name) = user.provider()["env_key"].as_str() {
        return Some(format!("Check the key in the variable {name}"));
    }
    let account = runtime.process.request("account/read", json!({})).await.ok()?;
    if account["requiresOpenaiAuth"] == false {
        return Some("Check the provider's credentials in your Codex settings".to_owned());
    }
    (account["account"]["type"] == "apiKey")
        .then(|| "Give Codex a valid key with `codex login --with-api-key`".to_owned())
}

/// Tests the read-only sandbox with a command. Passes if Codex won't run the command, since that
/// says nothing about the sandbox.
pub async fn require_sandbox(runtime: &Runtime, directory: &Path) -> Result<()> {
    let command = ["/bin/sh", "-c", "test -w . || echo confined"];
    let params =
        json!({"command": command, "cwd": directory, "sandboxPolicy": {"type": "readOnly"}});
    let Ok(Ok(ran)) = timeout(PROBE_WAIT, runtime.process.request("command/exec", params)).await
    else {
        return Ok(());
    };
    let said = |stream: &str| ran[stream].as_str().unwrap_or_default();
    match said("stdout").trim() {
        "confined" => Ok(()),
        _ if ran["exitCode"] == 0 => Err(broken_sandbox("a read-only command could write")),
        _ => Err(broken_sandbox(said("stderr"))),
    }
}
