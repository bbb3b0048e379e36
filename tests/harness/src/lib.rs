//! A throw-away user for codexd's tests: a home, the real Codex, and a scripted model.

pub mod caller;
mod editor;
mod model;
pub mod points;
pub mod processes;
pub mod rows;
pub mod tools;
mod world;

use std::thread::sleep;
use std::time::{Duration, Instant};

pub use editor::{Editor, Pending};
pub use model::{MODEL, Model};
pub use world::{World, stderr, stdout};

/// Long enough for a loaded machine. Only a test that fails waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `look` finds something, and returns it.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        sleep(Duration::from_millis(15));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}
