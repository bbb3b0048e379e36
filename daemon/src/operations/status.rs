//! Whether codexd and Codex are ready for work.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::timeout;

use super::{Call, Entry, Operation, Risk, Set, entry};
use crate::access::Profile;
use crate::codex::Program;
use crate::codex::cleanup::Case;
use crate::codex::quota::Quota;
use crate::codex::user::UserSettings;
use crate::error::{Code, Error, Result};
use crate::ids::Subject;

pub fn entries() -> Vec<Entry> {
    vec![entry::<GetStatus>()]
}

/// Whether Codex is installed, logged in and ready, with the queue and the rate limit. No model call.
#[derive(Deserialize, JsonSchema)]
struct GetStatus {
    workspace_root: Option<PathBuf>,
}

#[derive(Default, Serialize)]
struct Status {
    ready: bool,
    /// Why not, and the way to mend it.
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<Error>,
    codex_found: bool,
    codex_path: Option<PathBuf>,
    codex_version: Option<String>,
    codex_authenticated: Option<bool>,
    daemon_version: &'static str,
    subject: Option<Subject>,
    profile: Option<Profile>,
    queue: Queue,
    cleanup_pending: Vec<Case>,
    rate_limit: Quota,
}

#[derive(Default, Serialize)]
pub struct Queue {
    running: usize,
    queued: usize,
    max_running: usize,
    max_queued: usize,
}

impl Queue {
    pub fn of(call: &Call) -> Self {
        let ((running, queued), settings) =
            (call.daemon.jobs.load(call.viewer()), &call.core().settings);
        let (max_running, max_queued) =
            (settings.max_running_jobs.get(), settings.max_queued_jobs.get());
        Self { running, queued, max_running, max_queued }
    }
}

impl Operation for GetStatus {
    const NAME: &str = "codex_status";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::Inspect;
    type Output = Status;

    async fn run(self, call: &Call) -> Result<Status> {
        let (core, workspace) = (call.core(), call.workspace(self.workspace_root.as_deref())?.path);
        let mut status = Status { daemon_version: env!("CARGO_PKG_VERSION"), ..Status::default() };
        let probe = async {
            let program = Program::locate(&core.settings, &call.caller.environment, &workspace)?;
            (status.codex_found, status.codex_path) = (true, Some(program.path.clone()));
            let runtime = core.pool.hold(call.subject(), &program).await?;
            let login = runtime.require_login().await;
            let record = runtime.process.record.borrow().clone();
            status.codex_version = record.version;
            // Only an account that has limits answers, and only after a look at the network.
            let limits = timeout(
                Duration::from_secs(3),
                runtime.process.request("account/rateLimits/read", Value::Null),
            )
            .await;
            if let Some(quota) =
                limits.ok().and_then(|limits| Quota::read(&limits.ok()?["rateLimits"]))
            {
                core.supervisor.note_quota(&record.claimant, quota);
            }
            status.rate_limit = core.supervisor.quota(&record.claimant).unwrap_or_default();
            status.codex_authenticated = match &login {
                Ok(()) => Some(true),
                Err(error) => (error.code == Code::CodexAuthRequired).then_some(false),
            };
            login?;
            UserSettings::read(&runtime, &workspace).await?;
            core.supervisor.cleanup.admit(&workspace, None)
        };
        let problem = probe.await.err();

        Ok(Status {
            ready: problem.is_none(),
            problem,
            queue: Queue::of(call),
            cleanup_pending: call.pending_cleanup(),
            subject: Some(call.subject().clone()),
            profile: Some(call.caller.profile),
            ..status
        })
    }
}
