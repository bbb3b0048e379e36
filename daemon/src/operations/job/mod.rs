//! Starting and following jobs.

mod apply;
mod cancel;
mod list;
mod reply;
pub mod result;
pub mod start;
pub mod status;

use std::path::PathBuf;

use codexd_proto::ids::WorkId;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::watch;

use super::{Call, Entry, entry};
use crate::error::Result;
use crate::jobs::record::Job;
use crate::jobs::{Progress, Stage, WAITING};
use crate::turns::Turn;

/// Below the minute after which many clients give up on a call.
const DEFAULT_WAIT: u64 = 50;

pub fn entries() -> Vec<Entry> {
    vec![
        entry::<reply::Reply>(),
        entry::<status::GetStatus>(),
        entry::<result::GetResult>(),
        entry::<result::Consume>(),
        entry::<cancel::Cancel>(),
        entry::<list::List>(),
        entry::<apply::Apply>(),
        entry::<apply::ReadPatch>(),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct Which {
    job_id: WorkId,
    /// Not needed: a job id works from any workspace.
    #[expect(dead_code, reason = "other bridges need it, so their callers send it")]
    workspace_root: Option<PathBuf>,
}

impl Which {
    fn load(&self, call: &Call) -> Result<Job> {
        load(call, &self.job_id)
    }
}

pub fn load(call: &Call, id: &WorkId) -> Result<Job> {
    Job::load(&call.services().store, call.viewer(), id)
}

/// Returns when the job has come as far as `stage`, and meanwhile reports what it is doing.
pub async fn reached(call: &Call, id: &WorkId, stage: Stage) {
    follow(call, id, |progress| progress.stage >= stage).await;
}

/// Returns when the job has ended, needs an answer, or has something to say that could use one.
async fn settled(call: &Call, id: &WorkId) {
    let is_settled = |it: &Progress| it.stage >= Stage::Ended || it.activity == WAITING;
    tokio::select! {
        biased;
        () = follow(call, id, is_settled) => {}
        () = async { call.unheard_aside(turn_of(call, id).await).await } => {}
    }
}

/// Waits for the job to have a turn.
pub async fn turn_of(call: &Call, id: &WorkId) -> watch::Receiver<Turn> {
    reached(call, id, Stage::Running).await;
    match call.services().supervisor.turn(id) {
        Ok(Some(turn)) => turn,
        _ => std::future::pending().await,
    }
}

async fn follow(call: &Call, id: &WorkId, done: impl Fn(&Progress) -> bool) {
    let mut progress = call.daemon.jobs.progress(id);
    let there = progress.wait_for(|progress| {
        call.report(&progress.activity);
        done(progress)
    });
    let _ = there.await;
}
