//! Whether codexd and Codex are ready for work. No model is called.

use std::path::Path;

use codexd_proto::replies::{
    Code, ErrorBody, InstalledCodex, RateLimit, Readiness, ReadinessCheck, Requirement,
};

use super::usage;
use crate::calls::Call;
use crate::error::Result;
use crate::jobs::live;
use crate::policy::seal::Seal;
use crate::pool::readiness;
use crate::real_path::RealPath;

/// What has been found out so far.
#[derive(Default)]
struct Examination {
    checks: Vec<ReadinessCheck>,
    codex: InstalledCodex,
    rate_limit: RateLimit,
}

pub async fn examine(call: &Call, workspace: &RealPath) -> Readiness {
    let mut found = Examination::default();
    if let Err(problem) = found.ask_codex(call, workspace).await {
        found.note(Requirement::Codex, Err(problem));
    }
    let closed = call.services.supervisor.cleanup().admit(workspace, None).err();
    let problem = found.checks.iter().find_map(|check| check.problem.clone());
    let problem = problem.or(closed.map(ErrorBody::from));
    Readiness {
        ready: problem.is_none(),
        problem,
        checks: found.checks,
        codex: found.codex,
        daemon_version: env!("CARGO_PKG_VERSION").to_owned(),
        subject: call.subject().clone(),
        profile: call.caller.profile,
        queue: live::queue(&call.services, call.viewer()),
        cleanup_pending: call.pending_cleanup(),
        rate_limit: found.rate_limit,
    }
}

impl Examination {
    /// Fails where Codex can't be asked anything more.
    async fn ask_codex(&mut self, call: &Call, workspace: &Path) -> Result<()> {
        let services = &call.services;
        let program = call.program(workspace)?;
        self.codex.codex_found = true;
        self.codex.codex_path = Some(program.path.clone());
        let runtime = services.pool.hold(call.subject(), &program).await?;
        let directory = services.home.empty();
        let (login, user, sandbox, limits) = tokio::join!(
            runtime.require_login(),
            runtime.user_settings(workspace),
            readiness::require_sandbox(&runtime, &directory),
            usage::rate_limit(services, &runtime),
        );
        let record = runtime.process.record.borrow().clone();
        self.rate_limit = limits;
        self.codex.codex_version = record.version.clone();
        record.version.as_deref().map_or(Ok(()), readiness::require_version)?;
        let has_key = |user| readiness::require_provider_key(user, &call.caller.environment);
        let login = login.and(user.as_ref().map_or(Ok(()), has_key));
        self.codex.codex_authenticated = match &login {
            Ok(()) => Some(true),
            Err(error) => (error.code == Code::CodexAuthRequired).then_some(false),
        };
        let user = user?;
        self.note(Requirement::Codex, Ok(()));
        self.note(Requirement::Login, login);
        self.note(Requirement::Policy, Seal::over(&user, &services.home).map(drop));
        self.note(Requirement::Sandbox, sandbox);
        Ok(())
    }

    fn note(&mut self, name: Requirement, outcome: Result<()>) {
        self.checks.push(ReadinessCheck { name, problem: outcome.err().map(ErrorBody::from) });
    }
}
