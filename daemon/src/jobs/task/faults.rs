//! A closer look at a turn that has ended, for faults that Codex does not report as such.

use tokio::time::timeout;

use super::JobTask;
use crate::codex::Program;
use crate::error::Error;
use crate::jobs::backend;
use crate::jobs::round::Round;
use crate::pool::readiness;
use crate::pool::runtime::Hold;
use crate::services::Services;
use crate::turns::{End, INTERRUPT_GRACE, Kind, Turn};

impl JobTask {
    /// Gives the failure of a `codex exec` the type that one of the App Server has.
    pub(super) async fn with_typed_failure(&self, mut turn: Turn) -> Turn {
        if let (Kind::ExecJob { .. }, Some(environment)) = (&turn.kind, &self.environment) {
            let typed = backend::type_failure(&self.services, &mut turn, environment);
            let _ = timeout(INTERRUPT_GRACE, typed).await;
        }
        turn
    }

    /// The error that stands in for the turn's own end, if there is one.
    pub(super) async fn fault_of(&self, turn: &Turn, round: &Round) -> Option<Error> {
        let login_fault = timeout(INTERRUPT_GRACE, self.login_fault(turn)).await.ok().flatten();
        login_fault.or(self.sandbox_fault(turn, round).await)
    }

    /// The error of a turn that has answered, though none of its commands could run. In code mode
    /// Codex reports no such command, so the sandbox is tried whenever the model has called a tool.
    async fn sandbox_fault(&self, turn: &Turn, round: &Round) -> Option<Error> {
        let turns = round.number() as u64 + 1 - u64::from(round.limits_met());
        let has_called_a_tool = turn.messages.responses > turns || turn.commands.any_started;
        let is_sandboxed = self.job.setup.as_ref().is_none_or(|it| !it.policy.is_unconfined());
        let is_in_doubt = has_called_a_tool && !turn.commands.any_succeeded && is_sandboxed;
        if !is_in_doubt || turn.end != Some(End::Completed) {
            return None;
        }
        let runtime = self.services.pool.hold_of(&turn.process)?;
        readiness::require_sandbox(&runtime, &self.services.home.empty()).await.err()
    }

    /// The runtime of a turn, or for a `codex exec` that of the job's caller.
    pub(super) async fn runtime_for(&self, turn: &Turn) -> Option<Hold> {
        let Services { pool, settings, .. } = &*self.services;
        if let Some(runtime) = pool.hold_of(&turn.process) {
            return Some(runtime);
        }
        let program = Program::locate(settings, self.environment.as_ref()?, &turn.workspace);
        pool.hold(&turn.claimant.subject, &program.ok()?).await.ok()
    }

    /// The error of a turn whose login was refused, with advice that fits that login.
    async fn login_fault(&self, turn: &Turn) -> Option<Error> {
        let End::Failed(failure) = turn.end.as_ref()? else { return None };
        if !failure.is_refused_login() {
            return None;
        }
        let runtime = self.runtime_for(turn).await?;
        // A running Codex keeps the login that it began with.
        runtime.drain();
        let user = runtime.user_settings(&turn.workspace).await.ok()?;
        Some(failure.refused_login(&readiness::login_advice(&runtime, &user).await?))
    }
}
