//! Jobs that skip the user's Codex settings, which only `codex exec` can do.

use serde_json::{Value, json};

use super::Jobs;
use super::launch::Launched;
use super::record::{Isolation, Job};
use crate::codex::exec::Options;
use crate::codex::seal::Seal;
use crate::codex::supervisor::Role;
use crate::codex::turn::{End, Turn};
use crate::codex::{Environment, Failure, Program};
use crate::disk;
use crate::error::{Context, Result};
use crate::ids::{self, ProcessId};
use crate::store::claims::Claimant;
use crate::work::Core;

pub async fn launch(
    jobs: &Jobs,
    job: &Job,
    prompt: &str,
    program: Program,
    claimant: Claimant,
) -> Result<Launched> {
    let (core, schema) = (&jobs.core, job.answer_schema().to_string());
    let schema_file = core.home.state.join(format!("answer-{}.json", &ids::digest([&schema])[..8]));
    disk::put(&schema_file, Some(schema.as_bytes())).context(schema_file.display())?;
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
    let hold = core.pool.hold(&turn.claimant.subject, &program).await.ok()?;
    let turns = hold.process.request("thread/turns/list", params).await.ok()?;
    failure.codex_error_info = Failure::read(&turns["data"][0]["error"]).codex_error_info;
    Some(())
}
