//! How App Server notifications and `codex exec` events change a turn.

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::{Exit, Usage};
use serde::Deserialize;
use serde_json::Value;

use super::termination::Termination;
use super::{End, Halt, RETRYING, START, Turn, without_items};
use crate::codex::Failure;
use crate::codex::rpc::Rejection;
use crate::{redact, text, time};

/// How many replies a loaded thread remembers, for calls that are sent again.
const REPLIES: usize = 32;

const TOOL_ITEMS: &str = "commandExecution command_execution fileChange file_change mcpToolCall \
    mcp_tool_call webSearch web_search dynamicToolCall imageView";

impl Turn {
    /// Takes in an App Server notification about this turn's thread.
    pub fn notified(&mut self, method: &str, params: &Value) {
        let about = params["turnId"].as_str().or(params["turn"]["id"].as_str());
        let is_ours = self.lasting || about.is_none() || about == self.id.as_deref();
        match method {
            "thread/goal/updated" | "thread/goal/cleared" if self.lasting => {
                let active = params["goal"]["status"] == "active";
                if active && !self.is_working() {
                    self.busy_since = time::now();
                }
                self.goal_active = active;
            }
            "turn/started" => {
                if self.lasting && self.end.is_some() {
                    self.begin(&params["turn"]);
                }
                self.tally.0 += 1;
                self.running_id = about.map(str::to_owned);
                self.activity = "waiting for the model".to_owned();
            }
            "thread/tokenUsage/updated" if !is_ours || self.end.is_some() => {
                self.counted = total(&params["tokenUsage"])
            }
            // A resumed thread first repeats things about its earlier turns.
            _ if !is_ours => {}
            "turn/completed" => {
                self.summary = summary(&params["turn"]);
                // An interrupt can catch a command before Codex has announced it.
                self.ran_commands |= params["turn"]["status"] == "interrupted";
                let completed = self.completed();
                self.end.get_or_insert(match params["turn"]["status"].as_str() {
                    Some("completed") => completed,
                    Some("interrupted") => End::Interrupted,
                    _ => End::Failed(Failure::read(&params["turn"]["error"])),
                });
            }
            _ if self.end.is_some() => {}
            "item/started" => self.item_started(&params["item"]),
            "item/completed" => self.item_completed(&params["item"]),
            "thread/tokenUsage/updated" => self.count(&params["tokenUsage"]),
            "error" if params["willRetry"] == true => self.retrying(&params["error"]),
            "error" => {
                let failure = Failure::read(&params["error"]);
                self.end = (!failure.leaves_turn_running()).then_some(End::Failed(failure));
            }
            "model/rerouted" => self.model = params["toModel"].as_str().map(str::to_owned),
            _ => {}
        }
    }

    /// Takes in Codex's answer to a request that was made once for this turn.
    pub fn replied(&mut self, key: &str, mut reply: Result<Value, Rejection>) {
        match &mut reply {
            Ok(result) => {
                if result["turn"]["id"].as_str().is_some_and(|id| self.id.as_deref() != Some(id)) {
                    self.begin(&result["turn"]);
                }
                redact::json(result);
            }
            Err(rejection) if key.starts_with(START) => {
                _ = self.end.get_or_insert(End::Rejected(rejection.clone()))
            }
            Err(_) => {}
        }
        if self.lasting && self.replies.len() >= REPLIES {
            self.replies.drain(..1);
        }
        self.replies.push((key.to_owned(), reply));
    }

    fn begin(&mut self, turn: &Value) {
        if self.lasting {
            if !self.has_turns_to_go() {
                self.busy_since = time::now();
            }
            (self.end, self.halt, self.running_id, self.answer, self.usage) =
                (None, None, None, None, None);
            self.answer_parts.clear();
            self.asides.clear();
        }
        (self.id, self.summary) = (turn["id"].as_str().map(str::to_owned), summary(turn));
    }

    /// Takes in an event of `codex exec --json`.
    pub fn printed(&mut self, event: &Value) {
        match event["type"].as_str().unwrap_or_default() {
            "thread.started" => self.thread = ThreadId::deserialize(&event["thread_id"]).ok(),
            "turn.started" => {
                (self.tally.0, self.activity) = (1, "waiting for the model".to_owned())
            }
            "item.started" => self.item_started(&event["item"]),
            "item.completed" => self.item_completed(&event["item"]),
            "error" => self.retrying(event),
            "turn.failed" => self.verdict = Some(End::Failed(Failure::read(&event["error"]))),
            "turn.completed" => {
                let count = |name| event["usage"][name].as_u64().unwrap_or(0);
                let used = Usage::new(
                    count("input_tokens"),
                    count("cached_input_tokens"),
                    count("output_tokens"),
                );
                self.usage = Some(used);
                self.verdict = Some(self.completed());
            }
            _ => {}
        }
    }

    pub fn terminated(&mut self, termination: Termination) {
        // A success that beat a cancel stands, whatever the signal then did to the exit status.
        let unhurt = termination.exit == Exit::Code(0) || self.halt.is_some();
        let verdict = self.verdict.take().filter(|verdict| unhurt || *verdict != End::Completed);
        self.end.get_or_insert(verdict.unwrap_or(End::Lost));
        self.termination = Some(termination);
        self.helper_turns.clear();
    }

    /// A thread's own record keeps Codex's word. Other work is there for its answer.
    pub fn completed(&self) -> End {
        match self.lasting || self.answer.is_some() {
            true => End::Completed,
            false => End::Failed(Failure::of("the model ended its turn without an answer")),
        }
    }

    /// The App Server's items are named in camelCase, and those of `codex exec` in snake_case.
    fn item_started(&mut self, item: &Value) {
        let said = |name| text::preview(item[name].as_str().unwrap_or_default(), 120);
        let kind = item["type"].as_str().unwrap_or_default();
        self.add_helpers_of(item);
        match kind {
            "userMessage" | "hookPrompt" => self.was_spoken_to(),
            kind if TOOL_ITEMS.split(' ').any(|tool| tool == kind) => self.works_on(),
            _ => {}
        }
        self.activity = match kind {
            "commandExecution" | "command_execution" => {
                self.ran_commands = true;
                format!("running {}", said("command"))
            }
            "mcpToolCall" | "mcp_tool_call" => {
                format!("calling {} {}", said("server"), said("tool"))
            }
            "webSearch" | "web_search" => "searching the web".to_owned(),
            "fileChange" | "file_change" => "editing files".to_owned(),
            "agentMessage" | "agent_message" => "writing".to_owned(),
            "reasoning" => "thinking".to_owned(),
            _ => return,
        };
    }

    fn item_completed(&mut self, item: &Value) {
        match item["type"].as_str().unwrap_or_default() {
            "agentMessage" | "agent_message" => self.said(item),
            "commandExecution" | "command_execution" => {
                self.has_run_a_command |= item["status"] == "completed"
            }
            "error"
                if self.sealed && says(&item["message"], "`permission_profile` is disallowed") =>
            {
                self.halt = Some(Halt::Unsealed)
            }
            _ => {}
        }
        self.add_helpers_of(item);
        self.activity = "waiting for the model".to_owned();
    }

    fn retrying(&mut self, error: &Value) {
        let details = error["additionalDetails"].as_str().map(|details| format!(" ({details})"));
        let cause = Failure::read(error).message + &details.unwrap_or_default();
        self.activity = format!("{RETRYING}{}", text::preview(&cause, 200));
    }

    fn count(&mut self, tokens: &Value) {
        if std::mem::replace(&mut self.counted, total(tokens)) != total(tokens) {
            self.responded();
            self.charge(&tokens["last"]);
        }
    }

    /// Adds the tokens of one response.
    pub fn charge(&mut self, tokens: &Value) {
        let count = |name| tokens[name].as_u64().unwrap_or(0);
        let used =
            Usage::new(count("inputTokens"), count("cachedInputTokens"), count("outputTokens"));
        self.usage = Some(self.usage.unwrap_or_default().plus(used));
        self.tally.1 = self.tally.1.saturating_add(used.total_tokens);
    }
}

/// Of a thread's `tokenUsage`.
pub fn total(tokens: &Value) -> u64 {
    tokens["total"]["totalTokens"].as_u64().unwrap_or(0)
}

fn says(message: &Value, words: &str) -> bool {
    message.as_str().is_some_and(|message| message.contains(words))
}

fn summary(turn: &Value) -> Value {
    let mut summary = without_items(turn);
    redact::json(&mut summary);
    summary
}
