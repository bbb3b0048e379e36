//! Codex's own terminal, attached to a thread that codexd keeps.
//!
//! The terminal takes codexd for an App Server. It never loads the thread itself: it reads the
//! history from the runtime that has it, and gets copies of the notifications. What it says becomes
//! a steer, a follow-up job or a turn, as if the person had used `codexctl`.

mod interludes;
mod messages;
pub mod relay;
mod requests;
mod turns;

use std::path::PathBuf;

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::{Code, Isolation};

pub use self::requests::Prepared;
use crate::app::client::Client;
use crate::blocking;
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::{Raise, Result};
use crate::jobs::live;
use crate::policy::setup::Setup;
use crate::pool::readiness;
use crate::store::Read;
use crate::threads::record::{THREADS, Thread};

use crate::turns::{Kind, Turn};
use serde_json::json;

/// The thread that a terminal is attached to.
pub struct Attached {
    pub thread: ThreadId,
    pub client: Client,
}

impl Attached {
    /// Fails for a thread that no terminal can join.
    pub async fn find(call: &Call, daemon: &Daemon, thread: ThreadId) -> Result<Self> {
        let job = live::current_on(&call.services, call.viewer(), &thread)?;
        let is_exec = |(_, turn): (_, Turn)| {
            turn.end.is_none() && matches!(turn.kind, Kind::Session { .. } | Kind::ExecJob { .. })
        };
        if call.services.supervisor.turns_on(&thread).any(is_exec)
            || job.as_ref().is_some_and(|job| job.options.isolation != Isolation::Inherit)
        {
            return Err(Code::JobNotSteerable.error(
                "That work runs in `codex exec`, which no terminal can join. \
                 `codexctl logs --follow ID` shows it.",
            ));
        }
        let workspace = match job {
            Some(job) => Some(job.workspace.path.to_path_buf()),
            None => cwd_of_live_thread(call, &thread)?,
        };
        let client = daemon.app.client(call, workspace.as_deref(), Some(&thread))?;
        let runtime = call.services.pool.hold(&client.subject, &client.program).await?;
        let found = match call.services.supervisor.turns_on(&thread).next() {
            Some(_) => Ok(()),
            None => client.thread(call, &thread).await.map(drop),
        };
        // A Codex that is slow to start has named its version only by its first reply.
        let version = runtime.process.record.borrow().version.clone();
        version.as_deref().map_or(Ok(()), readiness::require_version).and(found)?;
        let attached = Self { thread, client };
        attached.require_history(call).await.map(|()| attached)
    }

    /// Codex's terminal can't show a thread that has had no turn.
    async fn require_history(&self, call: &Call) -> Result<()> {
        if self.client.loaded(&self.thread).is_none_or(|it| it.turn.borrow().id().is_some()) {
            return Ok(());
        }
        let turns =
            self.ask(call, "thread/turns/list", json!({"threadId": self.thread, "limit": 1}));
        match turns.await {
            Ok(turns) if !turns["data"][0].is_null() => Ok(()),
            _ => Err(Code::InvalidArguments
                .error("That thread has had no turn yet. Attach when its first has begun.")),
        }
    }

    /// How the thread is set up as a live thread, if it has ever been one.
    fn setup(&self, call: &Call) -> Result<Option<Setup>> {
        Ok(Thread::find(&call.services.store, &self.client.subject, &self.thread)?
            .map(|it| it.setup))
    }

    fn is_sealed(&self, call: &Call) -> Result<bool> {
        if live::current_on(&call.services, call.viewer(), &self.thread)?
            .is_some_and(|job| job.setup.is_none())
        {
            return Ok(true);
        }
        match self.setup(call)? {
            Some(setup) => Ok(setup.is_sealed()),
            None => self.client.claimant().began_sealed(&call.services.store, &self.thread),
        }
    }

    /// Codex's id of the turn that runs on the thread.
    fn running_turn(&self, call: &Call) -> Option<String> {
        let mut running =
            call.services.supervisor.turns_on(&self.thread).filter(|(_, turn)| turn.end.is_none());
        running.find_map(|(_, turn)| turn.running_id().map(str::to_owned))
    }
}

fn cwd_of_live_thread(call: &Call, thread: &ThreadId) -> Result<Option<PathBuf>> {
    let all = blocking::run(|| call.services.store.all(THREADS))?;
    Ok(all.into_iter().find(|it| it.id == *thread).map(|it| it.setup.cwd.to_path_buf()))
}
