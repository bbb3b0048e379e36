//! Every table of the store. A check or a salvage takes any other for damage.

use crate::access::{audit, subjects};
use crate::exec::session;
use crate::jobs::{self, delegate, outcome, review};
use crate::leases::{self, Lease};
use crate::records::revised::Revised;
use crate::records::{expiry, receipts};
use crate::runs::record::Run;
use crate::store::AnyTable;
use crate::turns::{self, approval, claims, events, meters};
use crate::worktrees::record::ManagedWorktree;
use crate::{operations, runs, supervisor, threads};

pub fn all() -> Vec<AnyTable> {
    let tables = [
        jobs::record::JOBS.any(),
        jobs::record::UNFINISHED.any(),
        jobs::record::ORDER.any(),
        outcome::OUTCOMES.any(),
        review::MATERIALS.any(),
        delegate::PATCHES.any_bytes(),
        delegate::lineage::LINEAGES.any(),
        delegate::apply::INTENTS.any(),
        session::SESSIONS.any(),
        threads::record::THREADS.any(),
        threads::connection_runtimes::CONNECTION_RUNTIMES.any(),
        supervisor::record::PROCESSES.any(),
        supervisor::record::ENDED_RUNTIMES.any(),
        turns::TURNS.any(),
        approval::APPROVALS.any(),
        Run::TABLE.any(),
        runs::record::WATCHED.any(),
        Lease::TABLE.any(),
        leases::ACTIVE.any(),
        ManagedWorktree::TABLE.any(),
        subjects::SUBJECTS.any(),
        audit::ROWS.any(),
        operations::IMPORTED.any(),
        claims::CLAIMS.any(),
        meters::METERS.any(),
        receipts::RECEIPTS.any(),
        receipts::TOMBSTONES.any(),
        expiry::EXPIRY.any(),
    ];
    [&tables[..], &events::TABLES].concat()
}
