//! The Codex processes that carry a subject's threads.

use codexd_proto::ids::{ProcessId, ThreadId, WorkId};
use codexd_proto::replies::Code;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::approvals;
use crate::error::{Raise, Result};
use crate::jobs::record::JOBS;
use crate::operations::{Call, Entry, Operation, Risk, Set, entry};
use crate::process::ProcessTable;
use crate::store::Read;
use crate::supervisor::record::{ENDED_RUNTIMES, ProcessRecord, Role};
use crate::supervisor::{Handle, cleanup};
use crate::threads::record::THREADS;
use crate::turns::Turn;

pub fn entries() -> Vec<Entry> {
    vec![
        entry::<Status>(),
        entry::<List>(),
        entry::<History>(),
        entry::<Inspect>(),
        entry::<Stop>(),
    ]
}

/// The runtimes with their processes and threads, and what waits for an answer. Starts no Codex.
#[derive(Deserialize, JsonSchema)]
struct Status {}

/// The Codex App Servers that are running.
#[derive(Deserialize, JsonSchema)]
struct List {}

/// The latest 100 runtimes that have ended, and how.
#[derive(Deserialize, JsonSchema)]
struct History {}

/// One runtime, running or ended, with its processes and threads.
#[derive(Deserialize, JsonSchema)]
struct Inspect {
    runtime_id: ProcessId,
}

/// Stop a runtime and all its processes. Refused while another connection's turn runs there.
#[derive(Deserialize, JsonSchema)]
struct Stop {
    runtime_id: ProcessId,
}

impl Operation for Status {
    const NAME: &str = "codex.app.status";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let runtimes = running(call);
        let turns: Vec<_> = runtimes
            .iter()
            .flat_map(|record| turns_on(call, &record.id))
            .map(|(_, turn)| turn)
            .collect();
        let state = match () {
            () if !call.pending_cleanup().is_empty() => "cleanup-pending",
            () if turns.iter().any(Turn::is_working) => "running",
            () if runtimes.is_empty() => "stopped",
            () => "idle",
        };
        let pending = turns.iter().filter(|turn| turn.lasting).flat_map(|turn| &turn.pending);
        let (questions, approvals): (Vec<_>, Vec<_>) =
            pending.partition(|request| request.kind.is_question());
        let views = |requests: Vec<_>| requests.into_iter().map(approvals::view).collect::<Value>();
        Ok(json!({
            "runtime_state": state,
            "runtimes": runtimes.iter().map(|record| inspect(call, record)).collect::<Value>(),
            "pending_approvals": views(approvals),
            "pending_requests": views(questions),
        }))
    }
}

impl Operation for List {
    const NAME: &str = "codex.app.runtimes.list";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        Ok(
            json!({"runtimes": running(call).iter().map(|record| describe(call, record)).collect::<Value>()}),
        )
    }
}

impl Operation for History {
    const NAME: &str = "codex.app.runtimes.history";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let mut ended = call.services().store.all(ENDED_RUNTIMES)?;
        ended.retain(|record| call.viewer().sees(&record.claimant.subject));
        ended.sort_by_key(|record| std::cmp::Reverse(record.started_at));
        Ok(
            json!({"runtimes": ended.iter().take(100).map(|record| describe(call, record)).collect::<Value>()}),
        )
    }
}

impl Operation for Inspect {
    const NAME: &str = "codex.app.runtimes.inspect";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        Ok(inspect(call, &find(call, &self.runtime_id)?))
    }
}

impl Operation for Stop {
    const NAME: &str = "codex.app.runtimes.stop";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Destructive;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let (id, services) = (find(call, &self.runtime_id)?.id, call.services());
        let affected = match services.supervisor.process(&id) {
            Some(process) => stop(call, &process).await?,
            None => Vec::new(),
        };
        let cleanup = services.store.get(ENDED_RUNTIMES, &id)?.and_then(|record| record.cleanup);
        Ok(
            json!({"runtime_id": id, "affected_threads": affected, "cleanup_confirmed": cleanup.is_some_and(|method| method.confirms())}),
        )
    }
}

/// Returns the threads that were on it.
pub async fn stop(call: &Call, process: &Handle) -> Result<Vec<ThreadId>> {
    let (store, turns) = (&call.services().store, turns_on(call, &process.id()));
    for (work, _) in turns.iter().filter(|(_, turn)| turn.is_working() && !call.caller.owner) {
        let origin = store
            .get(THREADS, work)?
            .map(|thread| thread.origin)
            .or(store.get(JOBS, work)?.map(|job| job.origin));
        if origin.is_none_or(|origin| origin.connection != call.caller.id) {
            return Err(Code::TurnActive.error(
                "Another connection's turn is running on that runtime. Wait for it to end.",
            ));
        }
    }
    call.services().pool.hold_of(&process.id()).inspect(|runtime| runtime.drain());
    process.stop();
    call.allow(30, process.gone()).await;
    Ok(threads(&turns))
}

pub fn running(call: &Call) -> Vec<ProcessRecord> {
    let records = call
        .services()
        .supervisor
        .processes()
        .into_iter()
        .map(|process| process.record.borrow().clone());
    records
        .filter(|record| record.role != Role::Exec && call.viewer().sees(&record.claimant.subject))
        .collect()
}

fn find(call: &Call, id: &ProcessId) -> Result<ProcessRecord> {
    let ended = call
        .services()
        .store
        .get(ENDED_RUNTIMES, id)?
        .filter(|record| call.viewer().sees(&record.claimant.subject));
    let found = ended.or_else(|| running(call).into_iter().find(|record| record.id == *id));
    found.ok_or_else(|| {
        Code::RuntimeUnknown
            .error("There is no such runtime.")
            .repair("codex_app_runtimes_list", json!({}))
    })
}

fn turns_on(call: &Call, process: &ProcessId) -> Vec<(WorkId, Turn)> {
    call.services()
        .supervisor
        .turns()
        .into_iter()
        .filter(|(_, turn)| turn.process == *process)
        .collect()
}

fn threads(turns: &[(WorkId, Turn)]) -> Vec<ThreadId> {
    let ids: std::collections::BTreeSet<_> =
        turns.iter().filter_map(|(_, turn)| turn.thread.clone()).collect();
    ids.into_iter().collect()
}

pub fn describe(call: &Call, record: &ProcessRecord) -> Value {
    json!({
        "id": record.id,
        "state": if record.cleanup.is_some() { json!("stopped") } else { json!(call.services().pool.state(&record.id)) },
        "subject": record.claimant.subject,
        "keeper_pid": record.keeper.pid,
        "codex_version": record.version,
        "codex_home": record.claimant.codex_home,
        "started_at": record.started_at,
        "exit": record.exit,
        "cleanup_method": record.cleanup,
        "threads": threads(&turns_on(call, &record.id)),
    })
}

fn inspect(call: &Call, record: &ProcessRecord) -> Value {
    let keeper = record.keeper.find().ok().flatten();
    let processes =
        keeper.and_then(|keeper| Some(ProcessTable::read().ok()?.descendants(keeper.pid)));
    let mut runtime = describe(call, record);
    runtime["processes"] =
        cleanup::describe(&processes.unwrap_or_default(), serde_json::value::Serializer)
            .unwrap_or_default();
    runtime
}
