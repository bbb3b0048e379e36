//! `codexd salvage`, which `codexctl salvage` runs: a new store in place of a damaged one.

use std::fs;
use std::path::PathBuf;

use codexd_proto::Home;
use serde::Serialize;

use super::{launcher, lock};
use crate::error::{Context, Error, Result};
use crate::jobs::delegate;
use crate::jobs::salvage::give_up_lost;
use crate::store::{Store, salvage};
use crate::tables;
use crate::turns::TURNS;

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    store: salvage::Report,
    /// Patches that were saved without their jobs, as files.
    patches: Vec<PathBuf>,
    /// The files of delegates that were running, and whose turns are lost.
    copies: Vec<PathBuf>,
}

/// Prints its report as JSON.
pub async fn run(home: &Home) -> Result<()> {
    fs::metadata(home.store()).context(home.store().display())?;
    // Keepers and editors keep trying to start a daemon, and now wait until this is done.
    let _turn = launcher::lock_out_launchers(home)?;
    let _lock = lock::become_the_only_one(home)
        .await
        .map_err(|_| Error::internal("The daemon is running. Run `codexctl stop` first."))?;
    let store = salvage::run(&home.store(), &tables::all())?;
    let new = Store::open(&home.store())?;
    let patches = delegate::keep_orphaned_patches(home, &new)?;
    let (place, may_lack_turns) = (home.clone(), store.may_lack(TURNS.any()));
    let copies = new.write(move |txn| give_up_lost(txn, &place, may_lack_turns)).await?;
    serde_json::to_writer(std::io::stdout(), &Report { store, patches, copies })
        .context("reporting")
}
