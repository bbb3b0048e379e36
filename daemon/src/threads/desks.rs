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

use crate::codex::Program;
use crate::error::Result;
use crate::pool::runtime::Hold;
use crate::records::expiry::{Due, Kind};
use crate::store::{Read, Table};
use crate::supervisor::Handle;
use crate::time;
use crate::turns::claims::Claimant;
use crate::turns::{self, Turn};
use crate::work::Core;
use crate::work::callers::Tether;

pub const DESKS: Table<Tether> = Table::new("desks");

pub struct Desks {
    core: Arc<Core>,
    /// Codex takes the workspace of a command from the directory of its runtime.
    open: Mutex<HashMap<(ConnectionId, PathBuf), Desk>>,
    opening: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
pub struct Desk {
    /// Names its events.
    pub work: WorkId,
    pub process: Handle,
}

impl Desks {
    pub fn recover(core: Arc<Core>) -> Arc<Self> {
        let desks = Arc::new(Self { core, open: Mutex::default(), opening: Default::default() });
        for (work, turn) in desks.core.supervisor.turns() {
            if let Ok(Some(tether)) = desks.core.store.get(DESKS, &work)
                && let Some(hold) = desks.core.pool.hold_of(&turn.process)
                && let Ok(Some(turn)) = desks.core.supervisor.turn(&work)
            {
                desks.keep(work, tether, hold, turn);
            }
        }
        desks
    }

    pub async fn of(
        self: &Arc<Self>,
        tether: Tether,
        program: &Program,
        workspace: &Path,
    ) -> Result<Desk> {
        let (core, _opening) = (&self.core, self.opening.lock().await);
        let open =
            self.open.lock().get(&(tether.connection.clone(), workspace.to_owned())).cloned();
        if let Some(desk) = open.filter(|desk| desk.process.record.borrow().exit.is_none()) {
            return Ok(desk);
        }
        let work = WorkId::derive(&tether.subject, "desk", &ids::random());
        let hold =
            core.pool.hold_for(&tether.subject, program, Some((work.as_ref(), workspace))).await?;
        hold.drain();
        let (key, owner, expires_at) =
            (work.clone(), tether.clone(), time::now() + core.settings.keep_unread_jobs);
        let stored = core.store.write(move |txn| {
            Due::new(expires_at, Kind::Thread, &key).schedule(txn)?;
            txn.put(DESKS, &key, &owner)
        });
        stored.await?;
        let turn = Turn::lasting(
            hold.process.id(),
            Claimant::new(&tether.subject, &program),
            workspace.to_owned(),
        );
        let turn = hold.process.follow(&work, turn).await?;
        Ok(self.keep(work, tether, hold, turn))
    }

    fn keep(
        self: &Arc<Self>,
        work: WorkId,
        tether: Tether,
        hold: Hold,
        mut turn: watch::Receiver<Turn>,
    ) -> Desk {
        let (desks, desk) =
            (self.clone(), Desk { work: work.clone(), process: hold.process.clone() });
        let workspace = turn.borrow().workspace.clone();
        self.open.lock().insert((tether.connection.clone(), workspace), desk.clone());
        self.core.activity.spawn(async move {
            tokio::select! {
                () = desks.core.callers.gone(&tether) => {}
                () = desks.core.stopping.cancelled() => {}
                () = hold.process.exited() => {}
            }
            desks.open.lock().retain(|_, desk| desk.work != work);
            hold.process.stop();
            turns::cleaned(&mut turn).await;
        });
        desk
    }
}
