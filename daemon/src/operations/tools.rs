//! The two tools that reach all the others.

use codexd_proto::replies::{Code, Profile};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::schema::any_object;
use super::{Call, Entry, Operation, Risk, Set, Tool, entry};
use crate::access::Need;
use crate::error::{Raise, Result};

pub fn entries() -> Vec<Entry> {
    vec![entry::<Tools>(), entry::<CallTool>()]
}

/// Find codexd's other operations, such as exec sessions, threads, Goals, leases, worktrees, acceptance runs and Codex's native methods. With name, gives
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

impl Operation for Tools {
    const NAME: &str = "codex_tools";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let caller = &call.caller;
        if let Some(name) = self.name {
            let tool = named(call, &name).await?;
            return Ok(
                json!({"tool": tool.definition(caller), "listed": tool.set().is_listed_for(caller)}),
            );
        }
        let query = self.query.unwrap_or_default().to_lowercase().replace(['.', '/'], "_");
        let mut found = Vec::new();
        for tool in Tool::all(call, true).await {
            let (name, description, risk) = tool.summary();
            let (lower_name, lower_description) = (name.to_lowercase(), description.to_lowercase());
            let hits = |word| {
                2 * usize::from(lower_name.contains(word))
                    + usize::from(lower_description.contains(word))
            };
            let score: usize = query.split_whitespace().map(hits).sum();
            let summary = description.split_inclusive(". ").next().map(str::trim);
            let row = json!({"name": name, "summary": summary, "risk": risk, "listed": tool.set().is_listed_for(caller)});
            found.extend((score > 0 || query.trim().is_empty()).then_some((score, row)));
        }
        found.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
        Ok(json!({"tools": found.into_iter().map(|(_, row)| row).collect::<Value>()}))
    }
}

impl Operation for CallTool {
    const NAME: &str = "codex_call";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::FullShell;
    const TAKES_LEASE: bool = false;
    type Output = Value;

    /// The operation that it calls passes the gate itself.
    async fn needs(&mut self, _: &Call) -> Result<Need> {
        Ok(Need::new(Profile::ReadOnly, Self::NAME))
    }

    async fn run(self, call: &Call) -> Result<Value> {
        let tool = named(call, &self.name).await?;
        let (name, ..) = tool.summary();
        // A client may ask the person about each listed tool, and this must be no way round that.
        if tool.set().is_listed_for(&call.caller) || name == Self::NAME {
            let message = format!("{name} is in the tool list. Call it directly.");
            return Err(Code::InvalidArguments.error(message).detail("field", "name"));
        }
        tool.invoke(self.arguments.into(), call).await
    }
}

async fn named(call: &Call, name: &str) -> Result<Tool> {
    Tool::named(call, name).await?.ok_or_else(|| {
        let error = Code::InvalidArguments.error("No operation has that name.");
        error.detail("field", "name").repair(Tools::NAME, json!({}))
    })
}
