//! What `codex exec` does not print, but writes to its history files.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::{RateLimit, Usage};
use serde_json::Value;
use uuid::Uuid;
use uuid::fmt::Hyphenated;
use walkdir::WalkDir;

use super::{End, Turn, tokens};
use crate::codex::{Failure, failure, quota};

/// How the output of a command begins that the sandbox could not start.
const SANDBOX_FAULTS: [&str; 2] = ["bwrap: ", "sandbox-exec: "];

/// What one thread's history file says, read from its beginning.
#[derive(Default)]
struct Rollout {
    tokens: Usage,
    sub_agents: Vec<String>,
    /// The sandbox's error, if a command could not start. This field and those below describe only
    /// the thread's latest turn.
    sandbox_fault: Option<String>,
    /// The model has declared no answer, and a tool's output came after all that it said.
    lacks_answer: bool,
    has_declared: bool,
    /// The model's first final answer after its last call of a tool.
    declared: Option<String>,
    quota: Option<RateLimit>,
}

/// Completes the turn of a `codex exec` that has exited. Adds the tokens of its sub-agents, and
/// fails the turn if the sandbox could not start its commands or the model gave no answer. Returns the
/// account's limits, if the turn has heard of them.
pub fn complete(turn: &mut Turn) -> Option<RateLimit> {
    let thread = turn.thread.clone()?;
    let files = files(&turn.claimant.codex_home);
    let read = |thread: &str| file_of(&files, thread).and_then(Rollout::read).unwrap_or_default();
    let Rollout { tokens, mut sub_agents, sandbox_fault, lacks_answer, declared, quota, .. } =
        read(&thread.0);
    turn.limit_resets_at = quota.as_ref().and_then(quota::spent_until);
    if let Some(answer) = declared {
        turn.messages.reinstate(answer);
    }
    if lacks_answer && turn.end == Some(End::Completed) {
        turn.messages.retract();
        turn.end = Some(turn.completed());
    }
    if let Some(fault) = sandbox_fault
        && !turn.commands.any_succeeded
        && turn.end == Some(End::Completed)
    {
        turn.end = Some(End::Failed(Failure::of(&failure::broken_sandbox(&fault).message)));
    }
    let mut usage = tokens;
    let mut seen = HashSet::from([thread.0]);
    while let Some(sub_agent) = sub_agents.pop() {
        if seen.insert(sub_agent.clone()) {
            let theirs = read(&sub_agent);
            usage = usage.plus(theirs.tokens);
            sub_agents.extend(theirs.sub_agents);
            turn.tokens.usage = Some(usage);
        }
    }
    quota
}

/// The history files of a Codex home.
pub fn files(codex_home: &Path) -> Vec<PathBuf> {
    let sessions = WalkDir::new(codex_home.join("sessions")).into_iter().flatten();
    sessions.map(walkdir::DirEntry::into_path).collect()
}

/// The threads that have a history in a Codex home, archived ones included. `None` unless that is
/// sure: a directory may be unreadable, and a later Codex may keep its history elsewhere.
pub fn threads(codex_home: &Path) -> Option<HashSet<ThreadId>> {
    let archive = Some(codex_home.join("archived_sessions")).filter(|it| it.exists());
    let directories = [codex_home.join("sessions")].into_iter().chain(archive);
    let mut threads = HashSet::new();
    for entry in directories.flat_map(|it| WalkDir::new(it).follow_links(true)) {
        // A file is named `rollout-TIME-ID.jsonl`, and may be compressed.
        let entry = entry.ok()?;
        let name = entry.file_name().to_string_lossy();
        let windows =
            (0..name.len()).filter_map(|start| name.get(start..start + Hyphenated::LENGTH));
        let ids = windows.filter(|it| Uuid::try_parse(it).is_ok());
        threads.extend(ids.map(|id| ThreadId(id.to_owned())));
    }
    Some(threads).filter(|all| !all.is_empty())
}

pub fn file_of<'a>(files: &'a [PathBuf], thread: &str) -> Option<&'a Path> {
    let end = format!("{thread}.jsonl");
    files.iter().find(|file| file.to_string_lossy().ends_with(&end)).map(PathBuf::as_path)
}

impl Rollout {
    fn read(file: &Path) -> Option<Self> {
        let mut rollout = Self::default();
        for line in BufReader::new(File::open(file).ok()?).split(b'\n') {
            let line: Value = serde_json::from_slice(&line.ok()?).unwrap_or_default();
            rollout.take_in(&line["payload"]);
        }
        Some(rollout)
    }

    fn take_in(&mut self, entry: &Value) {
        self.quota = quota::read(&entry["rate_limits"]).or(self.quota.take());
        match entry["type"].as_str().unwrap_or_default() {
            "task_started" => {
                let tokens = self.tokens;
                let sub_agents = std::mem::take(&mut self.sub_agents);
                *self = Self { tokens, sub_agents, ..Self::default() };
            }
            // A message from someone else, such as a hook, makes the model go on.
            "message" if entry["role"] != "assistant" => self.declared = None,
            "message" if entry["phase"] != "commentary" => {
                self.lacks_answer = false;
                self.has_declared |= entry["phase"].is_string();
                let text = entry["content"][0]["text"].as_str().filter(|it| !it.trim().is_empty());
                if entry["phase"] == "final_answer" && self.declared.is_none() {
                    self.declared = text.map(str::to_owned);
                }
            }
            "token_count" if entry["info"].is_object() => {
                self.tokens = tokens::of_exec(&entry["info"]["total_token_usage"]);
            }
            "function_call_output" | "custom_tool_call_output" => {
                self.lacks_answer = !self.has_declared;
                self.declared = None;
                let output = entry["output"].to_string();
                let fault = SANDBOX_FAULTS.iter().find_map(|start| output.find(start));
                let fault = fault.and_then(|at| output[at..].split(['\\', '"']).next());
                self.sandbox_fault = fault.map(str::to_owned).or(self.sandbox_fault.take());
            }
            _ => {
                let about = entry.get("item").unwrap_or(entry);
                let named = [&about["agent_thread_id"], &about["new_thread_id"]].into_iter();
                let named = named.chain(crate::json::members(&about["receiver_thread_ids"]));
                self.sub_agents.extend(named.filter_map(Value::as_str).map(str::to_owned));
            }
        }
    }
}
