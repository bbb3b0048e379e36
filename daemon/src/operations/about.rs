//! What this codexd and the installed Codex offer. No model is called.

use codexd_proto::replies::{Code, ErrorBody, Profile, ResourceDefinition};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::schema::Schema;
use super::{Entry, Operation, Risk, Set, entry};
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::json::members;
use crate::settings::Provider;

pub fn entries() -> Vec<Entry> {
    vec![
        entry::<Models>().at("codex://models"),
        entry::<Capabilities>(),
        entry::<ErrorEnvelope>().at("codex://error-envelope"),
    ]
}

/// The installed Codex's models, and the reasoning efforts of each.
#[derive(Deserialize, JsonSchema)]
struct Models {}

/// Versions, tool sets, limits and error codes.
#[derive(Deserialize, JsonSchema)]
struct Capabilities {}

/// The JSON Schema of a failed tool result.
#[derive(Deserialize, JsonSchema)]
struct ErrorEnvelope {}

#[derive(Serialize, JsonSchema)]
struct ModelList {
    models: Vec<Model>,
}

/// The members are Codex's own values.
#[derive(Serialize, JsonSchema)]
struct Model {
    model: Value,
    display_name: Value,
    description: Value,
    is_default: Value,
    default_reasoning_effort: Value,
    reasoning_efforts: Vec<Value>,
}

#[derive(Serialize, JsonSchema)]
struct CapabilityList {
    daemon_version: &'static str,
    codex_version: Option<String>,
    profile: Profile,
    tool_sets: &'static [&'static str],
    listed_tool_sets: Vec<String>,
    providers: Vec<Provider>,
    limits: LimitList,
    error_codes: Option<Value>,
    resources: Vec<ResourceDefinition>,
}

#[derive(Serialize, JsonSchema)]
struct LimitList {
    max_prompt_chars: usize,
    max_running_jobs: usize,
    max_queued_jobs: usize,
    max_exec_sessions: usize,
    result_page_bytes: usize,
    history_page_bytes: usize,
    native_reply_bytes: usize,
    job_deadline_seconds: u64,
    answer_time_seconds: u64,
}

#[derive(Serialize, JsonSchema)]
struct EnvelopeSchema {
    schema: Value,
}

impl Operation for Models {
    const NAME: &str = "codex_models";
    const SET: Set = Set::MoreJobs;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = ModelList;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<ModelList> {
        let describe = |model: &Value| Model {
            model: model["model"].clone(),
            display_name: model["displayName"].clone(),
            description: model["description"].clone(),
            is_default: model["isDefault"].clone(),
            default_reasoning_effort: model["defaultReasoningEffort"].clone(),
            reasoning_efforts: members(&model["supportedReasoningEfforts"])
                .map(|effort| effort["reasoningEffort"].clone())
                .collect(),
        };
        let client = daemon.app.client(call, None, None)?;
        let mut models = Vec::new();
        let mut cursor = Value::Null;
        loop {
            let page = client.request(call, None, "model/list", json!({"cursor": cursor})).await?;
            models.extend(members(&page["data"]).map(describe));
            cursor = page["nextCursor"].clone();
            if cursor.is_null() {
                return Ok(ModelList { models });
            }
        }
    }
}

impl Operation for Capabilities {
    const NAME: &str = "codex_capabilities";
    const SET: Set = Set::MoreJobs;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = CapabilityList;

    async fn run(self, call: &Call, _: &Daemon) -> Result<CapabilityList> {
        let settings = &call.services.settings;
        Ok(CapabilityList {
            daemon_version: env!("CARGO_PKG_VERSION"),
            codex_version: call.catalog().await.ok().map(|catalog| catalog.version.clone()),
            profile: call.caller.profile,
            tool_sets: &codexd_proto::TOOL_SETS,
            listed_tool_sets: call.caller.tool_sets.clone(),
            providers: settings.providers.clone(),
            limits: LimitList {
                max_prompt_chars: settings.max_prompt_chars.get(),
                max_running_jobs: settings.max_running_jobs.get(),
                max_queued_jobs: settings.max_queued_jobs.get(),
                max_exec_sessions: settings.max_exec_sessions.get(),
                result_page_bytes: settings.result_page_bytes.get(),
                history_page_bytes: settings.history_page_bytes.get(),
                native_reply_bytes: settings.native_reply_bytes.get(),
                job_deadline_seconds: settings.job_deadline.as_secs(),
                answer_time_seconds: settings.answer_time.as_secs(),
            },
            error_codes: schemars::schema_for!(Code).get("enum").cloned(),
            resources: super::resources(),
        })
    }
}

impl Operation for ErrorEnvelope {
    const NAME: &str = "codex_error_envelope";
    const SET: Set = Set::MoreJobs;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = EnvelopeSchema;

    async fn run(self, _: &Call, _: &Daemon) -> Result<EnvelopeSchema> {
        let members = json!({"ok": {"const": false}, "error": Schema::inline::<ErrorBody>()});
        let schema = json!({"type": "object", "properties": members, "required": ["ok", "error"]});
        Ok(EnvelopeSchema { schema })
    }
}
