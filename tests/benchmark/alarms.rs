//! What a review masks in source trees that hold no secrets.

use std::path::Path;

use codexd_harness::World;
use serde_json::json;

use crate::peer::Peer;
use crate::{show, timed};

/// The masked lines go to standard error, to be judged.
pub fn print(programs: &Path, trees: impl Iterator<Item = String>) {
    println!(
        "| Tree | Lines sent | Masked | Files withheld | Dry run, ms |\n|---|--:|--:|--:|--:|"
    );
    for tree in trees {
        let world = World::new(programs);
        world.settings("max_review_parts = 200");
        assert!(world.command("cp").args(["-r", &tree, "."]).status().unwrap().success());
        let mut shim = Peer::shim(&world);
        let (time, _) = timed(|| shim.call("codex_dry_run", json!({})));
        let review = shim.call("codex_review_changes", json!({"wait_seconds": 600}));
        let requests = world.model.requests();
        let prompts = requests.iter().filter_map(|request| {
            request["input"].as_array()?.last()?["content"][0]["text"].as_str()
        });
        let lines = Vec::from_iter(prompts.flat_map(str::lines).filter(|it| it.starts_with('+')));
        let masked = lines.iter().filter(|line| line.contains("[REDACTED]"));
        let masked = masked.inspect(|line| eprintln!("{line:.200}")).count();
        let omitted = review["coverage"]["omitted"].as_array().unwrap().iter();
        let withheld = omitted.filter(|file| file["reason"] == "secret_file").count();
        println!("| {tree} | {} | {masked} | {withheld} | {} |", lines.len(), show(time));
    }
}
