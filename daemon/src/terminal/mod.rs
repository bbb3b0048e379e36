//! Codex's own terminal, attached to a thread that codexd keeps.
//!
//! The terminal takes codexd for an App Server. It never loads the thread itself: it reads the
//! history from the runtime that has it, and gets copies of the notifications. What it says becomes
//! a steer, a follow-up job or a turn, as if the person had used `codexctl`.

mod messages;
pub mod relay;
mod requests;
mod turns;

use std::path::PathBuf;

use codexd_proto::ids::{ThreadId, WorkId};
use codexd_proto::replies::{Code, Isolation};

pub use self::requests::Prepared;
use crate::app::client::Client;
use crate::blocking;
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::{Raise, Result};
use crate::jobs::record::{JOBS, Job};
use crate::policy::setup::Setup;
use crate::pool::readiness;
use crate::store::Read;
use crate::threads::record::{THREADS, Thread};
use crate::turns::{Kind, Turn};

/// The thread that a terminal is attached to.
pub struct Attached {
    pub thread: ThreadId,
    pub client: Client,
}

impl Attached {
    /// Fails for a thread that no terminal can join.
    pub async fn find(call: &Call, daemon: &Daemon, thread: ThreadId) -> Result<Self> {
        let job = latest_job(call, &thread)?;
        let is_exec = |(_, turn): (_, Turn)| {
            turn.end.is_none() && matches!(turn.kind, Kind::Session { .. } | Kind::ExecJob { .. })
        };
        if turns_on(call, &thread).any(is_exec)
            || job.as_ref().is_some_and(|job| job.options.isolation != Isolation::Inherit)
        {
            return Err(Code::JobNotSteerable.error(
                "That work runs in `codex exec`, which no terminal can join. `codexctl logs --follow` shows it.",
            ));
        }
        let workspace = match job {
            Some(job) => Some(job.workspace.path.to_path_buf()),
            None => cwd_of_live_thread(call, &thread)?,
        };
        let client = daemon.app.client(call, workspace.as_deref(), Some(&thread))?;
        let runtime = call.services.pool.hold(&client.subject, &client.program).await?;
        let version = runtime.process.record.borrow().version.clone();
        version.as_deref().map_or(Ok(()), readiness::require_version)?;
        if turns_on(call, &thread).next().is_none() {
            client.thread(call, &thread).await?;
        }
        Ok(Self { thread, client })
    }

    /// How the thread is set up as a live thread, if it has ever been one.
    fn setup(&self, call: &Call) -> Result<Option<Setup>> {
        Ok(Thread::find(&call.services.store, &self.client.subject, &self.thread)?
            .map(|it| it.setup))
    }

    fn is_sealed(&self, call: &Call) -> Result<bool> {
        if latest_job(call, &self.thread)?.is_some_and(|job| job.setup.is_none()) {
            return Ok(true);
        }
        match self.setup(call)? {
            Some(setup) => Ok(setup.is_sealed()),
            None => self.client.claimant().began_sealed(&call.services.store, &self.thread),
        }
    }

    /// Codex's id of the turn that runs on the thread.
    fn running_turn(&self, call: &Call) -> Option<String> {
        let mut running = turns_on(call, &self.thread).filter(|(_, turn)| turn.end.is_none());
        running.find_map(|(_, turn)| turn.running_id().map(str::to_owned))
    }
}

/// The work that is being followed on a thread.
fn turns_on(call: &Call, thread: &ThreadId) -> impl Iterator<Item = (WorkId, Turn)> {
    let turns = call.services.supervisor.turns().into_iter();
    turns
        .filter(move |(_, turn)| turn.thread.as_ref() == Some(thread) && turn.termination.is_none())
}

/// The job whose turn is on the thread, and that has not ended. It may be a part, which no list has.
fn working_job(call: &Call, thread: &ThreadId) -> Option<Job> {
    let mut jobs =
        turns_on(call, thread).filter_map(|(work, _)| call.services.store.get(JOBS, &work).ok()?);
    jobs.find(|job| job.state.ended().is_none())
}

fn latest_job(call: &Call, thread: &ThreadId) -> Result<Option<Job>> {
    match working_job(call, thread) {
        Some(job) => Ok(Some(job)),
        None => blocking::run(|| Job::latest_on(&call.services.store, call.viewer(), thread)),
    }
}

fn cwd_of_live_thread(call: &Call, thread: &ThreadId) -> Result<Option<PathBuf>> {
    let all = blocking::run(|| call.services.store.all(THREADS))?;
    Ok(all.into_iter().find(|it| it.id == *thread).map(|it| it.setup.cwd.to_path_buf()))
}
