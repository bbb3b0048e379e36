//! What a piece of work is doing, in words for a person.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::codex::Failure;
use crate::text;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    pub text: String,
    /// Codex can't get through to the model, and keeps trying.
    pub is_outage: bool,
}

impl Activity {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_outage: false }
    }

    pub fn waiting_for_the_model() -> Self {
        Self::new("waiting for the model")
    }

    /// The activity after an error that Codex will retry.
    pub fn outage(error: &Value) -> Self {
        let details = error["additionalDetails"].as_str().map(|details| format!(" ({details})"));
        let cause = Failure::read(error).message + &details.unwrap_or_default();
        Self { text: format!("retrying: {}", text::preview(&cause, 200)), is_outage: true }
    }

    /// The activity for an item that Codex has started. `None` if the item says nothing to a
    /// person.
    pub fn of_item(item: &Value) -> Option<Self> {
        let said = |name| text::preview(item[name].as_str().unwrap_or_default(), 120);
        Some(Self::new(match item["type"].as_str()? {
            "commandExecution" | "command_execution" => format!("running {}", said("command")),
            "mcpToolCall" | "mcp_tool_call" => {
                format!("calling {} {}", said("server"), said("tool"))
            }
            "webSearch" | "web_search" => "searching the web".to_owned(),
            "fileChange" | "file_change" => "editing files".to_owned(),
            "agentMessage" | "agent_message" => "writing".to_owned(),
            "reasoning" => "thinking".to_owned(),
            _ => return None,
        }))
    }
}
