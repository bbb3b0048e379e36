//! `tools`.

use clap::Args;
use codexd_proto::replies::{DescribedTool, FoundTools, ToolDefinition, ToolSummary};
use serde_json::{Value, json};

use crate::daemon::Daemon;
use crate::failure::Result;
use crate::print;
use crate::untyped::{items, text};

const REFERENCE_HEAD: &str = "# Tool reference\n\n\
    Made by `codexctl tools --markdown`. A bold argument is required. \
    Codex's [native methods](threads.md#native-methods)\n\
    depend on its version, so `codexctl tools native` lists those.";

#[derive(Args)]
pub struct Tools {
    /// Words to look for, or one operation's name to see its arguments.
    words: Vec<String>,
    /// Print the reference of all of codexd's own tools.
    #[arg(long, conflicts_with = "words")]
    markdown: bool,
}

impl Tools {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<()> {
        let query = self.words.join(" ");
        if query.starts_with("codex")
            && let Ok(tool) = describe(daemon, &query).await
        {
            return Ok(if json { print::json(&tool) } else { print::piece(&section(&tool)) }?);
        }
        let found = daemon.call::<FoundTools>("codex_tools", json!({"query": query})).await?;
        if self.markdown {
            return reference(daemon, &found.body.tools).await;
        }
        print::reply(&found, json, |found| {
            print::table(["TOOL", "RISK", "SUMMARY"], found.tools.iter().map(row))
        })
    }
}

async fn describe(daemon: &Daemon, name: &str) -> Result<ToolDefinition> {
    let described = daemon.call::<DescribedTool>("codex_tools", json!({"name": name})).await?;
    Ok(described.body.tool)
}

fn row(tool: &ToolSummary) -> [String; 3] {
    [tool.name.clone(), tool.risk.clone(), print::or_dash(tool.summary.as_ref())]
}

async fn reference(daemon: &Daemon, tools: &[ToolSummary]) -> Result<()> {
    print::line(REFERENCE_HEAD)?;
    for ToolSummary { name, .. } in tools {
        if !name.starts_with("codexd") && !name.starts_with("codex_app_native") {
            let tool = describe(daemon, name).await?;
            print::piece(&format!("\n## {}", section(&tool)))?;
        }
    }
    Ok(())
}

fn section(tool: &ToolDefinition) -> String {
    let rows = arguments(&tool.input_schema, "");
    let gap = if rows.is_empty() { "" } else { "\n" };
    format!("{}\n\n{}\n{gap}{rows}", tool.name, tool.description)
}

fn arguments(schema: &Value, prefix: &str) -> String {
    let row = |(name, member): (&String, &Value)| {
        let stress = if items(&schema["required"]).contains(&json!(name)) { "**" } else { "" };
        let default =
            member.get("default").map(|default| format!(", default {default}")).unwrap_or_default();
        let description =
            member["description"].as_str().map(|text| format!(": {text}")).unwrap_or_default();
        format!(
            "- {stress}`{prefix}{name}`{stress} ({}{default}){description}\n{}",
            kind(member),
            arguments(member, &format!("{prefix}{name}."))
        )
    };
    schema["properties"].as_object().into_iter().flatten().map(row).collect()
}

fn kind(schema: &Value) -> String {
    let either = |choices: &Value, show: fn(&Value) -> String| {
        items(choices).iter().map(show).collect::<Vec<_>>().join(" or ")
    };
    match (schema.get("enum"), schema.get("anyOf"), schema.get("items"), schema.get("maximum")) {
        (Some(values), ..) => either(values, |value| format!("`{}`", text(value))),
        (_, Some(choices), ..) => either(choices, kind),
        (_, _, Some(each), _) => format!("list of {}", kind(each)),
        (.., Some(most)) => format!("{} to {most}", schema["minimum"]),
        _ => schema["type"].as_str().unwrap_or("object").to_owned(),
    }
}
