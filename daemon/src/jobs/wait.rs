//! How a call waits for a job.

use std::future::pending;
use std::time::Duration;

use codexd_proto::ids::WorkId;
use tokio::sync::watch;
use tokio::time::timeout;

use super::live::{self, Progress};
use crate::calls::Call;
use crate::turns::Turn;

/// The default of `wait_seconds`: below the minute after which many clients give up on a call.
pub const DEFAULT_WAIT: u64 = 50;

/// Returns when `done` holds for the job, and meanwhile reports what the job is doing.
pub async fn until(call: &Call, id: &WorkId, done: impl Fn(&Progress) -> bool) {
    let mut progress = live::progress(&call.services, id);
    let there = progress.wait_for(|progress| {
        call.report(&progress.activity);
        done(progress)
    });
    let _ = there.await;
}

/// Returns when the job has ended, needs an answer, or has sent an aside that could use one.
pub async fn for_news(call: &Call, id: &WorkId) {
    tokio::select! {
        biased;
        () = until(call, id, |progress| progress.has_ended() || progress.needs_answer) => {}
        () = async { call.unheard_aside(for_turn(call, id).await).await } => {}
    }
}

/// Returns when the job has a turn, and never if it gets none.
pub async fn for_turn(call: &Call, id: &WorkId) -> watch::Receiver<Turn> {
    until(call, id, Progress::has_left_the_queue).await;
    match call.services.supervisor.turn(id) {
        Ok(Some(turn)) => turn,
        _ => pending().await,
    }
}

/// Cancels the job if the caller has cancelled its call.
pub async fn cancel_if_asked(call: &Call, id: &WorkId) {
    if call.cancelled.is_cancelled() {
        live::cancel(&call.services, id);
        // Until the reply, the shim repeats the cancellation to any new daemon.
        let _ = timeout(Duration::from_secs(10), until(call, id, Progress::has_ended)).await;
    }
}
