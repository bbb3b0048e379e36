//! A bounded look at a thread's latest history.

use std::time::Duration;

use codexd_proto::ids::ThreadId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::client::Client;
use crate::calls::Call;
use crate::error::Result;
use crate::json::members;
use crate::text;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Bounds {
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
    #[schemars(range(min = 64, max = 1_048_576))]
    max_output_bytes: usize,
    /// After this long no more items are read, and the cursor leads to the rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 60_000))]
    max_elapsed_milliseconds: Option<u64>,
}

impl Default for Bounds {
    fn default() -> Self {
        Self {
            max_turns: 10,
            max_messages: 20,
            max_items: 50,
            max_bytes: 32_000,
            max_output_bytes: 4000,
            max_elapsed_milliseconds: None,
        }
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

/// Newest first. The thread, its Goal, its turns and its items are Codex's own objects.
#[derive(Serialize, JsonSchema)]
pub struct RecentHistory {
    thread: Value,
    goal: Value,
    recent_turns: Vec<Value>,
    recent_messages: Vec<RecentMessage>,
    recent_items: Vec<Value>,
    bounds: AppliedBounds,
    has_more: bool,
    next_before_cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct RecentMessage {
    role: &'static str,
    text: String,
    turn_id: Value,
    truncated: bool,
}

#[derive(Serialize, JsonSchema)]
struct AppliedBounds {
    #[serde(flatten)]
    bounds: Bounds,
    /// Whether any text was cut.
    truncated: bool,
    /// Whether `max_elapsed_milliseconds` has ended the reading.
    latency_budget_exhausted: bool,
}

impl Client {
    pub async fn recent(
        &self,
        call: &Call,
        id: &ThreadId,
        mut cursor: Option<String>,
        bounds: Bounds,
    ) -> Result<RecentHistory> {
        let ask = async |method, mut params: Value| {
            params["threadId"] = json!(id);
            self.request(call, Some(id), method, params).await
        };
        let mut items = Vec::new();
        let mut messages = Vec::new();
        let mut turn_ids = Vec::new();
        let mut bytes = 0;
        let mut truncated = false;
        let mut is_late = false;
        let allowed = bounds.max_elapsed_milliseconds.map(Duration::from_millis);
        // Each request asks for one item, so that Codex gives a cursor after whichever is the last.
        while items.len() < bounds.max_items && messages.len() < bounds.max_messages {
            let params = json!({"limit": 1, "sortDirection": "desc", "cursor": cursor});
            let page = ask("thread/items/list", params).await?;
            if let Some(mut entry) = page["data"].get(0).filter(|it| it.is_object()).cloned() {
                let is_cut = shrink(&mut entry, &bounds);
                let message = message_in(&entry, is_cut);
                let is_new_turn = !turn_ids.contains(&entry["turnId"]);
                bytes += entry.to_string().len() + message.as_ref().map_or(0, |it| it.text.len());
                let is_full =
                    bytes > bounds.max_bytes || is_new_turn && turn_ids.len() >= bounds.max_turns;
                if is_full && !items.is_empty() {
                    break;
                }
                messages.extend(message);
                turn_ids.extend(is_new_turn.then(|| entry["turnId"].clone()));
                truncated |= is_cut;
                entry["truncated"] = is_cut.into();
                items.push(entry);
            }
            cursor = page["nextCursor"].as_str().map(str::to_owned);
            is_late = cursor.is_some() && allowed.is_some_and(|it| call.began.elapsed() >= it);
            if cursor.is_none() || is_late {
                break;
            }
        }
        let known =
            ask("thread/turns/list", json!({"limit": 100, "itemsView": "notLoaded"})).await?;
        let describe = |id: &Value| {
            let turn = members(&known["data"]).find(|turn| turn["id"] == *id);
            turn.cloned().unwrap_or(json!({"id": id}))
        };
        let mut turns: Vec<_> = turn_ids.iter().map(describe).collect();
        let mut thread = ask("thread/read", json!({})).await?["thread"].clone();
        let mut goal = ask("thread/goal/get", json!({})).await.unwrap_or_default()["goal"].clone();
        for object in turns.iter_mut().chain([&mut thread, &mut goal]) {
            truncated |= text::cut_strings(object, bounds.max_output_bytes);
        }
        Ok(RecentHistory {
            thread,
            goal,
            recent_turns: turns,
            recent_messages: messages,
            recent_items: items,
            bounds: AppliedBounds { bounds, truncated, latency_budget_exhausted: is_late },
            has_more: cursor.is_some(),
            next_before_cursor: cursor,
        })
    }
}

fn message_in(entry: &Value, truncated: bool) -> Option<RecentMessage> {
    let item = &entry["item"];
    let role = match item["type"].as_str()? {
        "userMessage" => "user",
        "agentMessage" => "assistant",
        _ => return None,
    };
    let text = item["text"].as_str().or(item["content"][0]["text"].as_str())?.to_owned();
    Some(RecentMessage { role, text, turn_id: entry["turnId"].clone(), truncated })
}
