//! What is known of each turn, and how Codex's output changes it.
//!
//! A turn's record is stored in the same commit as the position in the keeper's output, so after a
//! crash the daemon goes on exactly where it stopped.

mod activity;
pub mod approval;
pub mod claims;
mod clock;
pub mod deltas;
pub mod denials;
mod end;
pub mod events;
mod fold;
mod kind;
pub mod messages;
pub mod meters;
pub mod rollout;
mod sub_agents;
pub mod termination;
pub mod tokens;
pub mod track;

use std::path::PathBuf;
use std::time::Duration;

use codexd_proto::ids::{ProcessId, ThreadId};
use codexd_proto::replies::{CleanupMethod, PendingApproval};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::watch;

pub use self::activity::Activity;
use self::approval::Approval;
use self::claims::Claimant;
pub use self::clock::Clock;
use self::deltas::Deltas;
pub use self::end::{End, Ending, Halt, Phase};
pub use self::kind::{Exchange, Kind, OutputFile};
use self::messages::Messages;
use self::sub_agents::SubAgents;
use self::termination::Termination;
use self::tokens::Tokens;
use crate::codex::rpc::Rejection;
use crate::real_path::RealPath;
use crate::store::Table;
use crate::time;

/// Turn records, keyed by the id of their work. A record is deleted with its work.
pub const TURNS: Table<Turn> = Table::new("turns");

/// How long codexd waits for Codex to confirm an interrupt before it goes on regardless.
pub const INTERRUPT_GRACE: Duration = Duration::from_secs(5);

/// The key of the request that starts a job's turn begins with this.
pub const START: &str = "start";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub kind: Kind,
    pub process: ProcessId,
    pub claimant: Claimant,
    pub workspace: RealPath,
    /// The copy that a delegate works in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy: Option<PathBuf>,
    pub thread: Option<ThreadId>,
    pub model: Option<String>,
    /// What was left out or went wrong beside the turn itself, in words for the caller.
    pub warnings: Vec<String>,
    pub began_at: Timestamp,
    /// When Codex last said anything about the turn.
    pub heard_at: Timestamp,
    pub clock: Clock,
    pub activity: Activity,
    pub messages: Messages,
    /// Text that has come in pieces, and is in no event yet.
    pub held: Deltas,
    pub commands: Commands,
    pub sub_agents: SubAgents,
    pub tokens: Tokens,
    /// When the usage limit resets that Codex has reported as spent during this turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit_resets_at: Option<Timestamp>,
    pub halt: Option<Halt>,
    pub end: Option<End>,
    /// How the turn's process has ended, if it has.
    pub termination: Option<Termination>,
    /// How the cleanup of the turn's process was confirmed, if it was.
    pub cleanup: Option<CleanupMethod>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Commands {
    pub any_started: bool,
    /// A command that has succeeded shows that the sandbox works.
    pub any_succeeded: bool,
}

impl Turn {
    /// A record that outlives turns, such as a loaded thread's, starts idle, as if a turn had just
    /// been completed.
    pub fn new(kind: Kind, process: ProcessId, claimant: Claimant, workspace: RealPath) -> Self {
        let is_idle = kind.outlives_turns();
        Self {
            kind,
            process,
            claimant,
            workspace,
            copy: None,
            thread: None,
            model: None,
            warnings: Vec::new(),
            began_at: time::now(),
            heard_at: time::now(),
            clock: Clock::start(),
            activity: Activity::new(if is_idle { "" } else { "starting" }),
            messages: Messages::default(),
            held: Deltas::default(),
            commands: Commands::default(),
            sub_agents: SubAgents::default(),
            tokens: Tokens::default(),
            limit_resets_at: None,
            halt: None,
            end: is_idle.then_some(End::Completed),
            termination: None,
            cleanup: None,
        }
    }

    /// The record of a further turn of the same job, which goes on counting its time and tokens.
    pub fn in_round(mut self, number: usize) -> Self {
        if let Kind::SealedJob { exchange, round, .. } | Kind::ThreadJob { exchange, round, .. } =
            &mut self.kind
        {
            exchange.id = None;
            exchange.running_id = None;
            *round = number;
        }
        self.messages.forget_answer();
        self.limit_resets_at = None;
        self.end = None;
        self
    }

    pub fn phase(&self) -> Phase {
        match (&self.end, self.halt) {
            _ if !self.pending().is_empty() => Phase::Waiting,
            (None, None) => Phase::Running,
            (None, Some(_)) => Phase::Stopping,
            (end, halt) => Phase::Ended(Ending::of(end.as_ref(), halt)),
        }
    }

    /// Codex's id of the turn.
    pub fn id(&self) -> Option<&str> {
        self.kind.exchange()?.id.as_deref()
    }

    pub fn running_id(&self) -> Option<&str> {
        self.kind.exchange()?.running_id.as_deref()
    }

    pub fn replies(&self) -> &[(String, Result<Value, Rejection>)] {
        self.kind.exchange().map_or(&[], |exchange| &exchange.replies)
    }

    pub fn reply(&self, key: &str) -> Option<&Result<Value, Rejection>> {
        self.replies().iter().find(|(other, _)| other == key).map(|(_, reply)| reply)
    }

    /// The key of the request that starts this turn of a job.
    pub fn start_key(&self) -> String {
        START.to_owned() + &"+".repeat(self.kind.round())
    }

    /// Codex's requests that wait for an answer.
    pub fn pending(&self) -> &[Approval] {
        match &self.kind {
            Kind::Thread { pending, .. } | Kind::ThreadJob { pending, .. } => pending,
            _ => &[],
        }
    }

    pub fn pending_with_replies(&self) -> Vec<PendingApproval> {
        self.pending().iter().map(Approval::with_replies).collect()
    }

    pub fn set_pending(&mut self, requests: Vec<Approval>) {
        if let Kind::Thread { pending, .. } | Kind::ThreadJob { pending, .. } = &mut self.kind {
            self.clock.set_waiting(!requests.is_empty());
            *pending = requests;
        }
    }

    pub fn has_active_goal(&self) -> bool {
        matches!(self.kind, Kind::Thread { goal_active: true, .. })
    }

    /// Whether the thread or a sub-agent of it is at work.
    pub fn is_working(&self) -> bool {
        self.has_turns_to_go() || !self.sub_agents.running.is_empty()
    }

    /// Whether a turn runs, or a sub-agent's does.
    pub fn can_be_halted(&self) -> bool {
        self.end.is_none() || !self.sub_agents.running.is_empty()
    }

    /// Whether a turn runs, or a Goal is about to start one. After an interrupt a Goal starts none.
    pub fn has_turns_to_go(&self) -> bool {
        let goes_on = |end: &End| self.has_active_goal() && *end != End::Interrupted;
        self.termination.is_none() && self.end.as_ref().is_none_or(goes_on)
    }

    /// Whether codexd has halted the turn, or its process has ended.
    pub fn was_cut_short(&self) -> bool {
        self.halt.is_some() || self.termination.is_some()
    }

    pub fn was_refused_its_login(&self) -> bool {
        matches!(&self.end, Some(End::Failed(failure)) if failure.is_refused_login())
    }

    pub fn has_seen_a_turn(&self) -> bool {
        self.tokens.tally.turns > 0
    }

    /// Whether that thread is this turn's, or a sub-agent's.
    pub fn concerns(&self, thread: &str) -> bool {
        self.thread.iter().chain(&self.sub_agents.threads).any(|id| id.0 == thread)
    }

    /// A halt counts, because an interrupt can catch a command before Codex has announced it.
    pub fn may_have_left_processes(&self) -> bool {
        self.commands.any_started || self.halt.is_some() || !self.sub_agents.threads.is_empty()
    }
}

/// Waits for the cleanup of the turn's process.
pub async fn cleaned(turn: &mut watch::Receiver<Turn>) -> CleanupMethod {
    let cleaned = turn.wait_for(|turn| turn.cleanup.is_some()).await;
    cleaned.ok().and_then(|turn| turn.cleanup).unwrap_or(CleanupMethod::Forgotten)
}
