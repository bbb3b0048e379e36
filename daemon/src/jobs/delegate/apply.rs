//! Applying a patch as a transaction: wholly or not at all, whenever the daemon goes down.
//!
//! The intent is stored before any file is written, and removed when no temporary file is left. A
//! daemon that finds one finishes the apply if all was staged, and otherwise undoes it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use codexd_proto::ids::{Oid, WorkId};
use codexd_proto::replies::{AppliedPatch, Code};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::disk::replacement::{Fault, RESCUED, Replacement};
use crate::driver::{Recover, Task};
use crate::error::{Context, Error, Raise, Result};
use crate::git::merge::{self, Merged};
use crate::jobs::outcome::Outcome;
use crate::jobs::record::JOBS;
use crate::records::receipts::Receipt;
use crate::services::Services;
use crate::store::{Read, Table, Txn};
use crate::{blocking, disk, fault, text};

/// The applies under way, keyed by the id of their replacement.
pub const INTENTS: Table<Intent> = Table::new("applies");

#[derive(Clone, Serialize, Deserialize)]
pub struct Intent {
    job: WorkId,
    replacement: Replacement,
    /// What the call is told when it is sent again, once the patch is applied.
    receipt: Receipt,
    reply: AppliedPatch,
    is_applied: bool,
    /// The tree that the user takes, if that is not all of the patch.
    #[serde(default)]
    part: Option<Oid>,
}

pub struct Applies {
    services: Arc<Services>,
    mutex: Arc<Mutex<()>>,
}

/// The holder of this lock is alone in applying, and no earlier apply is half done.
pub struct ApplyLock {
    services: Arc<Services>,
    _alone: OwnedMutexGuard<()>,
}

/// A patch that is ready to be written.
pub struct ReadyPatch {
    pub job: WorkId,
    pub top: PathBuf,
    pub merged: Merged,
    pub part: Option<Oid>,
    pub umask: u32,
    pub receipt: Receipt,
    pub reply: AppliedPatch,
}

impl Recover for Applies {
    /// Taking the lock settles what an earlier daemon left half done.
    fn unfinished(self: Arc<Self>) -> Result<Vec<Task>> {
        Ok(vec![Box::pin(async move { drop(self.lock().await) })])
    }
}

impl Applies {
    pub fn new(services: Arc<Services>) -> Arc<Self> {
        Arc::new(Self { services, mutex: Arc::default() })
    }

    /// Waits for the apply under way, and holds up later ones for as long as the guard lives.
    pub async fn pause(&self) -> impl Sized {
        self.mutex.lock().await
    }

    pub async fn lock(&self) -> ApplyLock {
        let lock = ApplyLock {
            services: self.services.clone(),
            _alone: self.mutex.clone().lock_owned().await,
        };
        for intent in self.services.store.all(INTENTS).unwrap_or_default() {
            // If the directory is missing, keep the intent while its job exists: the disk may come
            // back.
            if intent.replacement.top.is_dir() || !lock.has_job(&intent) {
                let failure = lock.settle(&intent).await.err();
                tracing::info!(job = %intent.job, ?failure, "settled an interrupted apply");
                if let Some(failure) = failure {
                    lock.report(intent.job, failure).await;
                }
            }
        }
        lock
    }
}

impl ApplyLock {
    pub async fn apply(&self, request: ReadyPatch) -> Result<AppliedPatch> {
        let ReadyPatch { job, top, merged, part, umask, receipt, reply } = request;
        // Undoing an earlier apply here would take back files that this apply relies on.
        if self.services.store.all(INTENTS)?.iter().any(|earlier| earlier.is_open_in(&top)) {
            return Err(Code::WorktreeError.error(format_args!(
                "An earlier apply there could not be undone yet. The cause is in {}.",
                self.services.home.log().display()
            )));
        }
        let replacement = blocking::run(|| Replacement::plan(&top, &merged.edits, umask));
        let intent = Intent { job, replacement, receipt, reply, is_applied: false, part };
        let stored = intent.clone();
        self.services.store.write(move |txn| stored.save(txn)).await?;
        fault::point("apply intended").await;
        if let Err(fault) = intent.on_disk(move |it| it.stage(&merged.edits, umask)).await? {
            self.forget(&intent).await?;
            return Err(not_applied(fault.into(), None));
        }
        fault::point("patch staged").await;
        self.settle(&intent).await.map(|()| intent.reply)
    }

    /// Takes an intent from wherever it stands to its end.
    async fn settle(&self, intent: &Intent) -> Result<()> {
        if !intent.is_applied
            && let Err(cause) = self.finish(intent).await
        {
            return Err(self.undo(intent, cause).await);
        }
        fault::point("apply recorded").await;
        self.forget(intent).await
    }

    async fn finish(&self, intent: &Intent) -> Result<()> {
        if !intent.replacement.is_ready() {
            return Err(Code::WorktreeError.error("codexd went down before all was staged"));
        }
        intent.on_disk(Replacement::replace).await??;
        fault::point("patch written").await;
        let settings = self.services.settings.clone();
        let intent = intent.clone();
        let recorded = self.services.store.write(move |txn| {
            let job = txn.get(JOBS, &intent.job)?;
            if let Some((delegation, delivery)) = job.and_then(|it| it.delegation.zip(it.delivery))
            {
                delegation.record_applied(txn, &settings, delivery, intent.part.as_ref())?;
                if intent.part.is_none() {
                    delegation.record_taken(txn, &settings, &intent.job, delivery.step)?;
                }
            }
            intent.receipt.keep(txn, &intent.reply)?;
            Intent { is_applied: true, ..intent }.save(txn)
        });
        recorded.await
    }

    /// Undoes an apply that has failed, and returns the error that says how the tree is now.
    async fn undo(&self, intent: &Intent, cause: Error) -> Error {
        let undone = intent.on_disk(Replacement::undo).await.and_then(|undone| Ok(undone?));
        let left = match &undone {
            Ok(kept) if kept.is_empty() => None,
            Ok(kept) => {
                let kept: Vec<_> = kept.iter().map(|path| path.to_string_lossy()).collect();
                Some(format!(
                    "All is undone but {}, which changed or lost its backup meanwhile. Old files \
                     that could not be put back are named *{RESCUED}*.",
                    text::some_of(&kept)
                ))
            }
            Err(error) => Some(format!(
                "Undoing it failed too ({error}). Each file is its old or its new self, and the \
                 next apply or the next daemon goes on undoing."
            )),
        };
        if undone.is_ok() {
            let _ = self.forget(intent).await;
        }
        not_applied(cause, left)
    }

    async fn forget(&self, intent: &Intent) -> Result<()> {
        intent.on_disk(Replacement::tidy).await?;
        let id = intent.replacement.id.clone();
        // If this fails, the next apply finds nothing to do on disk, and tries again.
        let _ = self.services.store.write(move |txn| txn.remove(INTENTS, id)).await;
        Ok(())
    }

    /// Puts the failure in the job's result, since the caller that asked for the apply may have
    /// gone.
    async fn report(&self, job: WorkId, failure: Error) {
        let warning = format!("An apply was interrupted. {failure}");
        let _ = self
            .services
            .store
            .write(move |txn| Outcome::amend(txn, &job, |meta| meta.warn(warning)))
            .await;
    }

    fn has_job(&self, intent: &Intent) -> bool {
        !matches!(self.services.store.get(JOBS, &intent.job), Ok(None))
    }
}

impl Intent {
    fn is_open_in(&self, top: &Path) -> bool {
        self.replacement.top == top && self.replacement.is_being_undone()
    }

    fn save(&self, txn: &Txn) -> Result<()> {
        txn.put(INTENTS, &self.replacement.id, self)
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Replacement) -> T + Send + 'static,
    ) -> Result<T> {
        let replacement = self.replacement.clone();
        tokio::task::spawn_blocking(move || work(&replacement)).await.context("applying a patch")
    }
}

/// `left` says how the tree is now, if it is not as it was.
fn not_applied(cause: Error, left: Option<String>) -> Error {
    if cause.code == Code::PatchConflict && left.is_none() {
        return cause;
    }
    let state = left.as_deref().unwrap_or("Nothing was changed.");
    let why = cause.message.trim_start_matches("Nothing was changed: ").trim_end_matches('.');
    cause.code.error(format_args!("The patch was not applied: {why}. {state}"))
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Changed(path) => merge::conflict(vec![path]),
            Fault::Io(path, error) => {
                disk::code_of(&error).error(format_args!("{}: {error}", path.display()))
            }
        }
    }
}
