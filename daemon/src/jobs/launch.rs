//! The two ways in which a job reaches Codex: a warm runtime, or a `codex exec` of its own.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch;

use super::Jobs;
use super::delegate::Delegation;
use super::record::{Isolation, Job};
use crate::codex::exec::Options;
use crate::codex::pool::Lease;
use crate::codex::seal::{self, Seal};
use crate::codex::supervisor::Role;
use crate::codex::turn::{self, End, START, Turn};
use crate::codex::user::UserSettings;
use crate::codex::{Environment, Failure, Handle, Program, strays};
use crate::error::{Context, Result};
use crate::ids::{self, ProcessId};
use crate::process::Process;
use crate::store::claims::Claimant;
use crate::threads::{Use, Wish};
use crate::time::Backoff;
use crate::work::Core;

/// A job's turn, on record.
pub struct Launched {
    pub turn: watch::Receiver<Turn>,
    /// Nothing if it ended while no daemon ran.
    pub process: Option<Handle>,
    /// For a sealed job on a runtime.
    pub lease: Option<Lease>,
    /// For a job on a live thread.
    pub thread: Option<Use>,
}

/// A job that lacks only the last step, after which Codex has its prompt.
pub enum Prepared {
    Thread(Lease, Box<Turn>),
    Live(Use, Box<Turn>),
    Exec(Program, Claimant),
}

impl Prepared {
    /// Does nothing that a crash would leave half done.
    pub async fn new(
        Jobs { core, threads, .. }: &Jobs,
        job: &Job,
        environment: &Environment,
    ) -> Result<Self> {
        let (subject, cwd) = (&job.tether.subject, &job.workspace.path);
        let program = Program::locate(&core.settings, environment, cwd)?;
        let claimant = job.claimant(&core.store, &program)?;
        if let Some(setup) = job.setup.clone() {
            let sandbox = setup.policy.name().to_owned();
            let wish = Wish { tether: job.tether.clone(), program, setup };
            let thread = match &job.thread {
                Some(id) => threads.open(id, wish, json!({"excludeTurns": true})).await?.0,
                None => threads.start(wish, json!({})).await?.0,
            };
            let mut turn = Turn::new(thread.process.id(), claimant, cwd.clone());
            (turn.thread, turn.sandbox) = (Some(thread.id.clone()), Some(sandbox));
            turn.model = thread.turn.borrow().model.clone();
            return Ok(Self::Live(thread, Box::new(turn)));
        }
        if let Some(delegation) = &job.delegation {
            delegation.prepare(core, environment).await?;
        }
        if job.options.isolation != Isolation::Inherit {
            return Ok(Self::Exec(program, claimant));
        }
        let (lease, model) =
            (core.pool.lease(subject, &program).await?, job.options.model.as_deref());
        let user = UserSettings::read(&lease, &job.cwd()).await?;
        lease.require_login().await?;
        let writable = job.delegation.as_ref().map(Delegation::writable);
        let ready = if job.thread.is_none() && writable.is_none() {
            lease.ahead.take(&user, model).await
        } else {
            None
        };
        let thread = match ready {
            Some(thread) => thread,
            None => {
                seal::open(&lease, &core.home, &user, model, job.thread.as_ref(), writable.as_ref())
                    .await?
                    .0
            }
        };
        let mut turn = Turn::new(lease.process.id(), claimant, cwd.clone());
        let skipped = |what| format!("Your Codex {what} would act outside the sandbox: not used.");
        (turn.thread, turn.model, turn.sealed) = (Some(thread.id), thread.model, true);
        turn.warnings = user.unconfined().map(skipped).collect();
        Ok(Self::Thread(lease, Box::new(turn)))
    }

    pub async fn launch(self, jobs: &Jobs, job: &Job, prompt: &str) -> Result<Launched> {
        match self {
            Self::Thread(lease, turn) => {
                let turn = lease.process.follow(&job.id, *turn).await?;
                Ok(Launched {
                    turn,
                    process: Some(lease.process.clone()),
                    lease: Some(lease),
                    thread: None,
                })
            }
            Self::Live(thread, turn) => {
                let turn = thread.process.follow(&job.id, *turn).await?;
                Ok(Launched {
                    turn,
                    process: Some(thread.process.clone()),
                    lease: None,
                    thread: Some(thread),
                })
            }
            Self::Exec(program, claimant) => exec(jobs, job, prompt, program, claimant).await,
        }
    }

    pub async fn discard(self, job: &Job) {
        match self {
            Self::Thread(lease, turn) => {
                if let Some(thread) = &turn.thread {
                    lease.unload(thread).await;
                }
            }
            Self::Live(thread, _) if job.thread.is_none() => _ = thread.release().await,
            Self::Live(..) | Self::Exec(..) => {}
        }
    }
}

impl Launched {
    /// The turn that an earlier daemon put on record, if it got that far.
    pub fn find(Jobs { core, threads, .. }: &Jobs, job: &Job) -> Result<Option<Self>> {
        Ok(core.supervisor.turn(&job.id)?.map(|turn| {
            let (process, thread) = (turn.borrow().process.clone(), turn.borrow().thread.clone());
            let thread = thread
                .filter(|_| job.setup.is_some())
                .and_then(|id| threads.find(&job.tether.subject, &id));
            let lease = core.pool.lease_of(&process).filter(|_| job.setup.is_none());
            Self { turn, process: core.supervisor.process(&process), lease, thread }
        }))
    }

    /// Ends the commands that the turn has left running, so that its files stop changing.
    pub async fn quiet(&self) {
        let (mut turn, mut backoff) = (self.turn.clone(), Backoff::new(2, 100));
        let ended = turn.borrow().clone();
        let quiet = async {
            let Some(lease) = &self.lease else {
                turn::cleaned(&mut turn).await;
                return;
            };
            let keeper = lease.process.record.borrow().keeper.clone();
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

    /// Gives a runtime the prompt, unless it has had it already.
    pub fn start(&self, job: &Job, prompt: &str) {
        let mut params = json!({"threadId": self.turn.borrow().thread, "input": input(prompt)});
        match &job.setup {
            Some(setup) => setup.impose(&mut params),
            None => {
                (params["model"], params["effort"]) =
                    (json!(job.options.model), json!(job.options.reasoning_effort));
                (params["outputSchema"], params["sandboxPolicy"]) = (
                    job.answer_schema(),
                    seal::turn_policy(job.delegation.as_ref().map(Delegation::writable).as_ref()),
                );
                params["approvalPolicy"] = "never".into();
            }
        }
        if let Some(process) =
            self.process.as_ref().filter(|_| job.options.isolation == Isolation::Inherit)
        {
            process.request_once(&job.id, START, "turn/start", params);
        }
    }
}

pub fn input(text: &str) -> Value {
    json!([{"type": "text", "text": text}])
}

async fn exec(
    jobs: &Jobs,
    job: &Job,
    prompt: &str,
    program: Program,
    claimant: Claimant,
) -> Result<Launched> {
    let (core, schema) = (&jobs.core, job.answer_schema().to_string());
    let schema_file = core.home.state.join(format!("answer-{}.json", &ids::digest([&schema])[..8]));
    if fs::read_to_string(&schema_file).ok().as_ref() != Some(&schema) {
        let draft = schema_file.with_extension(job.id.as_ref());
        fs::write(&draft, schema)
            .and_then(|()| fs::rename(&draft, &schema_file))
            .context(schema_file.display())?;
    }
    let ignore_rules = job.options.isolation == Isolation::IgnoreRules;
    let effort = job.options.reasoning_effort.as_ref();
    let effort =
        effort.map(|effort| format!("model_reasoning_effort={}", toml::Value::from(&**effort)));
    let mut options = Options {
        config: effort.into_iter().collect(),
        ignore_user_config: true,
        ignore_rules,
        skip_git_repo_check: true,
        output_schema: Some(schema_file),
        ..Options::default()
    };
    let (seal, cwd) = (Seal::without_settings(&core.home, !ignore_rules), &job.cwd());
    match &job.delegation {
        Some(delegation) => seal.apply_writable(&mut options, &delegation.writable()),
        None => seal.apply(&mut options),
    }
    let arguments = options.arguments(cwd, job.options.model.as_deref(), job.thread.as_ref());
    let id = ProcessId::random();
    let mut turn = Turn::new(id.clone(), claimant.clone(), job.workspace.path.clone());
    (turn.model, turn.sealed) = (job.options.model.clone(), true);
    turn.warnings =
        vec!["This isolation runs through `codex exec`, so the job can't be steered.".to_owned()];
    let launch = program.launch(&arguments, cwd, prompt.to_owned());
    core.supervisor
        .launch(id, Role::Exec, claimant, launch, vec![(job.id.clone(), turn)], |_| Ok(()))
        .await?;
    Launched::find(jobs, job)?.ok_or("it is not on record").context("following the turn")
}

/// `codex exec` prints a failure as words only, but the thread's history has its type.
pub async fn type_failure(core: &Core, turn: &mut Turn, environment: &Environment) -> Option<()> {
    let Some(End::Failed(failure @ Failure { codex_error_info: Value::Null, .. })) = &mut turn.end
    else {
        return None;
    };
    let params = json!({"threadId": turn.thread.as_ref()?, "limit": 1, "itemsView": "notLoaded"});
    let program = Program::locate(&core.settings, environment, &turn.workspace).ok()?;
    let lease = core.pool.lease(&turn.claimant.subject, &program).await.ok()?;
    let turns = lease.process.request("thread/turns/list", params).await.ok()?;
    failure.codex_error_info = Failure::read(&turns["data"][0]["error"]).codex_error_info;
    Some(())
}
