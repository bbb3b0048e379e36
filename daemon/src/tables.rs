//! Every table of the store. A check or a salvage takes any other for damage.

use codexd_proto::ids::WorkId;

use crate::access::audit::AUDIT;
use crate::access::subjects::SUBJECTS;
use crate::app::own_runtime::OWN_RUNTIMES;
use crate::coordination::lease::{ACTIVE_LEASES, Lease};
use crate::coordination::worktree::ManagedWorktree;
use crate::error::Result;
use crate::exec::session::SESSIONS;
use crate::imports::IMPORTED;
use crate::jobs::delegate::PATCHES;
use crate::jobs::delegate::apply::INTENTS;
use crate::jobs::delegate::lineage::LINEAGES;
use crate::jobs::listing::{GROUPS, ORDER};
use crate::jobs::outcome::OUTCOMES;
use crate::jobs::record::{JOBS, UNFINISHED};
use crate::jobs::review::{MATERIALS, SNAPSHOTS};
use crate::migration::TurnOfAnyFormat;
use crate::records::expiry::{Due, EXPIRY, Kind};
use crate::records::receipts::{RECEIPTS, TOMBSTONES};
use crate::records::revised::Revised;
use crate::runs::record::{Run, WATCHED};
use crate::store::{AnyTable, Read, Txn};
use crate::supervisor::record::{ENDED_RUNTIMES, PROCESSES};
use crate::threads;
use crate::threads::record::THREADS;
use crate::turns::approval::APPROVALS;
use crate::turns::claims::CLAIMS;
use crate::turns::meters::METERS;
use crate::turns::{TURNS, events};

pub fn all() -> Vec<AnyTable> {
    let tables = [
        JOBS.any(),
        UNFINISHED.any(),
        ORDER.any(),
        GROUPS.any(),
        OUTCOMES.any(),
        MATERIALS.any(),
        SNAPSHOTS.any(),
        PATCHES.any_bytes(),
        LINEAGES.any(),
        INTENTS.any(),
        SESSIONS.any(),
        THREADS.any(),
        OWN_RUNTIMES.any(),
        PROCESSES.any(),
        ENDED_RUNTIMES.any(),
        TURNS.holding::<TurnOfAnyFormat>().any(),
        APPROVALS.any(),
        Run::TABLE.any(),
        WATCHED.any(),
        Lease::TABLE.any(),
        ACTIVE_LEASES.any(),
        ManagedWorktree::TABLE.any(),
        SUBJECTS.any(),
        AUDIT.any(),
        IMPORTED.any(),
        CLAIMS.any(),
        METERS.any(),
        RECEIPTS.any(),
        TOMBSTONES.any(),
        EXPIRY.any(),
    ];
    [&tables[..], &events::TABLES].concat()
}

/// Deletes a record whose time has come.
pub fn expire(txn: &Txn, due: &Due) -> Result<()> {
    match due.kind {
        Kind::Job => txn.get(JOBS, &due.key)?.map_or(Ok(()), |job| job.delete(txn)),
        Kind::Lineage => txn.remove(LINEAGES, &due.key),
        Kind::Lease => txn.remove(Lease::TABLE, &due.key),
        Kind::Thread => {
            txn.remove(OWN_RUNTIMES, &due.key)?;
            threads::record::delete(txn, &WorkId(due.key.clone()))
        }
        Kind::Approval => txn.remove(APPROVALS, &due.key),
        Kind::Runtime => txn.remove(ENDED_RUNTIMES, &due.key),
        Kind::Receipt => txn.remove(RECEIPTS, &due.key),
        Kind::Tombstone => txn.remove(TOMBSTONES, &due.key),
    }
}
