//! A job as it is stored.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::outcome::OUTCOMES;
use super::state::{State, Status};
use crate::codex::turn::Usage;
use crate::error::{Code, Result};
use crate::ids::{Subject, ThreadId, WorkId};
use crate::process::sweep::Method;
use crate::store::expiry::{Due, Kind as Expiring};
use crate::store::receipts::{self, RESEND_WINDOW};
use crate::store::{Keys, Read, Table, Txn, events};
use crate::work::callers::Tether;
use crate::work::workspace::Workspace;

pub const JOBS: Table<Job> = Table::new("jobs");
/// The jobs that have not both ended and been cleaned up, with their prompts.
pub const UNFINISHED: Table<Unfinished> = Table::new("jobs_unfinished");
/// Each subject's jobs in the order of their creation.
const ORDER: Table<Listing> = Table::new("job_order");

/// How long a used idempotency key is remembered after its job has gone.
const KEY_MEMORY: Duration = Duration::from_hours(30 * 24);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub id: WorkId,
    pub kind: Kind,
    pub tether: Tether,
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
    /// What the thread had used by the end of this job, or by its start until then.
    pub thread_usage: Usage,
    /// The requests whose messages reached the turn, so that a resent one starts no follow-up.
    pub steered_by: Vec<String>,
    pub expires_at: Option<Timestamp>,
    pub read: bool,
    pub cleanup: Option<Method>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    #[serde(rename = "codex_consult")]
    Consult,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    pub model: Option<String>,
    pub reasoning_effort: Option<String>,
    pub isolation: Isolation,
    pub timeout_seconds: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Isolation {
    #[default]
    Inherit,
    IgnoreConfig,
    IgnoreRules,
}

#[derive(Serialize, Deserialize)]
pub struct Unfinished {
    /// As it was accepted. The job's own record may be consumed before its cleanup is over.
    pub job: Job,
    pub prompt: String,
}

#[derive(Serialize, Deserialize)]
struct Listing {
    id: WorkId,
    workspace: PathBuf,
    status: Status,
}

pub struct Filter<'a> {
    pub subject: &'a Subject,
    pub workspace: Option<&'a Path>,
    pub status: Option<Status>,
}

impl Job {
    /// Another subject's job is as good as none.
    pub fn load(store: &impl Read, subject: &Subject, id: &WorkId) -> Result<Self> {
        store.get(JOBS, id)?.filter(|job| job.tether.subject == *subject).ok_or_else(|| {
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
        let (id, workspace) = (self.id.clone(), self.workspace.path.clone());
        txn.put(ORDER, self.position(), &Listing { id, workspace, status: self.state.status() })?;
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
        txn.remove(ORDER, self.position())?;
        txn.remove(JOBS, &self.id)
    }

    /// Up to `limit` jobs, newest first, and the cursor for the next page if there is one.
    pub fn list(
        store: &impl Read,
        filter: Filter,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<(Vec<Self>, Option<String>)> {
        let prefix = format!("{} ", filter.subject);
        let keys =
            Keys::starting_with(&prefix).backwards().after(cursor.map(|c| prefix.clone() + c));
        let mut ids = Vec::new();
        store.scan(ORDER, keys, |_, listing| {
            if filter.workspace.is_none_or(|workspace| listing.workspace.starts_with(workspace))
                && filter.status.is_none_or(|status| status == listing.status)
            {
                ids.push(listing.id);
            }
            Ok(if ids.len() > limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        let jobs: Vec<_> =
            ids.iter().take(limit).filter_map(|id| store.get(JOBS, id).ok()?).collect();
        let last = jobs.last().filter(|_| ids.len() > limit);
        let next = last.map(|job| job.position()[prefix.len()..].to_owned());
        Ok((jobs, next))
    }

    pub fn deadline(&self) -> Duration {
        Duration::from_secs(self.options.timeout_seconds)
    }

    fn position(&self) -> String {
        format!("{} {:017}-{}", self.tether.subject, self.created_at.as_microsecond(), self.id)
    }

    fn due(&self) -> Option<Due> {
        self.expires_at.map(|at| Due::new(at, Expiring::Job, &self.id))
    }
}
