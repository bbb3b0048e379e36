//! The account's limits, and the tokens of all work that is still in the store.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::time::Duration;

use codexd_proto::replies::{RateLimit, UsageReport, UsageRow};
use jiff::Timestamp;
use jiff::tz::Offset;
use serde_json::Value;
use tokio::time::timeout;

use crate::calls::Call;
use crate::codex::quota;
use crate::error::Result;
use crate::exec::session::Session;
use crate::jobs::record::JOBS;
use crate::pool::runtime::Runtime;
use crate::services::Services;
use crate::store::Read;
use crate::threads::record::THREADS;
use crate::turns::meters::Meter;
use crate::{blocking, json};

const LIMITS_WAIT: Duration = Duration::from_secs(3);

/// Days begin at midnight in the zone of `offset`.
pub async fn report(call: &Call, offset: Offset) -> Result<UsageReport> {
    let services = &call.services;
    let limits = async {
        let program = call.program(&services.home.empty()).ok()?;
        let runtime = services.pool.hold(call.subject(), &program).await.ok()?;
        Some(rate_limit(services, &runtime).await)
    };
    let rate_limit = limits.await.unwrap_or_default();
    Ok(UsageReport { rate_limit, rows: blocking::run(|| rows(call, offset))? })
}

/// Only an account that has limits answers, and only after a look at the network. Otherwise this is
/// what the latest turn has heard.
pub async fn rate_limit(services: &Services, runtime: &Runtime) -> RateLimit {
    let read = runtime.process.request("account/rateLimits/read", Value::Null);
    let read = timeout(LIMITS_WAIT, read).await;
    let claimant = runtime.process.record.borrow().claimant.clone();
    if let Some(quota) = read.ok().and_then(|it| quota::read(&it.ok()?["rateLimits"])) {
        services.supervisor.note_quota(&claimant, quota);
    }
    services.supervisor.quota(&claimant).unwrap_or_default()
}

fn rows(call: &Call, offset: Offset) -> Result<Vec<UsageRow>> {
    let store = call.services.store.read()?;
    let mut sums = BTreeMap::<_, (u64, u64)>::new();
    let mut add = |at: Timestamp, directory: &Path, kind: &str, tokens: u64| {
        let project =
            directory.ancestors().find(|it| it.join(".git").exists()).unwrap_or(directory);
        let day = Reverse(offset.to_datetime(at).date());
        let (count, total) = sums.entry((day, project.to_owned(), kind.to_owned())).or_default();
        *count += 1;
        *total += tokens;
    };
    let mut in_jobs = HashMap::<_, u64>::new();
    for job in store.all(JOBS)?.into_iter().filter(|job| !job.is_part) {
        let so_far = || call.services.supervisor.current_turn(&job.id)?.tokens.usage;
        let tokens = job.total_tokens.or_else(|| Some(so_far()?.total_tokens)).unwrap_or(0);
        let kind = json::word(job.kind);
        let at = job.state.ended().map_or(job.created_at, |(at, _)| at);
        add(at, &job.workspace.path, kind.trim_start_matches("codex_"), tokens);
        *in_jobs.entry(job.thread).or_default() += tokens;
    }
    for (session, turn) in Session::all_of(&store, call.viewer())? {
        let tokens = turn.tokens.usage.map_or(0, |usage| usage.total_tokens);
        add(session.created_at, &turn.workspace, "exec", tokens);
        *in_jobs.entry(turn.thread).or_default() += tokens;
    }
    for thread in store.all(THREADS)? {
        let meter = Meter::of(&store, &thread.origin.subject, &thread.id)?;
        let tokens =
            meter.tokens.saturating_sub(in_jobs.get(&Some(thread.id)).copied().unwrap_or(0));
        if tokens > 0 {
            add(meter.changed_at, &thread.setup.cwd, "thread", tokens);
        }
    }
    let row = |((Reverse(day), project, kind), (count, total_tokens)): (
        (Reverse<jiff::civil::Date>, _, _),
        _,
    )| { UsageRow { day: day.to_string(), project, kind, count, total_tokens } };
    Ok(sums.into_iter().map(row).collect())
}
