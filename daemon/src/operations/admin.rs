//! What only the person at the command line can do.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Call, Entry, Operation, Risk, Set, entry};
use crate::codex::approval::APPROVALS;
use crate::error::{Code, Result};
use crate::ids::WorkId;
use crate::jobs::record::JOBS;
use crate::store::{Keys, Read};
use crate::work::revised::Revised;
use crate::worktrees::lease::Lease;

pub fn entries() -> Vec<Entry> {
    vec![entry::<Stop>(), entry::<Restart>(), entry::<Cleanup>(), entry::<Complete>()]
}

/// Stop all work, confirm its cleanup, and exit.
#[derive(Deserialize, JsonSchema)]
struct Stop {}

/// Hand over to the codexd that is installed now. Work is not touched.
#[derive(Deserialize, JsonSchema)]
struct Restart {}

/// Try pending cleanup again now.
#[derive(Deserialize, JsonSchema)]
struct Cleanup {
    /// Write the pending cases off instead, unconfirmed.
    #[serde(default)]
    forget: bool,
}

/// The one id that begins with a prefix.
#[derive(Deserialize, JsonSchema)]
struct Complete {
    kind: Named,
    prefix: WorkId,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Named {
    Job,
    Approval,
    Lease,
}

impl Operation for Complete {
    const NAME: &str = "codexd.complete";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let (store, keys) = (&call.core().store, Keys::starting_with(&self.prefix.0));
        let ids: Vec<_> = match self.kind {
            Named::Job => store
                .first(JOBS, keys, 5, |job| !job.is_part)?
                .into_iter()
                .map(|job| job.id.0)
                .collect(),
            Named::Lease => store
                .first(Lease::TABLE, keys, 5, |_| true)?
                .into_iter()
                .map(|lease| lease.head.id.0)
                .collect(),
            Named::Approval => store
                .first(APPROVALS, keys, 5, |_| true)?
                .into_iter()
                .map(|request| request.id.0)
                .collect(),
        };
        if ids.len() > 1 {
            return Err(Code::InvalidArguments
                .error(format_args!("Several ids begin like that, such as {}.", ids.join(", "))));
        }
        // One that is not there is for the next call to report.
        Ok(json!({"id": ids.first().unwrap_or(&self.prefix.0)}))
    }
}

impl Operation for Stop {
    const NAME: &str = "codexd.stop";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Destructive;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        call.core().stopping.cancel();
        call.daemon.stopped.cancelled().await;
        Ok(json!({"cleanup_pending": call.core().supervisor.cleanup.pending()}))
    }
}

impl Operation for Restart {
    const NAME: &str = "codexd.restart";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Destructive;
    type Output = Value;

    /// It is the new daemon that replies, when the client sends the call again.
    async fn run(self, call: &Call) -> Result<Value> {
        if call.daemon.restarted_by.as_ref() != Some(&call.request) {
            return Err(call.daemon.restart(Some(call.request.clone())).await);
        }
        Ok(json!({"pid": std::process::id(), "version": env!("CARGO_PKG_VERSION")}))
    }
}

impl Operation for Cleanup {
    const NAME: &str = "codexd.cleanup";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Destructive;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let cleanup = &call.core().supervisor.cleanup;
        cleanup.retry(self.forget).await;
        Ok(json!({"cleanup_pending": cleanup.pending()}))
    }
}
