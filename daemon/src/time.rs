//! Wall-clock times, which unlike `Instant` mean the same after a restart.

use std::time::Duration;

use jiff::Timestamp;

/// The present, to the millisecond.
pub fn now() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default()
}

/// The time between two moments. Zero if `later` is not later.
pub fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

pub fn millis_between(earlier: Timestamp, later: Timestamp) -> u64 {
    between(earlier, later).as_millis() as u64
}

pub async fn sleep_until(moment: Timestamp) {
    while moment > Timestamp::now() {
        tokio::time::sleep(between(Timestamp::now(), moment)).await;
    }
}

/// Waits for `future` if there is one, and otherwise for ever.
pub async fn if_some<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}

/// Pauses that double up to a limit, for a retry that no event can trigger.
pub struct Backoff {
    next: Duration,
    limit: Duration,
}

impl Backoff {
    pub fn new(first_ms: u64, limit_ms: u64) -> Self {
        Self { next: Duration::from_millis(first_ms), limit: Duration::from_millis(limit_ms) }
    }

    pub fn pause(&mut self) -> tokio::time::Sleep {
        let pause = self.next;
        self.next = (pause * 2).min(self.limit);
        tokio::time::sleep(pause)
    }
}
