//! A job as it is stored.

use std::path::PathBuf;
use std::time::Duration;

use codexd_proto::ids::{self, ThreadId, WorkId};
use codexd_proto::replies::{CheckStatus, CleanupMethod, Code, Isolation, JobKind, Usage};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::delegate::{Delegation, Delivery, PATCHES, Terms};
use super::listing;
use super::outcome::OUTCOMES;
use super::review::{MATERIALS, SNAPSHOTS};
use super::state::State;
use super::step::Step;
use crate::access::callers::Origin;
use crate::access::workspace::Workspace;
use crate::codex::Program;
use crate::error::{Raise, Result};
use crate::policy::callers::Viewer;
use crate::policy::setup::Setup;
use crate::records::expiry::{Due, Kind as Expiring};
use crate::records::receipts::{self, RESEND_WINDOW};
use crate::settings::OnRateLimit;
use crate::store::{Read, Table, Txn};
use crate::turns::claims::Claimant;
use crate::turns::events;

pub const JOBS: Table<Job> = Table::new("jobs");
/// The jobs that have not both ended and been cleaned up, with their prompts.
pub const UNFINISHED: Table<Unfinished> = Table::new("jobs_unfinished");

/// How long a used idempotency key is remembered after its job has gone.
const KEY_MEMORY: Duration = Duration::from_hours(30 * 24);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub id: WorkId,
    pub kind: JobKind,
    #[serde(rename = "tether")]
    pub origin: Origin,
    pub workspace: Workspace,
    pub options: JobOptions,
    /// The start of what was asked.
    pub preview: String,
    /// A digest of the arguments, to tell a repeat from a reuse of the key.
    /// Missing where a migration could not keep it, and then only the preview is compared.
    pub arguments: Option<String>,
    pub keyed: bool,
    pub created_at: Timestamp,
    pub state: State,
    /// The job's thread. A follow-up has it from the start, and other jobs once Codex has opened
    /// it.
    pub thread: Option<ThreadId>,
    /// The live thread's setup. `None` for a sealed job.
    pub setup: Option<Setup>,
    pub delegation: Option<Delegation>,
    /// The delegate's patch. Set when a delegate ends after Codex was given its task.
    pub delivery: Option<Delivery>,
    /// The jobs for the further parts of a review, or for the attempts of a delegate.
    pub parts: Vec<WorkId>,
    /// The job is a further part of a review: no list shows it, and its review deletes it.
    pub is_part: bool,
    /// The tokens that the thread had used when this job ended. Until then, when this job started.
    pub thread_usage: Usage,
    /// The tokens that this job alone has used, once it has ended.
    pub total_tokens: Option<u64>,
    /// The requests whose messages reached the turn, so that a resent one starts no follow-up.
    pub steered_by: Vec<String>,
    pub expires_at: Option<Timestamp>,
    pub read: bool,
    /// For the first turn.
    #[serde(default)]
    pub images: Vec<PathBuf>,
    /// Once a delegate with a check has ended.
    #[serde(default)]
    pub check_status: Option<CheckStatus>,
    pub cleanup: Option<CleanupMethod>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobOptions {
    pub model: Option<String>,
    pub reasoning_effort: Option<String>,
    pub isolation: Isolation,
    pub timeout_seconds: u64,
    #[serde(default)]
    pub on_rate_limit: OnRateLimit,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub developer_instructions: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Unfinished {
    /// The job as it was accepted. Its record in `JOBS` may be consumed before its cleanup is over.
    pub job: Job,
    pub prompt: String,
    /// How many later daemons have set out to give Codex the prompt.
    #[serde(default)]
    pub relaunches: u32,
    /// A salvage has lost the job's prompt or turn. The job may have run, so it must not be
    /// launched.
    #[serde(default)]
    pub is_lost: bool,
    /// The last step that had to be stored.
    #[serde(default)]
    pub step: Step,
}

impl Unfinished {
    pub fn new(job: Job, prompt: String) -> Self {
        Self { job, prompt, relaunches: 0, is_lost: false, step: Step::default() }
    }

    /// Changes the record if it is still there, and returns what `change` does.
    pub fn update<T>(
        txn: &Txn,
        id: &WorkId,
        change: impl FnOnce(&mut Self) -> T,
    ) -> Result<Option<T>> {
        let Some(mut unfinished) = txn.get(UNFINISHED, id)? else { return Ok(None) };
        let changed = change(&mut unfinished);
        txn.put(UNFINISHED, id, &unfinished).map(|()| Some(changed))
    }
}

impl Job {
    /// Another subject's job is reported as missing.
    pub fn load(store: &impl Read, viewer: Viewer, id: &WorkId) -> Result<Self> {
        store.get(JOBS, id)?.filter(|job| viewer.sees(&job.origin.subject)).ok_or_else(|| {
            Code::JobNotFound
                .error("There is no such job. It may have been consumed, or have expired.")
                .repair("codex_job_list", serde_json::json!({"all_workspaces": true}))
        })
    }

    /// Changes a job if it is still there, and keeps its listing and its expiry in step.
    pub fn update(txn: &Txn, id: &WorkId, change: impl FnOnce(&mut Self)) -> Result<bool> {
        let Some(mut job) = txn.get(JOBS, id)? else { return Ok(false) };
        let before = job.due();
        change(&mut job);
        if before.as_ref().map(|due| due.at) != job.expires_at {
            before.map_or(Ok(()), |due| due.cancel(txn))?;
            job.due().map_or(Ok(()), |due| due.schedule(txn))?;
        }
        job.save(txn).map(|()| true)
    }

    pub fn save(&self, txn: &Txn) -> Result<()> {
        if !self.is_part {
            listing::enter(txn, self)?;
        }
        txn.put(JOBS, &self.id, self)
    }

    pub fn delete(&self, txn: &Txn) -> Result<()> {
        self.due().map_or(Ok(()), |due| due.cancel(txn))?;
        receipts::bury(
            txn,
            &self.id,
            self.arguments.as_deref().unwrap_or_default(),
            if self.keyed { KEY_MEMORY } else { RESEND_WINDOW },
        )?;
        events::remove(txn, &self.id)?;
        txn.remove(OUTCOMES, &self.id)?;
        txn.remove(MATERIALS, &self.id)?;
        txn.remove(SNAPSHOTS, &self.id)?;
        txn.remove(PATCHES, &self.id)?;
        if let Some(delegation) = &self.delegation {
            delegation.remove_job(txn, &self.id)?;
        }
        listing::remove(txn, self)?;
        txn.remove(JOBS, &self.id)
    }

    /// Whether the job has no turn of its own, and takes the result of one of its parts.
    pub fn compares_attempts(&self) -> bool {
        self.kind == JobKind::Delegate && !self.parts.is_empty()
    }

    /// Adds to the arguments by which a repeated call is known.
    pub fn depends_on(&mut self, argument: &impl std::fmt::Debug) {
        self.arguments =
            self.arguments.take().map(|others| ids::digest([others, format!("{argument:?}")]));
    }

    pub fn terms(&self) -> Option<&Terms> {
        self.delegation.as_ref()?.terms.as_ref()
    }

    /// Fails for a follow-up whose thread has been given to another subject.
    pub fn claimant(&self, store: &impl Read, program: &Program) -> Result<Claimant> {
        let claimant = Claimant::new(&self.origin.subject, program);
        match &self.thread {
            Some(thread) if !claimant.may_use(store, thread)? => Err(Code::PermissionDenied
                .error("That job's thread belongs to another subject. Start a new job.")),
            _ => Ok(claimant),
        }
    }

    /// The names of the job's tier and of its sandbox.
    pub fn confinement(&self) -> (&str, &str) {
        match (&self.setup, self.kind) {
            (Some(setup), _) => ("direct", setup.policy.name()),
            (None, JobKind::Delegate) => ("propose", "workspace-write"),
            (None, _) => ("consult", "read-only"),
        }
    }

    /// Where Codex works.
    pub fn cwd(&self) -> PathBuf {
        self.delegation.as_ref().map_or_else(|| self.workspace.path.to_path_buf(), Delegation::cwd)
    }

    /// The copy that a delegate works in.
    pub fn copy(&self) -> Option<PathBuf> {
        self.delegation.as_ref().map(|it| it.slot.tree())
    }

    /// Where a delegate may write: its copy, and its temporary directory.
    pub fn writable_roots(&self) -> Option<[PathBuf; 2]> {
        self.delegation.as_ref().map(|it| [it.slot.tree(), it.slot.scratch()])
    }

    pub fn has_unapplied_patch(&self) -> bool {
        self.delivery.is_some_and(|delivery| delivery.is_outstanding)
    }

    pub fn deadline(&self) -> Duration {
        Duration::from_secs(self.options.timeout_seconds)
    }

    fn due(&self) -> Option<Due> {
        self.expires_at.map(|at| Due::new(at, Expiring::Job, &self.id))
    }
}
