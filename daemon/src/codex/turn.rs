//! What is known of one turn. App Server notifications and `codex exec` events both fold into it.
//!
//! It is stored in the same commit as the position in the keeper's output, so after a crash the
//! fold goes on exactly where it stopped.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::watch;

use super::Failure;
use super::deltas::Deltas;
use super::rpc::Rejection;
use super::termination::{Exit, Termination};
use crate::ids::{ProcessId, ThreadId};
use crate::process::sweep::Method;
use crate::store::Table;
use crate::store::claims::Claimant;
use crate::{text, time};

/// By the id of their work, which removes them.
pub const TURNS: Table<Turn> = Table::new("turns");

/// The key of the request that starts a turn.
pub const START: &str = "start";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub process: ProcessId,
    pub claimant: Claimant,
    pub workspace: PathBuf,
    pub thread: Option<ThreadId>,
    pub model: Option<String>,
    /// What was left out or went wrong beside the turn itself, in words for the caller.
    pub warnings: Vec<String>,
    pub began_at: Timestamp,
    pub heard_at: Timestamp,
    pub activity: String,
    /// Codex's id of the turn. Until it is known, the turn can be neither steered nor interrupted.
    pub id: Option<String>,
    /// The last whole message of the model.
    pub answer: Option<Arc<str>>,
    /// Where the answer is to be written when the process has exited.
    pub last_message_file: Option<PathBuf>,
    /// Text that has come and is in no event yet.
    pub held: Deltas,
    pub usage: Option<Usage>,
    /// The thread's total at the last count, to tell a repeated count from a new one.
    counted: u64,
    pub ran_commands: bool,
    /// Codex's answers to the requests made once for this turn, by their keys. `None` is a yes.
    pub replies: BTreeMap<String, Option<Rejection>>,
    /// What `codex exec` has said of the turn. It holds once the process has exited.
    verdict: Option<End>,
    pub halt: Option<Halt>,
    pub end: Option<End>,
    pub termination: Option<Termination>,
    pub cleanup: Option<Method>,
}

/// Why codexd stops a turn.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Halt {
    Cancel,
    Disconnect,
    Deadline,
    Shutdown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    Completed,
    Interrupted,
    Failed(Failure),
    /// Codex would not start it.
    Rejected(Rejection),
    /// The process ended first: see `termination`.
    Lost,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub input_tokens: u64,
    pub cached_input_tokens: u64,
    pub output_tokens: u64,
    pub total_tokens: u64,
}

impl Turn {
    pub fn new(process: ProcessId, claimant: Claimant, workspace: PathBuf) -> Self {
        Self {
            process,
            claimant,
            workspace,
            thread: None,
            model: None,
            warnings: Vec::new(),
            began_at: time::now(),
            heard_at: time::now(),
            activity: "starting".to_owned(),
            id: None,
            answer: None,
            last_message_file: None,
            held: Deltas::default(),
            usage: None,
            counted: 0,
            ran_commands: false,
            replies: BTreeMap::new(),
            verdict: None,
            halt: None,
            end: None,
            termination: None,
            cleanup: None,
        }
    }

    /// Takes in an App Server notification about this turn's thread.
    pub fn notified(&mut self, method: &str, params: &Value) {
        let about = params["turnId"].as_str().or(params["turn"]["id"].as_str());
        if method == "turn/started" && self.id.is_none() {
            self.id = about.map(str::to_owned);
            self.activity = "waiting for the model".to_owned();
        }
        // A resumed thread first repeats things about its earlier turns.
        if self.end.is_some() || about.is_some() && about != self.id.as_deref() {
            return;
        }
        match method {
            "item/started" => self.item_started(&params["item"]),
            "item/completed" => self.item_completed(&params["item"]),
            "thread/tokenUsage/updated" => self.count(&params["tokenUsage"]),
            "error" if params["willRetry"] == true => self.retrying(&params["error"]),
            "error" => {
                let failure = Failure::read(&params["error"]);
                self.end = (!failure.leaves_turn_running()).then_some(End::Failed(failure));
            }
            "turn/completed" => {
                self.end = Some(match params["turn"]["status"].as_str() {
                    Some("completed") => End::Completed,
                    Some("interrupted") => End::Interrupted,
                    _ => End::Failed(Failure::read(&params["turn"]["error"])),
                });
            }
            "model/rerouted" => self.model = params["toModel"].as_str().map(str::to_owned),
            _ => {}
        }
    }

    /// Takes in Codex's answer to a request that was made once for this turn.
    pub fn replied(&mut self, key: &str, rejection: Option<Rejection>) {
        if key == START && self.end.is_none() {
            self.end = rejection.clone().map(End::Rejected);
        }
        self.replies.insert(key.to_owned(), rejection);
    }

    /// Takes in an event of `codex exec --json`.
    pub fn printed(&mut self, event: &Value) {
        match event["type"].as_str().unwrap_or_default() {
            "thread.started" => self.thread = ThreadId::deserialize(&event["thread_id"]).ok(),
            "turn.started" => self.activity = "waiting for the model".to_owned(),
            "item.started" => self.item_started(&event["item"]),
            "item.completed" => self.item_completed(&event["item"]),
            "error" => self.retrying(event),
            "turn.failed" => self.verdict = Some(End::Failed(Failure::read(&event["error"]))),
            "turn.completed" => {
                let count = |name| event["usage"][name].as_u64().unwrap_or(0);
                let counts = ["input_tokens", "cached_input_tokens", "output_tokens"].map(count);
                self.usage = Some(Usage::default().plus(counts));
                self.verdict = Some(End::Completed);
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
    }

    /// The App Server's items are named in camelCase, and those of `codex exec` in snake_case.
    fn item_started(&mut self, item: &Value) {
        let said = |name| text::preview(item[name].as_str().unwrap_or_default(), 120);
        self.activity = match item["type"].as_str().unwrap_or_default() {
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
        if matches!(item["type"].as_str(), Some("agentMessage" | "agent_message")) {
            self.answer = item["text"].as_str().map(Arc::from);
        }
        self.activity = "waiting for the model".to_owned();
    }

    fn retrying(&mut self, error: &Value) {
        self.activity = format!("retrying: {}", text::preview(&Failure::read(error).message, 120));
    }

    fn count(&mut self, tokens: &Value) {
        let total = tokens["total"]["totalTokens"].as_u64().unwrap_or(0);
        if std::mem::replace(&mut self.counted, total) != total {
            let count = |name| tokens["last"][name].as_u64().unwrap_or(0);
            let counts = ["inputTokens", "cachedInputTokens", "outputTokens"].map(count);
            self.usage = Some(self.usage.unwrap_or_default().plus(counts));
        }
    }
}

/// Waits for the cleanup of the turn's process.
pub async fn cleaned(turn: &mut watch::Receiver<Turn>) -> Method {
    let cleaned = turn.wait_for(|turn| turn.cleanup.is_some()).await;
    cleaned.ok().and_then(|turn| turn.cleanup).unwrap_or(Method::Forgotten)
}

impl Usage {
    fn plus(self, [input, cached, output]: [u64; 3]) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_add(input),
            cached_input_tokens: self.cached_input_tokens.saturating_add(cached),
            output_tokens: self.output_tokens.saturating_add(output),
            total_tokens: self.total_tokens.saturating_add(input).saturating_add(output),
        }
    }

    pub fn since(self, earlier: Self) -> Self {
        Self::default().plus([
            self.input_tokens.saturating_sub(earlier.input_tokens),
            self.cached_input_tokens.saturating_sub(earlier.cached_input_tokens),
            self.output_tokens.saturating_sub(earlier.output_tokens),
        ])
    }
}
