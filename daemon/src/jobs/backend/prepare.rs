//! Choosing a job's backend, and getting it ready for the first turn.

use std::sync::Arc;

use codexd_proto::replies::Isolation;
use serde_json::json;

use super::exec::PreparedExec;
use super::{Backend, Launched};
use crate::codex::Program;
use crate::codex::settings::UserSettings;
use crate::environment::Environment;
use crate::error::Result;
use crate::jobs::record::Job;
use crate::jobs::round::Round;
use crate::policy::seal::{Seal, Writable};
use crate::pool::runtime::{Hold, Runtime};
use crate::pool::{Opening, readiness};
use crate::services::Services;
use crate::threads::{ThreadInUse, ThreadRequest, Threads};
use crate::turns::claims::Claimant;
use crate::turns::{Exchange, Kind, Turn};

/// A backend that lacks only the step that puts the job's turn on record.
pub enum Prepared {
    Sealed { runtime: Hold, turn: Box<Turn>, is_confined: bool },
    Thread(ThreadInUse, Box<Turn>),
    Exec(Box<PreparedExec>),
}

impl Prepared {
    /// Does nothing that a crash would leave half done.
    pub async fn new(
        services: &Services,
        threads: &Arc<Threads>,
        job: &Job,
        environment: &Environment,
    ) -> Result<Self> {
        let program = Program::locate(&services.settings, environment, &job.workspace.path)?;
        let claimant = job.claimant(&services.store, &program)?;
        if let Some(setup) = job.setup.clone() {
            let request = ThreadRequest { origin: job.origin.clone(), program, setup };
            return Self::on_thread(threads, job, request, claimant).await;
        }
        let fill = async {
            match &job.delegation {
                Some(delegation) => delegation.prepare(services, environment).await,
                None => Ok(Vec::new()),
            }
        };
        if job.options.isolation != Isolation::Inherit {
            return Self::exec(services, job, environment, fill.await?).await;
        }
        // The copy is filled to the end in any case, since the job's cleanup takes it over.
        let (gaps, warmed) = tokio::join!(fill, Self::warm(services, job, &program));
        let (runtime, user) = warmed?;
        let gaps = gaps?;
        match Self::sealed(services, job, &program, claimant, runtime, user).await? {
            Some(mut sealed) => {
                if let Self::Sealed { turn, .. } = &mut sealed {
                    turn.warnings.extend(gaps);
                }
                Ok(sealed)
            }
            None => Self::exec(services, job, environment, gaps).await,
        }
    }

    async fn exec(
        services: &Services,
        job: &Job,
        environment: &Environment,
        gaps: Vec<String>,
    ) -> Result<Self> {
        Ok(Self::Exec(PreparedExec::new(services, job, environment, gaps).await?.into()))
    }

    /// A runtime that can take the job, and the settings of the user's own directory.
    async fn warm(
        services: &Services,
        job: &Job,
        program: &Program,
    ) -> Result<(Hold, UserSettings)> {
        let runtime = services.pool.hold(&job.origin.subject, program).await?;
        let user = runtime.user_settings(&job.workspace.path).await?;
        runtime.require_login().await?;
        readiness::require_provider_key(&user, &program.environment)?;
        Ok((runtime, user))
    }

    /// Puts the turn on record. A `codex exec` gets its prompt at the same time.
    pub async fn launch(
        self,
        services: &Services,
        job: &Job,
        round: &Round,
        prompt: &str,
    ) -> Result<Launched> {
        let (turn, backend) = match self {
            Self::Sealed { runtime, turn, is_confined } => {
                let turn = runtime.process.follow(&job.id, turn.in_round(round.number())).await?;
                (turn, Backend::Sealed { runtime, is_confined })
            }
            Self::Thread(thread, turn) => {
                (thread.process.follow(&job.id, *turn).await?, Backend::Thread(thread))
            }
            Self::Exec(exec) => (exec.launch(services, job, round, prompt).await?, Backend::Exec),
        };
        Ok(Launched { turn, backend })
    }

    /// For a job that has been stopped meanwhile. Its thread must not stay loaded.
    pub async fn discard(self, job: &Job) {
        match self {
            Self::Sealed { runtime, turn, .. } => {
                if let Some(thread) = &turn.thread {
                    runtime.unload(thread).await;
                }
            }
            Self::Thread(thread, _) if job.thread.is_none() => _ = thread.release().await,
            Self::Thread(..) | Self::Exec(..) => {}
        }
    }

    async fn on_thread(
        threads: &Arc<Threads>,
        job: &Job,
        request: ThreadRequest,
        claimant: Claimant,
    ) -> Result<Self> {
        let thread = match &job.thread {
            Some(id) => threads.open(id, request, json!({"excludeTurns": true})).await?.0,
            None => threads.start(request, json!({})).await?.0,
        };
        let kind = Kind::ThreadJob { exchange: Exchange::default(), round: 0, pending: Vec::new() };
        let mut turn = Turn::new(kind, thread.process.id(), claimant, job.workspace.path.clone());
        turn.thread = Some(thread.id.clone());
        turn.model = thread.turn.borrow().model.clone();
        Ok(Self::Thread(thread, Box::new(turn)))
    }

    /// `None` where a managed policy lets only a `codex exec` be sealed.
    async fn sealed(
        services: &Services,
        job: &Job,
        program: &Program,
        claimant: Claimant,
        runtime: Hold,
        user: UserSettings,
    ) -> Result<Option<Self>> {
        let writable = writable(services, job, &runtime, &user, program).await;
        let seal = Seal::over(&user, &services.home)?.writing(writable.as_ref())?;
        if seal.needs_exec() {
            return Ok(None);
        }
        let model = job.options.model.as_deref();
        let resume = job.thread.as_ref();
        let developer_instructions = job.options.developer_instructions.as_deref();
        let ahead = match (resume, &writable, developer_instructions) {
            (None, None, None) => services.pool.take_ahead(&runtime, &user, model).await,
            _ => None,
        };
        let thread = match ahead {
            Some(thread) => thread,
            None => {
                // Only a thread that opens in a trusted project gets its settings and rules. A
                // delegate's turns then move to the copy.
                let cwd = if user.has_project_settings { user.cwd.clone() } else { job.cwd() };
                let writable = writable.as_ref();
                let opening =
                    Opening { cwd: &cwd, model, resume, writable, developer_instructions };
                runtime.open_sealed(&services.home, user, opening).await?.0
            }
        };
        let kind =
            Kind::SealedJob { exchange: Exchange::default(), round: 0, must_ask: seal.must_ask() };
        let mut turn = Turn::new(kind, runtime.process.id(), claimant, job.workspace.path.clone());
        turn.copy = job.copy();
        turn.thread = Some(thread.id);
        turn.model = thread.model;
        turn.warnings = seal.warnings();
        let is_confined = thread.is_plain && writable.is_none();
        Ok(Some(Self::Sealed { runtime, turn: Box::new(turn), is_confined }))
    }
}

/// `None` unless the job is a delegate.
pub(super) async fn writable(
    services: &Services,
    job: &Job,
    runtime: &Runtime,
    user: &UserSettings,
    program: &Program,
) -> Option<Writable> {
    let site = job.delegation.as_ref()?.site();
    Some(site.writable(services, runtime, user, program).await)
}
