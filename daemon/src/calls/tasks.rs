//! Handing a long wait over to an MCP task.
//!
//! A task has no record. Its id says what it waits for, so any later connection of the same subject
//! can ask about it.

use std::fmt;
use std::str::FromStr;

use codexd_proto::ids::{RecordId, ThreadId, WorkId};
use codexd_proto::replies::{TaskState, TaskView};

use super::Call;
use crate::error::Result;
use crate::time;

/// How long a client that takes tasks waits for an answer in the call itself.
const INLINE_SECONDS: u64 = 3;

/// What a task waits for, and what its result then is.
#[derive(Clone, Debug, PartialEq)]
pub enum Awaited {
    Result(WorkId),
    /// The result with `detail: "full"`.
    FullResult(WorkId),
    /// The answer of `codex` or `codex-reply`.
    Answer(WorkId),
    /// The status of the first of these jobs that has news.
    Status(Vec<WorkId>),
    /// The turn with that id, or with an empty one the thread's latest.
    Turn(ThreadId, String),
    Session(WorkId),
    /// A run's checks.
    Checks(RecordId),
}

impl Call {
    /// Whether a wait of that length is cut short for a task.
    pub fn defers(&self, seconds: u64) -> bool {
        self.client.takes_tasks && seconds > INLINE_SECONDS
    }

    /// How much of a wait for Codex is spent in this call.
    pub fn inline(&self, seconds: u64) -> u64 {
        if self.defers(seconds) { INLINE_SECONDS } else { seconds }
    }

    /// For a wait of `seconds` that has not seen its end. If the client takes tasks, it gets one in
    /// place of this call's reply.
    pub fn defer(&self, seconds: u64, awaited: Awaited) {
        if self.defers(seconds) && !self.abandoned.is_cancelled() {
            // The new task doesn't end again for a request that an earlier one has told of.
            for teller in self.caller.told_of.lock().values_mut() {
                teller.take_if(|task| *task == awaited.to_string());
            }
            let _ = self
                .task
                .set(awaited.view(self.progress.borrow().text.clone(), TaskState::Working));
        }
    }
}

impl Awaited {
    pub fn view(&self, message: String, state: TaskState) -> TaskView {
        let now = time::now();
        TaskView { task_id: self.to_string(), created_at: now, updated_at: now, message, state }
    }
}

impl fmt::Display for Awaited {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Result(job) => write!(f, "{job}"),
            Self::FullResult(job) => write!(f, "full.{job}"),
            Self::Answer(job) => write!(f, "answer.{job}"),
            Self::Status(jobs) => {
                write!(f, "status.{}", Vec::from_iter(jobs.iter().map(|it| &*it.0)).join("."))
            }
            Self::Turn(thread, turn) => write!(f, "turn.{thread}.{turn}"),
            Self::Session(session) => write!(f, "exec.{session}"),
            Self::Checks(run) => write!(f, "run.{run}"),
        }
    }
}

impl FromStr for Awaited {
    type Err = ();

    fn from_str(id: &str) -> Result<Self, ()> {
        let work = |id: &str| WorkId(id.to_owned());
        Ok(match id.split_once('.') {
            None => Self::Result(work(id)),
            Some(("full", job)) => Self::FullResult(work(job)),
            Some(("answer", job)) => Self::Answer(work(job)),
            Some(("status", jobs)) => Self::Status(jobs.split('.').map(work).collect()),
            Some(("turn", rest)) => {
                let (thread, turn) = rest.split_once('.').ok_or(())?;
                Self::Turn(ThreadId(thread.to_owned()), turn.to_owned())
            }
            Some(("exec", session)) => Self::Session(work(session)),
            Some(("run", run)) => Self::Checks(RecordId(run.to_owned())),
            Some(_) => return Err(()),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_id_that_can_be_read_is_written_the_same(id in "((full|answer|status|turn|exec|run|x)\\.)?[a1.-]{0,6}") {
            if let Ok(awaited) = id.parse::<Awaited>() {
                prop_assert_eq!(awaited.to_string(), id);
            }
        }
    }
}
