//! What only the person at the command line can do.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::app::runtimes;
use super::status::Queue;
use super::{Call, Entry, Operation, Risk, Set, entry, job};
use crate::codex::approval::APPROVALS;
use crate::codex::supervisor::Role;
use crate::codex::turn::{TURNS, Turn};
use crate::error::{Code, Result};
use crate::exec::session::{SESSIONS, Session};
use crate::ids::WorkId;
use crate::jobs::record::JOBS;
use crate::process::sweep::Method;
use crate::store::{Keys, Read};
use crate::work::revised::Revised;
use crate::worktrees::lease::Lease;

pub fn entries() -> Vec<Entry> {
    vec![
        entry::<Overview>(),
        entry::<Stop>(),
        entry::<Restart>(),
        entry::<Cleanup>(),
        entry::<Complete>(),
    ]
}

/// The daemon, its runtimes, the work under way and pending cleanup. Starts no Codex.
#[derive(Deserialize, JsonSchema)]
struct Overview {}

/// Stop all work, confirm its cleanup, and exit.
#[derive(Deserialize, JsonSchema)]
struct Stop {}

/// Hand over to the codexd that is installed now. Work is not touched.
#[derive(Deserialize, JsonSchema)]
struct Restart {}

/// Try pending cleanup again now.
#[derive(Deserialize, JsonSchema)]
struct Cleanup {
    /// Write the pending cases off instead, unconfirmed.
    #[serde(default)]
    forget: bool,
}

/// The one id that begins with a prefix.
#[derive(Deserialize, JsonSchema)]
struct Complete {
    kind: Named,
    prefix: WorkId,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Named {
    Job,
    Approval,
    Lease,
}

impl Operation for Complete {
    const NAME: &str = "codexd.complete";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let (store, keys) = (&call.core().store, Keys::starting_with(&self.prefix.0));
        let ids: Vec<_> = match self.kind {
            Named::Job => store
                .first(JOBS, keys, 5, |job| !job.is_part)?
                .into_iter()
                .map(|job| job.id.0)
                .collect(),
            Named::Lease => store
                .first(Lease::TABLE, keys, 5, |_| true)?
                .into_iter()
                .map(|lease| lease.head.id.0)
                .collect(),
            Named::Approval => store
                .first(APPROVALS, keys, 5, |_| true)?
                .into_iter()
                .map(|request| request.id.0)
                .collect(),
        };
        if ids.len() > 1 {
            return Err(Code::InvalidArguments
                .error(format_args!("Several ids begin like that, such as {}.", ids.join(", "))));
        }
        // One that is not there is for the next call to report.
        Ok(json!({"id": ids.first().unwrap_or(&self.prefix.0)}))
    }
}

impl Operation for Overview {
    const NAME: &str = "codexd.status";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let (core, snapshot) = (call.core(), call.core().store.read()?);
        let (mut runtimes, mut sessions) = (Vec::new(), Vec::new());
        for process in core.supervisor.processes() {
            let record = process.record.borrow().clone();
            if record.role == Role::Exec {
                let view = |work| {
                    Some(Session::view(
                        &snapshot.get(SESSIONS, work).ok()??,
                        &snapshot.get(TURNS, work).ok()??,
                    ))
                };
                sessions.extend(record.works.iter().filter_map(view));
                continue;
            }
            runtimes.push(runtimes::describe(call, &record));
        }
        let unfinished = call.daemon.jobs.unfinished();
        let mut jobs: Vec<_> =
            unfinished.iter().filter_map(|id| snapshot.get(JOBS, id).ok()?).collect();
        jobs.retain(|job| !job.is_part);
        jobs.sort_by_key(|job| job.created_at);
        Ok(json!({
            "daemon": {
                "pid": std::process::id(),
                "version": env!("CARGO_PKG_VERSION"),
                "started_at": call.daemon.started_at,
                "stopping": core.stopping.is_cancelled(),
                "connections": core.callers.count(),
                "state_directory": core.home.state.to_string_lossy(),
                "cleanup_method": Method::OF_KEEPER,
            },
            "queue": Queue::of(call),
            "runtimes": runtimes,
            "jobs": jobs.iter().map(|job| job::status::brief(call, job)).collect::<Vec<_>>(),
            "exec_sessions": sessions,
            "threads": core.supervisor.turns().iter().filter_map(|(_, turn)| thread(turn)).collect::<Value>(),
            "cleanup_pending": core.supervisor.cleanup.pending(),
        }))
    }
}

fn thread(turn: &Turn) -> Option<Value> {
    let state = match turn {
        _ if !turn.pending.is_empty() => "waiting",
        Turn { goal_active: true, .. } if turn.is_working() => "goal",
        Turn { end: None, .. } => "running",
        Turn { .. } => "idle",
    };
    let id = turn.thread.as_ref().filter(|_| turn.lasting)?;
    Some(
        json!({"thread_id": id, "state": state, "subject": turn.claimant.subject, "cwd": turn.workspace, "loaded_at": turn.began_at}),
    )
}

impl Operation for Stop {
    const NAME: &str = "codexd.stop";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Destructive;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        call.core().stopping.cancel();
        call.daemon.stopped.cancelled().await;
        Ok(json!({"cleanup_pending": call.core().supervisor.cleanup.pending()}))
    }
}

impl Operation for Restart {
    const NAME: &str = "codexd.restart";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Destructive;
    type Output = Value;

    /// It is the new daemon that replies, when the client sends the call again.
    async fn run(self, call: &Call) -> Result<Value> {
        if call.daemon.restarted_by.as_ref() != Some(&call.request) {
            return Err(call.daemon.restart(Some(call.request.clone())).await);
        }
        Ok(json!({"pid": std::process::id(), "version": env!("CARGO_PKG_VERSION")}))
    }
}

impl Operation for Cleanup {
    const NAME: &str = "codexd.cleanup";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Destructive;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let cleanup = &call.core().supervisor.cleanup;
        cleanup.retry(self.forget).await;
        Ok(json!({"cleanup_pending": cleanup.pending()}))
    }
}
