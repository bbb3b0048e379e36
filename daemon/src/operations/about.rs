//! What this codexd and the installed Codex offer. No model is called.

use codexd_proto::replies::{Code, ErrorBody};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::app::methods;
use super::app::scope::Scope;
use super::schema::Schema;
use super::{Call, Entry, Operation, Risk, Set, entry};
use crate::error::Result;
use crate::json::members;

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

impl Operation for Models {
    const NAME: &str = "codex_models";
    const SET: Set = Set::MoreJobs;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let describe = |model: &Value| {
            let efforts: Value = members(&model["supportedReasoningEfforts"])
                .map(|effort| effort["reasoningEffort"].clone())
                .collect();
            json!({
                "model": model["model"], "display_name": model["displayName"], "description": model["description"],
                "is_default": model["isDefault"], "default_reasoning_effort": model["defaultReasoningEffort"], "reasoning_efforts": efforts,
            })
        };
        let (scope, mut models, mut cursor) =
            (Scope::of(call, None, None)?, Vec::new(), Value::Null);
        loop {
            let mut page =
                scope.request(call, None, "model/list", json!({"cursor": cursor})).await?;
            models.extend(members(&page["data"]).map(describe));
            cursor = page["nextCursor"].take();
            if cursor.is_null() {
                return Ok(json!({"models": models}));
            }
        }
    }
}

impl Operation for Capabilities {
    const NAME: &str = "codex_capabilities";
    const SET: Set = Set::MoreJobs;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let settings = &call.services().settings;
        Ok(json!({
            "daemon_version": env!("CARGO_PKG_VERSION"),
            "codex_version": methods::catalog(call).await.ok().map(|catalog| catalog.version.clone()),
            "profile": call.caller.profile,
            "tool_sets": codexd_proto::TOOL_SETS,
            "listed_tool_sets": call.caller.tool_sets,
            "providers": settings.providers,
            "limits": {
                "max_prompt_chars": settings.max_prompt_chars,
                "max_running_jobs": settings.max_running_jobs,
                "max_queued_jobs": settings.max_queued_jobs,
                "max_exec_sessions": settings.max_exec_sessions,
                "result_page_bytes": settings.result_page_bytes,
                "history_page_bytes": settings.history_page_bytes,
                "native_reply_bytes": settings.native_reply_bytes,
                "job_deadline_seconds": settings.job_deadline.as_secs(),
                "answer_time_seconds": settings.answer_time.as_secs(),
            },
            "error_codes": schemars::schema_for!(Code).get("enum"),
            "resources": super::resources(),
        }))
    }
}

impl Operation for ErrorEnvelope {
    const NAME: &str = "codex_error_envelope";
    const SET: Set = Set::MoreJobs;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, _: &Call) -> Result<Value> {
        let members = json!({"ok": {"const": false}, "error": Schema::inline::<ErrorBody>()});
        Ok(
            json!({"schema": {"type": "object", "properties": members, "required": ["ok", "error"]}}),
        )
    }
}
