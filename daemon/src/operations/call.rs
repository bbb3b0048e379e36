//! One call under way: who makes it, where, and for how long it may wait.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::Daemon;
use crate::error::{Code, Result};
use crate::ids::{RequestId, Subject, WorkId};
use crate::store::receipts::Receipt;
use crate::work::Core;
use crate::work::callers::{Caller, Viewer};
use crate::work::workspace::{Source, Workspace};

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

    /// Passes a real path through, unless the subject is kept to other workspaces.
    pub fn granted(&self, path: PathBuf) -> Result<PathBuf> {
        if self
            .grants()
            .is_none_or(|granted| granted.iter().any(|workspace| path.starts_with(workspace)))
        {
            return Ok(path);
        }
        let grant = "A person can grant it with `codexctl subject add NAME --workspace DIR`.";
        Err(Code::PermissionDenied
            .error(format_args!("That directory is outside this subject's workspaces. {grant}")))
    }

    pub fn grants(&self) -> Option<&[PathBuf]> {
        self.caller
            .grant
            .as_ref()
            .map(|grant| &*grant.workspaces)
            .filter(|granted| !granted.is_empty())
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
        }
    }
}
