//! What follows a turn that has ended: another try, or a closer look at why it went as it did.

use codexd_proto::replies::JobKind;

use super::Run;
use crate::codex::Program;
use crate::error::Error;
use crate::jobs::launch::Launched;
use crate::jobs::record::Job;
use crate::jobs::{isolated, review};
use crate::pool::readiness;
use crate::turns::{self, End, Retry, Turn};

impl Retry {
    pub fn prompt(self) -> &'static str {
        match self {
            Self::WithoutSchema => "Go on with the request above.",
            Self::ForVerdict => {
                "That was not the JSON object that was asked for. Give the same review again, as \
                 that object and nothing else."
            }
        }
    }

    /// Each is tried once.
    fn due(job: &Job, turn: &Turn) -> Option<Self> {
        let retry =
            match turn.end.as_ref().filter(|_| job.setup.is_none() && turn.halt.is_none())? {
                // Nothing has run yet, so nothing runs twice.
                End::Failed(failure)
                    if failure.is_bad_request() && turn.usage.is_none() && !turn.ran_commands =>
                {
                    Self::WithoutSchema
                }
                End::Completed if job.kind == JobKind::Review => {
                    (!review::has_verdict(turn.answer.as_deref()?)).then_some(Self::ForVerdict)?
                }
                _ => return None,
            };
        (!turn.retries.contains(&retry)).then_some(retry)
    }
}

impl Run {
    /// Puts a further turn on record, if one is due and can be had. Returns whether it did.
    pub(super) async fn retry(&self, launched: &mut Launched, ended: &Turn) -> bool {
        let (job, Some(why)) = (&self.job, Retry::due(&self.job, ended)) else { return false };
        let next = async {
            if let Some(hold) = &launched.hold {
                return hold.process.follow(&job.id, ended.clone().retried(why)).await.ok();
            }
            ended.is_exec.then_some(())?;
            let environment = &match self.environment.clone() {
                Some(environment) => environment,
                None => self.services().callers.await_return(&job.origin.connection).await?,
            };
            let mut exec = isolated::Prepared::new(self.services(), job, environment).await.ok()?;
            exec.continues(ended.clone().retried(why))?;
            turns::cleaned(&mut launched.turn).await.confirms().then_some(())?;
            let next = exec.launch(&self.jobs, job, why.prompt()).await.ok()?;
            launched.process = next.process;
            Some(next.turn)
        };
        next.await.map(|turn| launched.turn = turn).is_some()
    }

    /// The error of a turn that has answered, though none of its commands could run. In code mode
    /// Codex reports no such command, so the sandbox is tried whenever the model has called a tool.
    pub(super) async fn sandbox_fault(&self, launched: &Launched, turn: &Turn) -> Option<Error> {
        let has_called = turn.responses > 1 + turn.retries.len() as u64 || turn.ran_commands;
        let is_sandboxed = self.job.setup.as_ref().is_none_or(|it| !it.policy.is_unconfined());
        let is_in_doubt = has_called && !turn.has_run_a_command && is_sandboxed;
        (is_in_doubt && turn.end == Some(End::Completed)).then_some(())?;
        let runtime = self.services().pool.hold_of(&launched.process.as_ref()?.id())?;
        readiness::require_sandbox(&runtime, &self.services().home.empty()).await.err()
    }

    /// The error of a turn whose login was refused, with advice that fits that login.
    pub(super) async fn login_fault(&self, turn: &Turn) -> Option<Error> {
        let End::Failed(failure) = turn.end.as_ref()? else { return None };
        turn.was_refused_its_login().then_some(())?;
        let (services, runtime) = (self.services(), self.services().pool.hold_of(&turn.process));
        let runtime = match runtime {
            Some(runtime) => runtime,
            None => {
                let program = Program::locate(
                    &services.settings,
                    self.environment.as_ref()?,
                    &turn.workspace,
                );
                services.pool.hold(&turn.claimant.subject, &program.ok()?).await.ok()?
            }
        };
        // A running Codex keeps the login that it began with.
        runtime.drain();
        let user = runtime.user_settings(&turn.workspace).await.ok()?;
        Some(failure.refused_login(&readiness::login_advice(&runtime, &user).await?))
    }
}
