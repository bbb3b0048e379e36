//! Sub-agents. Each has a thread of its own, and outlives its parent's turn unless it is
//! interrupted.

use std::collections::BTreeMap;

use codexd_proto::ids::ThreadId;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::end::End;
use super::{Turn, tokens};
use crate::json::members;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SubAgents {
    pub threads: Vec<ThreadId>,
    /// The turn of each sub-agent that is at work, by its thread.
    pub running: BTreeMap<String, String>,
    /// Each thread's tokens at its last count, to tell a repeated count from a new one.
    totals: BTreeMap<String, u64>,
}

impl Turn {
    pub fn add_sub_agent(&mut self, thread: &Value) {
        let new = ThreadId::deserialize(thread).ok().filter(|id| !self.concerns(&id.0));
        self.sub_agents.threads.extend(new);
    }

    /// Notes the sub-agents that an item names.
    pub(super) fn add_sub_agents_of(&mut self, item: &Value) {
        let lists = ["receiverThreadIds", "receiver_thread_ids"].map(|name| members(&item[name]));
        for thread in lists.into_iter().flatten().chain([&item["agentThreadId"]]) {
            self.add_sub_agent(thread);
        }
    }

    /// Takes in a notification about a sub-agent's thread. The listener notes the start of its
    /// turn.
    pub fn sub_agent_notified(&mut self, thread: &str, method: &str, params: &Value) {
        match method {
            "turn/completed" | "thread/closed" => _ = self.sub_agents.running.remove(thread),
            "item/started" | "item/completed" => self.add_sub_agents_of(&params["item"]),
            "thread/tokenUsage/updated" => {
                let total = tokens::total(&params["tokenUsage"]);
                if self.sub_agents.totals.insert(thread.to_owned(), total) != Some(total) {
                    self.tokens.add_last_response(&params["tokenUsage"]);
                }
            }
            _ => {}
        }
    }

    /// The threads and turns of the sub-agents that must stop, because their parent's work has.
    pub fn sub_agents_to_interrupt(&self) -> impl Iterator<Item = (&String, &String)> {
        let is_over = self.halt.is_some()
            || self.end == Some(End::Interrupted)
            || self.kind.is_sealed() && self.end.is_some();
        self.sub_agents.running.iter().filter(move |_| is_over)
    }
}
