//! A job as it is stored.

use std::path::{Path, PathBuf};
use std::time::Duration;

use codexd_proto::ids::{Subject, ThreadId, WorkId};
use codexd_proto::replies::{CleanupMethod, Code, Isolation, JobKind, JobStatus, Usage};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::answer::Answer;
use super::delegate::{Delegation, Delivery, PATCHES};
use super::outcome::OUTCOMES;
use super::review::{self, MATERIALS};
use super::state::State;
use crate::access::callers::{Origin, Viewer};
use crate::access::workspace::Workspace;
use crate::codex::Program;
use crate::error::{Raise, Result};
use crate::records::expiry::{Due, Kind as Expiring};
use crate::records::receipts::{self, RESEND_WINDOW};
use crate::store::{Keys, Read, Table, Txn};
use crate::threads::record::Setup;
use crate::turns::claims::Claimant;
use crate::turns::{Retry, Turn, events};

pub const JOBS: Table<Job> = Table::new("jobs");
/// The jobs that have not both ended and been cleaned up, with their prompts.
pub const UNFINISHED: Table<Unfinished> = Table::new("jobs_unfinished");
/// The jobs in the order of their creation.
pub const ORDER: Table<Listing> = Table::new("job_order");

/// How long a used idempotency key is remembered after its job has gone.
const KEY_MEMORY: Duration = Duration::from_hours(30 * 24);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub id: WorkId,
    pub kind: JobKind,
    #[serde(rename = "tether")]
    pub origin: Origin,
    pub workspace: Workspace,
    pub options: Options,
    /// The start of what was asked.
    pub preview: String,
    /// A digest of the arguments, to tell a repeat from a reuse of the key.
    pub arguments: String,
    pub keyed: bool,
    pub created_at: Timestamp,
    pub state: State,
    /// From the start for a follow-up, and otherwise once Codex has opened one.
    pub thread: Option<ThreadId>,
    /// For a job on a live thread, as opposed to a sealed one.
    pub setup: Option<Setup>,
    pub delegation: Option<Delegation>,
    /// For a delegate that has ended after Codex had its task.
    pub delivery: Option<Delivery>,
    /// The jobs for the further parts of a review.
    pub parts: Vec<WorkId>,
    /// It is one of those: no list shows it, and its review deletes it.
    pub is_part: bool,
    /// What the thread had used by the end of this job, or by its start until then.
    pub thread_usage: Usage,
    /// The job's own, once it has ended.
    pub total_tokens: Option<u64>,
    /// The requests whose messages reached the turn, so that a resent one starts no follow-up.
    pub steered_by: Vec<String>,
    pub expires_at: Option<Timestamp>,
    pub read: bool,
    pub cleanup: Option<CleanupMethod>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    pub model: Option<String>,
    pub reasoning_effort: Option<String>,
    pub isolation: Isolation,
    pub timeout_seconds: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Unfinished {
    /// As it was accepted. The job's own record may be consumed before its cleanup is over.
    pub job: Job,
    pub prompt: String,
    /// How many later daemons have set out to give Codex the prompt.
    #[serde(default)]
    pub relaunches: u32,
    /// A salvage has lost its prompt or its turn, so it may have run, and must not be launched.
    #[serde(default)]
    pub is_lost: bool,
}

impl Unfinished {
    pub fn new(job: Job, prompt: String) -> Self {
        Self { job, prompt, relaunches: 0, is_lost: false }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Listing {
    id: WorkId,
    subject: Subject,
    workspace: PathBuf,
    status: JobStatus,
    result_ok: Option<bool>,
}

pub struct Filter<'a> {
    pub viewer: Viewer<'a>,
    pub workspace: Option<&'a Path>,
    pub status: Option<JobStatus>,
    pub result_ok: Option<bool>,
    /// Tells a job that runs from one that waits for an answer, which is not stored with it.
    pub refine: &'a dyn Fn(&WorkId, JobStatus) -> JobStatus,
}

impl Job {
    /// Another subject's job is as good as none.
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
            let (id, workspace) = (self.id.clone(), self.workspace.path.clone());
            let (subject, status) = (self.origin.subject.clone(), self.state.status());
            let listing =
                Listing { id, subject, workspace, status, result_ok: self.state.result_ok() };
            txn.put(ORDER, self.position(), &listing)?;
        }
        txn.put(JOBS, &self.id, self)
    }

    pub fn delete(&self, txn: &Txn) -> Result<()> {
        self.due().map_or(Ok(()), |due| due.cancel(txn))?;
        receipts::bury(
            txn,
            &self.id,
            &self.arguments,
            if self.keyed { KEY_MEMORY } else { RESEND_WINDOW },
        )?;
        events::remove(txn, &self.id)?;
        txn.remove(OUTCOMES, &self.id)?;
        txn.remove(MATERIALS, &self.id)?;
        txn.remove(PATCHES, &self.id)?;
        self.delegation.iter().try_for_each(|delegation| delegation.remove_job(txn, &self.id))?;
        txn.remove(ORDER, self.position())?;
        txn.remove(JOBS, &self.id)
    }

    /// Up to `limit` jobs, newest first, and the cursor for the next page if there is one.
    pub fn list(
        store: &impl Read,
        filter: Filter,
        cursor: Option<String>,
        limit: usize,
    ) -> Result<(Vec<Self>, Option<String>)> {
        let listings = store.first(
            ORDER,
            Keys::starting_with("").backwards().after(cursor),
            limit + 1,
            |listing| {
                filter.viewer.sees(&listing.subject)
                    && filter.result_ok.is_none_or(|wanted| listing.result_ok == Some(wanted))
                    && filter
                        .workspace
                        .is_none_or(|workspace| listing.workspace.starts_with(workspace))
                    && filter
                        .status
                        .is_none_or(|status| status == (filter.refine)(&listing.id, listing.status))
            },
        )?;
        let jobs: Vec<_> = listings
            .iter()
            .take(limit)
            .filter_map(|listing| store.get(JOBS, &listing.id).ok()?)
            .collect();
        let next = jobs.last().filter(|_| listings.len() > limit).map(Self::position);
        Ok((jobs, next))
    }

    /// Fails for a follow-up whose thread has been given to another subject.
    pub fn claimant(&self, store: &impl Read, program: &Program) -> Result<Claimant> {
        let claimant = Claimant::new(&self.origin.subject, &program);
        match &self.thread {
            Some(thread) if !claimant.may_use(store, thread)? => Err(Code::PermissionDenied
                .error("That job's thread belongs to another subject. Start a new job.")),
            _ => Ok(claimant),
        }
    }

    /// What the model is asked to answer in.
    /// Nothing, once the provider has refused one.
    pub fn answer_schema(&self, turn: &Turn) -> Option<Value> {
        let more =
            if self.kind == JobKind::Review { review::verdict_schema() } else { Value::Null };
        (!turn.retries.contains(&Retry::WithoutSchema)).then(|| Answer::schema(&more))
    }

    /// Whether its turn is a `codex exec`.
    pub fn runs_in_exec(&self, turn: Option<&Turn>) -> bool {
        self.options.isolation != Isolation::Inherit || turn.is_some_and(|turn| turn.is_exec)
    }

    /// Where Codex works.
    pub fn cwd(&self) -> PathBuf {
        self.delegation.as_ref().map_or_else(|| self.workspace.path.clone(), Delegation::cwd)
    }

    pub fn has_unapplied_patch(&self) -> bool {
        self.delivery.is_some_and(|delivery| delivery.is_outstanding)
    }

    pub fn deadline(&self) -> Duration {
        Duration::from_secs(self.options.timeout_seconds)
    }

    fn position(&self) -> String {
        format!("{:017}-{}", self.created_at.as_microsecond(), self.id)
    }

    fn due(&self) -> Option<Due> {
        self.expires_at.map(|at| Due::new(at, Expiring::Job, &self.id))
    }
}
