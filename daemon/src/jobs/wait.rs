//! How a call waits for a job.

use std::future::pending;
use std::time::Duration;

use codexd_proto::ids::WorkId;
use futures_util::future::select_all;
use tokio::sync::watch;
use tokio::time::timeout;

use super::live::{self, Progress};
use crate::access::callers::Interruption;
use crate::calls::Call;
use crate::calls::tasks::Awaited;
use crate::turns::Turn;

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
async fn for_news(call: &Call, id: &WorkId) {
    tokio::select! {
        biased;
        () = until(call, id, |progress| progress.has_ended() || progress.needs_answer) => {}
        () = async { call.unheard_aside(for_turn(call, id).await).await } => {}
    }
}

/// Waits for up to `seconds` for news of any of the jobs. A client that takes tasks then gets one for
/// what is `awaited`, unless a job has ended or has sent an aside.
pub async fn as_asked(call: &Call, ids: &[WorkId], seconds: u64, awaited: Awaited) {
    stake(call, &ids[0], false);
    let news = select_all(ids.iter().map(|id| Box::pin(for_news(call, id))));
    call.wait_as_asked(call.inline(seconds), news).await;
    let has_news = |id: &WorkId| {
        let turn = || call.services.supervisor.current_turn(id);
        live::progress(&call.services, id).borrow().has_ended()
            || turn()
                .is_some_and(|turn| turn.kind.exchange().is_some() && call.has_unheard_aside(&turn))
    };
    if call.defers(seconds) && !ids.iter().any(has_news) {
        call.defer(seconds, awaited);
    }
}

/// Says whether the job is cancelled if the person interrupts the call. The first word stands.
pub fn stake(call: &Call, id: &WorkId, cancels: bool) {
    if call.at_stake.set(Interruption { job: id.clone(), cancels }).is_ok() {
        call.note_interruption();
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
