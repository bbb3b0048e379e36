//! Getting the model's questions and notices to a caller, while there is time to reply.

use std::future::pending;
use std::time::Duration;

use codexd_proto::replies::Aside;
use tokio::sync::watch;
use tokio::time::sleep;

use super::Call;
use crate::turns::Turn;

/// How long a wait goes on after an aside. If the turn's answer follows at once, that is worth more
/// than a reply to the aside, and saves a call.
pub const GRACE: Duration = Duration::from_secs(1);

impl Call {
    /// Returns a turn's asides and marks them as heard, so they end no later wait of this
    /// connection.
    pub fn hear_asides(&self, turn: &Turn) -> Vec<Aside> {
        if let Some((thread, latest)) = turn.thread.clone().zip(turn.messages.asides.last())
            && self.task.get().is_none()
        {
            self.caller.heard_until.lock().insert(thread, latest.sent_at);
        }
        turn.messages.asides.clone()
    }

    pub fn has_unheard_aside(&self, turn: &Turn) -> bool {
        let heard = |thread| self.caller.heard_until.lock().get(thread).copied();
        let latest = turn.messages.asides.last().map(|aside| aside.sent_at);
        latest.is_some() && latest > turn.thread.as_ref().and_then(heard)
    }

    /// Returns soon after an aside that this connection has not had, and could reply to.
    pub async fn unheard_aside(&self, mut turn: watch::Receiver<Turn>) {
        let can_be_answered = |turn: &Turn| turn.kind.exchange().is_some();
        if turn
            .wait_for(|turn| can_be_answered(turn) && self.has_unheard_aside(turn))
            .await
            .is_err()
        {
            return pending().await;
        }
        sleep(GRACE).await;
    }
}
