//! `prune` and `salvage`, and how the disk in use is shown.

use std::io;
use std::process::Command;

use codexd_proto::program;
use codexd_proto::replies::{DiskUsage, Pruned, SalvageReport};
use serde_json::json;

use crate::daemon::Daemon;
use crate::failure::Result;
use crate::print;
use crate::reply::{self, Reply};

/// Describes the disk in use, as in `61 MB (store 2 MB, snapshots 9 MB, copies 50 MB)`.
pub fn describe(disk: &DiskUsage) -> String {
    let parts = [
        ("store", disk.store_bytes),
        ("snapshots", disk.snapshots_bytes),
        ("copies", disk.copies_bytes),
        ("kept", disk.kept_bytes),
        ("other", disk.other_bytes),
    ];
    let parts: Vec<_> = parts
        .into_iter()
        .filter(|(_, bytes)| *bytes > 0)
        .map(|(part, bytes)| format!("{part} {}", size(bytes)))
        .collect();
    format!("{} ({})", size(disk.total_bytes), parts.join(", "))
}

pub fn size(bytes: u64) -> String {
    match bytes {
        ..1_000_000 => format!("{} kB", bytes.div_ceil(1000)),
        1_000_000..10_000_000_000 => format!("{} MB", bytes / 1_000_000),
        _ => format!("{} GB", bytes / 1_000_000_000),
    }
}

pub async fn prune(daemon: &Daemon, all: bool, json: bool) -> Result<()> {
    let call = daemon.call::<Pruned>("codexd.prune", json!({"all": all}));
    print::reply(&daemon.unless_frozen(call).await?, json, |pruned| {
        let freed = size(pruned.freed_bytes);
        print::line(&format!("Freed {freed}. In use: {}", describe(&pruned.disk)))
    })
}

pub fn salvage(json: bool) -> Result<()> {
    let output = program::output(Command::new(program::daemon()?).arg("salvage"))?;
    let report = Reply::decode(reply::parse(output.as_bytes())?)?;
    print::reply(&report, json, show_salvage)
}

fn show_salvage(report: &SalvageReport) -> io::Result<()> {
    let kept = format!("The old store is kept as {}.", report.old_store.display());
    if report.saved == 0 {
        return print::line(&format!("Nothing could be read. The new store is empty. {kept}"));
    }
    print::line(&format!("Saved {} records in a new store.", report.saved))?;
    for record in &report.damaged {
        print::line(&format!("Left out as damaged: {record}"))?;
    }
    for table in &report.incomplete {
        print::line(&format!("Records may be missing from the table {table}"))?;
    }
    for patch in &report.patches {
        let patch = patch.display();
        print::line(&format!("A patch has lost its job. Take it with `git apply`: {patch}"))?;
    }
    for copy in &report.copies {
        let copy = copy.display();
        print::line(&format!("A running delegate is lost. Its files are kept in {copy}"))?;
    }
    if report.damaged.iter().any(|record| record.starts_with("leases/")) {
        print::line("A lease is lost, so its tree is unguarded until it is taken again.")?;
    }
    if report.unverified {
        print::line("The old store had no checksums, so a saved record may be wrong.")?;
    }
    print::line(&kept)
}
