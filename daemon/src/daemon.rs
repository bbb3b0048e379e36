//! The daemon's parts, put together from what is in the store.

use std::sync::Arc;

use codexd_proto::Home;
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::access::audit::Audit;
use crate::codex::approval::APPROVALS;
use crate::codex::catalog::Catalogs;
use crate::codex::pool::Pool;
use crate::codex::supervisor::{ENDED_RUNTIMES, Supervisor};
use crate::error::{Error, Result};
use crate::ids::{RequestId, WorkId};
use crate::jobs::Jobs;
use crate::jobs::delegate::{LINEAGES, tidy};
use crate::jobs::record::JOBS;
use crate::runs::Runs;
use crate::settings::Settings;
use crate::store::expiry::{self, Due, Kind};
use crate::store::receipts::{RECEIPTS, TOMBSTONES};
use crate::store::{Read, Store, Txn};
use crate::threads::desks::Desks;
use crate::threads::{Threads, record};
use crate::work::callers::{Callers, Environments};
use crate::work::occupant::Occupant;
use crate::work::revised::Revised;
use crate::work::{Activity, Core, Writers};
use crate::worktrees::lease::Lease;
use crate::worktrees::turnstile::{Leases, Turnstile};
use crate::{exec, fault, time};

/// A wish to hand over, and the way to say why it failed.
pub type Restart = (Option<RequestId>, oneshot::Sender<Error>);

pub struct Daemon {
    pub core: Arc<Core>,
    pub jobs: Arc<Jobs>,
    pub threads: Arc<Threads>,
    pub desks: Arc<Desks>,
    pub runs: Arc<Runs>,
    turnstile: Turnstile,
    pub catalogs: Catalogs,
    pub audit: Arc<Audit>,
    pub started_at: Timestamp,
    /// The `codexctl restart` that this daemon is the outcome of.
    pub restarted_by: Option<RequestId>,
    /// The calls whose replies have not arrived yet.
    pub replies: TaskTracker,
    /// A stop has done all it can.
    pub stopped: CancellationToken,
    restarts: mpsc::UnboundedSender<Restart>,
}

impl Daemon {
    pub async fn recover(
        home: Home,
        settings: Settings,
        environments: Environments,
        restarted_by: Option<RequestId>,
        restarts: mpsc::UnboundedSender<Restart>,
    ) -> Result<Arc<Self>> {
        fault::point("starting").await;
        let (settings, store) = (Arc::new(settings), Store::open(&home.store())?);
        let supervisor = Supervisor::recover(home.clone(), settings.clone(), store.clone())?;
        fault::point("recovering").await;
        // Kept until the work on each runtime holds it itself.
        let (pool, _holds) = Pool::recover(supervisor.clone());
        tokio::spawn(expiry::run(store.clone(), expire));
        let core = Arc::new(Core {
            home,
            settings,
            store,
            supervisor,
            pool,
            callers: Callers::new(&environments),
            writers: Writers::default(),
            stopping: CancellationToken::new(),
            activity: Activity::new(),
        });
        exec::recover(&core)?;
        tidy::start(core.clone());
        let threads = Threads::recover(core.clone());
        Ok(Arc::new(Self {
            jobs: Jobs::recover(core.clone(), threads.clone())?,
            runs: Runs::recover(core.clone(), threads.clone())?,
            turnstile: Turnstile::default(),
            threads,
            desks: Desks::recover(core.clone()),
            catalogs: Catalogs::default(),
            audit: Audit::start(core.store.clone(), core.settings.max_audit_rows.get())?,
            core,
            started_at: time::now(),
            restarted_by,
            replies: TaskTracker::new(),
            stopped: CancellationToken::new(),
            restarts,
        }))
    }

    /// All work under way, of whatever kind.
    pub fn occupants(&self) -> Vec<Occupant> {
        // The calls first: one that ends meanwhile has made its work visible by then.
        let mut all = self.turnstile.passing();
        all.extend(self.jobs.occupants());
        all.extend(self.threads.loaded().iter().filter_map(|thread| thread.occupant()));
        all.extend(exec::occupants(&self.core));
        all.extend(self.runs.occupants());
        all
    }

    pub async fn leases(&self) -> Result<Leases<'_>> {
        self.turnstile.leases(&self.core.store, || self.occupants()).await
    }

    /// Returns only if the hand-over did not happen.
    pub async fn restart(&self, request: Option<RequestId>) -> Error {
        let (reply, failure) = oneshot::channel();
        let _ = self.restarts.send((request, reply));
        failure.await.unwrap_or_else(|_| Error::stopping())
    }
}

fn expire(txn: &Txn, due: &Due) -> Result<()> {
    match due.kind {
        Kind::Job => txn.get(JOBS, &due.key)?.map_or(Ok(()), |job| job.delete(txn)),
        Kind::Lineage => txn.remove(LINEAGES, &due.key),
        Kind::Lease => txn.remove(Lease::TABLE, &due.key),
        Kind::Thread => record::delete(txn, &WorkId(due.key.clone())),
        Kind::Approval => txn.remove(APPROVALS, &due.key),
        Kind::Runtime => txn.remove(ENDED_RUNTIMES, &due.key),
        Kind::Receipt => txn.remove(RECEIPTS, &due.key),
        Kind::Tombstone => txn.remove(TOMBSTONES, &due.key),
    }
}
