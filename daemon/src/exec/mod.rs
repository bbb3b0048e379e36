//! Exec sessions: one `codex exec` each, under a keeper of its own.

pub mod follow;
pub mod session;
pub mod start;

use std::sync::Arc;

use codexd_proto::replies::RunningSession;
use futures_util::FutureExt;
use tokio::sync::watch;

use self::session::{SESSIONS, Session};
use crate::driver::writers::Writer;
use crate::driver::{ActiveWork, Footprint, Recover, Task};
use crate::error::Result;
use crate::services::Services;
use crate::settings::MAX_DEADLINE;
use crate::store::Read;
use crate::turns::{Halt, Kind, Turn};

pub struct Sessions(pub Arc<Services>);

/// A session whose cleanup is not over.
pub struct LiveSession {
    session: Session,
    turn: watch::Receiver<Turn>,
}

impl Recover for Sessions {
    fn unfinished(self: Arc<Self>) -> Result<Vec<Task>> {
        let services = &self.0;
        let mut tasks = Vec::new();
        for session in services.store.all(SESSIONS)? {
            if let Ok(Some(turn)) = services.supervisor.turn(&session.id)
                && turn.borrow().cleanup.is_none()
            {
                let writer = turn.borrow().thread.as_ref().and_then(|id| services.writers.take(id));
                tasks.push(LiveSession { session, turn }.task(services.clone(), writer));
            }
        }
        Ok(tasks)
    }
}

impl ActiveWork for LiveSession {
    fn footprint(&self) -> Option<Footprint> {
        let turn = self.turn.borrow();
        let Kind::Session { writes, .. } = &turn.kind else { return None };
        turn.end.is_none().then(|| Footprint {
            subject: self.session.origin.subject.clone(),
            thread: turn.thread.clone(),
            cwd: Some(turn.workspace.clone()),
            writes: writes.clone(),
        })
    }
}

impl LiveSession {
    pub fn view(&self) -> RunningSession {
        let turn = self.turn.borrow();
        RunningSession {
            session: self.session.view(&turn),
            cwd: turn.workspace.to_path_buf(),
            activity: turn.activity.text.clone(),
        }
    }

    /// Enters the session in the registry. The task holds its thread, and stops it at its limits.
    fn task(self, services: Arc<Services>, writer: Option<Writer>) -> Task {
        let live = Arc::new(self);
        let registration = services.driver.registry.enter(live.session.id.clone(), live.clone());
        Box::pin(async move {
            let Self { session, turn } = &*live;
            let writing = async {
                let mut turn = turn.clone();
                let named = turn.wait_for(|it| it.thread.is_some() || it.cleanup.is_some()).await;
                writer.or_else(|| services.writers.take(named.ok()?.thread.as_ref()?))
            };
            let abandoned = services.callers.abandoned(&session.origin).map(|()| Halt::Disconnect);
            let seeing_out =
                services.driver.see_out(&session.id, turn.clone(), MAX_DEADLINE, abandoned);
            tokio::join!(writing, seeing_out);
            drop(registration);
        })
    }
}
