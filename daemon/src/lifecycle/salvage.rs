//! `codexd salvage`, which `codexctl salvage` runs: a new store in place of a damaged one.

use std::fs;
use std::path::PathBuf;

use codexd_proto::Home;
use serde::Serialize;

use super::{launcher, lock};
use crate::error::{Context, Error, Result};
use crate::jobs::delegate;
use crate::store::{Store, salvage};
use crate::tables;

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    store: salvage::Report,
    /// Patches that were saved without their jobs, as files.
    patches: Vec<PathBuf>,
}

/// Prints its report as JSON.
pub async fn run(home: &Home) -> Result<()> {
    fs::metadata(home.store()).context(home.store().display())?;
    // Keepers and editors keep trying to start a daemon, and now wait until this is done.
    let _turn = launcher::take_turn(home)?;
    let _lock = lock::become_the_only_one(home)
        .await
        .map_err(|_| Error::internal("The daemon is running. Run `codexctl stop` first."))?;
    let store = salvage::run(&home.store(), &tables::all())?;
    let patches = delegate::keep_orphaned_patches(home, &Store::open(&home.store())?)?;
    serde_json::to_writer(std::io::stdout(), &Report { store, patches }).context("reporting")
}
