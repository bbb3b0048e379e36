//! Freeing room on the disk, and checking the store.

use codexd_proto::replies::{Pruned, VerifiedStore};

use crate::error::Result;
use crate::jobs::delegate::tidy::{self, Thoroughness};
use crate::services::Services;
use crate::store::Read;
use crate::{blocking, tables, upkeep};

/// With `all`, the snapshots of delegates that have no patch left to apply go too.
pub async fn prune(services: &Services, all: bool) -> Result<Pruned> {
    let before = services.disk_usage().await?;
    tidy::run(services, if all { Thoroughness::Snapshots } else { Thoroughness::Copies }).await?;
    upkeep::sweep(services).await?;
    services.store.compact().await?;
    let disk = services.disk_usage().await?;
    Ok(Pruned { freed_bytes: before.total_bytes.saturating_sub(disk.total_bytes), disk })
}

/// Reads every record.
pub fn verify(services: &Services) -> Result<VerifiedStore> {
    blocking::run(|| services.store.read()?.verify(&tables::all()))?;
    Ok(VerifiedStore { damaged_records: services.store.damage().records() })
}
