//! Keeping slow work that does not yield off the async workers.

use tokio::runtime::{Handle, RuntimeFlavor};

/// Runs `work` here, after handing this thread's other tasks to another thread. The keeper and the
/// other subcommands have one thread and serve nobody meanwhile, so there it simply runs.
pub fn run<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}
