//! The two indexes that lists of jobs are read from.

use std::path::{Path, PathBuf};

use codexd_proto::ids::{self, Subject, ThreadId, WorkId};
use codexd_proto::replies::JobStatus;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::record::{JOBS, Job};
use crate::error::Result;
use crate::policy::callers::Viewer;
use crate::real_path::RealPath;
use crate::store::{Keys, Read, Table, Txn};

/// The jobs in the order of their creation.
pub const ORDER: Table<Listing> = Table::new("job_order");
/// The same rows in groups that no filter tells apart, so that a filter can pass over a whole
/// group. A key is the group's name and then the key in `ORDER`.
pub const GROUPS: Table<Listing> = Table::new("job_groups");

const GROUP_NAME_CHARS: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct Listing {
    id: WorkId,
    subject: Subject,
    workspace: PathBuf,
    status: JobStatus,
    result_ok: Option<bool>,
}

#[derive(Default)]
pub struct Filter {
    pub workspace: Option<RealPath>,
    pub status: Option<JobStatus>,
    pub result_ok: Option<bool>,
}

impl Listing {
    fn has_ended(&self) -> bool {
        !matches!(self.status, JobStatus::Queued | JobStatus::Running | JobStatus::Waiting)
    }

    /// The jobs of a workspace that have not ended are one group, since their status is not stored.
    fn group(&self) -> String {
        let status = self.has_ended().then_some(self.status);
        let workspace = self.workspace.to_string_lossy();
        let traits = json!([self.subject, workspace, status, self.result_ok]);
        ids::digest([traits.to_string()])[..GROUP_NAME_CHARS].to_owned()
    }
}

fn position(job: &Job) -> String {
    format!("{:017}-{}", job.created_at.as_microsecond(), job.id)
}

pub(super) fn enter(txn: &Txn, job: &Job) -> Result<()> {
    let listing = Listing {
        id: job.id.clone(),
        subject: job.origin.subject.clone(),
        workspace: job.workspace.path.to_path_buf(),
        status: job.state.status(),
        result_ok: job.state.result_ok(),
    };
    let position = position(job);
    match txn.get(ORDER, &position) {
        Ok(Some(before))
            if before.status == listing.status && before.group() == listing.group() =>
        {
            return Ok(());
        }
        Ok(Some(before)) => txn.remove(GROUPS, before.group() + &position)?,
        // A damaged row is replaced.
        Ok(None) | Err(_) => {}
    }
    txn.put(GROUPS, listing.group() + &position, &listing)?;
    txn.put(ORDER, position, &listing)
}

pub(super) fn remove(txn: &Txn, job: &Job) -> Result<()> {
    let position = position(job);
    if let Ok(Some(listing)) = txn.get(ORDER, &position) {
        txn.remove(GROUPS, listing.group() + &position)?;
    }
    txn.remove(ORDER, position)
}

/// Fills `GROUPS` from `ORDER`.
pub fn regroup(txn: &Txn) -> Result<()> {
    for (position, listing) in txn.entries(ORDER)? {
        if let Ok(listing) = listing {
            txn.put(GROUPS, listing.group() + &position, &listing)?;
        }
    }
    Ok(())
}

/// Up to `limit` jobs, newest first, and the cursor for the next page if there is one.
/// `refine` gives a job's present status from its stored one.
pub fn newest(
    store: &impl Read,
    viewer: Viewer,
    filter: Filter,
    refine: impl Fn(&WorkId, JobStatus) -> JobStatus,
    cursor: Option<String>,
    limit: usize,
) -> Result<(Vec<Job>, Option<String>)> {
    let is_in_reach = |job: &Listing| {
        viewer.sees(&job.subject)
            && filter.result_ok.is_none_or(|wanted| job.result_ok == Some(wanted))
            && filter.workspace.as_ref().is_none_or(|it| job.workspace.starts_with(it))
    };
    let has_status =
        |job: &Listing| filter.status.is_none_or(|wanted| wanted == refine(&job.id, job.status));
    let mut found = Vec::new();
    for group in groups(store, |it| is_in_reach(it) && (!it.has_ended() || has_status(it)))? {
        let after = cursor.as_ref().map(|cursor| format!("{group}{cursor}"));
        let keys = Keys::starting_with(&group).backwards().after(after);
        let rows = store.first_entries(GROUPS, keys, limit + 1, has_status)?;
        found.extend(rows.into_iter().map(|(key, job)| (key[group.len()..].to_owned(), job.id)));
    }
    found.sort_by(|a, b| b.cmp(a));
    // A salvage that loses a row of `ORDER` can leave its job in two groups.
    found.dedup();
    let next = found.get(limit).and(found.get(limit - 1)).map(|(position, _)| position.clone());
    let jobs = found.iter().take(limit).filter_map(|(_, id)| store.get(JOBS, id).ok()?);
    Ok((jobs.collect(), next))
}

/// The names of the groups whose first row `is_wanted`.
fn groups(store: &impl Read, is_wanted: impl Fn(&Listing) -> bool) -> Result<Vec<String>> {
    let mut names = Vec::new();
    let mut passed = None;
    while let Some((key, first)) =
        store.first_entries(GROUPS, Keys::all().after(passed), 1, |_| true)?.pop()
    {
        let name = String::from_iter(key.chars().take(GROUP_NAME_CHARS));
        passed = Some(format!("{name}{}", char::MAX));
        names.extend(is_wanted(&first).then_some(name));
    }
    Ok(names)
}

impl Job {
    /// The newest job on a thread.
    pub fn latest_on(store: &impl Read, viewer: Viewer, thread: &ThreadId) -> Result<Option<Self>> {
        let job = |listing: &Listing| Self::load(store, viewer, &listing.id).ok();
        let is_on_it =
            |listing: &Listing| job(listing).is_some_and(|it| it.thread.as_ref() == Some(thread));
        Ok(store.first(ORDER, Keys::all().backwards(), 1, is_on_it)?.first().and_then(job))
    }

    /// A subject's newest job in a directory or below it that `is_wanted`.
    pub fn latest_in(
        store: &impl Read,
        subject: &Subject,
        directory: &Path,
        is_wanted: impl Fn(&Self) -> bool,
    ) -> Result<Option<Self>> {
        let job = |listing: &Listing| store.get(JOBS, &listing.id).ok()?;
        let is_it = |listing: &Listing| job(listing).is_some_and(|job| is_wanted(&job));
        let mut newest = Vec::new();
        for group in
            groups(store, |it| it.subject == *subject && it.workspace.starts_with(directory))?
        {
            let keys = Keys::starting_with(group).backwards();
            newest.extend(store.first(GROUPS, keys, 1, is_it)?.first().and_then(job));
        }
        Ok(newest.into_iter().max_by_key(position))
    }
}
