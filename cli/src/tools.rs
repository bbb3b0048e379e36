//! `tools`.

use clap::Args;
use serde_json::{Value, json};

use crate::print;
use crate::untyped::{items, text};
use crate::{Daemon, Result};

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
        let (query, describe) = (self.words.join(" "), async |name: &str| {
            daemon.call_json("codex_tools", json!({"name": name})).await
        });
        if query.starts_with("codex")
            && let Ok(described) = describe(&query).await
        {
            return crate::by_name::reply(&described["tool"], json, |tool| {
                print::piece(&section(tool))
            });
        }
        let found = daemon.call_json("codex_tools", json!({"query": query})).await?;
        if !self.markdown {
            let rows = items(&found["tools"])
                .iter()
                .map(|tool| ["name", "risk", "summary"].map(|name| text(&tool[name])));
            return crate::by_name::reply(&found, json, |_| {
                print::table(["TOOL", "RISK", "SUMMARY"], rows)
            });
        }
        print::line(
            "# Tool reference\n\nMade by `codexctl tools --markdown`. A bold argument is required. Codex's [native methods](threads.md#native-methods)\ndepend on its version, so `codexctl tools native` lists those.",
        )?;
        for name in items(&found["tools"]).iter().map(|tool| text(&tool["name"])) {
            if !name.starts_with("codexd") && !name.starts_with("codex_app_native") {
                print::piece(&format!("\n## {}", section(&describe(&name).await?["tool"])))?;
            }
        }
        Ok(())
    }
}

fn section(tool: &Value) -> String {
    let rows = arguments(&tool["inputSchema"], "");
    format!(
        "{}\n\n{}\n{}{rows}",
        text(&tool["name"]),
        text(&tool["description"]),
        if rows.is_empty() { "" } else { "\n" }
    )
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
