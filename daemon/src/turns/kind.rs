//! The kinds of work that have a turn record, each with the data that only it has.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::approval::Approval;
use super::end::End;
use crate::codex::rpc::Rejection;
use crate::error::Result;
use crate::real_path::RealPath;

/// How many replies a loaded thread remembers, for calls that are sent again.
const REPLIES: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// One turn of a job, on a sealed thread of a runtime.
    SealedJob {
        exchange: Exchange,
        /// How many turns the job has had before this one.
        round: usize,
        /// A managed policy makes Codex ask for approvals. Each request is refused.
        must_ask: bool,
    },
    /// The turn of a job on a live thread. That thread has a record of its own as well.
    ThreadJob {
        exchange: Exchange,
        #[serde(default)]
        round: usize,
        /// A copy of the thread's pending requests.
        pending: Vec<Approval>,
    },
    /// One turn of a job, in a sealed `codex exec`.
    ExecJob { round: usize, reported: Option<End> },
    /// An exec session.
    Session {
        /// How `codex exec` says that the turn has ended. It counts once the process has exited.
        reported: Option<End>,
        writes: Vec<RealPath>,
        last_message: Option<OutputFile>,
    },
    /// A loaded thread. The record follows it from turn to turn, and describes the latest.
    Thread {
        exchange: Exchange,
        goal_active: bool,
        /// Codex's requests that wait for an answer.
        pending: Vec<Approval>,
        /// The lines that answer requests, by the requests' ids, until Codex has taken them.
        answers: Vec<(Value, String)>,
    },
    /// A connection's own runtime. The record only collects the events that are about no thread.
    Connection,
    /// A command in Codex's sandbox, with no model.
    Check,
}

/// What an App Server has said about a turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    pub id: Option<String>,
    /// The id that Codex has said is running, which for a review differs from `id`. Only with this
    /// can the turn be steered or interrupted.
    pub running_id: Option<String>,
    /// Codex's own description of the turn, without its items.
    pub summary: Value,
    /// Codex's replies to the requests that are made only once, by their keys.
    pub replies: Vec<(String, Result<Value, Rejection>)>,
}

/// A file that gets the final message when the process has exited.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputFile {
    pub path: RealPath,
    pub umask: u32,
}

impl Kind {
    pub fn thread(exchange: Exchange) -> Self {
        Self::Thread { exchange, goal_active: false, pending: Vec::new(), answers: Vec::new() }
    }

    /// `None` for the kinds that have no turn on an App Server.
    pub fn exchange(&self) -> Option<&Exchange> {
        match self {
            Self::SealedJob { exchange, .. }
            | Self::ThreadJob { exchange, .. }
            | Self::Thread { exchange, .. } => Some(exchange),
            Self::ExecJob { .. } | Self::Session { .. } | Self::Connection | Self::Check => None,
        }
    }

    pub fn exchange_mut(&mut self) -> Option<&mut Exchange> {
        match self {
            Self::SealedJob { exchange, .. }
            | Self::ThreadJob { exchange, .. }
            | Self::Thread { exchange, .. } => Some(exchange),
            Self::ExecJob { .. } | Self::Session { .. } | Self::Connection | Self::Check => None,
        }
    }

    /// `None` for the kinds that are no `codex exec`.
    pub fn reported_mut(&mut self) -> Option<&mut Option<End>> {
        match self {
            Self::ExecJob { reported, .. } | Self::Session { reported, .. } => Some(reported),
            _ => None,
        }
    }

    pub fn round(&self) -> usize {
        match self {
            Self::SealedJob { round, .. }
            | Self::ThreadJob { round, .. }
            | Self::ExecJob { round, .. } => *round,
            _ => 0,
        }
    }

    pub fn is_sealed(&self) -> bool {
        matches!(self, Self::SealedJob { .. } | Self::ExecJob { .. })
    }

    pub fn is_thread(&self) -> bool {
        matches!(self, Self::Thread { .. })
    }

    /// Whether the record stays in use after a turn has ended.
    pub fn outlives_turns(&self) -> bool {
        matches!(self, Self::Thread { .. } | Self::Connection)
    }

    /// Whether an approval can let a command of this work out of the sandbox.
    pub fn can_leave_sandbox(&self) -> bool {
        matches!(self, Self::Thread { .. } | Self::ThreadJob { .. })
    }

    pub(super) fn add_reply(&mut self, key: &str, reply: Result<Value, Rejection>) {
        let is_thread = self.is_thread();
        let Some(Exchange { replies, .. }) = self.exchange_mut() else { return };
        if is_thread && replies.len() >= REPLIES {
            replies.drain(..1);
        }
        replies.push((key.to_owned(), reply));
    }
}
