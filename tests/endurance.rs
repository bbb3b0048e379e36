//! Measures what must stay flat or small as jobs pile up.
//!
//!     cargo build --release && cargo run --example endurance -- target/release

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use codexd_harness::{Editor, World, until};
use serde_json::json;

const REAL_JOBS: usize = 2000;
const STORED_JOBS: usize = 10_000;

fn main() {
    let programs = PathBuf::from(env::args().nth(1).expect("the directory with the programs"));
    let world = World::new(&programs.canonicalize().unwrap());
    let empty = restart(&world);

    let editor = world.editor();
    println!("jobs  daemon kB  descriptors  keeper kB");
    for done in (1..=REAL_JOBS / 400).map(|batch| batch * 400) {
        run(&world, &editor, 400);
        let (daemon, keeper) = (world.daemon(), world.keeper());
        println!(
            "{done:4}  {:9}  {:11}  {:9}",
            daemon.own_memory(),
            daemon.descriptors(),
            keeper.own_memory()
        );
    }

    // The threads that did the last writes leave after ten idle seconds.
    let daemon = world.daemon();
    thread::sleep(Duration::from_secs(12));
    let before = daemon.count("voluntary_ctxt_switches");
    thread::sleep(Duration::from_secs(30));
    println!("wake-ups in 30 idle seconds: {}", daemon.count("voluntary_ctxt_switches") - before);

    // The rest only has to fill the store, which a stand-in for Codex does faster.
    let standin = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scripts/standin.mjs");
    world.install("codex", &format!("#!/bin/sh\nexec node '{standin}' \"$@\"\n"));
    run(&world, &editor, STORED_JOBS - REAL_JOBS);
    drop(editor);
    let (full, size) =
        (restart(&world), fs::metadata(world.state().join("store.redb")).unwrap().len());
    println!(
        "first call after a kill: {empty:.1?} empty, {full:.1?} with {STORED_JOBS} jobs ({} MB)",
        size >> 20
    );
    println!("ratio: {:.2}", full.as_secs_f64() / empty.as_secs_f64());
}

fn run(world: &World, editor: &Editor, jobs: usize) {
    for _ in 0..jobs / 8 {
        let answers = [(); 8].map(|()| editor.begin("codex_consult", json!({"question": "hi"})));
        answers.into_iter().for_each(|answer| drop(answer.ok()));
        world.model.take_requests();
    }
    until("all jobs are cleaned up", || world.status()["jobs"] == json!([]));
}

/// The median time from a killed daemon to the reply to `codexctl jobs`.
fn restart(world: &World) -> Duration {
    world.ctl(&["jobs"]);
    let mut times = [(); 9].map(|()| {
        world.daemon().kill();
        let began = Instant::now();
        assert!(world.ctl(&["jobs"]).status.success());
        began.elapsed()
    });
    times.sort();
    times[4]
}
