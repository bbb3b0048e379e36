//! `prune` and `salvage`, and how the disk in use is shown.

use std::io;
use std::process::Command;

use codexd_proto::program;
use serde_json::{Value, json};

use crate::print;
use crate::untyped::{items, text};
use crate::{Daemon, Result};

const PARTS: [&str; 5] = ["store", "snapshots", "copies", "kept", "other"];

/// Such as `61 MB (store 2 MB, snapshots 9 MB, copies 50 MB)`.
pub fn describe(disk: &Value) -> String {
    let bytes = |part: &str| disk[format!("{part}_bytes")].as_u64().unwrap_or(0);
    let parts = PARTS.into_iter().filter(|part| bytes(part) > 0);
    let parts: Vec<_> = parts.map(|part| format!("{part} {}", size(bytes(part)))).collect();
    format!("{} ({})", size(bytes("total")), parts.join(", "))
}

pub fn size(bytes: u64) -> String {
    match bytes {
        ..1_000_000 => format!("{} kB", bytes.div_ceil(1000)),
        1_000_000..10_000_000_000 => format!("{} MB", bytes / 1_000_000),
        _ => format!("{} GB", bytes / 1_000_000_000),
    }
}

pub async fn prune(daemon: &Daemon, all: bool, json: bool) -> Result<()> {
    let pruned =
        daemon.unless_frozen(daemon.call_json("codexd.prune", json!({"all": all}))).await?;
    crate::by_name::reply(&pruned, json, |reply| {
        let freed = size(reply["freed_bytes"].as_u64().unwrap_or(0));
        print::line(&format!("Freed {freed}. In use: {}", describe(&reply["disk"])))
    })
}

pub fn salvage(json: bool) -> Result<()> {
    let report = program::output(Command::new(program::daemon()?).arg("salvage"))?;
    crate::by_name::reply(
        &serde_json::from_str(&report).map_err(io::Error::from)?,
        json,
        |report| {
            let kept = format!("The old store is kept as {}.", text(&report["old_store"]));
            if report["saved"] == 0 {
                return print::line(&format!(
                    "Nothing could be read. The new store is empty. {kept}"
                ));
            }
            print::line(&format!("Saved {} records in a new store.", report["saved"]))?;
            let lists = [
                ("damaged", "Left out as damaged:"),
                ("incomplete", "Records may be missing from the table"),
                ("patches", "A patch has lost its job. Take it with `git apply`:"),
                ("copies", "A running delegate is lost. Its files are kept in"),
            ];
            for (list, words) in lists {
                for item in items(&report[list]) {
                    print::line(&format!("{words} {}", text(item)))?;
                }
            }
            if items(&report["damaged"]).iter().any(|record| text(record).starts_with("leases/")) {
                print::line("A lease is lost, so its tree is unguarded until it is taken again.")?;
            }
            if report["unverified"] == true {
                print::line("The old store had no checksums, so a saved record may be wrong.")?;
            }
            print::line(&kept)
        },
    )
}
