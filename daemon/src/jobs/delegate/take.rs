//! Taking a finished delegate's patch: reading it, or applying it to the user's tree.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use codexd_proto::ids::{Oid, WorkId};
use codexd_proto::replies::{AppliedCheck, AppliedPatch, CheckStatus, Code, PatchPage, Profile};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::apply::{Applies, ApplyLock, ReadyPatch};
use super::lineage::Lineage;
use super::{Delegation, Delivery, PATCHES, branch};
use crate::calls::Call;
use crate::disk::redirect::normalized;
use crate::error::{Error, Raise, Result};
use crate::git::Repository;
use crate::git::merge::{Merged, OnConflict, Patch};
use crate::jobs::record::Job;
use crate::jobs::{result, status};
use crate::policy::Need;
use crate::real_path::RealPath;
use crate::store::Read;

const PAGE_BYTES: usize = 8 << 20;

pub fn read_page(call: &Call, id: &WorkId, offset: usize) -> Result<PatchPage> {
    ended(call, id)?;
    let page = |patch: &[u8]| {
        let rest = patch.get(offset..).unwrap_or_default();
        PatchPage {
            base64: BASE64_STANDARD.encode(&rest[..rest.len().min(PAGE_BYTES)]),
            next_offset: (rest.len() > PAGE_BYTES).then(|| offset + PAGE_BYTES),
        }
    };
    call.services.store.with_bytes(PATCHES, id, page)?.ok_or_else(no_patch)
}

/// How a caller wants a patch taken.
#[derive(Deserialize, JsonSchema)]
pub struct Wanted {
    /// Only say whether it would apply.
    #[serde(default)]
    pub check_only: bool,
    /// Only these files or directories, from the top of the repository.
    #[schemars(length(min = 1))]
    paths: Option<Vec<PathBuf>>,
    /// Commit it on this new branch instead, touching neither tree nor index.
    #[schemars(length(max = 200), regex(pattern = "^[^\\x00]*$"))]
    pub branch: Option<String>,
    /// markers writes conflict markers.
    on_conflict: Option<OnConflict>,
}

/// A finished job's patch, or the part of it that a caller wants.
pub(super) struct Selection {
    pub job: WorkId,
    pub delegation: Delegation,
    pub delivery: Delivery,
    pub patch: Patch,
    /// The job's own tree, and what its check has shown of that.
    pub result: Oid,
    pub check: Option<CheckStatus>,
    /// If files of the patch are left out, what the user has taken of it before.
    pub taken_before: Option<Oid>,
}

/// What applying the job's patch needs.
pub async fn need(call: &Call, id: &WorkId, wanted: &Wanted) -> Result<Need> {
    // A check of a branch writes git's objects.
    if wanted.check_only && wanted.branch.is_none() {
        return Ok(Need::none());
    }
    let Selection { delegation, patch, .. } = select(call, id, wanted).await?;
    let top = RealPath::resolve(&delegation.slot.source, "The delegate's repository")?;
    let paths: Vec<_> = patch.paths().map(|path| top.entry(path)).collect::<Result<_>>()?;
    let granted = call.all_granted()?;
    paths.iter().try_for_each(|path| granted.require(path))?;
    let need = Need::new(Profile::Standard, "Applying a patch")
        .owning("A patch that changes files", paths.clone());
    Ok(if wanted.branch.is_some() { need } else { need.writing(paths) })
}

impl Applies {
    pub async fn take(&self, call: &Call, id: WorkId, wanted: &Wanted) -> Result<AppliedPatch> {
        let lock = self.lock().await;
        // A crash may have come between the apply and its reply.
        if let Some(reply) = call.earlier_reply()? {
            return Ok(reply);
        }
        let selection = select(call, &id, wanted).await?;
        let repository = selection.delegation.open_source(&call.caller.environment).await?;
        let taken = match &wanted.branch {
            Some(name) => {
                branch::commit(call, selection, &repository, name, wanted.check_only).await
            }
            None => write(call, &lock, selection, &repository, wanted).await,
        };
        taken.map_err(|error| with_ways_out(error, &id, wanted))
    }
}

/// To the user's working tree.
async fn write(
    call: &Call,
    lock: &ApplyLock,
    selection: Selection,
    repository: &Repository,
    wanted: &Wanted,
) -> Result<AppliedPatch> {
    let Selection { job, delegation, delivery, patch, result, check, taken_before } = selection;
    let merged = patch.merge(repository, wanted.on_conflict.unwrap_or_default()).await?;
    let check = match check {
        Some(status) => {
            let speaks_for_tree =
                leads_to(call, &delegation, repository, &merged, &result).await.unwrap_or(false);
            Some(AppliedCheck { status, speaks_for_tree })
        }
        None => None,
    };
    let files = names(merged.edits.iter().map(|edit| &edit.path));
    let mut marked = names(&merged.marked);
    if delivery.has_markers {
        let stored = call.services.store.with_bytes(PATCHES, &job, super::diff::with_markers)?;
        marked.extend(stored.unwrap_or_default());
    }
    let reply = AppliedPatch {
        job_id: job.clone(),
        applied: !wanted.check_only,
        repository: repository.top.clone(),
        conflicts: files.iter().filter(|file| marked.contains(file)).cloned().collect(),
        files,
        branch: None,
        commit: None,
        check,
    };
    if wanted.check_only {
        return Ok(reply);
    }
    let part = match taken_before {
        Some(before) => Some(patch.graft(&before, OnConflict::Refuse).await?.tree),
        None => None,
    };
    let umask = call.caller.environment.umask();
    let top = repository.top.clone();
    lock.apply(ReadyPatch { job, top, merged, part, umask, receipt: call.receipt(), reply }).await
}

/// Whether the user's files will be just those of `tree`.
async fn leads_to(
    call: &Call,
    delegation: &Delegation,
    repository: &Repository,
    merged: &Merged,
    tree: &Oid,
) -> Result<bool> {
    let shadow = delegation.shadow(&call.services, &call.caller.environment).await?;
    let now = shadow.snapshot(repository, call.services.shadows.room()).await?.tree;
    Ok(shadow.differing(&now, tree).await?.iter().all(|path| merged.exact.contains(path)))
}

async fn select(call: &Call, id: &WorkId, wanted: &Wanted) -> Result<Selection> {
    if wanted.branch.is_some() && wanted.on_conflict == Some(OnConflict::Markers) {
        return Err(Code::InvalidArguments
            .error("Conflict markers are not committed. Leave out branch, or on_conflict.")
            .detail("field", "on_conflict"));
    }
    let job = ended(call, id)?;
    let (delegation, delivery) = job.delegation.zip(job.delivery).ok_or_else(no_patch)?;
    let read = async {
        let shadow = delegation.shadow(&call.services, &call.caller.environment).await?;
        let lineage = Lineage::load(&call.services.store, &delegation.id)?;
        let result = lineage.trees.get(delivery.step).cloned();
        let result = result.ok_or_else(|| Error::internal("The job's tree is not on record."))?;
        // A branch gets all of the work, also what was applied before and is not committed.
        let start = match wanted.branch {
            Some(_) => &lineage.trees[0],
            None => lineage.taken_of(delivery.step),
        };
        Ok((Patch::between(shadow, start, &result).await?, result, start.clone()))
    };
    let (mut patch, result, taken) = read.await.map_err(|error: Error| {
        error.code.error(format_args!(
            "{error} `codexctl diff {id} | git apply`, at the top of the repository, needs only the stored patch."
        ))
    })?;
    let from_top = |path: &PathBuf| {
        let top = &delegation.slot.source;
        let full = normalized(&top.join(path));
        full.strip_prefix(top).map_or(full.clone(), Path::to_owned)
    };
    let is_partial = match &wanted.paths {
        Some(paths) => patch.narrow(&Vec::from_iter(paths.iter().map(from_top)))?,
        None => false,
    };
    let taken_before = is_partial.then_some(taken);
    Ok(Selection {
        job: job.id,
        delegation,
        delivery,
        patch,
        result,
        check: job.check_status,
        taken_before,
    })
}

fn ended(call: &Call, id: &WorkId) -> Result<Job> {
    let job = status::load(call, id)?;
    if job.delegation.is_some() {
        result::require_ended(call, &job)?;
    }
    Ok(job)
}

fn with_ways_out(error: Error, id: &WorkId, wanted: &Wanted) -> Error {
    if error.code != Code::PatchConflict {
        return error;
    }
    let ways = match (&wanted.branch, wanted.on_conflict) {
        (Some(_), _) => {
            "Commit that work first, take only other `paths`, or apply it to the working tree."
        }
        (None, Some(OnConflict::Markers)) => {
            "Take only other `paths`, commit it to a `branch`, or have Codex merge it: reply with `rebase`."
        }
        (None, _) => {
            "Take only other `paths`, commit it to a `branch`, write markers with `on_conflict`, or have Codex merge it: reply with `rebase`."
        }
    };
    let rebase = json!({"job_id": id, "rebase": true, "message": "Resolve the conflicts."});
    error.adding(ways).repair("codex_job_reply", rebase)
}

pub(super) fn names<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<String> {
    paths.into_iter().map(|path| path.to_string_lossy().into_owned()).collect()
}

fn no_patch() -> Error {
    Code::JobHasNoPatch.error(
        "That job has no patch: it is no delegate, it never started, or a \
             salvage left the patch out.",
    )
}
