use std::path::{Path, PathBuf};

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::{Code, Profile, SessionView, WorkspaceSource};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{halt, load, needs};
use crate::access::{Need, roots, workspace};
use crate::codex::Program;
use crate::codex::exec::{ApprovalPolicy, Options, Sandbox};
use crate::codex::managed::READ_ONLY;
use crate::codex::settings::UserSettings;
use crate::error::{Raise, Result};
use crate::exec::{self, session};
use crate::operations::{Call, Operation, Risk, Set};
use crate::pool::runtime::Hold;
use crate::pool::seal::Seal;

/// Start `codex exec` in the workspace, with the user's Codex settings unless options say otherwise.
/// Returns the session at once; codex_exec_result waits for it.
#[derive(Deserialize, JsonSchema)]
pub struct Start {
    #[schemars(length(min = 1))]
    prompt: String,
    #[serde(flatten)]
    setup: Setup,
}

/// Start a new exec session that continues a Codex thread.
#[derive(Deserialize, JsonSchema)]
pub struct Resume {
    /// The thread's id, a UUID.
    upstream_session_id: ThreadId,
    /// Default: "Continue."
    prompt: Option<String>,
    #[serde(flatten)]
    setup: Setup,
}

#[derive(Deserialize, JsonSchema)]
struct Setup {
    #[schemars(regex(pattern = "^[!-~]{1,200}$"))]
    model: Option<String>,
    #[serde(default)]
    options: Options,
    /// Absolute path. Default: the editor's project.
    workspace_root: Option<PathBuf>,
    /// What was checked is what runs: its paths are resolved once.
    #[serde(skip)]
    planned: Option<exec::Start>,
}

impl Operation for Start {
    const NAME: &str = "codex.exec.start";
    const SET: Set = Set::Exec;
    const RISK: Risk = Risk::FullShell;
    type Output = SessionView;

    async fn needs(&mut self, call: &Call) -> Result<Need> {
        self.setup.plan(call, None, Some(&self.prompt)).await
    }

    async fn run(self, call: &Call) -> Result<SessionView> {
        self.setup.start(call).await
    }
}

impl Operation for Resume {
    const NAME: &str = "codex.exec.resume";
    const SET: Set = Set::Exec;
    const RISK: Risk = Risk::FullShell;
    type Output = SessionView;

    async fn needs(&mut self, call: &Call) -> Result<Need> {
        self.setup.plan(call, Some(&self.upstream_session_id), self.prompt.as_deref()).await
    }

    async fn run(self, call: &Call) -> Result<SessionView> {
        self.setup.start(call).await
    }
}

impl Setup {
    async fn plan(
        &mut self,
        call: &Call,
        resume: Option<&ThreadId>,
        prompt: Option<&str>,
    ) -> Result<Need> {
        let (services, mut options) = (call.services(), std::mem::take(&mut self.options));
        if session::was_started(&services.store, &call.work_id())? {
            return Ok(Need::new(Profile::ReadOnly, "Repeating a call"));
        }
        options.check()?;
        let workspace = call.workspace(self.workspace_root.as_deref())?;
        if workspace.source == WorkspaceSource::None
            && !options.cwd.as_ref().is_some_and(|cwd| cwd.is_absolute())
        {
            return Err(
                Code::InvalidWorkspaceRoot.error("No workspace is known. Pass workspace_root.")
            );
        }
        let cwd = workspace.path.join(options.cwd.clone().unwrap_or_default());
        let cwd = call.granted(workspace::directory(&cwd, "options.cwd")?)?;
        let input = options.input(prompt);
        services.check_prompt(&input)?;
        for directory in &mut options.add_dirs {
            *directory = roots::resolve(&cwd.join(&directory), "options.add_dirs")?;
        }
        let last_message = options.output_last_message.as_ref().map(|path| {
            let real = roots::resolve(&cwd.join(path), "options.output_last_message")?;
            Some(real).filter(|real| !real.is_dir()).ok_or_else(|| {
                Code::InvalidArguments.error("options.output_last_message does not name a file.")
            })
        });
        let program =
            Program::locate(&services.settings, &call.caller.environment, &workspace.path)
                .map_err(|error| {
                    Code::ExecLaunchFailed.error(&error).detail("cause", error.code)
                })?;
        let mut start = exec::Start {
            id: call.work_id(),
            origin: call.caller.origin(&cwd),
            program,
            cwd,
            resume: resume.cloned(),
            history: None,
            last_message: last_message.transpose()?,
            input,
            model: self.model.take(),
            options,
        };
        start.history = start.find_history(services).await?;
        let start = self.planned.insert(start);
        Ok(needs::of(call, start).await?.writing(start.writes()).working_on(resume.cloned()))
    }

    async fn start(self, call: &Call) -> Result<SessionView> {
        let (services, id) = (call.services(), call.work_id());
        if let Some(mut start) = self.planned {
            let writes = start.writes();
            narrow(call, &mut start).await?;
            match start.launch(services, writes).await {
                // A resent call has overtaken this one.
                Err(_) if session::was_started(&services.store, &id)? => {}
                launched => launched?,
            }
        }
        let (session, turn) = load(call, &id)?;
        if call.cancelled.is_cancelled() {
            halt(call, &id, &turn);
        }
        Ok(session.view(&turn))
    }
}

/// Keeps the user's own Codex settings from giving a session more than its profile allows.
async fn narrow(call: &Call, start: &mut exec::Start) -> Result<()> {
    let (services, options) = (call.services(), &mut start.options);
    match call.caller.profile {
        Profile::ReadOnly => {
            let (runtime, user) = settings(call, &start.program, &start.cwd, options).await?;
            let seal = Seal::for_exec(&user, &services.home, options)?;
            seal.apply((&runtime, &user), &mut start.program, options).await?;
        }
        // A caller that turns approvals on must not get them from Codex's automatic reviewer.
        Profile::Standard
            if options.approval_policy.is_some_and(|policy| policy != ApprovalPolicy::Never) =>
        {
            options.config.push("approvals_reviewer=\"user\"".to_owned());
        }
        Profile::Standard | Profile::Full => {}
    }
    // Where a managed policy lists profiles, Codex takes its default in place of a `--sandbox`.
    if options.sandbox == Some(Sandbox::ReadOnly) && call.caller.profile != Profile::ReadOnly {
        let read = services.pool.settings_or_stand_in(call.subject(), &start.program, &start.cwd);
        if let Ok((_, UserSettings { policy, .. })) = read.await
            && policy.lists_profiles()
        {
            policy.require_profile(READ_ONLY)?;
            options.config.push(format!("default_permissions=\"{READ_ONLY}\""));
            options.sandbox = None;
        }
    }
    Ok(())
}

async fn settings(
    call: &Call,
    program: &Program,
    cwd: &Path,
    options: &Options,
) -> Result<(Hold, UserSettings)> {
    let (pool, subject) = (&call.services().pool, call.subject());
    if options.ignore_user_config {
        return pool.settings_or_stand_in(subject, program, cwd).await;
    }
    let runtime = pool.hold(subject, program).await?;
    runtime.user_settings(cwd).await.map(|user| (runtime, user))
}
