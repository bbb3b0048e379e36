//! How a job reaches Codex: on a sealed thread, on a live one, or in a `codex exec` of its own.

use std::time::Duration;

use codexd_proto::replies::Isolation;
use serde_json::json;
use tokio::sync::watch;

use super::delegate::Delegation;
use super::record::Job;
use super::{Jobs, isolated};
use crate::codex::{Program, rpc};
use crate::environment::Environment;
use crate::error::Result;
use crate::pool::readiness;
use crate::pool::runtime::Hold;
use crate::pool::seal::{self, Seal};
use crate::process::Process;
use crate::services::Services;
use crate::supervisor::{Handle, strays};
use crate::threads::{ThreadInUse, ThreadRequest};
use crate::time::Backoff;
use crate::turns::{self, START, Turn};

/// A job's turn, on record.
pub struct Launched {
    pub turn: watch::Receiver<Turn>,
    /// Nothing if it ended while no daemon ran.
    pub process: Option<Handle>,
    /// For a sealed job on a runtime.
    pub hold: Option<Hold>,
    /// For a job on a live thread.
    pub thread: Option<ThreadInUse>,
    /// Its sealed thread has its permissions already. Saying them again costs Codex 8 ms.
    is_confined: bool,
}

/// A job that lacks only the last step, after which Codex has its prompt.
pub enum Prepared {
    Sealed { hold: Hold, turn: Box<Turn>, is_confined: bool },
    Live(ThreadInUse, Box<Turn>),
    Exec(Box<isolated::Prepared>),
}

impl Prepared {
    /// Does nothing that a crash would leave half done.
    pub async fn new(
        Jobs { services, threads, .. }: &Jobs,
        job: &Job,
        environment: &Environment,
    ) -> Result<Self> {
        let (subject, cwd) = (&job.origin.subject, &job.workspace.path);
        let program = Program::locate(&services.settings, environment, cwd)?;
        let claimant = job.claimant(&services.store, &program)?;
        if let Some(setup) = job.setup.clone() {
            let sandbox = setup.policy.name().to_owned();
            let request = ThreadRequest { origin: job.origin.clone(), program, setup };
            let thread = match &job.thread {
                Some(id) => threads.open(id, request, json!({"excludeTurns": true})).await?.0,
                None => threads.start(request, json!({})).await?.0,
            };
            let mut turn = Turn::new(thread.process.id(), claimant, cwd.clone());
            (turn.thread, turn.sandbox) = (Some(thread.id.clone()), Some(sandbox));
            turn.model = thread.turn.borrow().model.clone();
            return Ok(Self::Live(thread, Box::new(turn)));
        }
        if let Some(delegation) = &job.delegation {
            delegation.prepare(services, environment).await?;
        }
        let in_exec = async || {
            isolated::Prepared::new(services, job, environment)
                .await
                .map(|it| Self::Exec(it.into()))
        };
        if job.options.isolation != Isolation::Inherit {
            return in_exec().await;
        }
        let (hold, model) =
            (services.pool.hold(subject, &program).await?, job.options.model.as_deref());
        let user = hold.user_settings(&job.cwd()).await?;
        hold.require_login().await?;
        readiness::require_provider_key(&user, environment)?;
        let writable = job.delegation.as_ref().map(Delegation::writable);
        let seal = Seal::over(&user, &services.home)?.writing(writable.as_ref())?;
        if seal.needs_exec() {
            return in_exec().await;
        }
        let ready = if job.thread.is_none() && writable.is_none() {
            services.pool.take_ahead(&hold, &user, model).await
        } else {
            None
        };
        let thread = match ready {
            Some(thread) => thread,
            None => {
                seal::open(
                    &hold,
                    &services.home,
                    user,
                    model,
                    job.thread.as_ref(),
                    writable.as_ref(),
                )
                .await?
                .0
            }
        };
        let mut turn = Turn::new(hold.process.id(), claimant, cwd.clone());
        (turn.thread, turn.model, turn.sealed) = (Some(thread.id), thread.model, true);
        (turn.warnings, turn.must_ask) = (seal.warnings(), seal.must_ask());
        let is_confined = thread.is_plain && writable.is_none();
        Ok(Self::Sealed { hold, turn: Box::new(turn), is_confined })
    }

    pub async fn launch(self, jobs: &Jobs, job: &Job, prompt: &str) -> Result<Launched> {
        match self {
            Self::Sealed { hold, turn, is_confined } => {
                let turn = hold.process.follow(&job.id, *turn).await?;
                Ok(Launched {
                    turn,
                    process: Some(hold.process.clone()),
                    hold: Some(hold),
                    thread: None,
                    is_confined,
                })
            }
            Self::Live(thread, turn) => {
                let turn = thread.process.follow(&job.id, *turn).await?;
                Ok(Launched {
                    turn,
                    process: Some(thread.process.clone()),
                    hold: None,
                    thread: Some(thread),
                    is_confined: false,
                })
            }
            Self::Exec(exec) => exec.launch(jobs, job, prompt).await,
        }
    }

    pub async fn discard(self, job: &Job) {
        match self {
            Self::Sealed { hold, turn, .. } => {
                if let Some(thread) = &turn.thread {
                    hold.unload(thread).await;
                }
            }
            Self::Live(thread, _) if job.thread.is_none() => _ = thread.release().await,
            Self::Live(..) | Self::Exec(..) => {}
        }
    }
}

impl Launched {
    /// The turn that an earlier daemon put on record, if it got that far.
    pub fn find(Jobs { services, threads, .. }: &Jobs, job: &Job) -> Result<Option<Self>> {
        Ok(services.supervisor.turn(&job.id)?.map(|turn| {
            let (process, thread) = (turn.borrow().process.clone(), turn.borrow().thread.clone());
            let thread = thread
                .filter(|_| job.setup.is_some())
                .and_then(|id| threads.find(&job.origin.subject, &id));
            let hold = services.pool.hold_of(&process).filter(|_| job.setup.is_none());
            Self {
                turn,
                process: services.supervisor.process(&process),
                hold,
                thread,
                is_confined: false,
            }
        }))
    }

    /// Ends the commands that the turn has left running, so that its files stop changing.
    pub async fn quiet(&self) {
        let (mut turn, mut backoff) = (self.turn.clone(), Backoff::new(2, 100));
        let ended = turn.borrow().clone();
        let quiet = async {
            let Some(hold) = &self.hold else {
                turns::cleaned(&mut turn).await;
                return;
            };
            let keeper = hold.process.record.borrow().keeper.clone();
            while ended.may_have_left_processes()
                && let Ok(found) = tokio::task::block_in_place(|| strays::find(&keeper, &ended))
                && !found.commands.is_empty()
            {
                found.commands.iter().for_each(Process::kill);
                backoff.pause().await;
            }
        };
        let _ = tokio::time::timeout(Duration::from_secs(3), quiet).await;
    }

    /// Gives a runtime the prompt. Its keeper drops a repeat.
    pub fn start(&self, job: &Job, prompt: &str) {
        let turn = self.turn.borrow().clone();
        let mut params = json!({"threadId": turn.thread, "input": rpc::input(prompt)});
        match (&job.setup, &self.thread) {
            (Some(setup), Some(thread)) => return thread.start_turn(&job.id, START, setup, params),
            (Some(setup), None) => setup.impose(&mut params),
            (None, _) => {
                (params["model"], params["effort"]) =
                    (json!(job.options.model), json!(job.options.reasoning_effort));
                params["outputSchema"] = job.answer_schema(&turn).into();
                if !self.is_confined {
                    let writable = job.delegation.as_ref().map(Delegation::writable);
                    seal::confine_turn(&mut params, writable.as_ref(), turn.must_ask);
                }
            }
        }
        if let Some(process) = &self.process {
            process.request_once(&job.id, &turn.start_key(), "turn/start", params);
        }
    }
}

/// For a job that has timed out before it began: the next one is not to wait for the same Codex.
pub async fn drain_if_silent(services: &Services, job: &Job, environment: &Environment) {
    if let Ok(program) = Program::locate(&services.settings, environment, &job.workspace.path) {
        services.pool.drain_if_silent(&job.origin.subject, &program).await;
    }
}
