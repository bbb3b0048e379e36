//! Sub-agents. Each has a thread of its own, and outlives its parent's turn unless it is interrupted.

use codexd_proto::ids::ThreadId;
use serde::Deserialize;
use serde_json::Value;

use super::{End, Turn, fold};
use crate::json::members;

impl Turn {
    pub fn add_helper(&mut self, thread: &Value) {
        let new = ThreadId::deserialize(thread).ok().filter(|id| !self.concerns(&id.0));
        self.helpers.extend(new);
    }

    /// Notes the sub-agents that an item names.
    pub fn add_helpers_of(&mut self, item: &Value) {
        let lists = ["receiverThreadIds", "receiver_thread_ids"].map(|name| members(&item[name]));
        let named = lists.into_iter().flatten().chain([&item["agentThreadId"]]);
        named.for_each(|helper| self.add_helper(helper));
    }

    /// Takes in a notification about a sub-agent's thread. The listener notes the start of its turn.
    pub fn helper_notified(&mut self, helper: &str, method: &str, params: &Value) {
        match method {
            "turn/completed" | "thread/closed" => _ = self.helper_turns.remove(helper),
            "item/started" | "item/completed" => self.add_helpers_of(&params["item"]),
            "thread/tokenUsage/updated" => {
                let total = fold::total(&params["tokenUsage"]);
                if self.helpers_counted.insert(helper.to_owned(), total) != Some(total) {
                    self.charge(&params["tokenUsage"]["last"]);
                }
            }
            _ => {}
        }
    }

    /// The threads and turns of the sub-agents that are to stop, because their work has.
    pub fn helpers_to_interrupt(&self) -> impl Iterator<Item = (&String, &String)> {
        let is_over = self.halt.is_some()
            || self.end == Some(End::Interrupted)
            || self.sealed && self.end.is_some();
        self.helper_turns.iter().filter(move |_| is_over)
    }
}
