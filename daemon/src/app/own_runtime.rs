//! A connection's own runtime, for native calls that are about no thread and leave something open:
//! a command, a process, a watch, a login.
//!
//! No other connection can reach a handle there, and the runtime is stopped when its connection
//! goes. So its keeper confirms that all is closed, also where Codex failed to close it.

use std::sync::Arc;

use codexd_proto::ids::{self, ConnectionId, WorkId};
use futures_util::FutureExt;
use tokio::sync::watch;

use crate::access::callers::Origin;
use crate::codex::Program;
use crate::driver::{ActiveWork, Footprint, Recover, Task};
use crate::error::Result;
use crate::pool::runtime::Hold;
use crate::real_path::RealPath;
use crate::records::expiry::{self, Due};
use crate::services::Services;
use crate::store::{Read, Table};
use crate::supervisor::Handle;
use crate::time;
use crate::turns::claims::Claimant;
use crate::turns::{self, Halt, Kind, Turn};

pub const OWN_RUNTIMES: Table<Origin> = Table::new("desks");

pub struct OwnRuntimes {
    services: Arc<Services>,
    opening: tokio::sync::Mutex<()>,
}

pub struct OwnRuntime {
    /// The id under which the runtime's events are stored.
    pub work: WorkId,
    pub process: Handle,
    connection: ConnectionId,
    /// Codex takes the workspace of a command from the directory of its runtime.
    workspace: RealPath,
}

impl ActiveWork for OwnRuntime {
    /// Always `None`: each call that writes through the runtime has a footprint of its own.
    fn footprint(&self) -> Option<Footprint> {
        None
    }

    fn connection(&self) -> Option<ConnectionId> {
        Some(self.connection.clone())
    }
}

impl Recover for OwnRuntimes {
    fn unfinished(self: Arc<Self>) -> Result<Vec<Task>> {
        let services = &self.services;
        let mut tasks = Vec::new();
        for (work, turn) in services.supervisor.turns() {
            if let Ok(Some(origin)) = services.store.get(OWN_RUNTIMES, &work)
                && let Some(hold) = services.pool.hold_of(&turn.process)
                && let Ok(Some(turn)) = services.supervisor.turn(&work)
            {
                tasks.push(self.enter(work, origin, hold, turn).1);
            }
        }
        Ok(tasks)
    }
}

impl OwnRuntimes {
    pub fn new(services: Arc<Services>) -> Arc<Self> {
        Arc::new(Self { services, opening: Default::default() })
    }

    /// The connection's runtime for that workspace, which is started if there is none.
    pub async fn of(
        &self,
        origin: Origin,
        program: &Program,
        workspace: &RealPath,
    ) -> Result<Arc<OwnRuntime>> {
        let services = &self.services;
        let _opening = self.opening.lock().await;
        let fits = |runtime: &Arc<OwnRuntime>| {
            runtime.connection == origin.connection
                && runtime.workspace == *workspace
                && runtime.process.record.borrow().exit.is_none()
        };
        if let Some(runtime) = services.driver.registry.all().into_iter().find(fits) {
            return Ok(runtime);
        }
        let work = WorkId::derive(&origin.subject, "own runtime", &ids::random());
        let private = Some((work.as_ref(), &**workspace));
        let hold = services.pool.hold_for(&origin.subject, program, private).await?;
        hold.drain();
        let expires_at = time::now() + services.settings.keep_unread_jobs;
        let due = Due::new(expires_at, expiry::Kind::Thread, &work);
        let stored = origin.clone();
        let stored = services.store.write(move |txn| {
            due.schedule(txn)?;
            txn.put(OWN_RUNTIMES, &due.key, &stored)
        });
        stored.await?;
        let claimant = Claimant::new(&origin.subject, program);
        let turn = Turn::new(Kind::Connection, hold.process.id(), claimant, workspace.clone());
        let turn = hold.process.follow(&work, turn).await?;
        let (runtime, task) = self.enter(work, origin, hold, turn);
        services.driver.start(task);
        Ok(runtime)
    }

    fn enter(
        &self,
        work: WorkId,
        origin: Origin,
        hold: Hold,
        mut turn: watch::Receiver<Turn>,
    ) -> (Arc<OwnRuntime>, Task) {
        let runtime = Arc::new(OwnRuntime {
            work: work.clone(),
            process: hold.process.clone(),
            connection: origin.connection.clone(),
            workspace: turn.borrow().workspace.clone(),
        });
        let services = self.services.clone();
        let registration = services.driver.registry.enter(work, runtime.clone());
        let task = async move {
            let gone = services.callers.gone(&origin).map(|()| Halt::Disconnect);
            tokio::select! {
                _ = services.driver.interruption(gone) => {}
                () = hold.process.exited() => {}
            }
            drop(registration);
            hold.process.stop();
            turns::cleaned(&mut turn).await;
        };
        (runtime, Box::pin(task))
    }
}
