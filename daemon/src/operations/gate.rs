//! The one check that every call passes, whichever way it comes, and its row in the audit trail.

use codexd_proto::ids::RecordId;
use codexd_proto::replies::{AuditRow, Code, Decision};
use serde_json::Value;

use super::Operation;
use super::response::Response;
use super::risk::Risk;
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::process::peer::Refusal;
use crate::time;

/// `arguments` is called only for a caller who is let in.
pub async fn pass<O: Operation>(
    call: &Call,
    daemon: &Daemon,
    arguments: impl FnOnce() -> Result<(O, Option<RecordId>)>,
) -> Response {
    let mut row = audit_row(call, O::NAME);
    let response = async {
        call.admit_caller()?;
        let (mut operation, lease) =
            arguments().inspect_err(|_| row.decision = Decision::Invalid)?;
        row.operation = operation.audited_as().unwrap_or_else(|| O::NAME.to_owned());
        if O::RISK == Risk::Record
            && let Some(reply) = call.earlier_reply::<Value>()?
        {
            return Ok(Response::of(O::SET, &reply, None));
        }
        let need = operation.needs(call, daemon).await?;
        call.authorize(&need).await?;
        if let Some(thread) = &need.thread {
            daemon.runs.admit(call.viewer(), thread)?;
        }
        let _writing = call.admit_writes(need, lease.as_ref()).await?;
        if O::IS_AUDITED {
            daemon.audit.write(&mut row);
        }
        Ok(O::respond(operation.run(call, daemon).await))
    };
    let response = response.await.unwrap_or_else(|error| O::respond(Err(error)));
    if matches!(response.error, Some(Code::PermissionDenied | Code::NestedCall)) {
        row.decision = Decision::Denied;
    }
    if O::IS_AUDITED || row.decision == Decision::Denied {
        daemon.audit.finish(row, response.error);
    }
    response
}

fn audit_row(call: &Call, operation: &str) -> AuditRow {
    let caller = &call.caller;
    AuditRow {
        number: 0,
        at: time::now(),
        subject: (caller.refusal != Some(Refusal::WrongToken)).then(|| caller.subject.clone()),
        profile: caller.profile,
        scope: caller.access_digest(&call.roots().0.into_iter().next().unwrap_or_default()),
        pid: caller.pid,
        operation: operation.to_owned(),
        decision: Decision::Allowed,
        error: None,
        duration_ms: None,
    }
}
