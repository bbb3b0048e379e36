//! How a turn ends, and the one mapping from that to a status.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::codex::Failure;
use crate::codex::rpc::Rejection;

/// Why codexd stops a turn.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Halt {
    Cancel,
    Disconnect,
    Deadline,
    /// A budget of the thread's run is spent.
    Budget,
    Shutdown,
    /// A managed policy has given the turn another sandbox than the seal's.
    Unsealed,
}

/// The words complete a sentence after "because".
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    Completed,
    Interrupted,
    Failed(Failure),
    /// Codex would not start the turn.
    Rejected(Rejection),
    /// The process ended first: see `Turn::termination`.
    Lost,
}

/// What an end means to a caller.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Answered,
    /// Codex itself gave an error.
    Refused,
    Failed,
    Cancelled,
    TimedOut,
}

/// Where a turn stands. The statuses of jobs, exec sessions and threads all follow from it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Running,
    /// Codex waits for an approval or an answer.
    Waiting,
    /// codexd has told Codex to stop the turn.
    Stopping,
    Ended(Ending),
}

impl Halt {
    pub fn ending(self) -> Ending {
        match self {
            Self::Cancel | Self::Disconnect => Ending::Cancelled,
            Self::Deadline => Ending::TimedOut,
            Self::Budget | Self::Shutdown | Self::Unsealed => Ending::Failed,
        }
    }
}

impl Ending {
    /// `end` is `None` if Codex has not said that the turn is over.
    pub fn of(end: Option<&End>, halt: Option<Halt>) -> Self {
        match (end, halt) {
            (_, Some(Halt::Unsealed)) => Self::Failed,
            // An answer that came before the halt took effect stands.
            (Some(End::Completed), _) => Self::Answered,
            (_, Some(halt)) => halt.ending(),
            (Some(End::Failed(_) | End::Rejected(_)), None) => Self::Refused,
            (Some(End::Interrupted | End::Lost) | None, None) => Self::Failed,
        }
    }
}
