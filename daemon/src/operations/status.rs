//! Whether codexd and Codex are ready for work.

use std::path::{Path, PathBuf};
use std::time::Duration;

use codexd_proto::ids::Subject;
use codexd_proto::replies::{Code, Profile, RateLimit};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::timeout;

use super::{Call, Entry, Operation, Risk, Set, entry};
use crate::codex::{Program, quota};
use crate::error::{Error, Result};
use crate::pool::readiness;
use crate::pool::seal::Seal;
use crate::supervisor::cleanup::Case;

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
    /// Each thing that a job needs, as far as it could be looked at.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    checks: Vec<Check>,
    codex_found: bool,
    codex_path: Option<PathBuf>,
    codex_version: Option<String>,
    codex_authenticated: Option<bool>,
    daemon_version: &'static str,
    subject: Option<Subject>,
    profile: Option<Profile>,
    queue: Queue,
    cleanup_pending: Vec<Case>,
    rate_limit: RateLimit,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<Error>,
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
            (call.daemon.jobs.load(call.viewer()), &call.services().settings);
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
        let workspace = call.workspace(self.workspace_root.as_deref())?.path;
        let mut status = Status { daemon_version: env!("CARGO_PKG_VERSION"), ..Status::default() };
        if let Err(problem) = status.examine(call, &workspace).await {
            status.check("codex", Err(problem));
        }
        let problem = status.checks.iter().find_map(|check| check.problem.clone());
        let problem =
            problem.or(call.services().supervisor.cleanup().admit(&workspace, None).err());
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

impl Status {
    /// Fails where Codex can't be asked anything more.
    async fn examine(&mut self, call: &Call, workspace: &Path) -> Result<()> {
        let (services, environment) = (call.services(), &call.caller.environment);
        let program = Program::locate(&services.settings, environment, workspace)?;
        (self.codex_found, self.codex_path) = (true, Some(program.path.clone()));
        let runtime = services.pool.hold(call.subject(), &program).await?;
        // Only an account that has limits answers, and only after a look at the network.
        let limits = runtime.process.request("account/rateLimits/read", Value::Null);
        let directory = services.home.empty();
        let (login, user, sandbox, limits) = tokio::join!(
            runtime.require_login(),
            runtime.user_settings(workspace),
            readiness::require_sandbox(&runtime, &directory),
            timeout(Duration::from_secs(3), limits),
        );
        let record = runtime.process.record.borrow().clone();
        if let Some(quota) = limits.ok().and_then(|it| quota::read(&it.ok()?["rateLimits"])) {
            services.supervisor.note_quota(&record.claimant, quota);
        }
        self.rate_limit = services.supervisor.quota(&record.claimant).unwrap_or_default();
        self.codex_version = record.version;
        self.codex_version.as_deref().map_or(Ok(()), readiness::require_version)?;
        let has_key = |user| readiness::require_provider_key(user, environment);
        let login = login.and(user.as_ref().map_or(Ok(()), has_key));
        self.codex_authenticated = match &login {
            Ok(()) => Some(true),
            Err(error) => (error.code == Code::CodexAuthRequired).then_some(false),
        };
        let user = user?;
        self.check("codex", Ok(()));
        self.check("login", login);
        self.check("policy", Seal::over(&user, &services.home).map(drop));
        self.check("sandbox", sandbox);
        Ok(())
    }

    fn check(&mut self, name: &'static str, outcome: Result<()>) {
        self.checks.push(Check { name, problem: outcome.err() });
    }
}
