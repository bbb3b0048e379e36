//! How App Server notifications and `codex exec` events change a turn.

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::Exit;
use serde::Deserialize;
use serde_json::Value;

use super::activity::Activity;
use super::end::{End, Halt};
use super::kind::Kind;
use super::termination::Termination;
use super::{START, Turn, tokens};
use crate::codex::Failure;
use crate::codex::rpc::{self, Rejection};
use crate::error::Result;
use crate::redact;

/// The App Server names its items in camelCase, and `codex exec` in snake_case.
const TOOL_ITEMS: &str = "commandExecution command_execution fileChange file_change mcpToolCall \
    mcp_tool_call webSearch web_search dynamicToolCall imageView";

impl Turn {
    /// Takes in an App Server notification about this turn's thread.
    pub fn notified(&mut self, method: &str, params: &Value) {
        let about = params["turnId"].as_str().or(params["turn"]["id"].as_str());
        let is_ours = self.kind.is_thread() || about.is_none() || about == self.id();
        match method {
            "thread/goal/updated" | "thread/goal/cleared" => {
                self.set_goal_active(params["goal"]["status"] == "active")
            }
            "turn/started" => {
                if self.kind.is_thread() && self.end.is_some() {
                    self.begin(&params["turn"]);
                }
                if let Some(exchange) = self.kind.exchange_mut() {
                    exchange.running_id = about.map(str::to_owned);
                }
                self.tokens.tally.turns += 1;
                self.activity = Activity::waiting_for_the_model();
            }
            "thread/tokenUsage/updated" if !is_ours || self.end.is_some() => {
                self.tokens.thread_total = tokens::total(&params["tokenUsage"])
            }
            // A resumed thread first repeats things about its earlier turns.
            _ if !is_ours => {}
            "turn/completed" => self.turn_completed(&params["turn"]),
            _ if self.end.is_some() => {}
            "item/started" => self.item_started(&params["item"]),
            "item/completed" => self.item_completed(&params["item"]),
            "thread/tokenUsage/updated" => {
                let is_new_response = self.tokens.count(&params["tokenUsage"]);
                if is_new_response {
                    self.messages.responded();
                }
            }
            "error" if params["willRetry"] == true => {
                self.activity = Activity::outage(&params["error"])
            }
            "error" => {
                let failure = Failure::read(&params["error"]);
                self.end = (!failure.leaves_turn_running()).then_some(End::Failed(failure));
            }
            "model/rerouted" => self.model = params["toModel"].as_str().map(str::to_owned),
            _ => {}
        }
    }

    /// Takes in Codex's reply to a request that was made once for this turn.
    pub fn replied(&mut self, key: &str, mut reply: Result<Value, Rejection>) {
        match &mut reply {
            Ok(result) => {
                if result["turn"]["id"].as_str().is_some_and(|id| self.id() != Some(id)) {
                    self.begin(&result["turn"]);
                }
                redact::json(result);
            }
            Err(rejection) if key.starts_with(START) => {
                self.end.get_or_insert(End::Rejected(rejection.clone()));
            }
            Err(_) => {}
        }
        self.kind.add_reply(key, reply);
    }

    /// Takes in an event of `codex exec --json`.
    pub fn printed(&mut self, event: &Value) {
        match event["type"].as_str().unwrap_or_default() {
            "thread.started" => self.thread = ThreadId::deserialize(&event["thread_id"]).ok(),
            "turn.started" => {
                self.tokens.tally.turns = 1;
                self.activity = Activity::waiting_for_the_model();
            }
            "item.started" => self.item_started(&event["item"]),
            "item.completed" => self.item_completed(&event["item"]),
            "error" => self.activity = Activity::outage(event),
            "turn.failed" => self.report(End::Failed(Failure::read(&event["error"]))),
            "turn.completed" => {
                self.tokens.usage = Some(tokens::of_exec(&event["usage"]));
                self.report(self.completed());
            }
            _ => {}
        }
    }

    /// Takes in the end of the turn's process.
    pub fn terminated(&mut self, termination: Termination) {
        // A success that came before a cancel stands, whatever the signal did to the exit status.
        let exited_well = termination.exit == Exit::Code(0) || self.halt.is_some();
        let reported = self.kind.reported_mut().and_then(Option::take);
        let reported = reported.filter(|end| exited_well || *end != End::Completed);
        self.end.get_or_insert(reported.unwrap_or(End::Lost));
        self.termination = Some(termination);
        self.sub_agents.running.clear();
    }

    /// The end of a turn that Codex calls completed. Jobs and sessions fail without an answer.
    pub(super) fn completed(&self) -> End {
        if self.kind.is_thread() || self.messages.answer.is_some() {
            End::Completed
        } else {
            End::Failed(Failure::of("the model ended its turn without an answer"))
        }
    }

    fn report(&mut self, end: End) {
        if let Some(reported) = self.kind.reported_mut() {
            *reported = Some(end);
        }
    }

    fn set_goal_active(&mut self, is_active: bool) {
        let was_working = self.is_working();
        let Kind::Thread { goal_active, .. } = &mut self.kind else { return };
        *goal_active = is_active;
        if is_active && !was_working {
            self.clock.restart();
        }
    }

    /// Notes that Codex has begun a turn. A loaded thread's record forgets its previous turn here.
    fn begin(&mut self, turn: &Value) {
        let is_thread = self.kind.is_thread();
        if is_thread {
            if !self.has_turns_to_go() {
                self.clock.restart();
            }
            self.end = None;
            self.halt = None;
            self.tokens.usage = None;
            self.messages.forget_answer();
            self.messages.asides.clear();
        }
        let Some(exchange) = self.kind.exchange_mut() else { return };
        exchange.id = turn["id"].as_str().map(str::to_owned);
        exchange.summary = summary(turn);
        if is_thread {
            exchange.running_id = None;
        }
    }

    fn turn_completed(&mut self, turn: &Value) {
        if let Some(exchange) = self.kind.exchange_mut() {
            exchange.summary = summary(turn);
        }
        // An interrupt can catch a command before Codex has announced it.
        self.commands.any_started |= turn["status"] == "interrupted";
        let end = match turn["status"].as_str() {
            Some("completed") => self.completed(),
            Some("interrupted") => End::Interrupted,
            _ => End::Failed(Failure::read(&turn["error"])),
        };
        self.end.get_or_insert(end);
    }

    fn item_started(&mut self, item: &Value) {
        let kind = item["type"].as_str().unwrap_or_default();
        self.add_sub_agents_of(item);
        if matches!(kind, "userMessage" | "hookPrompt") {
            self.messages.was_spoken_to();
        } else if TOOL_ITEMS.split(' ').any(|tool| tool == kind) {
            self.messages.works_on();
        }
        self.commands.any_started |= matches!(kind, "commandExecution" | "command_execution");
        if let Some(activity) = Activity::of_item(item) {
            self.activity = activity;
        }
    }

    fn item_completed(&mut self, item: &Value) {
        match item["type"].as_str().unwrap_or_default() {
            "agentMessage" | "agent_message" => self.messages.said(item),
            "commandExecution" | "command_execution" => {
                self.commands.any_succeeded |= item["status"] == "completed"
            }
            "error" if self.kind.is_sealed() && is_profile_refused(item) => {
                self.halt = Some(Halt::Unsealed)
            }
            _ => {}
        }
        self.add_sub_agents_of(item);
        self.activity = Activity::waiting_for_the_model();
    }
}

/// Codex only warns when a managed policy replaces the permission profile, and goes on.
fn is_profile_refused(warning: &Value) -> bool {
    warning["message"].as_str().is_some_and(|it| it.contains("`permission_profile` is disallowed"))
}

fn summary(turn: &Value) -> Value {
    let mut summary = rpc::without_items(turn);
    redact::json(&mut summary);
    summary
}
