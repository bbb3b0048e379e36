//! The daemon's parts, put together from what is in the store.

use std::path::PathBuf;
use std::sync::Arc;

use codexd_proto::Home;
use codexd_proto::conditions::Conditions;
use codexd_proto::ids::{RequestId, WorkId};
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::access::audit::Audit;
use crate::access::callers::{Callers, Environments, Viewer};
use crate::codex::catalog::Catalogs;
use crate::driver::activity::Activity;
use crate::driver::footprint::Footprint;
use crate::driver::writers::Writers;
use crate::environment::Environment;
use crate::error::{Error, Result};
use crate::git::Shadows;
use crate::jobs::Jobs;
use crate::jobs::delegate::apply::Applies;
use crate::jobs::delegate::lineage::LINEAGES;
use crate::jobs::delegate::tidy;
use crate::jobs::record::JOBS;
use crate::leases::Lease;
use crate::leases::gate::{LeaseGate, Leases};
use crate::pool::Pool;
use crate::records::expiry::{self, Due, Kind};
use crate::records::receipts::{RECEIPTS, TOMBSTONES};
use crate::records::revised::Revised;
use crate::runs::Runs;
use crate::services::Services;
use crate::settings::Settings;
use crate::store::{Read, Store, Txn};
use crate::supervisor::Supervisor;
use crate::supervisor::record::ENDED_RUNTIMES;
use crate::threads::connection_runtimes::ConnectionRuntimes;
use crate::threads::{Threads, record};
use crate::turns::approval::APPROVALS;
use crate::worktrees::steps;
use crate::{exec, fault, time};

/// A request to hand over, and the way to say why it failed.
pub type Restart = (Successor, oneshot::Sender<Error>);

/// The daemon to hand over to.
pub struct Successor {
    pub program: PathBuf,
    /// The call that it is to answer.
    pub request: Option<RequestId>,
}

/// How a daemon has come about.
pub struct Beginning {
    pub environments: Environments,
    /// The `codexctl restart` that it is the outcome of.
    pub restarted_by: Option<RequestId>,
    /// For one that a client has started: the conditions that it could not shed.
    pub inherited: Option<Conditions>,
}

pub struct Daemon {
    pub services: Arc<Services>,
    pub jobs: Arc<Jobs>,
    pub applies: Arc<Applies>,
    pub threads: Arc<Threads>,
    pub connection_runtimes: Arc<ConnectionRuntimes>,
    pub runs: Arc<Runs>,
    lease_gate: LeaseGate,
    pub catalogs: Catalogs,
    pub audit: Arc<Audit>,
    pub started_at: Timestamp,
    /// The `codexctl restart` that this daemon is the outcome of.
    pub restarted_by: Option<RequestId>,
    pub inherited: Option<Conditions>,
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
        Beginning { environments, restarted_by, inherited }: Beginning,
        restarts: mpsc::UnboundedSender<Restart>,
    ) -> Result<Arc<Self>> {
        fault::point("starting").await;
        let (settings, store) = (Arc::new(settings), Store::open(&home.store())?);
        let supervisor = Supervisor::recover(home.clone(), settings.clone(), store.clone())?;
        fault::point("recovering").await;
        // Kept until the work on each runtime holds it itself.
        let (pool, _holds) = Pool::recover(home.clone(), settings.clone(), supervisor.clone());
        tokio::spawn(expiry::run(store.clone(), expire));
        let services = Arc::new(Services {
            shadows: Shadows::new(home.clone(), settings.max_snapshot_bytes.get()),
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
        exec::recover(&services)?;
        tidy::start(services.clone());
        steps::recover(services.clone())?;
        let threads = Threads::recover(services.clone());
        Ok(Arc::new(Self {
            jobs: Jobs::recover(services.clone(), threads.clone())?,
            runs: Runs::recover(services.clone(), threads.clone())?,
            applies: Applies::recover(services.clone()),
            lease_gate: LeaseGate::default(),
            threads,
            connection_runtimes: ConnectionRuntimes::recover(services.clone()),
            catalogs: Catalogs::default(),
            audit: Audit::start(services.store.clone(), services.settings.max_audit_rows.get())?,
            services,
            started_at: time::now(),
            restarted_by,
            inherited,
            replies: TaskTracker::new(),
            stopped: CancellationToken::new(),
            restarts,
        }))
    }

    /// All work under way, of whatever kind.
    pub fn footprints(&self) -> Vec<Footprint> {
        // The calls first: one that ends meanwhile has made its work visible by then.
        let mut all = self.lease_gate.passing();
        all.extend(self.jobs.footprints());
        all.extend(self.threads.loaded().iter().filter_map(|thread| thread.footprint()));
        all.extend(exec::footprints(&self.services));
        all.extend(self.runs.footprints());
        all
    }

    pub async fn leases(&self) -> Result<Leases<'_>> {
        self.lease_gate.leases(&self.services.store, || self.footprints()).await
    }

    /// Whether this caller's work would be held to the limits of the client that started the daemon,
    /// and a new daemon would cost no queued job its environment.
    pub fn should_yield_to(&self, caller: &Environment) -> bool {
        let both = caller.conditions().zip(self.inherited);
        both.is_some_and(|(callers, ours)| callers.are_freer_than(&ours))
            && self.jobs.load(Viewer::Owner).1 == 0
    }

    /// Returns only if the hand-over did not happen.
    pub async fn restart(&self, successor: Successor) -> Error {
        let (reply, failure) = oneshot::channel();
        let _ = self.restarts.send((successor, reply));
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
