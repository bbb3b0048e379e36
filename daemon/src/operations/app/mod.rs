//! `codex.app.*`: threads, turns, approvals, and every native method of the App Server.

pub mod approvals;
mod bridge;
mod follow;
mod mapped;
pub mod methods;
pub mod native;
mod paths;
mod recent;
mod release;
mod reply;
mod route;
pub mod runtimes;
pub mod scope;
pub mod setup;

use super::Entry;

pub fn entries() -> Vec<Entry> {
    let groups = [
        mapped::entries,
        follow::entries,
        recent::entries,
        release::entries,
        runtimes::entries,
        approvals::entries,
        methods::entries,
    ];
    groups.into_iter().flat_map(|entries| entries()).collect()
}
