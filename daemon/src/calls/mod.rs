//! One call under way: who makes it, and for how long it may wait.

mod admission;
pub mod asides;
mod images;
pub mod places;
pub mod project;
pub mod tasks;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use codexd_proto::api::Start;
use codexd_proto::ids::{self, RequestId, Subject, WorkId};
use codexd_proto::replies::{Code, PendingCleanup, TaskView};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::access::callers::{Caller, Interruption};
use crate::codex::Program;
use crate::codex::catalog::Catalog;
use crate::error::{Raise, Result};
use crate::policy::callers::Viewer;
use crate::records::receipts::Receipt;
use crate::redact;
use crate::services::Services;
use crate::store::Txn;
use crate::supervisor::cleanup::Case;
use crate::turns::Activity;

const STOP_WAIT: Duration = Duration::from_secs(3);

/// The default of `wait_seconds` for an unknown client. Many give up on a call after a minute.
const USUAL_WAIT: u64 = 50;
const LONGEST_WAIT: u64 = 3600;

pub enum Question {
    Asked {
        id: String,
        form: Value,
    },
    /// It needs no answer any more.
    Withdrawn {
        id: String,
    },
}

/// What is known of the MCP client that makes a call.
pub struct Client {
    pub takes_tasks: bool,
    /// The default of `wait_seconds`.
    pub default_wait: u64,
    /// If set, a form shows only its first lines, each cut to this many columns.
    pub form_columns: Option<usize>,
}

impl Client {
    pub fn of(start: &Start) -> Self {
        let patience = Some(start.patience_seconds).filter(|seconds| *seconds > 0);
        Self {
            takes_tasks: start.takes_tasks,
            default_wait: patience.map_or(USUAL_WAIT, |seconds| seconds.min(LONGEST_WAIT)),
            form_columns: Some(start.form_columns as usize).filter(|columns| *columns > 0),
        }
    }
}

/// Withdraws a question when its asker stops waiting.
struct OpenQuestion<'a> {
    id: &'a str,
    questions: &'a mpsc::UnboundedSender<Question>,
}

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        let _ = self.questions.send(Question::Withdrawn { id: self.id.to_owned() });
    }
}

pub struct Call {
    pub services: Arc<Services>,
    pub caller: Arc<Caller>,
    pub request: RequestId,
    pub client: Client,
    /// What the client gets in place of the reply.
    pub task: OnceLock<TaskView>,
    /// What it would mean if the person interrupted the call now.
    pub at_stake: OnceLock<Interruption>,
    pub editor_roots: Vec<PathBuf>,
    /// When the caller first sent the call, to this daemon or an earlier one.
    pub began: Instant,
    /// The caller wants what this call started to stop.
    pub cancelled: CancellationToken,
    /// The caller has cancelled or has gone: in either case there is no point in waiting.
    pub abandoned: CancellationToken,
    pub progress: watch::Sender<Activity>,
    /// The latest reply of an operation that streams.
    pub updates: watch::Sender<Value>,
    /// The way to put a form to the person, if the client has one.
    pub questions: Option<mpsc::UnboundedSender<Question>>,
    /// MCP elicitation results, by the ids of their questions.
    pub answers: watch::Sender<HashMap<String, Value>>,
}

impl Call {
    /// Has the caller's next reply tell of the job at stake, if this call was interrupted. The
    /// interruption may come before the job does.
    pub fn note_interruption(&self) {
        let mut noted = self.caller.interruptions.lock();
        let at_stake = self.at_stake.get().filter(|_| self.cancelled.is_cancelled());
        let is_new = |it: &&Interruption| noted.iter().all(|other| other.job != it.job);
        if let Some(interruption) = at_stake.filter(is_new) {
            noted.push(interruption.clone());
        }
    }

    /// A call of its own, which the same caller makes in the course of this one.
    pub fn inner(&self) -> Self {
        Self {
            services: self.services.clone(),
            caller: self.caller.clone(),
            request: RequestId(ids::random()),
            client: Client::of(&Start::default()),
            task: OnceLock::new(),
            at_stake: OnceLock::new(),
            editor_roots: Vec::new(),
            began: Instant::now(),
            cancelled: CancellationToken::new(),
            abandoned: self.abandoned.child_token(),
            progress: watch::Sender::default(),
            updates: watch::Sender::default(),
            questions: None,
            answers: watch::Sender::default(),
        }
    }

    pub fn subject(&self) -> &Subject {
        &self.caller.subject
    }

    /// The id of the work that this call starts, however often it is sent.
    pub fn work_id(&self) -> WorkId {
        WorkId::derive(self.subject(), "request", self.request.as_ref())
    }

    pub fn receipt(&self) -> Receipt {
        Receipt::new(self.subject(), &self.request)
    }

    pub fn viewer(&self) -> Viewer<'_> {
        if self.caller.owner { Viewer::Owner } else { Viewer::Subject(self.subject()) }
    }

    /// The reply that this request has had already, if it has been sent before.
    pub fn earlier_reply<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.receipt().find(&self.services.store)
    }

    /// The Codex that the caller gets in a directory.
    pub fn program(&self, workspace: &Path) -> Result<Program> {
        Program::locate(&self.services.settings, &self.caller.environment, workspace)
    }

    /// The protocol of the caller's Codex.
    pub async fn catalog(&self) -> Result<Arc<Catalog>> {
        let program = self.program(&self.workspace(None)?.path)?;
        self.services.catalogs.of(&self.services.home, &program).await
    }

    /// The pending cleanup that the caller may know of.
    pub fn pending_cleanup(&self) -> Vec<PendingCleanup> {
        let cases = self.services.supervisor.cleanup().pending();
        cases.iter().filter(|case| self.viewer().sees(&case.subject)).map(Case::view).collect()
    }

    /// Asks the person. `None` if the client can't, or has gone.
    pub async fn ask(&self, id: &str, message: String, schema: Value) -> Option<Value> {
        let mut answers = self.answers.subscribe();
        let mut _open = None;
        if !answers.borrow().contains_key(id) {
            let questions = self.questions.as_ref()?;
            questions
                .send(Question::Asked { id: id.to_owned(), form: form(message, schema) })
                .ok()?;
            _open = Some(OpenQuestion { id, questions });
        }
        let answered = async {
            Some(answers.wait_for(|answers| answers.contains_key(id)).await.ok()?[id].clone())
        };
        self.allow(u32::MAX.into(), answered).await?
    }

    /// Does something at most once for this request, however often it is sent. If a crash leaves
    /// the outcome open, it is done again only if that `is_harmless`.
    pub async fn once(
        &self,
        is_harmless: bool,
        action: impl Future<Output = Result<Value>>,
    ) -> Result<Value> {
        let store = &self.services.store;
        let keep = |reply: Value| {
            let receipt = self.receipt();
            store.write(move |txn| receipt.keep(txn, &reply))
        };
        match self.receipt().find::<Value>(store)? {
            Some(Value::Null) => {
                return Err(Code::OutcomeUnknown.error(
                    "codexd went down during this call, which may have taken effect. Check before \
                     you repeat it.",
                ));
            }
            Some(reply) => return Ok(reply),
            None if is_harmless => {}
            None => keep(Value::Null).await?,
        }
        let reply = action.await?;
        let mut receipt = reply.clone();
        // A reply with a secret in it is not stored, and so is not known after a crash.
        if !redact::json(&mut receipt) {
            let _ = keep(receipt).await;
        }
        Ok(reply)
    }

    /// Makes a change, and stores its reply with it, for when the call is sent again.
    pub async fn transact<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        change: impl FnOnce(&Txn) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let receipt = self.receipt();
        let once = move |txn: &Txn| match receipt.find(txn)? {
            Some(reply) => Ok(reply),
            None => change(txn).and_then(|reply| receipt.keep(txn, &reply).map(|()| reply)),
        };
        self.services.store.write(once).await
    }

    /// Says what the work is doing, to a caller that asked for progress.
    pub fn report(&self, activity: &Activity) {
        self.progress
            .send_if_modified(|last| std::mem::replace(last, activity.clone()) != *activity);
    }

    /// Waits for `event` for the caller's own `wait_seconds`, counted from when it first sent the
    /// call.
    pub async fn wait_as_asked<T>(
        &self,
        seconds: u64,
        event: impl Future<Output = T>,
    ) -> Option<T> {
        self.wait_until(self.began + Duration::from_secs(seconds), event).await
    }

    /// How much is left of the caller's own `wait_seconds`.
    pub fn seconds_left(&self, seconds: u64) -> u64 {
        seconds.saturating_sub(self.began.elapsed().as_secs())
    }

    /// Waits for a step of codexd's own for up to `seconds` from now.
    pub async fn allow<T>(&self, seconds: u64, step: impl Future<Output = T>) -> Option<T> {
        self.wait_until(Instant::now() + Duration::from_secs(seconds), step).await
    }

    /// Returns `None` at the deadline, when the caller cancels or leaves, or when the daemon stops.
    async fn wait_until<T>(&self, deadline: Instant, event: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            value = event => Some(value),
            // A timer that is already due would still take a tick.
            () = async { if deadline > Instant::now() { sleep_until(deadline).await } } => None,
            () = self.abandoned.cancelled() => None,
            // Work gets a moment to end first, so that its callers learn how it ended.
            () = async { self.services.stopping.cancelled().await; sleep(STOP_WAIT).await } => None,
        }
    }
}

/// The parameters of an MCP elicitation.
pub fn form(message: String, schema: Value) -> Value {
    json!({"mode": "form", "message": message, "requestedSchema": schema})
}
