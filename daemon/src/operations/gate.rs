//! The one check that every call passes, whichever way it comes, and its row in the audit trail.

use std::sync::Arc;

use codexd_proto::ids::RecordId;
use codexd_proto::replies::{AuditRow, Code, Decision};
use serde::Deserialize;
use serde_json::Value;

use super::{Call, Operation, Risk};
use crate::access::Need;
use crate::driver::footprint::Footprint;
use crate::error::{Error, Raise, Result};
use crate::process::peer::Refusal;
use crate::time;

/// `arguments` is called only for a caller who is let in.
pub async fn pass<O: Operation>(
    call: &Call,
    arguments: impl FnOnce() -> Result<(O, Option<RecordId>)>,
) -> Result<Value> {
    let (caller, audit) = (&call.caller, &call.daemon.audit);
    let mut row = AuditRow {
        number: 0,
        at: time::now(),
        subject: (caller.refusal != Some(Refusal::WrongToken)).then(|| caller.subject.clone()),
        profile: caller.profile,
        scope: caller.access_digest(&call.roots().0.into_iter().next().unwrap_or_default()),
        pid: caller.pid,
        operation: O::NAME.to_owned(),
        decision: Decision::Allowed,
        error: None,
        duration_ms: None,
    };
    let outcome = async {
        admit(call)?;
        let (mut operation, lease) =
            arguments().inspect_err(|_| row.decision = Decision::Invalid)?;
        if O::RISK == Risk::Record
            && let Some(reply) = call.receipt().find(&call.services().store)?
        {
            return Ok(reply);
        }
        let need = operation.needs(call).await?;
        need.check(caller.profile, caller.grant.is_some())?;
        let _pass = let_work_in(call, need, lease.as_ref()).await?;
        audit.write(&mut row);
        serde_json::to_value(operation.run(call).await?).map_err(Error::internal)
    };
    let outcome = outcome.await;
    let error = outcome.as_ref().map_or_else(
        |error| Some(error.code),
        |reply| Code::deserialize(&reply["error"]["code"]).ok(),
    );
    if matches!(error, Some(Code::PermissionDenied | Code::NestedCall)) {
        row.decision = Decision::Denied;
    }
    audit.finish(row, error);
    outcome
}

/// Keeps the leases and the budgets. The call counts as writing for as long as the pass lives.
pub async fn let_work_in(
    call: &Call,
    need: Need,
    lease: Option<&RecordId>,
) -> Result<Option<Arc<Footprint>>> {
    let daemon = &call.daemon;
    need.thread.iter().try_for_each(|thread| daemon.runs.admit(call.viewer(), thread))?;
    if need.writes.is_empty() && lease.is_none() {
        return Ok(None);
    }
    let work = Footprint {
        subject: call.subject().clone(),
        thread: need.thread,
        cwd: None,
        writes: need.writes,
    };
    daemon.leases().await?.admit(work, call.viewer(), lease).map(Some)
}

fn admit(call: &Call) -> Result<()> {
    let revoked = call
        .caller
        .grant
        .as_ref()
        .map(|grant| grant.is_in_force(&call.services().store))
        .transpose()?
        == Some(false);
    let denied = |message| Err(Code::PermissionDenied.error(message));
    match call.caller.refusal.or(revoked.then_some(Refusal::WrongToken)) {
        None => Ok(()),
        Some(Refusal::Nested) => Err(Code::NestedCall
            .error("A Codex that codexd runs can't call codexd. Do the work yourself.")),
        Some(Refusal::OtherUser) => denied("This codexd belongs to another user."),
        Some(Refusal::Sandboxed) => denied(
            "codexd takes no calls from another PID namespace, such as a sandbox or a container. A \
             person can set `allow_other_pid_namespaces` in its config.toml.",
        ),
        Some(Refusal::WrongToken) => denied(
            "CODEXD_TOKEN is not the token of any subject. A person can make one with `codexctl subject add`.",
        ),
    }
}
