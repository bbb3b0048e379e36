//! Giving back the room of snapshots and copies, and keeping them to their budget.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use codexd_proto::ids::WorkId;
use tokio::time::{sleep, timeout};

use super::lineage::{LINEAGES, Lineage};
use crate::disk;
use crate::error::Result;
use crate::jobs::record::UNFINISHED;
use crate::services::Services;
use crate::store::Read;

/// Tidying waits for a pause of this length in the work, but no longer than `LONGEST_WAIT`.
const LULL: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(20);
const DAY: Duration = Duration::from_hours(24);

/// How much tidying deletes. Each level includes the levels before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Thoroughness {
    /// What nothing refers to, and the spare copies of a repository that has long had no job.
    Garbage,
    /// All that only makes the next job faster.
    Copies,
    /// The snapshots of delegates with nothing left to apply, which a follow-up would need.
    Snapshots,
}

/// Starts a task that tidies now, after snapshots are taken or jobs deleted, and once a day.
pub fn start(services: Arc<Services>) {
    // List the leftovers now, before this daemon makes scratch files of its own.
    let leftovers = disk::entries(&services.home.scratch());
    tokio::task::spawn_blocking(move || leftovers.iter().for_each(|path| _ = disk::remove(path)));
    let mut lineages = services.store.commits_to(LINEAGES);
    let mut uses = services.shadows.uses();
    tokio::spawn(async move {
        loop {
            let busy = services.driver.busy();
            if let Some(Err(error)) =
                services.stopping.run_until_cancelled(keep_to_budget(&services)).await
            {
                tracing::warn!("tidying: {error}");
            }
            drop(busy);
            let mut change = async || {
                tokio::select! {
                    _ = lineages.changed() => {}
                    _ = uses.changed() => {}
                }
            };
            tokio::select! {
                () = change() => {}
                () = sleep(DAY) => {}
            }
            let lull = async { while timeout(LULL, change()).await.is_ok() {} };
            let _ = timeout(LONGEST_WAIT, lull).await;
        }
    });
}

async fn keep_to_budget(services: &Services) -> Result<()> {
    run(services, Thoroughness::Garbage).await?;
    let mut usage = services.disk_usage().await?;
    if usage.is_over_budget() {
        run(services, Thoroughness::Copies).await?;
        usage = services.disk_usage().await?;
    }
    // Deleting snapshots rules out follow-ups, so go on only while that frees room.
    while usage.is_over_budget()
        && usage.copies_bytes < usage.budget_bytes
        && forget_settled(services, |count| count.div_ceil(4)).await? > 0
    {
        run(services, Thoroughness::Copies).await?;
        let before = std::mem::replace(&mut usage, services.disk_usage().await?);
        if usage.snapshots_bytes >= before.snapshots_bytes {
            break;
        }
    }
    services.shadows.set_over_budget(usage.is_over_budget());
    Ok(())
}

/// Tidies every shadow, except those whose snapshots are in use at the moment.
pub async fn run(services: &Services, thoroughness: Thoroughness) -> Result<()> {
    if thoroughness == Thoroughness::Snapshots {
        forget_settled(services, |count| count).await?;
    }
    for directory in disk::entries(&services.home.shadows()) {
        if let Err(error) = tidy(services, &directory, thoroughness).await {
            tracing::warn!("tidying {}: {error}", directory.display());
        }
    }
    Ok(())
}

async fn tidy(services: &Services, directory: &Path, thoroughness: Thoroughness) -> Result<()> {
    let Some(shadow) = services.shadows.alone(directory)? else { return Ok(()) };
    let at_work = at_work(&services.store)?;
    let mut lineages = services.store.every(LINEAGES)?;
    lineages.retain(|lineage| lineage.shadow == directory);
    let trees: Vec<_> = lineages.into_iter().flat_map(Lineage::into_trees).collect();
    shadow.discard_abandoned(|name| at_work.contains(&WorkId(name.to_owned()))).await?;
    let is_stale = shadow.unused_for() > services.settings.keep_jobs.max(Duration::from_hours(1));
    if is_stale || thoroughness >= Thoroughness::Copies {
        shadow.discard_spares().await?;
        if trees.is_empty() && disk::entries(&shadow.slots()).is_empty() {
            return shadow.discard(directory).await;
        }
    }
    shadow.prune(trees).await
}

/// Deletes the oldest lineages that have nothing left to apply, and returns how many it deleted.
/// `how_many` gets the count of such lineages, and says how many to delete.
async fn forget_settled(services: &Services, how_many: fn(usize) -> usize) -> Result<usize> {
    let forgotten = services.store.write(move |txn| {
        let at_work = at_work(txn)?;
        let mut settled = Vec::new();
        for (id, lineage) in txn.entries(LINEAGES)? {
            let id = WorkId(id);
            let lineage = lineage.ok().filter(|it| it.is_settled() && !at_work.contains(&id));
            settled.extend(lineage.map(|lineage| (id, lineage)));
        }
        settled.sort_by_key(|(_, lineage)| lineage.expires_at);
        settled.truncate(how_many(settled.len()));
        settled.iter().try_for_each(|(id, lineage)| lineage.delete(txn, id)).map(|()| settled.len())
    });
    forgotten.await
}

/// The delegations that have an unfinished job.
fn at_work(store: &impl Read) -> Result<HashSet<WorkId>> {
    let jobs = store.every(UNFINISHED)?.into_iter();
    Ok(jobs.filter_map(|unfinished| Some(unfinished.job.delegation?.id)).collect())
}
