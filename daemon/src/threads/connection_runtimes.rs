//! A connection's own runtime, for native calls that are about no thread and leave something open:
//! a command, a process, a watch, a login.
//!
//! No other connection can reach a handle there, and the runtime is stopped when its connection
//! goes. So its keeper confirms that all is closed, also where Codex failed to close it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use codexd_proto::ids::{self, ConnectionId, WorkId};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::access::callers::Origin;
use crate::codex::Program;
use crate::error::Result;
use crate::pool::runtime::Hold;
use crate::records::expiry::{Due, Kind};
use crate::services::Services;
use crate::store::{Read, Table};
use crate::supervisor::Handle;
use crate::time;
use crate::turns::claims::Claimant;
use crate::turns::{self, Turn};

pub const CONNECTION_RUNTIMES: Table<Origin> = Table::new("desks");

pub struct ConnectionRuntimes {
    services: Arc<Services>,
    /// Codex takes the workspace of a command from the directory of its runtime.
    open: Mutex<HashMap<(ConnectionId, PathBuf), ConnectionRuntime>>,
    opening: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
pub struct ConnectionRuntime {
    /// Names its events.
    pub work: WorkId,
    pub process: Handle,
}

impl ConnectionRuntimes {
    pub fn recover(services: Arc<Services>) -> Arc<Self> {
        let connection_runtimes =
            Arc::new(Self { services, open: Mutex::default(), opening: Default::default() });
        for (work, turn) in connection_runtimes.services.supervisor.turns() {
            if let Ok(Some(origin)) =
                connection_runtimes.services.store.get(CONNECTION_RUNTIMES, &work)
                && let Some(hold) = connection_runtimes.services.pool.hold_of(&turn.process)
                && let Ok(Some(turn)) = connection_runtimes.services.supervisor.turn(&work)
            {
                connection_runtimes.keep(work, origin, hold, turn);
            }
        }
        connection_runtimes
    }

    pub async fn of(
        self: &Arc<Self>,
        origin: Origin,
        program: &Program,
        workspace: &Path,
    ) -> Result<ConnectionRuntime> {
        let (services, _opening) = (&self.services, self.opening.lock().await);
        let open =
            self.open.lock().get(&(origin.connection.clone(), workspace.to_owned())).cloned();
        if let Some(runtime) = open.filter(|runtime| runtime.process.record.borrow().exit.is_none())
        {
            return Ok(runtime);
        }
        let work = WorkId::derive(&origin.subject, "desk", &ids::random());
        let hold = services
            .pool
            .hold_for(&origin.subject, program, Some((work.as_ref(), workspace)))
            .await?;
        hold.drain();
        let (key, owner, expires_at) =
            (work.clone(), origin.clone(), time::now() + services.settings.keep_unread_jobs);
        let stored = services.store.write(move |txn| {
            Due::new(expires_at, Kind::Thread, &key).schedule(txn)?;
            txn.put(CONNECTION_RUNTIMES, &key, &owner)
        });
        stored.await?;
        let turn = Turn::lasting(
            hold.process.id(),
            Claimant::new(&origin.subject, &program),
            workspace.to_owned(),
        );
        let turn = hold.process.follow(&work, turn).await?;
        Ok(self.keep(work, origin, hold, turn))
    }

    fn keep(
        self: &Arc<Self>,
        work: WorkId,
        origin: Origin,
        hold: Hold,
        mut turn: watch::Receiver<Turn>,
    ) -> ConnectionRuntime {
        let (connection_runtimes, runtime) =
            (self.clone(), ConnectionRuntime { work: work.clone(), process: hold.process.clone() });
        let workspace = turn.borrow().workspace.clone();
        self.open.lock().insert((origin.connection.clone(), workspace), runtime.clone());
        self.services.activity.spawn(async move {
            tokio::select! {
                () = connection_runtimes.services.callers.gone(&origin) => {}
                () = connection_runtimes.services.stopping.cancelled() => {}
                () = hold.process.exited() => {}
            }
            connection_runtimes.open.lock().retain(|_, runtime| runtime.work != work);
            hold.process.stop();
            turns::cleaned(&mut turn).await;
        });
        runtime
    }
}
