//! What drives every kind of work: jobs, exec sessions, loaded threads, checks and the rest.
//!
//! Each piece of work is an entry in the registry and one task. A first attempt and a recovery make
//! the same task, which skips the steps that are on record.

mod idleness;
mod limits;
mod registry;
pub mod writers;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

pub use self::idleness::Busy;
use self::idleness::Idleness;
pub use self::registry::{ActiveWork, Footprint, Registration, Registry};
use crate::error::Result;
use crate::supervisor::Supervisor;

/// Takes one piece of work to its end. It does nothing until the driver starts it.
pub type Task = BoxFuture<'static, ()>;

/// A kind of work that outlives the daemon.
pub trait Recover {
    /// A task for each piece of work that an earlier daemon left unfinished. Each has entered the
    /// registry, and has taken again the locks and the places that it held.
    fn unfinished(self: Arc<Self>) -> Result<Vec<Task>>;
}

pub struct Driver {
    pub registry: Registry,
    supervisor: Arc<Supervisor>,
    stopping: CancellationToken,
    idleness: Idleness,
}

impl Driver {
    pub fn new(supervisor: Arc<Supervisor>, stopping: CancellationToken) -> Self {
        Self { registry: Registry::default(), supervisor, stopping, idleness: Idleness::new() }
    }

    /// Goes on with the work of an earlier daemon. A kind may rely on the kinds before it. No task
    /// starts until all are made, so that waiting work can't take what running work had.
    pub fn recover(&self, kinds: impl IntoIterator<Item = Arc<dyn Recover>>) -> Result<()> {
        let mut tasks = Vec::new();
        for kind in kinds {
            tasks.extend(kind.unfinished()?);
        }
        for task in tasks {
            self.start(task);
        }
        Ok(())
    }

    /// The daemon is not idle until the task has ended.
    pub fn start(&self, task: Task) {
        let busy = self.busy();
        tokio::spawn(async move {
            task.await;
            drop(busy);
        });
    }

    /// Keeps the daemon from being idle for as long as the guard lives.
    pub fn busy(&self) -> Busy {
        self.idleness.begin()
    }

    /// Returns when no task and no call has been under way for `period`.
    pub async fn idle_for(&self, period: Duration) {
        self.idleness.idle_for(period).await;
    }
}
