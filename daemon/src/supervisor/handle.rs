//! What the rest of the daemon can ask of one Codex process.

use std::time::Duration;

use codexd_proto::ids::{ApprovalId, ProcessId, ThreadId, WorkId};
use codexd_proto::replies::Code;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot, watch};

use super::record::ProcessRecord;
use crate::environment::Environment;
use crate::error::{Raise, Result};
use crate::process::ProcessTable;
use crate::turns::approval::Answer;
use crate::turns::{Halt, Turn};

/// Codex answers most requests in milliseconds, but may wait for the user's MCP servers.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) enum Message {
    Request { method: String, params: Value, reply: oneshot::Sender<Result<Value>> },
    RequestOnce { work: WorkId, key: String, method: String, params: Value },
    Follow { work: WorkId, turn: Box<Turn>, reply: oneshot::Sender<watch::Receiver<Turn>> },
    Unfollow { work: WorkId, reply: oneshot::Sender<()> },
    Halt { work: WorkId, why: Halt },
    AwaitUnload { thread: ThreadId, reply: oneshot::Sender<()> },
    Answer { id: ApprovalId, answer: Answer, reply: oneshot::Sender<bool> },
    Unredacted { id: ApprovalId, reply: oneshot::Sender<Option<Value>> },
    Stop,
    Dismiss,
}

/// The way to one Codex process. Its state belongs to its task.
#[derive(Clone)]
pub struct Handle {
    pub(super) messages: mpsc::UnboundedSender<Message>,
    pub record: watch::Receiver<ProcessRecord>,
}

impl Handle {
    /// Returns when the process has written more than that to standard error, and else never.
    pub async fn has_printed(&self, bytes: u64) {
        let mut record = self.record.clone();
        if record.wait_for(|it| it.capture.stderr_dropped_bytes > bytes).await.is_err() {
            std::future::pending().await
        }
    }

    /// The environment of the program under the keeper, while that runs.
    pub fn environment(&self) -> Option<Environment> {
        let keeper = self.record.borrow().keeper.find().ok()??;
        let table = ProcessTable::read().ok()?;
        // The keeper's other children are orphans that it has adopted since.
        Environment::of(table.children(keeper.pid).min_by_key(|it| (it.started, it.pid))?)
    }

    pub fn id(&self) -> ProcessId {
        self.record.borrow().id.clone()
    }

    /// Asks an App Server something that it answers promptly. A crash loses the answer.
    pub async fn request(&self, method: &str, params: Value) -> Result<Value> {
        let answer = tokio::time::timeout(REQUEST_TIMEOUT, self.request_patiently(method, params));
        answer.await.map_err(|_| {
            Code::CodexFailed.error(format_args!("Codex did not answer {method} in two minutes"))
        })?
    }

    pub async fn request_patiently(&self, method: &str, params: Value) -> Result<Value> {
        self.ask(|reply| Message::Request { method: method.to_owned(), params, reply }).await?
    }

    /// Stores and sends the answer to a request of Codex's. False if the request is not pending.
    pub async fn answer(&self, id: &ApprovalId, answer: Answer) -> bool {
        self.ask(|reply| Message::Answer { id: id.clone(), answer, reply }).await.unwrap_or(false)
    }

    /// A pending request as Codex sent it.
    pub async fn unredacted(&self, id: &ApprovalId) -> Option<Value> {
        self.ask(|reply| Message::Unredacted { id: id.clone(), reply }).await.ok()?
    }

    /// Asks an App Server something exactly once, however often it is called with the same key,
    /// by this daemon or a later one. The answer appears in the turn's `replies`.
    pub fn request_once(&self, work: &WorkId, key: &str, method: &str, params: Value) {
        let work = work.clone();
        let key = key.to_owned();
        let method = method.to_owned();
        let _ = self.messages.send(Message::RequestOnce { work, key, method, params });
    }

    /// Stores `turn`, and from then on folds what is said about its thread into it.
    pub async fn follow(&self, work: &WorkId, turn: Turn) -> Result<watch::Receiver<Turn>> {
        self.ask(|reply| Message::Follow { work: work.clone(), turn: Box::new(turn), reply }).await
    }

    /// Once this returns, the turn and its events are not written again.
    pub async fn unfollow(&self, work: &WorkId) {
        let _ = self.ask(|reply| Message::Unfollow { work: work.clone(), reply }).await;
    }

    /// Stores the halt, and then stops the turn.
    pub fn halt(&self, work: &WorkId, why: Halt) {
        let _ = self.messages.send(Message::Halt { work: work.clone(), why });
    }

    /// Returns when Codex has unloaded the thread.
    pub async fn unloaded(&self, thread: &ThreadId) {
        let _ = self.ask(|reply| Message::AwaitUnload { thread: thread.clone(), reply }).await;
    }

    /// Ends the process and all its descendants.
    pub fn stop(&self) {
        let _ = self.messages.send(Message::Stop);
    }

    /// Leaves a stop that is taking too long to the keeper, which then starts no new daemon.
    pub fn dismiss(&self) {
        let _ = self.messages.send(Message::Dismiss);
    }

    /// Returns when the process has exited.
    pub async fn exited(&self) {
        let _ = self.record.clone().wait_for(|record| record.exit.is_some()).await;
    }

    /// Returns when the process's cleanup is over.
    pub async fn gone(&self) {
        let _ = self.record.clone().wait_for(|record| record.cleanup.is_some()).await;
    }

    async fn ask<T>(&self, message: impl FnOnce(oneshot::Sender<T>) -> Message) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let _ = self.messages.send(message(reply));
        if let Ok(answer) = answer.await {
            return Ok(answer);
        }
        self.exited().await;
        let record = self.record.borrow();
        let cause = record.termination().map_or("Codex has gone".to_owned(), |end| end.to_string());
        Err(match record.version {
            None if cause.contains("requirements") => Code::CodexPolicyRefused.error(cause),
            None if cause.to_lowercase().contains("version") => {
                Code::CodexFailed.error(format_args!(
                    "{}. It is started outside your project, so if a version manager pins it only \
                 there, give its real path as `executable` in codexd's config.toml, and run \
                 `codexctl restart`.",
                    cause.trim_end_matches('.')
                ))
            }
            _ => Code::CodexFailed.error(cause),
        })
    }
}
