//! Warm runtimes: one `codex app-server` for all callers that would start the same one.

mod ahead;
pub mod readiness;
pub mod runtime;
mod sealing;

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use codexd_proto::Home;
use codexd_proto::ids::{self, ProcessId, Subject, ThreadId};
use codexd_proto::replies::{CleanupMethod, RuntimeState};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::timeout;

use self::ahead::Ahead;
use self::runtime::{Hold, Runtime, State};
pub use self::sealing::Opening;
use self::sealing::SealedThread;
use crate::codex::settings::UserSettings;
use crate::codex::{Program, rpc};
use crate::error::{Context, Result};
use crate::process::Process;
use crate::settings::Settings;
use crate::supervisor::cleanup::Case;
use crate::supervisor::record::Role;
use crate::supervisor::{Handle, Supervisor, strays};
use crate::turns::claims::Claimant;
use crate::turns::{self, INTERRUPT_GRACE, Turn};

/// Without the delay an unsubscribed thread is unloaded at once, which frees it for other writers.
pub const ARGUMENTS: [&str; 3] = ["app-server", "-c", "thread_unload_delay_secs=0"];
const SHORT_WAIT: Duration = Duration::from_secs(2);

pub struct Pool {
    home: Home,
    settings: Arc<Settings>,
    supervisor: Arc<Supervisor>,
    runtimes: Mutex<Vec<Arc<Runtime>>>,
    /// The threads that each runtime has started ahead.
    ahead: Mutex<HashMap<ProcessId, Arc<Ahead>>>,
    /// App Servers that start together on a new Codex home can fail on its database.
    starting: Arc<tokio::sync::Mutex<()>>,
}

impl Pool {
    /// Takes over the runtimes of an earlier daemon.
    pub fn recover(
        home: Home,
        settings: Arc<Settings>,
        supervisor: Arc<Supervisor>,
    ) -> (Arc<Self>, Vec<Hold>) {
        let processes = supervisor.processes();
        let pool = Arc::new(Self {
            home,
            settings,
            supervisor,
            runtimes: Mutex::default(),
            ahead: Mutex::default(),
            starting: Arc::default(),
        });
        let runtimes =
            processes.into_iter().filter(|process| process.record.borrow().role != Role::Exec);
        let holds = runtimes.map(|process| pool.add(process, false)).collect();
        (pool, holds)
    }

    /// Holds the runtime that the subject shares for this program, and starts it if need be.
    pub async fn hold(self: &Arc<Self>, subject: &Subject, program: &Program) -> Result<Hold> {
        self.hold_for(subject, program, None).await
    }

    /// Like `hold`. With `private`, the runtime starts in the given directory, and only callers
    /// that give the same name share it.
    pub async fn hold_for(
        self: &Arc<Self>,
        subject: &Subject,
        program: &Program,
        private: Option<(&str, &Path)>,
    ) -> Result<Hold> {
        let (name, directory) =
            private.map_or(("", self.home.empty()), |(name, path)| (name, path.to_owned()));
        let quiet = Program { environment: program.environment.without_noise(), ..program.clone() };
        let role = role(subject, &quiet, name);
        let hold = match self.find(&role) {
            Some(hold) => hold,
            None => {
                let claimant = Claimant::new(subject, program);
                // In a task, so that a runtime joins the pool even if its first caller gives up.
                tokio::spawn(self.clone().start(role, claimant, quiet, directory))
                    .await
                    .context("starting Codex")??
            }
        };
        hold.secret_variables.get_or_init(|| program.environment.without_noise().secret_names());
        let _ = hold.state.subscribe().wait_for(|state| state.tidy).await;
        Ok(hold)
    }

    /// Reads the settings for work that skips the user's own, and so must not fail if those are
    /// broken. Codex reports its managed policy only if it can read the user's settings, so after a
    /// failure this asks a Codex with an empty home.
    pub async fn settings_or_stand_in(
        self: &Arc<Self>,
        subject: &Subject,
        program: &Program,
        cwd: &Path,
    ) -> Result<(Hold, UserSettings)> {
        let read = async |program| {
            let runtime = self.hold(subject, program).await?;
            runtime.user_settings(cwd).await.map(|user| (runtime, user))
        };
        if let Ok(found) = read(program).await {
            return Ok(found);
        }
        let stand_in = program.with_home(self.spare_codex_home()?);
        let (runtime, mut user) = read(&stand_in).await?;
        user.is_stand_in = true;
        Ok((runtime, user))
    }

    /// A Codex home with no settings and no login.
    pub fn spare_codex_home(&self) -> Result<PathBuf> {
        let home = self.home.state.join("spare-codex-home");
        std::fs::create_dir_all(&home).context(home.display()).map(|()| home)
    }

    /// Retires the shared runtime if it leaves a small request unanswered.
    pub async fn drain_if_silent(&self, subject: &Subject, program: &Program) {
        let Some(runtime) = self.find(&role(subject, program, "")) else { return };
        let probe = runtime.request("thread/loaded/list", json!({"limit": 1}));
        if timeout(SHORT_WAIT, probe).await.is_err() {
            runtime.drain();
            // A frozen Codex may hold a lock on its database, which would block the next one.
            if runtime.process.record.borrow().works.is_empty() {
                runtime.process.stop();
            }
        }
    }

    /// The runtime that the subject shares for this program, if one runs.
    pub fn shared(&self, subject: &Subject, program: &Program) -> Option<ProcessId> {
        self.find(&role(subject, program, "")).map(|hold| hold.process.id())
    }

    /// The runtime that some work is already on.
    pub fn hold_of(&self, process: &ProcessId) -> Option<Hold> {
        self.runtimes.lock().iter().find(|runtime| runtime.process.id() == *process).map(Hold::new)
    }

    pub fn state(&self, process: &ProcessId) -> RuntimeState {
        let runtimes = self.runtimes.lock();
        let runtime = runtimes.iter().find(|runtime| runtime.process.id() == *process);
        match runtime.map(|runtime| *runtime.state.borrow()) {
            None => RuntimeState::Stopping,
            Some(State { draining: true, .. }) => RuntimeState::Draining,
            Some(State { users: 0, .. }) => RuntimeState::Idle,
            Some(State { .. }) => RuntimeState::Running,
        }
    }

    /// Unloads a finished turn's thread, and returns when none of its commands is left.
    pub async fn clean_up(&self, hold: Hold, mut turn: watch::Receiver<Turn>) -> CleanupMethod {
        let _ = timeout(INTERRUPT_GRACE, turn.wait_for(|turn| turn.sub_agents.running.is_empty()))
            .await;
        let ended = turn.borrow().clone();
        let mut goes_on = false;
        if let Some(thread) = &ended.thread {
            goes_on |= !hold.unload(thread).await && ended.end.is_none();
        }
        for thread in &ended.sub_agents.threads {
            goes_on |= !hold.unload(thread).await && hold.is_active(thread).await;
        }
        let record = hold.process.record.borrow().clone();
        let runtime = hold.0.clone();
        let by_attribution = async {
            if goes_on {
                // Codex ignored the interrupt, so the turn may go on for as long as Codex does.
                runtime.drain();
                return std::future::pending().await;
            }
            if !ended.may_have_left_processes() && record.exit.is_none() {
                return CleanupMethod::Attribution;
            }
            let case = Case::new(
                &record.id,
                &record.claimant.subject,
                CleanupMethod::Attribution,
                [&ended],
            );
            let began = tokio::time::Instant::now();
            let look = || {
                let found = strays::find(&record.keeper, &ended)?;
                found.commands.iter().for_each(Process::kill);
                if !found.strays.is_empty() && began.elapsed() > SHORT_WAIT / 2 {
                    runtime.drain();
                }
                Ok([found.commands, found.strays].concat())
            };
            self.supervisor.cleanup().confirm(case, SHORT_WAIT, look).await
        };
        drop(hold);
        tokio::select! {
            biased;
            () = runtime.process.exited() => {}
            method = by_attribution => return method,
        }
        turns::cleaned(&mut turn).await
    }

    /// Readies a thread for the next question, unless the runtime is busy with several jobs.
    pub fn start_ahead(&self, process: &ProcessId, cwd: &Path, model: Option<&str>) {
        let is_free = |runtime: &&Arc<Runtime>| {
            runtime.process.id() == *process
                && matches!(*runtime.state.borrow(), State { users: 0 | 1, draining: false, .. })
        };
        if self.settings.start_threads_ahead
            && let Some(runtime) = self.runtimes.lock().iter().find(is_free)
            && let Some(ahead) = self.ahead.lock().get(process)
        {
            ahead.prepare(runtime, &self.home, cwd, model, self.settings.idle_thread);
        }
    }

    /// A thread that was started ahead, if it is just what a start at this moment would give.
    pub async fn take_ahead(
        &self,
        runtime: &Runtime,
        user: &UserSettings,
        model: Option<&str>,
    ) -> Option<SealedThread> {
        let ahead = self.ahead.lock().get(&runtime.process.id())?.clone();
        ahead.take(user, model).await
    }

    /// Finds a runtime for the role. Also drains those that a new binary or login has outdated.
    fn find(&self, role: &Role) -> Option<Hold> {
        let mut found = None;
        for runtime in &*self.runtimes.lock() {
            let record = runtime.process.record.borrow();
            match (&record.role, role) {
                _ if record.exit.is_some() || runtime.state.borrow().draining => {}
                (theirs, ours) if theirs == ours => found = Some(Hold::new(runtime)),
                (Role::Runtime { sharing: a, .. }, Role::Runtime { sharing: b, .. }) if a == b => {
                    runtime.drain()
                }
                _ => {}
            }
        }
        found
    }

    async fn start(
        self: Arc<Self>,
        role: Role,
        claimant: Claimant,
        program: Program,
        directory: PathBuf,
    ) -> Result<Hold> {
        let turn = self.starting.clone().lock_owned().await;
        if let Some(hold) = self.find(&role) {
            return Ok(hold);
        }
        let launch = program.launch(&ARGUMENTS, &directory, rpc::handshake());
        let id = ProcessId::random();
        let process =
            self.supervisor.launch(id, role, claimant, launch, Vec::new(), |_| Ok(())).await?;
        let mut record = process.record.clone();
        let hold = self.add(process, true);
        let greeted = record.wait_for(|record| record.version.is_some() || record.exit.is_some());
        let _ = timeout(SHORT_WAIT, greeted).await;
        drop(turn);
        Ok(hold)
    }

    fn add(self: &Arc<Self>, process: Handle, new: bool) -> Hold {
        let runtime = Arc::new(Runtime::new(process, new));
        let hold = Hold::new(&runtime);
        self.runtimes.lock().push(runtime.clone());
        self.ahead.lock().insert(runtime.process.id(), Arc::default());
        let pool = self.clone();
        tokio::spawn(async move {
            if !new {
                let _ = timeout(SHORT_WAIT, pool.unload_leftovers(&runtime)).await;
                runtime.state.send_modify(|state| state.tidy = true);
            }
            tokio::select! {
                () = pool.retire_when_idle(&runtime) => runtime.process.stop(),
                () = runtime.process.exited() => {}
            }
            pool.runtimes.lock().retain(|other| !Arc::ptr_eq(other, &runtime));
            pool.ahead.lock().remove(&runtime.process.id());
        });
        hold
    }

    /// Unloads the threads that an earlier daemon opened for work that its crash kept from
    /// starting.
    async fn unload_leftovers(&self, runtime: &Runtime) {
        let works = runtime.process.record.borrow().works.clone();
        let followed: Vec<_> =
            works.iter().filter_map(|work| self.supervisor.turn(work).ok()?).collect();
        let loaded = runtime.process.request("thread/loaded/list", json!({})).await;
        let loaded =
            loaded.ok().and_then(|mut list| serde_json::from_value(list["data"].take()).ok());
        let loaded: Vec<ThreadId> = loaded.unwrap_or_default();
        for thread in loaded
            .iter()
            .filter(|thread| !followed.iter().any(|turn| turn.borrow().concerns(&thread.0)))
        {
            let _ =
                runtime.process.request("thread/unsubscribe", json!({"threadId": thread})).await;
        }
    }

    async fn retire_when_idle(&self, runtime: &Runtime) {
        let mut state = runtime.state.subscribe();
        loop {
            let draining = state.wait_for(|state| state.users == 0).await.is_ok_and(|s| s.draining);
            self.drain_surplus();
            if draining || timeout(self.settings.idle_runtime, state.changed()).await.is_err() {
                // Holds are given out under this lock.
                let _runtimes = self.runtimes.lock();
                if runtime.state.borrow().users == 0 {
                    return runtime.drain();
                }
            }
        }
    }

    /// Retires the runtimes that have been idle longest, until few enough are left.
    fn drain_surplus(&self) {
        let runtimes = self.runtimes.lock();
        let mut idle: Vec<_> =
            runtimes.iter().filter_map(|it| Some((it.state.borrow().idle_since()?, it))).collect();
        idle.sort_by_key(|(since, _)| std::cmp::Reverse(*since));
        for (_, runtime) in idle.into_iter().skip(self.settings.max_idle_runtimes.get()) {
            runtime.drain();
        }
    }
}

fn role(subject: &Subject, program: &Program, private_name: &str) -> Role {
    Role::Runtime {
        sharing: sharing(subject, program) + private_name,
        generation: program.generation(),
    }
}

fn sharing(subject: &Subject, program: &Program) -> String {
    let identity = [subject.as_ref().as_bytes(), program.path.as_os_str().as_bytes()];
    ids::digest(
        identity
            .into_iter()
            .map(Bytes::copy_from_slice)
            .chain(program.environment.without_noise().entries()),
    )
}

/// Whether a process has the binary, the login and the environment that the caller would get now.
pub fn suits(process: &Handle, program: &Program) -> bool {
    let record = process.record.borrow();
    let Role::Runtime { sharing: theirs, generation } = &record.role else { return false };
    theirs.starts_with(&sharing(&record.claimant.subject, program))
        && *generation == program.generation()
}
