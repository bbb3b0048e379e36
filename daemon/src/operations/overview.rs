//! All work across all editors, for the person: once, as a stream, or event by event.

use std::time::Duration;

use codexd_proto::ids::WorkId;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::app::{approvals, runtimes};
use super::job::status;
use super::status::Queue;
use super::{Call, Entry, Operation, Risk, Set, entry};
use crate::error::{Error, Result};
use crate::exec::session::SESSIONS;
use crate::jobs::record::{Filter, JOBS, Job};
use crate::process::{self, Process, ProcessTable, conditions, sweep};
use crate::settings::from_home;
use crate::store::Read;
use crate::supervisor::record::{ProcessRecord, Role};
use crate::turns::{TURNS, Turn, events};

/// Changes that come together are shown together.
const GATHER: Duration = Duration::from_millis(100);
/// Nothing announces a change in a process's memory.
const MEASURE: Duration = Duration::from_secs(2);
const RECENT_JOBS: usize = 50;

pub fn entries() -> Vec<Entry> {
    vec![entry::<Overview>(), entry::<Watch>(), entry::<Events>()]
}

/// The daemon, its runtimes, the work under way and pending cleanup. Starts no Codex.
#[derive(Deserialize, JsonSchema)]
struct Overview {}

/// Sends the overview whenever it changes, with memory, requests and recent jobs, until the daemon stops.
#[derive(Deserialize, JsonSchema)]
struct Watch {}

/// A page of the events of a job, an exec session or a loaded thread, and whether that is over.
#[derive(Deserialize, JsonSchema)]
struct Events {
    work_id: WorkId,
    after_cursor: u64,
    /// Wait for a first event.
    wait: bool,
}

impl Operation for Overview {
    const NAME: &str = "codexd.status";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let disk = call.services().disk_usage().await?;
        let mut overview = Self::without_disk(call)?;
        overview["disk"] = json!(disk);
        Ok(overview)
    }
}

impl Overview {
    /// Measuring that is too slow for each change.
    fn without_disk(call: &Call) -> Result<Value> {
        let (services, snapshot) = (call.services(), call.services().store.read()?);
        let (execs, runtimes): (Vec<_>, Vec<_>) =
            records(call).partition(|record| record.role == Role::Exec);
        let session = |work: &WorkId| {
            let turn = snapshot.get(TURNS, work).ok()??;
            let mut view = json!(snapshot.get(SESSIONS, work).ok()??.view(&turn));
            (view["cwd"], view["activity"]) = (json!(turn.workspace), json!(turn.activity));
            Some(view)
        };
        let mut jobs: Vec<_> = call
            .daemon
            .jobs
            .unfinished()
            .iter()
            .filter_map(|id| snapshot.get(JOBS, id).ok()?)
            .collect();
        jobs.retain(|job| !job.is_part);
        jobs.sort_by_key(|job| job.created_at);
        Ok(json!({
            "daemon": {
                "pid": std::process::id(),
                "version": env!("CARGO_PKG_VERSION"),
                "program": process::program().to_string_lossy(),
                "open_files_limit": conditions::open_files_limit(),
                "is_short_of_files": conditions::is_short_of_files(),
                "max_idle_runtimes": services.settings.max_idle_runtimes,
                "started_at": call.daemon.started_at,
                "stopping": services.stopping.is_cancelled(),
                "connections": services.callers.count(),
                "state_directory": services.home.state.to_string_lossy(),
                "cleanup_method": sweep::KEEPER_METHOD,
                "notify": services.settings.notify.first().map(|program| {
                    json!({"program": program, "path": which::which(from_home(program)).ok()})
                }),
            },
            "busy": !call.daemon.footprints().is_empty(),
            "queue": Queue::of(call),
            "runtimes": runtimes.iter().map(|record| runtimes::describe(call, record)).collect::<Value>(),
            "rate_limit": runtimes.iter().find_map(|record| services.supervisor.quota(&record.claimant)),
            "jobs": jobs.iter().map(|job| status::brief(call, job)).collect::<Vec<_>>(),
            "exec_sessions": execs.iter().flat_map(|record| &record.works).filter_map(session).collect::<Value>(),
            "threads": services.supervisor.turns().iter().filter_map(|(work, turn)| thread(work, turn)).collect::<Value>(),
            "damaged_records": services.store.damage().records(),
            "cleanup_pending": services.supervisor.cleanup().pending(),
        }))
    }
}

impl Operation for Watch {
    const NAME: &str = "codexd.watch";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let (services, _no_idle_exit) = (call.services(), call.services().activity.begin());
        let mut commits = services.store.commits();
        loop {
            commits.mark_unchanged();
            let mut overview = Overview::without_disk(call)?;
            let filter = Filter {
                viewer: call.viewer(),
                workspace: None,
                status: None,
                result_ok: None,
                refine: &|_, status| status,
            };
            let recent = Job::list(&services.store, filter, None, RECENT_JOBS)?.0;
            let ended = recent.iter().filter(|job| job.cleanup.is_some());
            overview["recent_jobs"] =
                json!(ended.map(|job| status::brief(call, job)).collect::<Vec<_>>());
            overview["memory_bytes"] = tokio::task::block_in_place(|| memory(call)).into();
            let mut requests = Vec::new();
            for (_, turn) in services.supervisor.turns() {
                for request in turn.pending.iter().filter(|_| turn.lasting) {
                    requests.push(approvals::view_for(call, request).await);
                }
            }
            overview["requests"] = requests.into();
            call.updates.send_replace(overview);
            tokio::select! {
                _ = commits.changed() => sleep(GATHER).await,
                () = sleep(MEASURE), if records(call).next().is_some() => {}
                () = call.abandoned.cancelled() => return Ok(json!({})),
                () = services.stopping.cancelled() => return Err(Error::stopping()),
            }
        }
    }
}

impl Operation for Events {
    const NAME: &str = "codexd.events";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let (store, id) = (&call.services().store, &self.work_id);
        let mut commits = store.commits();
        loop {
            let snapshot = store.read()?;
            let is_over = match (snapshot.get(JOBS, id)?, snapshot.get(TURNS, id)?) {
                (None, Some(turn)) => turn.cleanup.is_some() || turn.lasting && !turn.is_working(),
                _ => Job::load(&snapshot, call.viewer(), id)?.state.ended().is_some(),
            };
            let page = events::page(&snapshot, id, self.after_cursor, 1000)?;
            drop(snapshot);
            if is_over
                || !self.wait
                || !page.events.is_empty()
                || call.allow(3600, commits.changed()).await.is_none()
            {
                return Ok(json!({"is_over": is_over, "page": page}));
            }
        }
    }
}

fn records(call: &Call) -> impl Iterator<Item = ProcessRecord> {
    call.services()
        .supervisor
        .processes()
        .into_iter()
        .map(|process| process.record.borrow().clone())
}

/// Of the daemon, its keepers and all that runs under them.
fn memory(call: &Call) -> u64 {
    let keepers = records(call).filter_map(|record| record.keeper.find().ok()?);
    let heads: Vec<_> = Process::this().into_iter().chain(keepers).collect();
    ProcessTable::read()
        .map_or(0, |table| table.families(&heads).iter().map(Process::resident_bytes).sum())
}

fn thread(work: &WorkId, turn: &Turn) -> Option<Value> {
    let state = match turn {
        _ if !turn.pending.is_empty() => "waiting",
        Turn { goal_active: true, .. } if turn.is_working() => "goal",
        Turn { end: None, .. } => "running",
        Turn { .. } => "idle",
    };
    let id = turn.thread.as_ref().filter(|_| turn.lasting)?;
    let working = Some(turn).filter(|turn| turn.is_working());
    Some(json!({
        "thread_id": id, "work_id": work, "state": state, "subject": turn.claimant.subject, "cwd": turn.workspace,
        "loaded_at": turn.began_at, "started_at": working.map(|turn| turn.busy_since),
        "activity": working.map(|turn| &turn.activity), "total_tokens": turn.usage.map(|usage| usage.total_tokens),
    }))
}
