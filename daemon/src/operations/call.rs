//! One call under way: who makes it, where, and for how long it may wait.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::access::{Need, Profile, roots};
use crate::error::{Code, Result};
use crate::ids::{RequestId, Subject, WorkId};
use crate::store::Txn;
use crate::store::receipts::Receipt;
use crate::work::Core;
use crate::work::callers::{Caller, Viewer};
use crate::work::revised::Revised;
use crate::work::workspace::{Source, Workspace};
use crate::worktrees::receipt::Receipt as Managed;
use crate::{Daemon, redact};

const STOP_WAIT: Duration = Duration::from_secs(3);

pub struct Question {
    pub id: String,
    pub form: Value,
}

pub struct Call {
    pub daemon: Arc<Daemon>,
    pub caller: Arc<Caller>,
    pub request: RequestId,
    pub editor_roots: Vec<PathBuf>,
    /// When the caller first sent it, to this daemon or an earlier one.
    pub began: Instant,
    /// The caller wants what this call started to stop.
    pub cancelled: CancellationToken,
    /// The caller has cancelled or has gone: in either case there is no point in waiting.
    pub abandoned: CancellationToken,
    pub progress: watch::Sender<String>,
    /// For an operation that streams.
    pub updates: watch::Sender<Value>,
    /// The way to put a form to the person, if the client has one.
    pub questions: Option<mpsc::UnboundedSender<Question>>,
    /// MCP elicitation results, by the ids of their questions.
    pub answers: watch::Sender<HashMap<String, Value>>,
}

impl Call {
    pub fn core(&self) -> &Arc<Core> {
        &self.daemon.core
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

    /// The directories that the person gave this connection, as far as its subject may use them.
    pub fn roots(&self) -> (Vec<PathBuf>, Source) {
        let (roots, source) = match self.caller.root_source {
            Source::Cwd if !self.editor_roots.is_empty() => (&self.editor_roots, Source::Roots),
            source => (&self.caller.roots, source),
        };
        let Some(granted) = self.grants() else { return (roots.clone(), source) };
        let within = roots.iter().filter_map(|root| self.granted(root.canonicalize().ok()?).ok());
        (within.chain(granted.iter().cloned()).collect(), source)
    }

    pub fn workspace(&self, asked: Option<&Path>) -> Result<Workspace> {
        let (roots, source) = self.roots();
        let Workspace { path, source } = match (asked, roots.first()) {
            (Some(path), _) => Workspace::at(path, Source::Param),
            (None, Some(first)) => Workspace::at(first, source),
            (None, None) => Workspace::at(&self.core().home.empty(), Source::None),
        }?;
        Ok(Workspace { path: self.granted(path)?, source })
    }

    /// The workspace, for a call that an empty directory can't stand in for.
    pub fn project(&self, asked: Option<&Path>) -> Result<PathBuf> {
        match self.workspace(asked)? {
            Workspace { source: Source::None, .. } => {
                Err(Code::InvalidWorkspaceRoot.error("No workspace is known. Pass workspace_root."))
            }
            Workspace { path, .. } => Ok(path),
        }
    }

    /// Passes a real path through, unless the subject is kept to other workspaces.
    pub fn granted(&self, path: PathBuf) -> Result<PathBuf> {
        let covers =
            |granted: &[PathBuf]| granted.iter().any(|workspace| path.starts_with(workspace));
        let is_own = |tree: &Managed| tree.is_workspace() && path.starts_with(&tree.path);
        if self.grants().is_none_or(covers)
            || Managed::newest(&self.core().store, self.viewer(), usize::MAX)?.iter().any(is_own)
        {
            return Ok(path);
        }
        let grant = "A person can grant it with `codexctl subject add NAME --workspace DIR`.";
        Err(Code::PermissionDenied
            .error(format_args!("That directory is outside this subject's workspaces. {grant}")))
    }

    /// What it needs to have Codex load the project settings of a directory.
    pub async fn need_to_enter(&self, cwd: &Path) -> Need {
        let is_suspect = self.caller.profile < Profile::Full
            && roots::may_have_planted_settings(&self.roots().0, cwd, &self.caller.environment)
                .await;
        let cause = "Working below a .codex that is not at the top of the project, which a sandboxed command could have written,";
        Need::new(if is_suspect { Profile::Full } else { Profile::ReadOnly }, cause)
    }

    /// What it needs to write in a directory, or to keep others from it.
    pub async fn need_to_own(&self, directory: &Path, what: &str) -> Need {
        if self.caller.profile == Profile::Standard
            && !roots::contain(&self.roots().0, directory, &self.caller.environment).await
        {
            return Need::new(
                Profile::Full,
                format_args!(
                    "{what} outside this connection's workspaces (see --workspace), or in .git or .codex,"
                ),
            );
        }
        Need::new(Profile::Standard, what)
    }

    pub fn grants(&self) -> Option<&[PathBuf]> {
        self.caller
            .grant
            .as_ref()
            .map(|grant| &*grant.workspaces)
            .filter(|granted| !granted.is_empty())
    }

    /// Asks the person. Nothing, if the client can't, or has gone.
    pub async fn ask(&self, id: &str, message: String, schema: Value) -> Option<Value> {
        let mut answers = self.answers.subscribe();
        if !answers.borrow().contains_key(id) {
            let form = json!({"mode": "form", "message": message, "requestedSchema": schema});
            self.questions.as_ref()?.send(Question { id: id.to_owned(), form }).ok()?;
        }
        let answered = async {
            Some(answers.wait_for(|answers| answers.contains_key(id)).await.ok()?[id].clone())
        };
        self.wait(u32::MAX.into(), answered).await?
    }

    /// Does something at most once for this request, however often it is sent. If a crash leaves
    /// the outcome open, it is done again only if that `is_harmless`.
    pub async fn once(
        &self,
        is_harmless: bool,
        action: impl Future<Output = Result<Value>>,
    ) -> Result<Value> {
        let store = &self.core().store;
        let keep = |reply: Value| {
            let receipt = self.receipt();
            store.write(move |txn| receipt.keep(txn, &reply))
        };
        match self.receipt().find(store)? {
            Some(Value::Null) => {
                return Err(Code::OutcomeUnknown.error("codexd went down during this call, which may have taken effect. Check before you repeat it."));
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

    /// Makes a change, and stores its reply with it. The gate gives that to a call that is resent.
    pub async fn transact(
        &self,
        change: impl FnOnce(&Txn) -> Result<Value> + Send + 'static,
    ) -> Result<Value> {
        let receipt = self.receipt();
        let once = move |txn: &Txn| match receipt.find(txn)? {
            Some(reply) => Ok(reply),
            None => change(txn).and_then(|reply| receipt.keep(txn, &reply).map(|()| reply)),
        };
        self.core().store.write(once).await
    }

    /// Says what the work is doing, to a caller that asked for progress.
    pub fn report(&self, activity: &str) {
        self.progress
            .send_if_modified(|last| std::mem::replace(last, activity.to_owned()) != activity);
    }

    /// Waits for `event` until `seconds` after the call began, or until the caller stops caring.
    pub async fn wait<T>(&self, seconds: u64, event: impl Future<Output = T>) -> Option<T> {
        let deadline = self.began + Duration::from_secs(seconds);
        tokio::select! {
            biased;
            value = event => Some(value),
            // A timer that is already due would still take a tick.
            () = async { if deadline > Instant::now() { sleep_until(deadline).await } } => None,
            () = self.abandoned.cancelled() => None,
            // Work gets a moment to end first, so that its callers learn how it did.
            () = async { self.core().stopping.cancelled().await; sleep(STOP_WAIT).await } => None,
        }
    }
}
