//! Deleting the snapshots and worktrees that nothing needs any more.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::LINEAGES;
use crate::codex::Environment;
use crate::disk;
use crate::error::Result;
use crate::git::Shadow;
use crate::jobs::record::{Job, UNFINISHED};
use crate::store::Read;
use crate::work::Core;

/// Now, and then once a day.
pub fn start(core: Arc<Core>) {
    let entries = |directory| {
        Vec::from_iter(
            fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()),
        )
    };
    // Listed before this daemon has made any.
    let leftovers = entries(core.home.scratch());
    tokio::task::spawn_blocking(move || leftovers.iter().for_each(|path| _ = disk::remove(path)));
    tokio::spawn(async move {
        loop {
            for shadow in entries(core.home.shadows()) {
                let _busy = core.activity.begin();
                if let Some(Err(error)) =
                    core.stopping.run_until_cancelled(tidy(&core, &shadow)).await
                {
                    tracing::warn!("tidying {}: {error}", shadow.display());
                }
            }
            tokio::time::sleep(Duration::from_hours(24)).await;
        }
    });
}

async fn tidy(core: &Core, directory: &Path) -> Result<()> {
    let shadow = Shadow::at(&core.home, directory, &Environment::own())?;
    let is_in_use = |name: &str| {
        let uses = |job: &Job| job.delegation.as_ref().is_some_and(|d| d.id.0 == name);
        core.store
            .every(UNFINISHED)
            .map_or(true, |all| all.iter().any(|unfinished| uses(&unfinished.job)))
    };
    shadow.discard_abandoned(is_in_use).await?;
    let lineages =
        core.store.every(LINEAGES)?.into_iter().filter(|lineage| lineage.shadow == directory);
    let trees: Vec<_> = lineages.flat_map(|lineage| lineage.trees).collect();
    if shadow.unused_for() < core.settings.keep_jobs.max(Duration::from_hours(1)) {
        return shadow.prune(&trees).await;
    }
    shadow.discard(&if trees.is_empty() { directory.to_owned() } else { shadow.slots() }).await
}
