//! What users pay: the calling model's turns, the bytes sent to Codex's model, runtimes and copies.

use std::fmt::Display;
use std::path::Path;
use std::process::Stdio;
use std::thread::{self, sleep};
use std::time::Duration;

use codexd_harness::caller::Caller;
use codexd_harness::{World, tools, until};
use serde_json::{Value, json};

use crate::peer::Peer;
use crate::{by_turns, median, questions, show, timed};

pub fn print(programs: &Path) {
    println!("| Cost | Measured | Target |\n|---|---|---|");
    thread::scope(|scope| {
        // It is idle for ten minutes, in which the others are measured.
        scope.spawn(|| long_job(programs));
        for measure in [checked_patch, review_rounds, environment, hooks, slow_syncs, dependencies]
        {
            measure(&World::new(programs));
        }
        windows(programs);
    });
}

fn row(cost: &str, measured: impl Display, target: &str) {
    println!("| {cost} | {measured} | {target} |");
}

fn user_of_claude_code(programs: &Path) -> (World, Caller) {
    let mut world = World::new(programs);
    world.set_up_client(tools::CLAUDE_CODE, "claude-code");
    (world, Caller::start())
}

fn long_job(programs: &Path) {
    let (world, caller) = user_of_claude_code(programs);
    let question = json!({"question": "<<sleep 600>> <<repeat 2 late>>"});
    caller.will_call("mcp__codexd__codex_consult", question);
    world.sh(&caller.claude("-p go"));
    assert!(caller.knows().contains("latelate"), "one call has not got the answer");
    let requests = caller.requests();
    let bytes: usize = requests.iter().map(|request| request.to_string().len()).sum();
    let measured = format!("{}, for {} kB to its model", requests.len() - 1, bytes / 1000);
    row("Claude Code's tool calls for a job of 10 minutes", measured, "1");
}

fn checked_patch(world: &World) {
    let mut shim = Peer::shim(world);
    let task = json!({"task": "<<run touch made>>", "check": "test -e made"});
    let (mut reply, mut calls) = (shim.call("codex_delegate", task), 1);
    while let Some(tool) = reply["follow_up"]["tool"].as_str() {
        (reply, calls) = (shim.call(tool, reply["follow_up"]["arguments"].clone()), calls + 1);
    }
    assert_eq!(reply["check"]["status"], "passed", "{reply}");
    row("Calls to get a checked patch", calls, "1");
}

/// The bytes of the prompts that a review sends, without Codex's own instructions.
fn review_bytes(world: &World, shim: &mut Peer) -> usize {
    shim.call("codex_review_changes", json!({"since": "last"}));
    let prompt = |request: &Value| Some(request["input"].as_array()?.last()?.to_string().len());
    world.model.take_requests().iter().filter_map(prompt).sum()
}

fn review_rounds(world: &World) {
    let mut shim = Peer::shim(world);
    world.sh("for f in $(seq 20); do seq -f \"line %g of file $f\" 150 > f$f.py; done");
    let first = review_bytes(world, &mut shim);
    world.sh("sed -i 's/^line 75 /fixed /' f7.py");
    let second = review_bytes(world, &mut shim);
    let measured = format!("{second} of the first's {first}");
    row("Bytes to the model for a second review, after a one-line fix", measured, "a tenth");
    row("The same for an unchanged tree", review_bytes(world, &mut shim), "0");
}

fn environment(world: &World) {
    world.sh("python3 -m venv .venv && rm -f .venv/.gitignore && echo three >> a.txt");
    let bytes = review_bytes(world, &mut Peer::shim(world));
    row("The same for a small change beside an unignored `.venv`", bytes, "20,000");
}

fn runtimes(world: &World) -> usize {
    world.status()["runtimes"].as_array().unwrap().len()
}

fn windows(programs: &Path) {
    let (world, caller) = user_of_claude_code(programs);
    for _ in 0..3 {
        caller.will_call("mcp__codexd__codex_consult", json!({"question": "hi"}));
        world.sh(&caller.claude("-p go"));
    }
    assert_eq!(world.model.requests().len(), 3);
    row("Runtimes for 3 windows of Claude Code", runtimes(&world), "1");
}

fn hooks(world: &World) {
    world.install_review_hook();
    (0..15).for_each(|n| _ = world.sh(&format!("echo {n} >> a.txt && git commit -qam {n}")));
    assert_eq!(world.model.requests().len(), 15);
    row("Runtimes for 15 commits with a review hook", runtimes(world), "1");
}

/// Only the store calls `fdatasync`.
const SLOW_SYNC: &str = "#include <unistd.h>
int fdatasync(int file) { usleep(100000); return fsync(file); }";

fn slow_syncs(world: &World) {
    world.write("slow.c", SLOW_SYNC);
    world.sh("cc -shared -fPIC -o ~/slow.so ~/slow.c");
    let mut daemon = world.program("codexd", &[]);
    daemon.env("LD_PRELOAD", world.home.join("slow.so")).stderr(Stdio::null());
    let mut daemon = daemon.spawn().unwrap();
    until("it runs", || world.ctl(&["status"]).status.success());
    let mut shim = Peer::shim(world);
    let [one, eight] =
        [1, 8].map(|count| median((0..7).map(|_| questions(world, &mut shim, count)).collect()));
    let measured = format!("{:.2} × one", eight / one);
    row("8 questions at once, where a sync takes 100 ms", measured, "2 × one");
    world.ctl(&["stop"]);
    daemon.wait().unwrap();
}

/// What dependencies add to a delegate, beside `cp -a` of them.
fn dependencies(world: &World) {
    // With a manifest, the user's tree is hidden from the delegates without dependencies too.
    world.sh("echo node_modules > .gitignore && echo {} > package.json");
    let mut shim = Peer::shim(world);
    let mut delegate = || {
        let (time, _) =
            timed(|| shim.call("codex_delegate", json!({"task": "hi", "wait_seconds": 600})));
        until("it is cleaned up", || world.status()["jobs"] == json!([]));
        sleep(Duration::from_secs(2));
        time
    };
    delegate();
    let without = median((0..7).map(|_| delegate()).collect());
    for (count, name) in [(5_000, "5,000"), (50_000, "50,000")] {
        for file in 0..count {
            let path = format!("node_modules/p{}/d{}/{file}.js", file / 100, file / 10);
            world.write(world.repo.join(path), &"module.exports = 1;\n".repeat(file % 400));
        }
        let mut copies = 0;
        let mut copy = || {
            world.sh("sync");
            copies += 1;
            timed(|| world.sh(&format!("cp -a node_modules ~/copy-{count}-{copies}"))).0
        };
        let mut spares = 0;
        let first = || {
            // Other dependencies make for another copy. Deleting the old one would slow the disk.
            spares += 1;
            world.sh(&format!("mkdir -p {count}-{spares}/node_modules && touch {count}-{spares}/node_modules/x && sync"));
            delegate() - without
        };
        let (first, plain) = by_turns(3, first, &mut copy);
        let later = median((0..7).map(|_| delegate()).collect()) - without;
        for (which, time, target) in [("first", first, "1.0"), ("later", later, "0.1")] {
            let measured = format!("{} ms, {:.2} × `cp -a`", show(time), time / plain);
            row(&format!("A delegate's {which} copy of {name} dependency files"), measured, target);
        }
    }
}
