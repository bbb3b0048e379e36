//! The App Servers that carry a subject's threads, as callers see and stop them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use codexd_proto::ids::{ProcessId, ThreadId, WorkId};
use codexd_proto::replies::{
    ApprovalView, CleanupMethod, Code, ProcessView, RuntimeState, RuntimeView,
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use crate::calls::Call;
use crate::codex::Program;
use crate::error::{Raise, Result};
use crate::process::ProcessTable;
use crate::store::Read;
use crate::supervisor::record::{ENDED_RUNTIMES, ProcessRecord, Role};
use crate::supervisor::{Handle, cleanup};
use crate::turns::Turn;
use crate::turns::approval::Approval;

#[derive(Serialize, JsonSchema)]
pub struct RuntimeWithProcesses {
    #[serde(flatten)]
    runtime: RuntimeView,
    processes: Vec<ProcessView>,
}

#[derive(Serialize, JsonSchema)]
pub struct AppStatus {
    runtime_state: AppState,
    runtimes: Vec<RuntimeWithProcesses>,
    pending_approvals: Vec<ApprovalView>,
    pending_requests: Vec<ApprovalView>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum AppState {
    CleanupPending,
    Running,
    Idle,
    Stopped,
}

#[derive(Serialize, JsonSchema)]
pub struct StoppedRuntime {
    runtime_id: ProcessId,
    affected_threads: Vec<ThreadId>,
    cleanup_confirmed: bool,
}

pub fn status(call: &Call) -> AppStatus {
    let records = running_records(call);
    let turns = records.iter().flat_map(|record| turns_on(call, &record.id));
    let turns: Vec<_> = turns.map(|(_, turn)| turn).collect();
    let runtime_state = if !call.pending_cleanup().is_empty() {
        AppState::CleanupPending
    } else if turns.iter().any(Turn::is_working) {
        AppState::Running
    } else if records.is_empty() {
        AppState::Stopped
    } else {
        AppState::Idle
    };
    let pending = turns.iter().filter(|turn| turn.kind.is_thread()).flat_map(Turn::pending);
    let (pending_requests, pending_approvals) =
        pending.map(Approval::view).partition(|request| request.kind.is_question());
    let runtimes = records.iter().map(|record| with_processes(call, record)).collect();
    AppStatus { runtime_state, runtimes, pending_approvals, pending_requests }
}

pub fn running(call: &Call) -> Vec<RuntimeView> {
    running_records(call).iter().map(|record| view(call, record)).collect()
}

/// The runtimes that have ended, newest first.
pub fn ended(call: &Call, limit: usize) -> Result<Vec<RuntimeView>> {
    let mut ended = call.services.store.all(ENDED_RUNTIMES)?;
    ended.retain(|record| call.viewer().sees(&record.claimant.subject));
    ended.sort_by_key(|record| Reverse(record.started_at));
    Ok(ended.iter().take(limit).map(|record| view(call, record)).collect())
}

pub fn inspect(call: &Call, id: &ProcessId) -> Result<RuntimeWithProcesses> {
    Ok(with_processes(call, &find(call, id)?))
}

pub async fn stop(call: &Call, id: &ProcessId) -> Result<StoppedRuntime> {
    let runtime_id = find(call, id)?.id;
    let affected_threads = match call.services.supervisor.process(id) {
        Some(process) => stop_process(call, &process).await?,
        None => Vec::new(),
    };
    let cleanup = call.services.store.get(ENDED_RUNTIMES, id)?.and_then(|record| record.cleanup);
    let cleanup_confirmed = cleanup.is_some_and(CleanupMethod::confirms);
    Ok(StoppedRuntime { runtime_id, affected_threads, cleanup_confirmed })
}

/// Stops the runtime that the caller shares, and those that carry work of its connection.
pub async fn stop_own(call: &Call, program: &Program) -> Result<Vec<StoppedRuntime>> {
    let shared = call.services.pool.shared(call.subject(), program);
    let serves_caller = |id: &ProcessId| {
        Some(id) == shared.as_ref()
            || turns_on(call, id).iter().any(|(work, _)| is_callers(call, work))
    };
    let ids = running_records(call).into_iter().map(|record| record.id);
    let ids = Vec::from_iter(ids.filter(serves_caller));
    ids.iter().try_for_each(|id| require_no_other_turn(call, &turns_on(call, id)))?;
    let mut stopped = Vec::new();
    for id in &ids {
        stopped.push(stop(call, id).await?);
    }
    Ok(stopped)
}

/// Stops a runtime, and returns the threads that were on it.
pub(super) async fn stop_process(call: &Call, process: &Handle) -> Result<Vec<ThreadId>> {
    let services = &call.services;
    let turns = turns_on(call, &process.id());
    require_no_other_turn(call, &turns)?;
    if let Some(runtime) = services.pool.hold_of(&process.id()) {
        runtime.drain();
    }
    process.stop();
    call.allow(30, process.gone()).await;
    Ok(threads_of(&turns))
}

fn require_no_other_turn(call: &Call, turns: &[(WorkId, Turn)]) -> Result<()> {
    let registry = &call.services.driver.registry;
    let is_anothers = |(work, turn): &(WorkId, Turn)| {
        (turn.is_working() || registry.needs_its_runtime(work)) && !is_callers(call, work)
    };
    if !call.caller.owner && turns.iter().any(is_anothers) {
        return Err(Code::TurnActive
            .error("Another connection has a job, a turn or an ephemeral thread on that runtime. Wait for it to end."));
    }
    Ok(())
}

fn is_callers(call: &Call, work: &WorkId) -> bool {
    call.services.driver.registry.connection_of(work).as_ref() == Some(&call.caller.id)
}

fn running_records(call: &Call) -> Vec<ProcessRecord> {
    let mut records = call.services.supervisor.records();
    records.retain(|it| it.role != Role::Exec && call.viewer().sees(&it.claimant.subject));
    records
}

fn find(call: &Call, id: &ProcessId) -> Result<ProcessRecord> {
    let ended = call.services.store.get(ENDED_RUNTIMES, id)?;
    let ended = ended.filter(|record| call.viewer().sees(&record.claimant.subject));
    let found = ended.or_else(|| running_records(call).into_iter().find(|record| record.id == *id));
    found.ok_or_else(|| {
        Code::RuntimeUnknown
            .error("There is no such runtime.")
            .repair("codex_app_runtimes_list", json!({}))
    })
}

fn turns_on(call: &Call, process: &ProcessId) -> Vec<(WorkId, Turn)> {
    let mut turns = call.services.supervisor.turns();
    turns.retain(|(_, turn)| turn.process == *process);
    turns
}

fn threads_of(turns: &[(WorkId, Turn)]) -> Vec<ThreadId> {
    let ids: BTreeSet<_> = turns.iter().filter_map(|(_, turn)| turn.thread.clone()).collect();
    ids.into_iter().collect()
}

fn view(call: &Call, record: &ProcessRecord) -> RuntimeView {
    RuntimeView {
        id: record.id.clone(),
        state: match record.cleanup {
            Some(_) => RuntimeState::Stopped,
            None => call.services.pool.state(&record.id),
        },
        subject: record.claimant.subject.clone(),
        keeper_pid: record.keeper.pid,
        codex_version: record.version.clone(),
        codex_home: record.claimant.codex_home.clone(),
        started_at: record.started_at,
        exit: record.exit.clone(),
        cleanup_method: record.cleanup,
        threads: threads_of(&turns_on(call, &record.id)),
    }
}

fn with_processes(call: &Call, record: &ProcessRecord) -> RuntimeWithProcesses {
    let keeper = record.keeper.find().ok().flatten();
    let processes =
        keeper.and_then(|keeper| Some(ProcessTable::read().ok()?.descendants(keeper.pid)));
    let processes = cleanup::describe(&processes.unwrap_or_default());
    RuntimeWithProcesses { runtime: view(call, record), processes }
}
