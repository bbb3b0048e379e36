//! Previewing and doing now what the daemon otherwise does by itself.

use codexd_proto::ids::{self, ThreadId};
use codexd_proto::replies::{Claim, CleanupList, Code, Profile};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::{Raise, Result};
use crate::operations::{Entry, Operation, Risk, Set, entry, require_confirmed};
use crate::upkeep;

pub fn entries() -> Vec<Entry> {
    vec![
        entry::<PreviewCleanup>(),
        entry::<PerformCleanup>(),
        entry::<PreviewReconciliation>(),
        entry::<PerformReconciliation>(),
    ]
}

/// The processes of ended work that are not confirmed gone.
#[derive(Deserialize, JsonSchema)]
struct PreviewCleanup {}

/// Try again now to end those processes, and list what is still left. Nothing is written off.
#[derive(Deserialize, JsonSchema)]
struct PerformCleanup {
    confirm_cleanup: bool,
}

/// Your claims on threads that are not in use, and that Codex no longer has in its history.
#[derive(Deserialize, JsonSchema)]
struct PreviewReconciliation {}

/// Drop the claims that the preview has listed. It changes nothing of Codex's.
#[derive(Deserialize, JsonSchema)]
struct PerformReconciliation {
    /// The preview's plan_digest.
    expected_plan_digest: String,
    confirm_reconciliation: bool,
}

#[derive(Serialize, JsonSchema)]
struct Plan {
    plan_digest: String,
    candidates: Vec<Claim>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Reconciled {
    plan_digest: String,
    released_thread_ids: Vec<ThreadId>,
}

impl Plan {
    fn new(call: &Call) -> Result<Self> {
        let is_callers = |claim: &Claim| call.viewer().sees(&claim.subject);
        let candidates = upkeep::stale_claims(&call.services, is_callers)?;
        Ok(Self { plan_digest: ids::digest([json!(candidates).to_string()]), candidates })
    }
}

impl Operation for PreviewCleanup {
    const NAME: &str = "codex.app.runtimes.cleanup.preview";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = CleanupList;

    async fn run(self, call: &Call, _: &Daemon) -> Result<CleanupList> {
        Ok(CleanupList { cleanup_pending: call.pending_cleanup() })
    }
}

impl Operation for PerformCleanup {
    const NAME: &str = "codex.app.runtimes.cleanup.perform";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Destructive;
    const PROFILE: Profile = Profile::Standard;
    type Output = CleanupList;

    async fn run(self, call: &Call, _: &Daemon) -> Result<CleanupList> {
        require_confirmed("confirm_cleanup", self.confirm_cleanup)?;
        call.services.supervisor.cleanup().retry(false).await;
        Ok(CleanupList { cleanup_pending: call.pending_cleanup() })
    }
}

impl Operation for PreviewReconciliation {
    const NAME: &str = "codex.app.ownership.reconcile.preview";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = Plan;

    async fn run(self, call: &Call, _: &Daemon) -> Result<Plan> {
        Plan::new(call)
    }
}

impl Operation for PerformReconciliation {
    const NAME: &str = "codex.app.ownership.reconcile.perform";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Record;
    const PROFILE: Profile = Profile::Standard;
    type Output = Reconciled;

    async fn run(self, call: &Call, _: &Daemon) -> Result<Reconciled> {
        require_confirmed("confirm_reconciliation", self.confirm_reconciliation)?;
        let Plan { plan_digest, candidates } = Plan::new(call)?;
        if plan_digest != self.expected_plan_digest {
            return Err(Code::RevisionConflict
                .error("The plan is no longer the one that was previewed. Nothing was changed.")
                .repair(PreviewReconciliation::NAME, json!({})));
        }
        let released_thread_ids = candidates.iter().map(|it| it.thread_id.clone()).collect();
        upkeep::drop_claims(call, candidates, Reconciled { plan_digest, released_thread_ids }).await
    }
}
