//! A bounded look at a thread's latest history.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::scope::Scope;
use crate::error::Result;
use crate::json::members;
use crate::operations::{Call, Entry, Operation, Risk, Set, entry};
use crate::text;
use codexd_proto::ids::ThreadId;

pub fn entries() -> Vec<Entry> {
    vec![entry::<Recent>()]
}

/// A thread's latest turns, messages and items, newest first and with long text cut. It works where
/// a single item is too large for any page.
#[derive(Deserialize, JsonSchema)]
struct Recent {
    thread_id: ThreadId,
    /// The next_before_cursor of the call before.
    before_cursor: Option<String>,
    #[serde(flatten)]
    bounds: Bounds,
    workspace_root: Option<PathBuf>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Bounds {
    #[schemars(range(min = 1, max = 100))]
    max_turns: usize,
    #[schemars(range(min = 1, max = 1000))]
    max_messages: usize,
    #[schemars(range(min = 1, max = 1000))]
    max_items: usize,
    /// For all items together.
    #[schemars(range(min = 1024, max = 1_048_576))]
    max_bytes: usize,
    /// For each text in an item.
    #[schemars(range(min = 64, max = 262_144))]
    max_output_bytes: usize,
}

impl Default for Bounds {
    fn default() -> Self {
        Self {
            max_turns: 10,
            max_messages: 20,
            max_items: 50,
            max_bytes: 32_000,
            max_output_bytes: 4000,
        }
    }
}

impl Operation for Recent {
    const NAME: &str = "codex.app.thread.recent";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let (id, bounds) = (&self.thread_id, &self.bounds);
        let scope = Scope::of_thread(call, self.workspace_root.as_deref(), id).await?;
        let ask = async |method, mut params: Value| {
            params["threadId"] = json!(id);
            scope.request(call, Some(id), method, params).await
        };
        let (mut items, mut messages, mut turns) = (Vec::new(), Vec::new(), Vec::new());
        let (mut cursor, mut bytes, mut any_cut) = (json!(self.before_cursor), 0, false);
        // One item a request: so there is a cursor of Codex's own after whichever is the last.
        while items.len() < bounds.max_items && messages.len() < bounds.max_messages {
            let mut page = ask(
                "thread/items/list",
                json!({"limit": 1, "sortDirection": "desc", "cursor": cursor}),
            )
            .await?;
            if let Some(mut entry) =
                page["data"].get_mut(0).map(Value::take).filter(Value::is_object)
            {
                let is_cut = shrink(&mut entry, bounds);
                let (item, is_new_turn) = (&entry["item"], !turns.contains(&entry["turnId"]));
                let text = item["text"].as_str().or(item["content"][0]["text"].as_str());
                let message = text
                    .filter(|_| item["type"] == "agentMessage" || item["type"] == "userMessage");
                bytes += entry.to_string().len() + message.map_or(0, str::len);
                if !items.is_empty()
                    && (bytes > bounds.max_bytes || is_new_turn && turns.len() >= bounds.max_turns)
                {
                    break;
                }
                let role = if item["type"] == "userMessage" { "user" } else { "assistant" };
                messages.extend(message.map(|text| json!({"role": role, "text": text, "turn_id": entry["turnId"], "truncated": is_cut})));
                turns.extend(is_new_turn.then(|| entry["turnId"].clone()));
                (entry["truncated"], any_cut) = (is_cut.into(), any_cut | is_cut);
                items.push(entry);
            }
            cursor = page["nextCursor"].take();
            if cursor.is_null() {
                break;
            }
        }
        let known =
            ask("thread/turns/list", json!({"limit": 100, "itemsView": "notLoaded"})).await?;
        let describe = |id: &Value| {
            members(&known["data"])
                .find(|turn| turn["id"] == *id)
                .cloned()
                .unwrap_or(json!({"id": id}))
        };
        let mut head = json!({
            "thread": ask("thread/read", json!({})).await?["thread"],
            "goal": ask("thread/goal/get", json!({})).await.map_or(Value::Null, |mut answer| answer["goal"].take()),
            "recent_turns": turns.iter().map(describe).collect::<Value>(),
        });
        let mut bounds = json!(bounds);
        bounds["truncated"] =
            (text::cut_strings(&mut head, self.bounds.max_output_bytes) | any_cut).into();
        (head["recent_messages"], head["recent_items"], head["bounds"]) =
            (messages.into(), items.into(), bounds);
        (head["has_more"], head["next_before_cursor"]) = ((!cursor.is_null()).into(), cursor);
        Ok(head)
    }
}

/// Returns whether anything was cut. An item that is large by its many parts keeps only its name.
fn shrink(entry: &mut Value, bounds: &Bounds) -> bool {
    let is_cut = text::cut_strings(entry, bounds.max_output_bytes.min(bounds.max_bytes / 4));
    let is_huge = entry.to_string().len() > bounds.max_bytes;
    if is_huge {
        entry["item"] = json!({"id": entry["item"]["id"], "type": entry["item"]["type"]});
    }
    is_cut || is_huge
}
