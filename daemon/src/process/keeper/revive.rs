//! What a keeper does while no daemon is attached.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use codexd_proto::Home;

use super::child::{Stop, Stopper};
use crate::process::{Mark, program, tracking};
use crate::time::Backoff;

/// How long a result is held for a daemon that does not come.
const HOLD: Duration = Duration::from_hours(24);

/// Keeps starting a daemon, and stops the program if none has come within `patience`.
///
/// Returns when there is no point in waiting any longer.
pub async fn until_hopeless(home: &Home, socket: &Path, patience: Duration, stopper: Stopper) {
    // The first pause leaves the start to a service manager or a waiting client.
    let began = Instant::now();
    let mut backoff = Backoff::new(1000, 30_000);
    loop {
        backoff.pause().await;
        // Without its socket no daemon can find this keeper: the state directory was deleted.
        if !socket.exists() || began.elapsed() > patience + HOLD {
            return;
        }
        if began.elapsed() > patience {
            stopper.stop(Stop::Abandoned);
        }
        let Ok(mut start) = program::installed(home) else { continue };
        start.arg("start").env_remove(Mark::VARIABLE).stdin(Stdio::null());
        let _ = tracking::spawn_outside(start);
    }
}
