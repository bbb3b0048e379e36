//! What codexd's state takes on disk.

use codexd_proto::Home;
use serde::Serialize;

use crate::disk::{self, bytes_used};
use crate::error::{Context, Result};
use crate::git::slot;
use crate::services::Services;

#[derive(Default, Serialize)]
pub struct DiskUsage {
    pub total_bytes: u64,
    store_bytes: u64,
    pub snapshots_bytes: u64,
    /// The worktrees of delegates, in use or spare.
    pub copies_bytes: u64,
    /// Work that could not be delivered as a patch.
    kept_bytes: u64,
    other_bytes: u64,
    free_bytes: u64,
    /// For the snapshots and the copies together.
    pub budget_bytes: u64,
}

impl Services {
    pub async fn disk_usage(&self) -> Result<DiskUsage> {
        let (home, budget) = (self.home.clone(), self.settings.max_snapshot_bytes.get());
        let measured = tokio::task::spawn_blocking(move || DiskUsage::measure(&home, budget));
        measured.await.context("measuring the disk")
    }
}

impl DiskUsage {
    pub fn is_over_budget(&self) -> bool {
        self.snapshots_bytes + self.copies_bytes > self.budget_bytes
    }

    fn measure(home: &Home, budget_bytes: u64) -> Self {
        let mut usage =
            Self { budget_bytes, free_bytes: disk::bytes_free(&home.state), ..Self::default() };
        for path in disk::entries(&home.state).into_iter().filter(|it| *it != home.shadows()) {
            let part = match path {
                _ if path == home.store() => &mut usage.store_bytes,
                _ if path == home.kept() => &mut usage.kept_bytes,
                _ => &mut usage.other_bytes,
            };
            *part += bytes_used(&path);
        }
        for path in disk::entries(&home.shadows()).iter().flat_map(|it| disk::entries(it)) {
            if path.ends_with(slot::SLOTS) {
                usage.copies_bytes +=
                    disk::entries(&path).iter().map(|it| slot::bytes(it)).sum::<u64>();
            } else {
                usage.snapshots_bytes += bytes_used(&path);
            }
        }
        let Self { store_bytes, snapshots_bytes, copies_bytes, kept_bytes, other_bytes, .. } =
            usage;
        usage.total_bytes = store_bytes + snapshots_bytes + copies_bytes + kept_bytes + other_bytes;
        usage
    }
}
