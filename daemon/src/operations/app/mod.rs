//! `codex.app.*`: threads, turns, approvals, and every native method of the App Server.

pub mod approvals;
mod follow;
mod mapped;
pub mod methods;
pub mod native;
mod recent;
mod release;
pub mod runtimes;
mod upkeep;

use super::Entry;

pub fn entries() -> Vec<Entry> {
    let groups = [
        mapped::entries,
        follow::entries,
        recent::entries,
        release::entries,
        runtimes::entries,
        upkeep::entries,
        approvals::entries,
        methods::entries,
    ];
    groups.into_iter().flat_map(|entries| entries()).collect()
}
