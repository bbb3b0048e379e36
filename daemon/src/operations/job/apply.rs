use base64::prelude::{BASE64_STANDARD, Engine};
use codexd_proto::replies::{Code, Profile};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Which, result};
use crate::access::{Need, roots};
use crate::error::{Error, Raise, Result};
use crate::git::Repository;
use crate::git::merge::Patch;
use crate::jobs::delegate::apply::Request;
use crate::jobs::delegate::{Delegation, Delivery, PATCHES};
use crate::operations::{Call, Operation, Risk, Set};
use crate::store::Read;

const PAGE_BYTES: usize = 8 << 20;

/// Write a delegate's exact patch to the user's working tree, wholly or not at all. It merges with
/// edits made since, and stages nothing.
#[derive(Deserialize, JsonSchema)]
pub struct Apply {
    #[serde(flatten)]
    which: Which,
    /// Only say whether it would apply.
    #[serde(default)]
    check_only: bool,
}

/// A page of a delegate's exact patch, in base64.
#[derive(Deserialize, JsonSchema)]
pub struct ReadPatch {
    #[serde(flatten)]
    which: Which,
    #[serde(default)]
    offset: usize,
}

impl Operation for Apply {
    const NAME: &str = "codex_job_apply";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::FullShell;
    type Output = Value;

    async fn needs(&mut self, call: &Call) -> Result<Need> {
        let (delegation, patch) = self.patch(call).await?;
        if self.check_only {
            return Ok(Need::new(Profile::ReadOnly, "A check"));
        }
        let (top, mut need) =
            (&delegation.slot.source, Need::new(Profile::Standard, "Applying a patch"));
        let paths: Vec<_> =
            patch.paths().map(|path| call.granted(top.join(path))).collect::<Result<_>>()?;
        if call.caller.profile == Profile::Standard
            && !roots::contain_all(&call.roots().0, &paths, &call.caller.environment).await
        {
            need.and(Profile::Full, "A patch that changes files outside this connection's workspaces (see --workspace), or in .codex or .agents,");
        }
        Ok(need.writing(paths))
    }

    async fn run(self, call: &Call) -> Result<Value> {
        let lock = call.daemon.applies.lock().await;
        // A crash may have come between the apply and its reply.
        if let Some(reply) = call.receipt().find(&call.services().store)? {
            return Ok(reply);
        }
        let (delegation, patch) = self.patch(call).await?;
        let (top, job) = (delegation.slot.source, self.which.job_id);
        let repository = Repository::open(&call.caller.environment, &top).await?;
        if repository.top != top {
            return Err(Code::NotAGitRepo
                .error(format_args!("{} is no longer the top of a repository.", top.display())));
        }
        let merged = patch.merge(&repository).await?;
        let files: Vec<_> = merged.edits.iter().map(|edit| edit.path.to_string_lossy()).collect();
        let reply =
            json!({"job_id": job, "applied": !self.check_only, "repository": top, "files": files});
        if self.check_only {
            return Ok(reply);
        }
        let (umask, receipt) = (call.caller.environment.umask(), call.receipt());
        lock.apply(Request { job, top, merged, umask, receipt, reply }).await
    }
}

impl Apply {
    async fn patch(&self, call: &Call) -> Result<(Delegation, Patch)> {
        let (delegation, delivery) = delivered(call, &self.which)?;
        let patch = delegation.patch(call.services(), &call.caller.environment, delivery).await;
        let advice = format!(
            "`codexctl diff {} | git apply`, at the top of the repository, needs only the stored patch.",
            self.which.job_id
        );
        let patch = patch.map_err(|error| error.code.error(format_args!("{error} {advice}")))?;
        Ok((delegation, patch))
    }
}

impl Operation for ReadPatch {
    const NAME: &str = "codexd.job.patch";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        delivered(call, &self.which)?;
        let page = |patch: &[u8]| {
            let rest = patch.get(self.offset..).unwrap_or_default();
            let next = (rest.len() > PAGE_BYTES).then(|| self.offset + PAGE_BYTES);
            json!({"base64": BASE64_STANDARD.encode(&rest[..rest.len().min(PAGE_BYTES)]), "next_offset": next})
        };
        call.services().store.with_bytes(PATCHES, &self.which.job_id, page)?.ok_or_else(no_patch)
    }
}

fn delivered(call: &Call, which: &Which) -> Result<(Delegation, Delivery)> {
    let job = which.load(call)?;
    if job.delegation.is_some() {
        result::require_ended(call, &job)?;
    }
    job.delegation.zip(job.delivery).ok_or_else(no_patch)
}

fn no_patch() -> Error {
    Code::JobHasNoPatch.error(
        "That job has no patch: it is no delegate, it never started, or a salvage left the patch out.",
    )
}
