//! Exec sessions: one `codex exec` each, under a keeper of its own.

pub mod session;

use std::path::PathBuf;
use std::sync::Arc;

use codexd_proto::ids::{ProcessId, ThreadId, WorkId};
use codexd_proto::replies::SessionOperation;
use tokio::sync::watch;

use self::session::{SESSIONS, Session};
use crate::access::callers::Origin;
use crate::access::roots;
use crate::codex::exec::{Options, Sandbox};
use crate::codex::{Program, history};
use crate::driver::footprint::Footprint;
use crate::driver::writers::Writer;
use crate::error::Result;
use crate::services::Services;
use crate::settings::MAX_DEADLINE;
use crate::store::Read;
use crate::supervisor::record::Role;
use crate::turns::Turn;
use crate::turns::claims::Claimant;
use crate::{fault, time};

pub struct Start {
    pub id: WorkId,
    pub origin: Origin,
    pub program: Program,
    pub cwd: PathBuf,
    pub resume: Option<ThreadId>,
    /// The file of the thread to resume.
    pub history: Option<PathBuf>,
    /// The real path to write the final message to.
    pub last_message: Option<PathBuf>,
    pub input: String,
    pub model: Option<String>,
    pub options: Options,
}

/// Takes up the sessions that an earlier daemon left running.
pub fn recover(services: &Arc<Services>) -> Result<()> {
    for session in services.store.read()?.all(SESSIONS)? {
        if let Ok(Some(turn)) = services.supervisor.turn(&session.id)
            && turn.borrow().cleanup.is_none()
        {
            let writer =
                turn.borrow().thread.as_ref().and_then(|thread| services.writers.take(thread));
            services.activity.spawn(watch_over(services.clone(), session, turn, writer));
        }
    }
    Ok(())
}

/// The sessions that are running.
pub fn footprints(services: &Services) -> impl Iterator<Item = Footprint> {
    let turns = services.supervisor.turns().into_iter().map(|(_, turn)| turn);
    let footprint = |turn: Turn| Footprint {
        subject: turn.claimant.subject,
        thread: turn.thread,
        cwd: Some(turn.workspace),
        writes: turn.writes,
    };
    turns.filter(|turn| turn.end.is_none() && !turn.lasting).map(footprint)
}

impl Start {
    /// Fails alike for a thread that doesn't exist and for another subject's. Claims nothing.
    pub async fn find_history(&self, services: &Services) -> Result<Option<PathBuf>> {
        let Some(thread) = &self.resume else { return Ok(None) };
        if !self.claimant().may_use(&services.store, thread)? {
            return Err(history::unknown_thread());
        }
        let runtime = services.pool.hold(&self.origin.subject, &self.program).await?;
        runtime.history_file(thread).await.map(Some)
    }

    /// Returns once the session is on disk. `writes` is from before a seal has reworded the options.
    pub async fn launch(self, services: &Arc<Services>, writes: Vec<PathBuf>) -> Result<()> {
        let claimant = self.claimant();
        let Self { id, origin, program, cwd, resume, model, .. } = self;
        services.supervisor.cleanup().admit(&cwd, resume.as_ref())?;
        let writer = match &resume {
            Some(thread) => Some(take_thread(services, &claimant, thread).await?),
            None => None,
        };
        let arguments = self.options.arguments(&cwd, model.as_deref(), resume.as_ref());
        let launch = program.launch(&arguments, &cwd, self.input);
        let operation =
            if resume.is_some() { SessionOperation::Resume } else { SessionOperation::Start };
        let process = ProcessId::random();
        let mut turn = Turn::new(process.clone(), claimant.clone(), cwd);
        (turn.thread, turn.model, turn.last_message_file) = (resume, model, self.last_message);
        turn.writes = writes;
        turn.umask = Some(program.environment.umask());
        let session = Session { id: id.clone(), origin, operation, created_at: time::now() };
        let (record, limit) = (session.clone(), services.settings.max_exec_sessions.get());
        let turns = vec![(id.clone(), turn)];
        services
            .supervisor
            .launch(process, Role::Exec, claimant, launch, turns, move |txn| {
                record.insert(txn, limit)
            })
            .await?;
        if let Some(turn) = services.supervisor.turn(&id)? {
            services.activity.spawn(watch_over(services.clone(), session, turn, writer));
        }
        Ok(())
    }

    pub fn writes(&self) -> Vec<PathBuf> {
        let Options { sandbox, add_dirs, dangerously_bypass_approvals_and_sandbox: bypass, .. } =
            &self.options;
        let added = add_dirs
            .iter()
            .cloned()
            .chain(self.configured_roots())
            .map(|path| roots::resolve_configured(&self.cwd.join(path)));
        let directories = added
            .chain([self.cwd.clone()])
            .filter(|_| *sandbox != Some(Sandbox::ReadOnly) || *bypass);
        directories.chain(self.last_message.clone()).collect()
    }

    /// Read from the file, since a session needs no App Server that could be asked.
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

    fn claimant(&self) -> Claimant {
        Claimant::new(&self.origin.subject, &self.program)
    }
}

/// The claim is committed first, and stands whatever becomes of the session.
async fn take_thread(
    services: &Services,
    claimant: &Claimant,
    thread: &ThreadId,
) -> Result<Writer> {
    let (owner, wanted) = (claimant.clone(), thread.clone());
    if services.store.write(move |txn| owner.claim(txn, &wanted, false)).await? {
        fault::point("claim committed").await;
        let writer = services.writers.acquire_soon(thread).await?;
        // The owner may have transferred it during the wait.
        if claimant.may_use(&services.store, thread)? {
            return Ok(writer);
        }
    }
    Err(history::unknown_thread())
}

/// Holds the session's thread, and stops the session at its limits, until it is cleaned up.
async fn watch_over(
    services: Arc<Services>,
    session: Session,
    mut turn: watch::Receiver<Turn>,
    writer: Option<Writer>,
) {
    let mut named = turn.clone();
    let writing = async {
        let named = named.wait_for(|turn| turn.thread.is_some() || turn.cleanup.is_some()).await;
        writer.or_else(|| services.writers.take(named.ok()?.thread.as_ref()?))
    };
    let (abandoned, deadline) =
        (services.callers.abandoned(&session.origin), session.created_at + MAX_DEADLINE);
    tokio::join!(writing, services.see_out(&session.id, &mut turn, abandoned, deadline));
}
