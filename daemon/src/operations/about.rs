//! What this codexd and the installed Codex offer. No model is called.

use codexd_proto::replies::{
    CallMeta, Code, ErrorBody, JobMeta, Profile, Readiness, ResourceDefinition,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::schema::Schema;
use super::{Entry, Operation, Risk, Set, Tool, entry};
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::json;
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
struct Capabilities {
    /// summary lists the job tools, full also describes them, and contracts leaves them out.
    detail: Option<CapabilityDetail>,
    /// JSON Schemas to add.
    #[serde(default)]
    include_schemas: Vec<SchemaName>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum CapabilityDetail {
    Summary,
    Full,
    Contracts,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum SchemaName {
    ErrorEnvelope,
    ResultMeta,
    CapabilitiesResult,
    StatusResult,
    ParameterContracts,
}

/// The JSON Schema of a failed tool result.
#[derive(Deserialize, JsonSchema)]
struct ErrorEnvelope {}

#[derive(Serialize, JsonSchema)]
struct ModelList {
    /// Always `cache`, which stands for the catalog that Codex keeps.
    source: &'static str,
    advisory: &'static str,
    models: Vec<Model>,
}

/// The members are Codex's own values.
#[derive(Serialize, JsonSchema)]
struct Model {
    model: Value,
    /// The same as `model`.
    slug: Value,
    display_name: Value,
    description: Value,
    is_default: Value,
    default_reasoning_effort: Value,
    reasoning_efforts: Vec<Value>,
    /// The same as `reasoning_efforts`.
    supported_reasoning_efforts: Vec<Value>,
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
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_details: Vec<ToolDetail>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    schemas: Map<String, Value>,
}

#[derive(Serialize, JsonSchema)]
struct ToolDetail {
    name: String,
    risk: String,
    listed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parameters: Option<Vec<String>>,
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
        let efforts = |model: &Value| {
            let all = members(&model["supportedReasoningEfforts"]);
            Vec::from_iter(all.map(|effort| effort["reasoningEffort"].clone()))
        };
        let describe = |model: &Value| Model {
            slug: model["model"].clone(),
            model: model["model"].clone(),
            display_name: model["displayName"].clone(),
            description: model["description"].clone(),
            is_default: model["isDefault"].clone(),
            default_reasoning_effort: model["defaultReasoningEffort"].clone(),
            reasoning_efforts: efforts(model),
            supported_reasoning_efforts: efforts(model),
        };
        let client = daemon.app.client(call, None, None)?;
        let mut models = Vec::new();
        let mut cursor = Value::Null;
        loop {
            let page = client.request(call, None, "model/list", json!({"cursor": cursor})).await?;
            models.extend(members(&page["data"]).map(describe));
            cursor = page["nextCursor"].clone();
            if cursor.is_null() {
                let advisory = "These are the models that Codex lists. Your account may lack some.";
                return Ok(ModelList { source: "cache", advisory, models });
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
        let mut tools = Tool::all(call, false).await;
        tools.retain(|tool| tool.set().has_meta());
        let describe = |tool: &Tool| {
            let (name, description, risk) = tool.summary();
            let arguments = tool.definition(&call.caller).input_schema;
            let parameters = json::entries(&arguments["properties"]).map(|(it, _)| it.clone());
            let is_full = self.detail == Some(CapabilityDetail::Full);
            ToolDetail {
                name,
                risk,
                listed: tool.set().is_listed_for(&call.caller),
                description: is_full.then_some(description),
                parameters: is_full.then(|| parameters.collect()),
            }
        };
        let schema = |name: &SchemaName| match name {
            SchemaName::ErrorEnvelope => error_envelope(),
            SchemaName::ResultMeta => Schema::inline::<JobMeta>(),
            SchemaName::CapabilitiesResult => Schema::inline::<CapabilityList>(),
            SchemaName::StatusResult => Schema::inline::<Readiness>(),
            SchemaName::ParameterContracts => {
                let definitions = tools.iter().map(|tool| tool.definition(&call.caller));
                definitions.map(|tool| (tool.name, tool.input_schema)).collect()
            }
        };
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
            tool_details: match self.detail {
                Some(CapabilityDetail::Contracts) => Vec::new(),
                _ => tools.iter().map(describe).collect(),
            },
            schemas: self.include_schemas.iter().map(|it| (json::word(it), schema(it))).collect(),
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
        Ok(EnvelopeSchema { schema: error_envelope() })
    }
}

fn error_envelope() -> Value {
    let members = json!({
        "ok": {"const": false},
        "error": Schema::inline::<ErrorBody>(),
        "meta": Schema::inline::<CallMeta>(),
    });
    json!({"type": "object", "properties": members, "required": ["ok", "error"]})
}
