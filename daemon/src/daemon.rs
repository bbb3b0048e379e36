//! The daemon's parts, put together from what is in the store.

use std::path::PathBuf;
use std::sync::Arc;

use codexd_proto::Home;
use codexd_proto::conditions::Conditions;
use codexd_proto::ids::RequestId;
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::access::audit::Audit;
use crate::access::callers::{Callers, Environments};
use crate::app::App;
use crate::app::own_runtime::OwnRuntimes;
use crate::codex::catalog::Catalogs;
use crate::coordination::gate::LeaseGate;
use crate::driver::writers::Writers;
use crate::driver::{Driver, Recover};
use crate::environment::Environment;
use crate::error::{Error, Result};
use crate::exec::Sessions;
use crate::git::Shadows;
use crate::jobs::delegate::apply::Applies;
use crate::jobs::delegate::tidy;
use crate::jobs::{Jobs, live};
use crate::policy::callers::Viewer;
use crate::pool::Pool;
use crate::records::expiry;
use crate::runs::Runs;
use crate::services::Services;
use crate::settings::Settings;
use crate::store::Store;
use crate::supervisor::Supervisor;
use crate::threads::Threads;
use crate::worktrees::steps::Worktrees;
use crate::{fault, migration, tables, time, upkeep};

/// A request to hand over, and the way to say why it failed.
pub type Restart = (Successor, oneshot::Sender<Error>);

/// The daemon to hand over to.
pub struct Successor {
    pub program: PathBuf,
    /// The call that the successor is to answer.
    pub request: Option<RequestId>,
}

/// How a daemon has come about.
pub struct Beginning {
    pub environments: Environments,
    /// The `codexctl restart` that started the daemon.
    pub restarted_by: Option<RequestId>,
    /// If a client has started the daemon: the client's conditions that the daemon could not shed.
    pub inherited: Option<Conditions>,
}

pub struct Daemon {
    pub services: Arc<Services>,
    pub jobs: Arc<Jobs>,
    pub applies: Arc<Applies>,
    pub app: Arc<App>,
    pub runs: Arc<Runs>,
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
        let settings = Arc::new(settings);
        let store = Store::open(&home.store(), migration::run)?;
        let supervisor = Supervisor::recover(home.clone(), settings.clone(), store.clone())?;
        fault::point("recovering").await;
        // The holds are kept until the work on each runtime holds it itself.
        let (pool, _holds) = Pool::recover(home.clone(), settings.clone(), supervisor.clone());
        let stopping = CancellationToken::new();
        let driver = Driver::new(supervisor.clone(), stopping.clone());
        let services = Arc::new(Services {
            shadows: Shadows::new(home.clone(), settings.max_snapshot_bytes.get()),
            leases: LeaseGate::new(store.clone(), driver.registry.clone()),
            callers: Callers::new(&environments),
            catalogs: Catalogs::default(),
            writers: Writers::default(),
            home,
            settings,
            store,
            supervisor,
            pool,
            stopping,
            driver,
        });
        let threads = Threads::new(services.clone());
        let own_runtimes = OwnRuntimes::new(services.clone());
        let jobs = Jobs::new(services.clone(), threads.clone());
        let runs = Runs::new(services.clone());
        let applies = Applies::new(services.clone());
        tidy::start(services.clone());
        services.driver.recover([
            // Threads come before the jobs, some of which run on them.
            threads.clone() as Arc<dyn Recover>,
            own_runtimes.clone(),
            Arc::new(Sessions(services.clone())),
            jobs.clone(),
            runs.clone(),
            applies.clone(),
            Arc::new(Worktrees(services.clone())),
        ])?;
        tokio::spawn(expiry::run(services.store.clone(), tables::expire));
        tokio::spawn(upkeep::sweep_daily(services.clone()));
        tokio::spawn(runs.clone().enforce(threads.clone()));
        Ok(Arc::new(Self {
            jobs,
            runs,
            applies,
            app: Arc::new(App { threads, own_runtimes }),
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

    /// Whether this caller's work would be held to the limits of the client that started the
    /// daemon, and a new daemon would cost no queued job its environment.
    pub fn should_yield_to(&self, caller: &Environment) -> bool {
        let both = caller.conditions().zip(self.inherited);
        both.is_some_and(|(callers, ours)| callers.are_freer_than(&ours))
            && live::queue(&self.services, Viewer::Owner).queued == 0
    }

    /// Returns only if the hand-over did not happen.
    pub async fn restart(&self, successor: Successor) -> Error {
        let (reply, failure) = oneshot::channel();
        let _ = self.restarts.send((successor, reply));
        failure.await.unwrap_or_else(|_| Error::stopping())
    }
}
