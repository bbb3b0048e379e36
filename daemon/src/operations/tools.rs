//! The two tools that reach all the others.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Call, Entry, Operation, Risk, Set, entry, find, visible};
use crate::access::{Need, Profile};
use crate::error::{Code, Result};

pub fn entries() -> Vec<Entry> {
    vec![entry::<Tools>(), entry::<CallTool>()]
}

/// Find codexd's other operations, such as `codex exec` sessions with every option. With name, gives
/// one operation's arguments. Run it with codex_call.
#[derive(Deserialize, JsonSchema)]
struct Tools {
    /// Words to look for in names and descriptions.
    #[schemars(length(max = 1000))]
    query: Option<String>,
    name: Option<String>,
}

/// Run an operation that codex_tools found. Tools in your own list are called directly instead.
#[derive(Deserialize, JsonSchema)]
struct CallTool {
    name: String,
    #[serde(default)]
    #[schemars(schema_with = "any_object")]
    arguments: Map<String, Value>,
}

fn any_object(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object"})
}

impl Operation for Tools {
    const NAME: &str = "codex_tools";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let caller = &call.caller;
        if let Some(name) = self.name {
            let entry = named(call, &name)?;
            return Ok(
                json!({"tool": entry.definition(caller), "listed": entry.is_listed_for(caller)}),
            );
        }
        let query = self.query.unwrap_or_default().to_lowercase().replace('.', "_");
        let score = |entry: &Entry| -> usize {
            let description = entry.schema().description.to_lowercase();
            let hits = |word| {
                2 * usize::from(entry.name.contains(word)) + usize::from(description.contains(word))
            };
            query.split_whitespace().map(hits).sum()
        };
        let enabled =
            visible(caller).filter(|entry| entry.is_enabled(&call.core().settings.providers));
        let mut found: Vec<_> =
            enabled.filter(|entry| query.trim().is_empty() || score(entry) > 0).collect();
        found.sort_by_cached_key(|entry| std::cmp::Reverse(score(entry)));
        let row = |entry: &Entry| {
            let summary = entry.schema().description.split_inclusive(". ").next().map(str::trim);
            json!({"name": entry.name, "summary": summary, "risk": entry.risk, "listed": entry.is_listed_for(caller)})
        };
        Ok(json!({"tools": found.into_iter().map(row).collect::<Value>()}))
    }
}

impl Operation for CallTool {
    const NAME: &str = "codex_call";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::FullShell;
    type Output = Value;

    /// The operation that it calls passes the gate itself.
    async fn needs(&mut self, _: &Call) -> Result<Need> {
        Ok(Need::new(Profile::ReadOnly, Self::NAME))
    }

    async fn run(self, call: &Call) -> Result<Value> {
        let entry = named(call, &self.name)?;
        // A client may ask the person about each listed tool, and this must be no way round that.
        if entry.is_listed_for(&call.caller) || entry.name == Self::NAME {
            let message = format!("{} is in the tool list. Call it directly.", entry.name);
            return Err(Code::InvalidArguments.error(message).detail("field", "name"));
        }
        entry.invoke(self.arguments.into(), call).await
    }
}

fn named(call: &Call, name: &str) -> Result<&'static Entry> {
    find(&call.caller, name).ok_or_else(|| {
        let error = Code::InvalidArguments.error("No operation has that name.");
        error.detail("field", "name").repair(Tools::NAME, json!({}))
    })
}
