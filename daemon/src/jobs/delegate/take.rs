//! Taking a finished delegate's patch: reading it, or applying it to the user's tree.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use codexd_proto::ids::WorkId;
use codexd_proto::replies::{AppliedPatch, Code, PatchPage, Profile};

use super::apply::{Applies, ReadyPatch};
use super::{Delegation, Delivery, PATCHES};
use crate::calls::Call;
use crate::error::{Error, Raise, Result};
use crate::git::Repository;
use crate::git::merge::Patch;
use crate::jobs::{result, status};
use crate::policy::Need;
use crate::real_path::RealPath;
use crate::store::Read;

const PAGE_BYTES: usize = 8 << 20;

pub fn read_page(call: &Call, id: &WorkId, offset: usize) -> Result<PatchPage> {
    delivered(call, id)?;
    let page = |patch: &[u8]| {
        let rest = patch.get(offset..).unwrap_or_default();
        PatchPage {
            base64: BASE64_STANDARD.encode(&rest[..rest.len().min(PAGE_BYTES)]),
            next_offset: (rest.len() > PAGE_BYTES).then(|| offset + PAGE_BYTES),
        }
    };
    call.services.store.with_bytes(PATCHES, id, page)?.ok_or_else(no_patch)
}

/// What applying the job's patch needs.
pub async fn need(call: &Call, id: &WorkId) -> Result<Need> {
    let (top, patch) = patch_of(call, id).await?;
    let top = RealPath::resolve(&top, "The delegate's repository")?;
    let paths: Vec<_> = patch.paths().map(|path| top.entry(path)).collect::<Result<_>>()?;
    let granted = call.all_granted()?;
    paths.iter().try_for_each(|path| granted.require(path))?;
    let need = Need::new(Profile::Standard, "Applying a patch");
    Ok(need.owning("A patch that changes files", paths.clone()).writing(paths))
}

impl Applies {
    /// With `check_only`, finds out whether the patch applies, and writes nothing.
    pub async fn take(&self, call: &Call, id: WorkId, check_only: bool) -> Result<AppliedPatch> {
        let lock = self.lock().await;
        // A crash may have come between the apply and its reply.
        if let Some(reply) = call.earlier_reply()? {
            return Ok(reply);
        }
        let (top, patch) = patch_of(call, &id).await?;
        let repository = Repository::open(&call.caller.environment, &top).await?;
        if repository.top != top {
            return Err(Code::NotAGitRepo
                .error(format_args!("{} is no longer the top of a repository.", top.display())));
        }
        let merged = patch.merge(&repository).await?;
        let reply = AppliedPatch {
            job_id: id.clone(),
            applied: !check_only,
            repository: top.clone(),
            files: merged.edits.iter().map(|it| it.path.to_string_lossy().into_owned()).collect(),
        };
        if check_only {
            return Ok(reply);
        }
        let umask = call.caller.environment.umask();
        lock.apply(ReadyPatch { job: id, top, merged, umask, receipt: call.receipt(), reply }).await
    }
}

/// The top of the user's tree, and what the job's patch is to change there.
async fn patch_of(call: &Call, id: &WorkId) -> Result<(PathBuf, Patch)> {
    let (delegation, delivery) = delivered(call, id)?;
    let patch = delegation.patch(&call.services, &call.caller.environment, delivery).await;
    let patch = patch.map_err(|error| {
        error.code.error(format_args!(
            "{error} `codexctl diff {id} | git apply`, at the top of the repository, needs only \
             the stored patch."
        ))
    })?;
    Ok((delegation.slot.source, patch))
}

fn delivered(call: &Call, id: &WorkId) -> Result<(Delegation, Delivery)> {
    let job = status::load(call, id)?;
    if job.delegation.is_some() {
        result::require_ended(call, &job)?;
    }
    job.delegation.zip(job.delivery).ok_or_else(no_patch)
}

fn no_patch() -> Error {
    Code::JobHasNoPatch.error(
        "That job has no patch: it is no delegate, it never started, or a \
             salvage left the patch out.",
    )
}
