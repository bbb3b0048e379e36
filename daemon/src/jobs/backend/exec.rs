//! Jobs that skip the user's Codex settings or rules, which only `codex exec` can do.

use codexd_proto::ids::{self, ProcessId};
use codexd_proto::replies::Isolation;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::prepare::writable;
use crate::codex::exec::Options;
use crate::codex::{Failure, Program};
use crate::disk;
use crate::environment::Environment;
use crate::error::{Context, Result};
use crate::jobs::record::Job;
use crate::jobs::round::Round;
use crate::policy::seal::Seal;
use crate::services::Services;
use crate::turns::{End, Kind, Turn};

pub struct PreparedExec {
    program: Program,
    options: Options,
    turn: Turn,
}

impl PreparedExec {
    /// `gaps` are the warnings on what a delegate's copy lacks.
    pub async fn new(
        services: &Services,
        job: &Job,
        environment: &Environment,
        gaps: Vec<String>,
    ) -> Result<Self> {
        let isolation = job.options.isolation;
        let mut program = Program::locate(&services.settings, environment, &job.workspace.path)?;
        let claimant = job.claimant(&services.store, &program)?;
        let (runtime, user) =
            services.pool.settings_or_stand_in(&job.origin.subject, &program, &job.cwd()).await?;
        let effort = job.options.reasoning_effort.as_deref().map(toml::Value::from);
        let mut options = Options {
            config: Vec::from_iter(effort.map(|effort| format!("model_reasoning_effort={effort}"))),
            ignore_user_config: isolation != Isolation::Inherit,
            ignore_rules: isolation == Isolation::IgnoreRules,
            skip_git_repo_check: true,
            ..Options::default()
        };
        if let Some(more) = &job.options.developer_instructions {
            let is_alone = options.ignore_user_config;
            let all = if is_alone { more.clone() } else { user.instructions_with(more) };
            options.config.push(format!("developer_instructions={}", toml::Value::from(all)));
        }
        let seal = Seal::for_exec(&user, &services.home, &options)?;
        let writable = writable(services, job, &runtime, &user, &program).await;
        let seal = seal.writing(writable.as_ref())?;
        if writable.is_some() && isolation == Isolation::Inherit {
            // `codex exec` can't start in one directory and work in another.
            let project = runtime.user_settings(&job.workspace.path).await?;
            options.config.splice(..0, project.guidance());
        }
        let kind = Kind::ExecJob { round: 0, reported: None };
        let mut turn = Turn::new(kind, ProcessId::random(), claimant, job.workspace.path.clone());
        turn.copy = job.copy();
        turn.model = job.options.model.clone();
        turn.warnings = runtime.seal_exec(seal, &user, &mut program, &mut options).await?;
        turn.warnings
            .push("This job runs through `codex exec`, so it can't be steered.".to_owned());
        turn.warnings.extend(gaps);
        Ok(Self { program, options, turn })
    }

    /// Goes on with the thread and the clock of an earlier turn. `None` if that had no thread.
    pub fn continuing(mut self, earlier: Turn) -> Option<Self> {
        self.turn.began_at = earlier.began_at;
        self.turn.clock = earlier.clock;
        self.turn.warnings = earlier.warnings;
        self.turn.thread = Some(earlier.thread?);
        Some(self)
    }

    pub async fn launch(
        self,
        services: &Services,
        job: &Job,
        round: &Round,
        prompt: &str,
    ) -> Result<watch::Receiver<Turn>> {
        let Self { program, mut options, mut turn } = self;
        turn.kind = Kind::ExecJob { round: round.number(), reported: None };
        if let Some(schema) = round.answer_schema(job.kind).map(|schema| schema.to_string()) {
            let name = format!("answer-{}.json", &ids::digest([&schema])[..8]);
            let file = services.home.state.join(name);
            disk::put(&file, Some(schema.as_bytes())).context(file.display())?;
            options.output_schema = Some(file);
        }
        options.images = round.images(job).to_vec();
        let cwd = job.cwd();
        let thread = turn.thread.as_ref().or(job.thread.as_ref());
        let arguments = options.arguments(&cwd, job.options.model.as_deref(), thread);
        // What starts Codex runs outside its sandbox, and so not in a copy that Codex has written in.
        let launch = program.launch(&arguments, &job.workspace.path, prompt.to_owned());
        services.supervisor.launch_one(&job.id, turn, launch, |_| Ok(())).await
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
