//! `codexd salvage`, which `codexctl salvage` runs: a new store in place of a damaged one.

use std::fs;

use codexd_proto::Home;
use codexd_proto::replies::SalvageReport;

use super::{launcher, lock};
use crate::error::{Context, Error, Result};
use crate::jobs::delegate;
use crate::jobs::salvage::give_up_lost;
use crate::store::{Store, salvage};
use crate::turns::TURNS;
use crate::{migration, tables};

/// Prints its report as JSON.
pub async fn run(home: &Home) -> Result<()> {
    fs::metadata(home.store()).context(home.store().display())?;
    // Keepers and editors keep trying to start a daemon, and now wait until this is done.
    let _turn = launcher::lock_out_launchers(home)?;
    let _lock = lock::become_the_only_one(home)
        .await
        .map_err(|_| Error::internal("The daemon is running. Run `codexctl stop` first."))?;
    let store = salvage::run(&home.store(), &tables::all())?;
    let new = Store::open(&home.store(), migration::run)?;
    let patches = delegate::keep_orphaned_patches(home, &new)?;
    let place = home.clone();
    let may_lack_turns = store.may_lack(TURNS.any());
    let copies = new.write(move |txn| {
        // The records were copied in the shape that the old store had them in.
        migration::run(txn)?;
        give_up_lost(txn, &place, may_lack_turns)
    });
    let report = SalvageReport {
        copies: copies.await?,
        patches,
        old_store: store.old_store,
        saved: store.saved,
        damaged: store.damaged.into_iter().collect(),
        incomplete: store.incomplete.into_iter().map(str::to_owned).collect(),
        unverified: store.unverified,
    };
    serde_json::to_writer(std::io::stdout(), &report).context("reporting")
}
