//! All work across all editors, for the person: once, or as a stream.

use std::time::Duration;

use codexd_proto::replies::{DaemonView, LiveOverview, NotifyCommand, Overview};
use serde_json::json;
use tokio::time::sleep;

use crate::app::{approvals, runtimes};
use crate::blocking;
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::exec::LiveSession;
use crate::jobs::listing::Filter;
use crate::jobs::{live, status};
use crate::process::{self, Process, ProcessTable, conditions, sweep};
use crate::services::Services;
use crate::settings::from_home;
use crate::store::Read;
use crate::supervisor::record::Role;
use crate::threads::LoadedThread;

/// Changes that come together are shown together.
const GATHER: Duration = Duration::from_millis(100);

/// Nothing announces a change in a process's memory.
const MEASURE: Duration = Duration::from_secs(2);

const RECENT_JOBS: usize = 50;

pub async fn with_disk(call: &Call, daemon: &Daemon) -> Result<Overview> {
    let disk = daemon.services.disk_usage().await?;
    Ok(Overview { disk: Some(disk), ..now(call, daemon) })
}

/// Sends the overview on each change, until the caller leaves or the daemon stops.
pub async fn stream(call: &Call, daemon: &Daemon) -> Result<()> {
    let services = &daemon.services;
    let _no_idle_exit = services.driver.busy();
    let mut commits = services.store.commits();
    loop {
        commits.mark_unchanged();
        call.updates.send_replace(json!(with_details(call, daemon).await?));
        tokio::select! {
            _ = commits.changed() => sleep(GATHER).await,
            () = sleep(MEASURE), if !services.supervisor.processes().is_empty() => {}
            () = call.abandoned.cancelled() => return Ok(()),
            () = services.stopping.cancelled() => return Err(Error::stopping()),
        }
    }
}

async fn with_details(call: &Call, daemon: &Daemon) -> Result<LiveOverview> {
    let overview = now(call, daemon);
    let (mut recent_jobs, _) = status::newest(call, Filter::default(), None, RECENT_JOBS)?;
    recent_jobs.retain(|job| job.cleanup_method.is_some());
    let mut requests = Vec::new();
    for thread in daemon.services.driver.registry.all::<LoadedThread>() {
        let pending = thread.turn.borrow().pending().to_vec();
        for request in &pending {
            requests.push(approvals::view(call, request).await);
        }
    }
    let memory_bytes = blocking::run(|| memory(&daemon.services));
    Ok(LiveOverview { overview, recent_jobs, memory_bytes, requests })
}

fn now(call: &Call, daemon: &Daemon) -> Overview {
    let services = &daemon.services;
    let registry = &services.driver.registry;
    let records = services.supervisor.records();
    let mut runtime_records = records.iter().filter(|record| record.role != Role::Exec);
    Overview {
        daemon: describe(daemon),
        busy: !registry.footprints().is_empty(),
        queue: live::queue(services, call.viewer()),
        runtimes: runtimes::running(call),
        rate_limit: runtime_records.find_map(|record| services.supervisor.quota(&record.claimant)),
        jobs: status::unfinished(call),
        exec_sessions: registry.all::<LiveSession>().iter().map(|it| it.view()).collect(),
        threads: registry.all::<LoadedThread>().iter().map(|it| it.view()).collect(),
        damaged_records: services.store.damage().records(),
        cleanup_pending: call.pending_cleanup(),
        disk: None,
    }
}

fn describe(daemon: &Daemon) -> DaemonView {
    let services = &daemon.services;
    let locate = |program: &String| NotifyCommand {
        program: program.clone(),
        path: which::which(from_home(program)).ok(),
    };
    DaemonView {
        pid: std::process::id(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        program: Some(process::program::path().to_string_lossy().into_owned()),
        open_files_limit: Some(conditions::open_files_limit()),
        is_short_of_files: conditions::is_short_of_files(),
        max_idle_runtimes: services.settings.max_idle_runtimes.get(),
        started_at: daemon.started_at,
        stopping: services.stopping.is_cancelled(),
        connections: services.callers.count(),
        state_directory: services.home.state.to_string_lossy().into_owned(),
        cleanup_method: sweep::KEEPER_METHOD,
        notify: services.settings.notify.first().map(locate),
    }
}

/// The memory of the daemon, its keepers and all that runs under them.
fn memory(services: &Services) -> u64 {
    let records = services.supervisor.records();
    let keepers = records.iter().filter_map(|record| record.keeper.find().ok()?);
    let heads: Vec<_> = Process::this().into_iter().chain(keepers).collect();
    ProcessTable::read()
        .map_or(0, |table| table.families(&heads).iter().map(Process::resident_bytes).sum())
}
