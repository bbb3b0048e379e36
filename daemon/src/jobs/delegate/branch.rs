//! Taking a patch as a commit on a new branch.

use codexd_proto::replies::{AppliedCheck, AppliedPatch, Code};

use super::lineage::Lineage;
use super::take::{Selection, names};
use crate::calls::Call;
use crate::error::Result;
use crate::fault;
use crate::git::Repository;
use crate::git::merge::Patch;

pub(super) async fn commit(
    call: &Call,
    selection: Selection,
    repository: &Repository,
    branch: &str,
    check_only: bool,
) -> Result<AppliedPatch> {
    let Selection { job, delegation, delivery, mut patch, result, check, taken_before } = selection;
    let (began_at, environment) = (delegation.head.as_ref(), &call.caller.environment);
    let new = match repository.commit_for(&patch, began_at, environment).await {
        // The user may have committed an earlier job's patch, whose lines this one changes again.
        Err(error)
            if error.code == Code::PatchConflict
                && taken_before.is_none()
                && repository.head != delegation.head =>
        {
            let lineage = Lineage::load(&call.services.store, &delegation.id)?;
            let shadow = delegation.shadow(&call.services, environment).await?;
            patch = Patch::between(shadow, lineage.start_of(delivery.step), &result).await?;
            repository.commit_for(&patch, began_at, environment).await
        }
        new => new,
    }?;
    // The daemon may have gone down between making the branch and storing that.
    let mut commit = repository.branch_like(branch, &new).await?.filter(|_| !delivery.is_applied);
    if commit.is_none() {
        repository.require_free_branch(branch).await?;
    }
    if commit.is_none() && !check_only {
        let message = if delegation.title.is_empty() {
            "Apply a patch from Codex"
        } else {
            &delegation.title
        };
        commit = Some(new.make(branch, message).await?);
        fault::point("branch committed").await;
    }
    let reply = AppliedPatch {
        job_id: job.clone(),
        applied: !check_only,
        repository: repository.top.clone(),
        files: names(patch.paths()),
        conflicts: Vec::new(),
        branch: Some(branch.to_owned()),
        commit,
        check: check.map(|status| AppliedCheck { status, speaks_for_tree: new.tree == result }),
    };
    if check_only {
        return Ok(reply);
    }
    let settings = call.services.settings.clone();
    let record = call.transact(move |txn| {
        if taken_before.is_none() {
            delegation.record_taken(txn, &settings, &job, delivery.step)?;
        }
        Ok(reply)
    });
    record.await
}
