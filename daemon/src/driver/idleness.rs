//! Counts the calls and the work under way, which keep the daemon from being idle.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

pub struct Idleness(watch::Sender<State>);

pub struct Busy(watch::Sender<State>);

#[derive(Clone, Copy, PartialEq)]
struct State {
    count: usize,
    last_end: Instant,
}

impl Idleness {
    pub fn new() -> Self {
        Self(watch::Sender::new(State { count: 0, last_end: Instant::now() }))
    }

    pub fn begin(&self) -> Busy {
        self.0.send_modify(|state| state.count += 1);
        Busy(self.0.clone())
    }

    /// Returns when nothing has gone on for `period`. Calls in between don't wake it.
    pub async fn idle_for(&self, period: Duration) {
        let mut state = self.0.subscribe();
        while let Ok(idle) = state.wait_for(|state| state.count == 0).await.map(|idle| *idle) {
            sleep_until(idle.last_end + period).await;
            if *state.borrow() == idle {
                return;
            }
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.send_modify(|state| {
            *state = State { count: state.count - 1, last_end: Instant::now() }
        });
    }
}
