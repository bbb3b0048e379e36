//! Starting an exec session.

use std::path::{Path, PathBuf};

use codexd_proto::ids::{ProcessId, ThreadId};
use codexd_proto::replies::{Code, Profile, SessionOperation};
use serde_json::Value;

use super::LiveSession;
use super::session::{self, Session};
use crate::calls::Call;
use crate::codex::Program;
use crate::codex::exec::{Options, Sandbox};
use crate::codex::history::{self, SavedPermissions};
use crate::driver::writers::Writer;
use crate::error::{Raise, Result};
use crate::policy::seal::Seal;
use crate::policy::{self, Need, Permissions};
use crate::real_path::RealPath;
use crate::services::Services;
use crate::store::Txn;
use crate::turns::claims::Claimant;
use crate::turns::{Kind, OutputFile, Turn};
use crate::{blocking, fault, time};

/// What a caller asks for.
pub struct SessionRequest<'a> {
    pub prompt: Option<&'a str>,
    pub resume: Option<ThreadId>,
    pub model: Option<String>,
    pub options: Options,
    pub workspace_root: Option<&'a Path>,
}

/// A request with its paths resolved. What was checked is what runs.
pub struct NewSession {
    program: Program,
    cwd: RealPath,
    resume: Option<ThreadId>,
    /// The file that gets the final message.
    last_message: Option<RealPath>,
    input: String,
    model: Option<String>,
    options: Options,
}

impl NewSession {
    /// Checks the request, and returns the session to start with its need. `None` if the call has
    /// started its session already.
    pub async fn check(call: &Call, request: SessionRequest<'_>) -> Result<Option<(Self, Need)>> {
        if session::was_started(&call.services.store, &call.work_id())? {
            return Ok(None);
        }
        let new = Self::resolve(call, request)?;
        let need = new.permissions(call).await?.need();
        let need = need.writing(new.writes()).working_on(new.resume.clone());
        Ok(Some((new, need)))
    }

    /// Returns once the session is on disk.
    pub async fn start(mut self, call: &Call) -> Result<()> {
        // Read the writes first, because a seal rewrites the options.
        let writes = self.writes();
        self.confine(call).await?;
        match self.launch(call, writes).await {
            // A resent call has overtaken this one.
            Err(_) if session::was_started(&call.services.store, &call.work_id())? => Ok(()),
            launched => launched,
        }
    }

    fn resolve(call: &Call, request: SessionRequest) -> Result<Self> {
        let SessionRequest { prompt, resume, model, mut options, workspace_root } = request;
        options.check()?;
        let workspace = call.workspace(workspace_root)?;
        let asked_cwd = options.cwd.clone().unwrap_or_default();
        if !asked_cwd.is_absolute() {
            workspace.require_known()?;
        }
        let cwd = RealPath::directory(&workspace.path.join(asked_cwd), "options.cwd")?;
        let cwd = call.granted(cwd)?;
        let input = options.input(prompt);
        call.services.check_prompt(&input)?;
        for directory in &mut options.add_dirs {
            *directory =
                RealPath::resolve(&cwd.join(&directory), "options.add_dirs")?.to_path_buf();
        }
        let resolve = |path| RealPath::resolve(&cwd.join(path), "options.output_last_message");
        let last_message = options.output_last_message.as_ref().map(resolve).transpose()?;
        if last_message.as_ref().is_some_and(|path| path.is_dir()) {
            return Err(
                Code::InvalidArguments.error("options.output_last_message does not name a file.")
            );
        }
        let program = call
            .program(&workspace.path)
            .map_err(|error| Code::ExecLaunchFailed.error(&error).detail("cause", error.code))?;
        Ok(Self { program, cwd, resume, last_message, input, model, options })
    }

    /// Fails alike for a thread that doesn't exist and for another subject's. Claims nothing.
    async fn permissions(&self, call: &Call) -> Result<Permissions> {
        let Self { program, cwd, options, .. } = self;
        let codex_profile =
            options.profile.as_ref().and_then(|name| program.profile_settings(name));
        let output_file = self.last_message.clone();
        let permissions =
            Permissions::of_exec(options, cwd.clone(), output_file, codex_profile.as_ref());
        let Some(thread) = &self.resume else { return Ok(permissions) };
        if !Claimant::new(call.subject(), program).may_use(&call.services.store, thread)? {
            return Err(history::unknown_thread());
        }
        let runtime = call.services.pool.hold(call.subject(), program).await?;
        let file = runtime.history_file(thread).await?;
        if !permissions.can_write() || call.caller.profile == Profile::Full {
            return Ok(permissions);
        }
        let saved = blocking::run(|| SavedPermissions::read(&file)).ok();
        let config = if options.ignore_user_config {
            Value::Null
        } else {
            runtime.user_settings(cwd).await?.config
        };
        Ok(permissions.resuming(saved.as_ref(), &config))
    }

    /// Keeps the user's own Codex settings from giving the session more than its caller may have.
    async fn confine(&mut self, call: &Call) -> Result<()> {
        let Self { program, cwd, options, .. } = self;
        let pool = &call.services.pool;
        if policy::exec::must_be_sealed(call.caller.profile) {
            let (runtime, user) = if options.ignore_user_config {
                pool.settings_or_stand_in(call.subject(), program, cwd).await?
            } else {
                let runtime = pool.hold(call.subject(), program).await?;
                let user = runtime.user_settings(cwd).await?;
                (runtime, user)
            };
            let seal = Seal::for_exec(&user, &call.services.home, options)?;
            return runtime.seal_exec(seal, &user, program, options).await.map(drop);
        }
        policy::exec::keep_approvals_with_the_user(options, call.caller.profile);
        if options.sandbox == Some(Sandbox::ReadOnly)
            && let Ok((_, user)) = pool.settings_or_stand_in(call.subject(), program, cwd).await
        {
            policy::exec::keep_read_only(options, &user.policy)?;
        }
        Ok(())
    }

    async fn launch(self, call: &Call, writes: Vec<RealPath>) -> Result<()> {
        let services = &call.services;
        let Self { program, cwd, resume, last_message, input, model, options } = self;
        let claimant = Claimant::new(call.subject(), &program);
        services.supervisor.cleanup().admit(&cwd, resume.as_ref())?;
        let writer = match &resume {
            Some(thread) => Some(take_thread(services, &claimant, thread).await?),
            None => None,
        };
        let session = Session {
            id: call.work_id(),
            origin: call.caller.origin(&cwd),
            operation: match resume {
                Some(_) => SessionOperation::Resume,
                None => SessionOperation::Start,
            },
            created_at: time::now(),
        };
        let arguments = options.arguments(&cwd, model.as_deref(), resume.as_ref());
        let launch = program.launch(&arguments, &cwd, input);
        let umask = program.environment.umask();
        let last_message = last_message.map(|path| OutputFile { path, umask });
        let kind = Kind::Session { reported: None, writes, last_message };
        let mut turn = Turn::new(kind, ProcessId::random(), claimant, cwd);
        turn.thread = resume;
        turn.model = model;
        let record = session.clone();
        let limit = services.settings.max_exec_sessions.get();
        let insert = move |txn: &Txn| record.insert(txn, limit);
        let turn = services.supervisor.launch_one(&session.id, turn, launch, insert).await?;
        services.driver.start(LiveSession { session, turn }.task(services.clone(), writer));
        Ok(())
    }

    fn writes(&self) -> Vec<RealPath> {
        let Self { cwd, options, .. } = self;
        let mut writes = Vec::from_iter(self.last_message.clone());
        if options.sandbox != Some(Sandbox::ReadOnly)
            || options.dangerously_bypass_approvals_and_sandbox
        {
            let added = options.add_dirs.iter().cloned().chain(self.configured_roots());
            writes.extend(added.map(|path| RealPath::resolve_or_root(&cwd.join(path))));
            writes.push(cwd.clone());
        }
        writes
    }

    /// The writable roots of the user's settings. They are read from the file, since a session
    /// needs no App Server that could be asked.
    fn configured_roots(&self) -> Vec<PathBuf> {
        let file = std::fs::read_to_string(self.program.codex_home.join("config.toml"))
            .ok()
            .filter(|_| !self.options.ignore_user_config);
        let roots = |text: &String| {
            text.parse::<toml::Table>()
                .ok()?
                .remove("sandbox_workspace_write")?
                .get("writable_roots")?
                .clone()
                .try_into::<Vec<PathBuf>>()
                .ok()
        };
        file.iter().chain(&self.options.config).filter_map(roots).flatten().collect()
    }
}

/// Claims the thread and takes its writer lock. The claim is committed first, and stands whatever
/// becomes of the session.
async fn take_thread(
    services: &Services,
    claimant: &Claimant,
    thread: &ThreadId,
) -> Result<Writer> {
    let owner = claimant.clone();
    let wanted = thread.clone();
    if services.store.write(move |txn| owner.claim(txn, &wanted, false)).await? {
        fault::point("claim committed").await;
        let writer = services.writers.acquire_soon(thread).await?;
        // The owner may have transferred the thread during the wait.
        if claimant.may_use(&services.store, thread)? {
            return Ok(writer);
        }
    }
    Err(history::unknown_thread())
}
