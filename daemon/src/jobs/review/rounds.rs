//! Finding the review that a later round goes on from.

use codexd_proto::ids::{Oid, WorkId};
use codexd_proto::replies::{Code, JobKind, OmitReason, Omitted, Severity};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::selection::{Selection, Target};
use super::{MATERIALS, Material, SNAPSHOTS, Snapshot, Standing};
use crate::blocking;
use crate::calls::Call;
use crate::error::{Error, Raise, Result};
use crate::git::Repository;
use crate::git::revisions::Revisions;
use crate::jobs::outcome::Outcome;
use crate::jobs::record::Job;
use crate::jobs::{result, status};
use crate::store::Read;

/// A review's place among the rounds on one change.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Round {
    /// From 1. A call that has nothing to send stays in the round before it.
    pub number: u32,
    /// With whole paths.
    pub target: Target,
    pub fail_on: Option<Severity>,
    /// Where the round starts, with the caller's dismissals made.
    pub before: Standing,
    /// Of all the changes as git has given them.
    pub digest: String,
    /// The repository's `HEAD` and its branch at the time.
    pub head: Option<Oid>,
    pub branch: String,
    /// The rounds have taken in the person's commits from this time on.
    pub commits_after: Timestamp,
    /// The digest of the last developer instructions under which the changes were reviewed.
    #[serde(default)]
    pub instructions: Option<String>,
}

/// A finished review, as far as the next round needs it.
#[derive(Default)]
pub struct Earlier {
    pub round: Round,
    pub standing: Standing,
    /// Less the files that the model has to see whole again.
    pub snapshot: Snapshot,
    pub omitted: Vec<Omitted>,
    pub revisions: Revisions,
}

/// What `since` has led to.
pub enum Since {
    Unset,
    Found(Box<Earlier>),
    /// Why the review is a full one.
    Lost(&'static str),
}

pub fn since(call: &Call, selection: &Selection, repository: &Repository) -> Result<Since> {
    let job = match selection.since.as_deref() {
        None => return Ok(Since::Unset),
        Some("last") => match blocking::run(|| last(call, &selection.target, repository))? {
            Some(job) => job,
            None => return Ok(Since::Lost("This branch has no earlier review of that scope")),
        },
        Some(id) => named(call, &WorkId(id.to_owned()), repository)?,
    };
    Ok(match Earlier::load(&call.services.store.read()?, &job.id) {
        Some(earlier) => Since::Found(earlier.into()),
        None => Since::Lost("What the earlier review has seen is not on record"),
    })
}

/// The latest review that has come to a verdict, of this branch or of the one that it has just left.
fn last(call: &Call, target: &Target, repository: &Repository) -> Result<Option<Job>> {
    let store = call.services.store.read()?;
    let branch = repository.branch_mark();
    let is_of_this_change = |material: Material| {
        let fits = |round: Round| {
            (round.branch == branch || round.head == repository.head)
                && target.can_follow(&round.target)
        };
        material.repository == repository.top && material.round.is_some_and(fits)
    };
    Job::latest_in(&store, call.subject(), &repository.top, |job| {
        job.kind == JobKind::Review
            && job.state.result_ok() == Some(true)
            && store.get(MATERIALS, &job.id).ok().flatten().is_some_and(is_of_this_change)
    })
}

fn named(call: &Call, id: &WorkId, repository: &Repository) -> Result<Job> {
    let invalid = |why: &str| {
        Code::InvalidArguments
            .error(format_args!("since names {why}. Leave it out for a full review."))
            .detail("field", "since")
    };
    let job = status::load(call, id).map_err(|error: Error| match error.code {
        Code::JobNotFound => error.code.error(
            "since names no job. It may have been consumed, or have expired. Leave it out for a full review.",
        ),
        _ => error,
    })?;
    let material = call
        .services
        .store
        .get(MATERIALS, id)?
        .ok_or_else(|| invalid("a job that is no review"))?;
    if material.repository != repository.top {
        return Err(invalid(&format!(
            "a review of another working tree, {}",
            material.repository.display()
        )));
    }
    result::require_ended(call, &job)?;
    if job.state.result_ok() != Some(true) {
        return Err(invalid("a review that has come to no verdict"));
    }
    Ok(job)
}

impl Earlier {
    /// The commit up to which no later round has to look again.
    pub fn settled_commit(&self) -> Option<&Oid> {
        use OmitReason::{OtherPart, PartFailed, TooManyParts};
        let has_gaps = !self.standing.unsettled.is_empty()
            || self
                .omitted
                .iter()
                .any(|it| matches!(it.reason, TooManyParts | PartFailed | OtherPart));
        if has_gaps { self.revisions.base.as_ref() } else { self.round.head.as_ref() }
    }

    fn load(store: &impl Read, id: &WorkId) -> Option<Self> {
        let Material { round, omitted, revisions, .. } = store.get(MATERIALS, id).ok()??;
        let standing = *Outcome::load(store, id).ok()?.standing?;
        let mut snapshot = store.get(SNAPSHOTS, id).ok()??;
        let unseen =
            omitted.iter().filter(|it| it.reason == OmitReason::OtherPart).map(|it| &it.path);
        for path in unseen.chain(&standing.unsettled) {
            snapshot.files.remove(path);
        }
        Some(Self { round: round?, standing, snapshot, omitted, revisions })
    }
}
