//! Jobs that skip the user's Codex settings or rules, which only `codex exec` can do.

use codexd_proto::ids::{self, ProcessId};
use codexd_proto::replies::Isolation;
use serde_json::{Value, json};

use super::Jobs;
use super::delegate::Delegation;
use super::launch::Launched;
use super::record::Job;
use crate::codex::exec::Options;
use crate::codex::{Failure, Program};
use crate::disk;
use crate::environment::Environment;
use crate::error::{Context, Result};
use crate::pool::seal::Seal;
use crate::services::Services;
use crate::supervisor::record::Role;
use crate::turns::{End, Turn};

pub struct Prepared {
    program: Program,
    options: Options,
    turn: Turn,
}

impl Prepared {
    pub async fn new(services: &Services, job: &Job, environment: &Environment) -> Result<Self> {
        let (subject, isolation) = (&job.origin.subject, job.options.isolation);
        let mut program = Program::locate(&services.settings, environment, &job.workspace.path)?;
        let claimant = job.claimant(&services.store, &program)?;
        let (runtime, user) =
            services.pool.settings_or_stand_in(subject, &program, &job.cwd()).await?;
        let effort = job.options.reasoning_effort.as_ref();
        let effort =
            effort.map(|effort| format!("model_reasoning_effort={}", toml::Value::from(&**effort)));
        let mut options = Options {
            config: effort.into_iter().collect(),
            ignore_user_config: isolation != Isolation::Inherit,
            ignore_rules: isolation == Isolation::IgnoreRules,
            skip_git_repo_check: true,
            ..Options::default()
        };
        let seal = Seal::for_exec(&user, &services.home, &options)?;
        let seal = seal.writing(job.delegation.as_ref().map(Delegation::writable).as_ref())?;
        let mut turn = Turn::new(ProcessId::random(), claimant, job.workspace.path.clone());
        (turn.model, turn.sealed, turn.is_exec) = (job.options.model.clone(), true, true);
        turn.warnings = seal.apply((&runtime, &user), &mut program, &mut options).await?;
        turn.warnings
            .push("This job runs through `codex exec`, so it can't be steered.".to_owned());
        Ok(Self { program, options, turn })
    }

    /// Makes it a further turn of the same job. Nothing if that has no thread.
    pub fn continues(&mut self, earlier: Turn) -> Option<()> {
        let turn = &mut self.turn;
        (turn.began_at, turn.busy_since) = (earlier.began_at, earlier.busy_since);
        (turn.thread, turn.retries) = (Some(earlier.thread?), earlier.retries);
        turn.earlier_answer = earlier.earlier_answer;
        Some(())
    }

    pub async fn launch(self, jobs: &Jobs, job: &Job, prompt: &str) -> Result<Launched> {
        let (services, Self { program, mut options, turn }) = (&jobs.services, self);
        if let Some(schema) = job.answer_schema(&turn).map(|schema| schema.to_string()) {
            let file =
                services.home.state.join(format!("answer-{}.json", &ids::digest([&schema])[..8]));
            disk::put(&file, Some(schema.as_bytes())).context(file.display())?;
            options.output_schema = Some(file);
        }
        let (cwd, thread) = (&job.cwd(), turn.thread.as_ref().or(job.thread.as_ref()));
        let arguments = options.arguments(cwd, job.options.model.as_deref(), thread);
        let launch = program.launch(&arguments, cwd, prompt.to_owned());
        let (id, claimant) = (turn.process.clone(), turn.claimant.clone());
        services
            .supervisor
            .launch(id, Role::Exec, claimant, launch, vec![(job.id.clone(), turn)], |_| Ok(()))
            .await?;
        Launched::find(jobs, job)?.ok_or("it is not on record").context("following the turn")
    }
}

/// `codex exec` prints a failure as words only, but the thread's history has its type.
pub async fn type_failure(
    services: &Services,
    turn: &mut Turn,
    environment: &Environment,
) -> Option<()> {
    let Some(End::Failed(failure @ Failure { codex_error_info: Value::Null, .. })) = &mut turn.end
    else {
        return None;
    };
    let params = json!({"threadId": turn.thread.as_ref()?, "limit": 1, "itemsView": "notLoaded"});
    let program = Program::locate(&services.settings, environment, &turn.workspace).ok()?;
    let hold = services.pool.hold(&turn.claimant.subject, &program).await.ok()?;
    let turns = hold.process.request("thread/turns/list", params).await.ok()?;
    failure.codex_error_info = Failure::read(&turns["data"][0]["error"]).codex_error_info;
    Some(())
}
