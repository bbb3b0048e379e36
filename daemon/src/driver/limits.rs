//! When work must stop: on request, at its deadline, or with the daemon.

use std::time::Duration;

use codexd_proto::ids::WorkId;
use tokio::sync::watch;

use super::Driver;
use crate::time;
use crate::turns::{self, Halt, Turn};

impl Driver {
    /// Returns when work that has no turn yet is `halted`, or the daemon stops.
    pub async fn interruption(&self, halted: impl Future<Output = Halt>) -> Halt {
        tokio::select! {
            biased;
            halt = halted => halt,
            () = self.stopping.cancelled() => Halt::Shutdown,
        }
    }

    /// Like `interruption`, and also returns when the turn has worked for `time`. Waits for an
    /// answer don't count.
    pub async fn limit(
        &self,
        turn: watch::Receiver<Turn>,
        time: Duration,
        halted: impl Future<Output = Halt>,
    ) -> Halt {
        tokio::select! {
            biased;
            halt = self.interruption(halted) => halt,
            () = overdue(turn, time) => Halt::Deadline,
        }
    }

    /// Halts work that has a process of its own at the work's `limit`, and returns once the
    /// process's cleanup is over.
    pub async fn see_out(
        &self,
        work: &WorkId,
        mut turn: watch::Receiver<Turn>,
        time: Duration,
        halted: impl Future<Output = Halt>,
    ) {
        let limit = self.limit(turn.clone(), time, halted);
        tokio::select! {
            _ = turns::cleaned(&mut turn) => return,
            halt = limit => self.supervisor.halt(work, halt),
        }
        turns::cleaned(&mut turn).await;
    }
}

async fn overdue(mut turn: watch::Receiver<Turn>, time: Duration) {
    loop {
        let deadline = Some(turn.borrow_and_update())
            .filter(|turn| turn.is_working())
            .and_then(|turn| turn.clock.deadline(time));
        tokio::select! {
            () = time::if_some(deadline.map(time::sleep_until)) => return,
            Ok(()) = turn.changed() => {}
        }
    }
}
