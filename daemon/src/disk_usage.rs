//! What codexd's state takes on disk.

use codexd_proto::Home;
use codexd_proto::replies::DiskUsage;

use crate::disk::{self, bytes_used};
use crate::error::{Context, Result};
use crate::git::slot;
use crate::services::Services;

impl Services {
    pub async fn disk_usage(&self) -> Result<DiskUsage> {
        let home = self.home.clone();
        let budget = self.settings.max_snapshot_bytes.get();
        let measured = tokio::task::spawn_blocking(move || measure(&home, budget));
        measured.await.context("measuring the disk")
    }
}

fn measure(home: &Home, budget_bytes: u64) -> DiskUsage {
    let mut usage = DiskUsage {
        budget_bytes,
        free_bytes: disk::bytes_free(&home.state),
        ..DiskUsage::default()
    };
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
    let DiskUsage { store_bytes, snapshots_bytes, copies_bytes, kept_bytes, other_bytes, .. } =
        usage;
    usage.total_bytes = store_bytes + snapshots_bytes + copies_bytes + kept_bytes + other_bytes;
    usage
}
