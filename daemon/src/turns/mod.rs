//! What is known of one turn, or of the latest turn of a loaded thread.
//!
//! It is stored in the same commit as the position in the keeper's output, so after a crash the
//! fold goes on exactly where it stopped.

pub mod approval;
pub mod claims;
pub mod deltas;
pub mod events;
pub mod fold;
pub mod messages;
pub mod meters;
pub mod rollout;
pub mod sub_agents;
pub mod termination;
pub mod track;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use codexd_proto::ids::{ProcessId, ThreadId};
use codexd_proto::replies::{Aside, CleanupMethod, Code, Usage};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::watch;

use self::approval::Approval;
use self::claims::Claimant;
use self::deltas::Deltas;
use self::messages::Standing;
use self::termination::Termination;
use crate::codex::Failure;
use crate::codex::rpc::Rejection;
use crate::store::Table;
use crate::time;

/// By the id of their work, which removes them.
pub const TURNS: Table<Turn> = Table::new("turns");

/// How long Codex may take to interrupt a turn before we go on without its word.
pub const INTERRUPT_GRACE: Duration = Duration::from_secs(5);

/// How the key of the request that starts a turn begins.
pub const START: &str = "start";

/// How the activity begins while Codex can't get through to the model.
pub const RETRYING: &str = "retrying: ";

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
    /// It follows every turn of a loaded thread, and not just one.
    pub lasting: bool,
    /// It is a consult's.
    pub sealed: bool,
    /// A managed policy has Codex ask for approvals even so. Each is refused.
    #[serde(default)]
    pub must_ask: bool,
    /// It is a job's, in a `codex exec`.
    #[serde(default)]
    pub is_exec: bool,
    /// Only for a turn on a live thread.
    pub sandbox: Option<String>,
    /// For an exec session: the real paths below which it can write.
    pub writes: Vec<PathBuf>,
    pub id: Option<String>,
    /// The id that Codex has said is running, which for a review is another. Only then can the turn
    /// be steered or interrupted.
    pub running_id: Option<String>,
    /// Codex's own account of the turn, without its items.
    pub summary: Value,
    /// What the deadline counts from. A Goal's turns count as one piece of work.
    pub busy_since: Timestamp,
    pub waiting_since: Option<Timestamp>,
    pub goal_active: bool,
    /// The threads of sub-agents.
    pub helpers: Vec<ThreadId>,
    /// The turn that each sub-agent is in, if it is at work, by its thread.
    #[serde(default)]
    pub helper_turns: BTreeMap<String, String>,
    /// Like `counted`, for each sub-agent.
    #[serde(default)]
    pub helpers_counted: BTreeMap<String, u64>,
    /// Codex's requests that wait for an answer.
    pub pending: Vec<Approval>,
    /// Lines that answer requests, by the requests' ids, until Codex has taken them.
    pub answers: Vec<(Value, String)>,
    /// The model's answer, with any parts of it that came first.
    pub answer: Option<Arc<str>>,
    #[serde(default)]
    pub standing: Standing,
    /// The number of `responses` before the answer's.
    #[serde(default)]
    pub answered_in: u64,
    /// The answer before a retry.
    #[serde(default)]
    pub earlier_answer: Option<Arc<str>>,
    #[serde(default)]
    pub asides: Vec<Aside>,
    /// Why the job's thread has been asked again, each time that it has.
    #[serde(default)]
    pub retries: Vec<Retry>,
    /// The parts of an answer that is not complete yet.
    #[serde(default)]
    pub answer_parts: String,
    /// Where the answer is to be written when the process has exited.
    pub last_message_file: Option<PathBuf>,
    /// The caller's, for that file.
    #[serde(default)]
    pub umask: Option<u32>,
    /// Text that has come and is in no event yet.
    pub held: Deltas,
    pub usage: Option<Usage>,
    /// The thread's total at the last count, to tell a repeated count from a new one.
    pub counted: u64,
    /// The turns and tokens that this record has seen, for the thread's meter.
    pub tally: (u64, u64),
    pub ran_commands: bool,
    /// One has ended well, so the sandbox works.
    #[serde(default)]
    pub has_run_a_command: bool,
    /// How many responses the model has given. It gives a further one after each call of a tool.
    #[serde(default)]
    pub responses: u64,
    /// Codex's answers to the requests made once for this turn, by their keys.
    pub replies: Vec<(String, Result<Value, Rejection>)>,
    /// What `codex exec` has said of the turn. It holds once the process has exited.
    pub verdict: Option<End>,
    pub halt: Option<Halt>,
    pub end: Option<End>,
    pub termination: Option<Termination>,
    pub cleanup: Option<CleanupMethod>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Retry {
    /// The provider has refused a request that had an output schema.
    WithoutSchema,
    /// The answer to a review was not in its form.
    ForVerdict,
}

/// Why codexd stops a turn.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Halt {
    Cancel,
    Disconnect,
    Deadline,
    /// That of the thread's run is spent.
    Budget,
    Shutdown,
    /// A managed policy has given it another sandbox than the seal's.
    Unsealed,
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
            lasting: false,
            sealed: false,
            must_ask: false,
            is_exec: false,
            sandbox: None,
            writes: Vec::new(),
            id: None,
            running_id: None,
            summary: Value::Null,
            busy_since: time::now(),
            waiting_since: None,
            goal_active: false,
            helpers: Vec::new(),
            helper_turns: BTreeMap::new(),
            helpers_counted: BTreeMap::new(),
            pending: Vec::new(),
            answers: Vec::new(),
            answer: None,
            standing: Standing::default(),
            answered_in: 0,
            earlier_answer: None,
            asides: Vec::new(),
            retries: Vec::new(),
            answer_parts: String::new(),
            last_message_file: None,
            umask: None,
            held: Deltas::default(),
            usage: None,
            counted: 0,
            tally: (0, 0),
            ran_commands: false,
            has_run_a_command: false,
            responses: 0,
            replies: Vec::new(),
            verdict: None,
            halt: None,
            end: None,
            termination: None,
            cleanup: None,
        }
    }

    /// A record that follows a loaded thread from turn to turn, beginning between two.
    pub fn lasting(process: ProcessId, claimant: Claimant, workspace: PathBuf) -> Self {
        Self {
            lasting: true,
            end: Some(End::Completed),
            activity: String::new(),
            ..Self::new(process, claimant, workspace)
        }
    }

    /// The record of a further turn of the same job, which goes on counting its time and tokens.
    pub fn retried(mut self, why: Retry) -> Self {
        self.retries.push(why);
        self.answer_parts.clear();
        self.earlier_answer = self.answer.take();
        (self.id, self.running_id, self.end) = (None, None, None);
        self
    }

    /// A retry that has failed leaves the answer that there was before.
    pub fn fall_back(&mut self) {
        if let (Some(End::Failed(failure)), Some(earlier)) = (&self.end, &self.earlier_answer) {
            self.warnings.push(format!("Asking once more failed: {}", failure.message));
            (self.answer, self.end) = (Some(earlier.clone()), Some(End::Completed));
        }
    }

    /// The key of the request that starts it.
    pub fn start_key(&self) -> String {
        START.to_owned() + &"+".repeat(self.retries.len())
    }

    /// Whether its thread or a sub-agent of it is at work.
    pub fn is_working(&self) -> bool {
        self.has_turns_to_go() || !self.helper_turns.is_empty()
    }

    /// Whether a turn runs, or a sub-agent's does.
    pub fn can_be_halted(&self) -> bool {
        self.end.is_none() || !self.helper_turns.is_empty()
    }

    /// Whether a turn runs, or a Goal is about to start one. After an interrupt it starts none.
    pub fn has_turns_to_go(&self) -> bool {
        let goes_on = |end: &End| self.goal_active && *end != End::Interrupted;
        self.termination.is_none() && self.end.as_ref().is_none_or(goes_on)
    }

    pub fn was_refused_its_login(&self) -> bool {
        matches!(&self.end, Some(End::Failed(it)) if it.to_error(None).code == Code::CodexAuthRequired)
    }

    pub fn has_seen_a_turn(&self) -> bool {
        self.tally.0 > 0
    }

    /// Whether it is this turn's thread, or that of one of its sub-agents.
    pub fn concerns(&self, thread: &str) -> bool {
        self.thread.iter().chain(&self.helpers).any(|id| id.0 == thread)
    }

    /// An interrupt can catch a command before Codex has announced it.
    pub fn may_have_left_processes(&self) -> bool {
        self.ran_commands || self.halt.is_some() || !self.helpers.is_empty()
    }

    pub fn reply(&self, key: &str) -> Option<&Result<Value, Rejection>> {
        self.replies.iter().find(|(other, _)| other == key).map(|(_, reply)| reply)
    }

    /// The clock stands still while a request waits for its answer.
    pub fn set_pending(&mut self, pending: Vec<Approval>) {
        match (self.waiting_since, pending.is_empty()) {
            (None, false) => self.waiting_since = Some(time::now()),
            (Some(since), true) => {
                self.busy_since += time::between(since, time::now());
                self.waiting_since = None;
            }
            (None, true) | (Some(_), false) => {}
        }
        self.pending = pending;
    }
}

/// Codex's own account of a turn, less what was said and done in it.
pub fn without_items(turn: &Value) -> Value {
    let members =
        turn.as_object().into_iter().flatten().filter(|(name, _)| !name.starts_with("items"));
    members.map(|(name, member)| (name.clone(), member.clone())).collect()
}

/// Returns when the work has taken longer than `limit`, not counting waits for answers.
pub async fn overdue(mut turn: watch::Receiver<Turn>, limit: Duration) {
    loop {
        let deadline = Some(turn.borrow_and_update())
            .filter(|turn| turn.is_working() && turn.waiting_since.is_none())
            .map(|turn| turn.busy_since + limit);
        tokio::select! {
            () = time::if_some(deadline.map(time::sleep_until)) => return,
            Ok(()) = turn.changed() => {}
        }
    }
}

/// Waits for the cleanup of the turn's process.
pub async fn cleaned(turn: &mut watch::Receiver<Turn>) -> CleanupMethod {
    let cleaned = turn.wait_for(|turn| turn.cleanup.is_some()).await;
    cleaned.ok().and_then(|turn| turn.cleanup).unwrap_or(CleanupMethod::Forgotten)
}

/// To follow "because".
impl fmt::Display for Halt {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Cancel => "it was cancelled",
            Self::Disconnect => "its editor went away (--on-disconnect)",
            Self::Deadline => "it reached its deadline",
            Self::Budget => "its thread's run has spent a budget",
            Self::Shutdown => "codexd was stopped",
            Self::Unsealed => "your managed Codex policy does not allow its sandbox",
        })
    }
}
