//! The two tools that reach all the others.

use std::cmp::Reverse;

use codexd_proto::replies::{Code, DescribedTool, FoundTools, Profile, ToolSummary};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::response::Response;
use super::schema::any_object;
use super::{Entry, Operation, Risk, Set, Tool, entry};
use crate::calls::Call;
use crate::daemon::Daemon;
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

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum ToolsReply {
    One(Box<DescribedTool>),
    Found(FoundTools),
}

impl Operation for Tools {
    const NAME: &str = "codex_tools";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = ToolsReply;

    async fn run(self, call: &Call, _: &Daemon) -> Result<ToolsReply> {
        let caller = &call.caller;
        if let Some(name) = self.name {
            let tool = named(call, &name).await?;
            return Ok(ToolsReply::One(Box::new(DescribedTool {
                tool: tool.definition(caller),
                listed: tool.set().is_listed_for(caller),
                output_schema: tool.output_schema(),
            })));
        }
        let query = self.query.unwrap_or_default().to_lowercase().replace(['.', '/'], "_");
        let mut found = Vec::new();
        for tool in Tool::all(call, true).await {
            let (name, description, risk) = tool.summary();
            let lower_name = name.to_lowercase();
            let lower_description = description.to_lowercase();
            let hits = |word| {
                2 * usize::from(lower_name.contains(word))
                    + usize::from(lower_description.contains(word))
            };
            let score: usize = query.split_whitespace().map(hits).sum();
            let summary = description.split_inclusive(". ").next().map(|it| it.trim().to_owned());
            let row = ToolSummary { name, summary, risk, listed: tool.set().is_listed_for(caller) };
            found.extend((score > 0 || query.trim().is_empty()).then_some((score, row)));
        }
        found.sort_by_key(|(score, _)| Reverse(*score));
        Ok(ToolsReply::Found(FoundTools { tools: found.into_iter().map(|(_, row)| row).collect() }))
    }
}

impl Operation for CallTool {
    const NAME: &str = "codex_call";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::FullShell;
    /// The operation that it calls passes the gate itself.
    const PROFILE: Profile = Profile::ReadOnly;
    const TAKES_LEASE: bool = false;
    type Output = Response;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<Response> {
        let tool = named(call, &self.name).await?;
        let (name, ..) = tool.summary();
        // A client may ask the person about each listed tool, and this must be no way round that.
        if tool.set().is_listed_for(&call.caller) || name == Self::NAME {
            let message = format!("{name} is in the tool list. Call it directly.");
            return Err(Code::InvalidArguments.error(message).detail("field", "name"));
        }
        Ok(tool.invoke(self.arguments.into(), call, daemon).await)
    }

    fn respond(outcome: Result<Response>) -> Response {
        let mut response = outcome.unwrap_or_else(Response::from);
        response.say_ok();
        response.texts.clear();
        response
    }
}

async fn named(call: &Call, name: &str) -> Result<Tool> {
    Tool::named(call, name).await?.ok_or_else(|| {
        let error = Code::InvalidArguments.error("No operation has that name.");
        error.detail("field", "name").repair(Tools::NAME, json!({}))
    })
}
