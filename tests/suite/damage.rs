//! A damaged store: nothing in it is served as whole, dropped without a word, or beyond saving.

use std::fs;
use std::os::unix::fs::MetadataExt;

use codexd_harness::points::Held;
use codexd_harness::{World, stderr, stdout, until};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::leases::acquire;
use crate::{Steps, assert_says, ctl_json, items, stored, tamper, world};

fn id(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Changes these bytes wherever the store's file has them.
fn flip(world: &World, from: &str, to: &str) {
    let file = world.state().join("store.redb");
    let mut bytes = fs::read(&file).unwrap();
    let places: Vec<_> =
        (0..bytes.len()).filter(|at| bytes[*at..].starts_with(from.as_bytes())).collect();
    assert!(!places.is_empty());
    places.iter().for_each(|at| bytes[*at..][..to.len()].copy_from_slice(to.as_bytes()));
    fs::write(file, bytes).unwrap();
}

/// Kills the daemon, and keeps the next from opening the store until the guard is dropped.
fn between_daemons(world: &World) -> Held {
    let trap = world.points().trap("starting");
    world.daemon().kill();
    trap.sprung()
}

/// As if a later release had changed the type of a field. Returns the record as it was.
pub fn garble(world: &World, table: &str, key: &str) -> Value {
    let mut whole = Value::Null;
    tamper(world, table, key, |record| {
        whole = record;
        json!({"from": "a later release"}).to_string()
    });
    whole
}

#[test]
fn a_changed_byte_in_a_patch_is_an_error_in_a_large_store_and_the_patch_still_applies() {
    let world = world();
    let editor = world.editor();
    let delegate = editor.delegate("seq 7000000 7000400 > f");
    // Past this size redb no longer reads the whole file when it is opened.
    editor.delegate("head -c 30000000 /dev/urandom > big");
    editor.ask("hi");
    world.ctl(&["stop"]);
    flip(&world, "+7000200\n", "+7010200\n");
    let job = id(&delegate["meta"]["job_id"]);
    let diff = world.ctl(&["diff", job]);
    assert!(!diff.status.success() && diff.stdout.is_empty());
    assert_says(&stderr(&diff), "store_damaged");
    assert_says(&stdout(&world.ctl(&["status"])), &format!("damaged: patches/{job}"));
    let doctor = world.ctl(&["doctor"]);
    assert!(!doctor.status.success());
    assert_says(&stdout(&doctor), &format!("patches/{job}"));
    let applied = editor.apply(&delegate);
    assert_eq!(applied["files"], json!(["f"]), "{applied}");
    assert_eq!(world.sh("cat f"), world.sh("seq 7000000 7000400"));
}

#[test]
fn a_small_store_that_will_not_open_is_salvaged_with_its_unapplied_patches() {
    let world = world();
    let editor = world.editor();
    let [whole, orphaned] =
        ["echo one > whole", "echo two > orphaned"].map(|line| editor.delegate(line));
    editor.ask("hi");
    assert_says(&stderr(&world.ctl(&["salvage"])), "codexctl stop");
    world.ctl(&["stop"]);
    flip(&world, r#""preview":"<<run echo two"#, r#""preview":"<<run echo TWO"#);
    let damaged = fs::read(world.state().join("store.redb")).unwrap();
    assert_says(&stderr(&world.ctl(&["jobs"])), "codexctl salvage");

    let report = ctl_json(&world, &["salvage"]);
    assert_eq!(report["damaged"], json!([format!("jobs/{}", id(&orphaned["meta"]["job_id"]))]));
    assert_eq!(fs::read(id(&report["old_store"])).unwrap().len(), damaged.len());
    world.sh(&format!("git apply {}", report["patches"][0]));
    editor.apply(&whole);
    assert_eq!(world.sh("cat whole orphaned"), "one\ntwo\n");
    assert!(world.ctl(&["doctor"]).status.success());
}

#[test]
fn whichever_pages_are_overwritten_a_salvage_gives_a_store_that_opens_with_most_records() {
    let world = world();
    let editor = world.editor();
    let jobs: Vec<_> = (0..30).map(|n| editor.start(&format!("<<say answer-{n}>>"))).collect();
    jobs.iter().for_each(|job| drop(editor.await_cleanup(job)));
    world.ctl(&["prune"]);
    world.ctl(&["stop"]);
    let file = world.state().join("store.redb");
    let (whole, mut served) = (fs::read(&file).unwrap(), 0);
    for seed in 0..6 {
        let (mut bytes, mut random) = (whole.clone(), Rng::with_seed(seed));
        let pages =
            bytes.chunks_mut(4096).skip(1).filter(|page| page.iter().any(|byte| *byte != 0));
        for page in random.choose_multiple(pages, 3) {
            // The first byte stays, so that redb takes it for a page of its kind.
            random.fill(&mut page[1..]);
        }
        fs::write(&file, bytes).unwrap();
        ctl_json(&world, &["salvage"]);
        for (n, job) in jobs.iter().enumerate() {
            let result = editor.begin("codex_job_result", json!({"job_id": job})).result();
            assert!(result["ok"] == false || result["summary"] == format!("answer-{n}"));
            served += usize::from(result["ok"] == true);
        }
        world.ctl(&["stop"]);
    }
    assert!(served > 2 * jobs.len(), "only {served} results were saved");
}

#[test]
fn an_emptied_store_is_reported_and_not_taken_for_a_new_one() {
    let world = world();
    world.ctl(&["ask", "hi"]);
    world.ctl(&["stop"]);
    fs::write(world.state().join("store.redb"), "").unwrap();
    assert_says(&stderr(&world.ctl(&["jobs"])), "emptied");
    assert_says(&stdout(&world.ctl(&["doctor"])), "emptied");
    assert_eq!(ctl_json(&world, &["salvage"])["saved"], 0);
    assert!(world.ctl(&["jobs"]).status.success());
}

#[test]
fn a_lease_that_cannot_be_read_still_keeps_writers_out() {
    let world = world();
    let editor = world.editor();
    let (patch, lease) = (editor.delegate("echo new > made"), acquire(&editor, "lead"));
    world.ctl(&["stop"]);
    for table in ["leases", "leases_active"] {
        garble(&world, table, id(&lease));
    }
    assert_eq!(editor.apply(&patch)["error"]["code"], "store_damaged");
    assert_says(&stderr(&world.ctl(&["leases"])), "A damaged record was passed over");
    assert_eq!(editor.ask("hi")["summary"], "ok");
}

#[test]
fn a_keeper_whose_record_cannot_be_read_is_left_for_a_daemon_that_can() {
    let world = world();
    let editor = world.editor();
    editor.exec("<<run sleep 600>>", json!({}));
    let (command, keeper) = (world.await_process("sleep 600"), world.keeper());
    let process = keeper.command.rsplit(' ').next().unwrap();
    let held = between_daemons(&world);
    let record = garble(&world, "processes", process);
    drop(held);
    assert_eq!(world.status()["damaged_records"], json!([format!("processes/{process}")]));
    editor.ask("hi");
    assert!(keeper.is_alive() && command.is_alive());

    let held = between_daemons(&world);
    tamper(&world, "processes", process, |_| record.to_string());
    drop(held);
    assert_eq!(items(&world.status()["exec_sessions"]).len(), 1);
}

#[test]
fn a_job_whose_prompt_or_turn_cannot_be_read_ends_and_does_not_run_again() {
    let world = world();
    world.settings("max_running_jobs = 1");
    let editor = world.editor();
    let (running, queued) = (editor.start("FIRST <<hold end>>"), editor.start("SECOND"));
    world.model.await_asked("FIRST");
    let held = between_daemons(&world);
    garble(&world, "turns", id(&running));
    garble(&world, "jobs_unfinished", id(&queued));
    drop(held);
    for job in [&running, &queued] {
        assert_eq!(editor.outcome(job)["error"]["details"]["cause"], "store_damaged");
    }
    assert_eq!(editor.status(&running)["cleanup_confirmed"], false);
    assert_eq!((world.model.asked("FIRST"), world.model.asked("SECOND")), (1, 0));
}

#[test]
fn output_that_could_not_be_stored_comes_again() {
    let world = world();
    let editor = world.editor();
    let job = editor.start("<<hold end>> <<say all of it>>");
    world.model.await_asked("all of it");
    let daemon = world.daemon();
    world.sh(&format!("prlimit --pid {} --fsize=2000:", daemon.pid));
    world.model.open("end");
    until("a commit has failed", || {
        fs::read_to_string(world.state().join("codexd.log")).unwrap().contains("File too large")
    });
    daemon.kill();
    assert_eq!(editor.outcome(&job)["summary"], "all of it");
    assert_says(&stdout(&world.ctl(&["logs", id(&job)])), "all of it");
}

#[cfg(target_os = "linux")]
#[test]
fn a_running_job_whose_record_a_salvage_left_out_ends_and_does_not_run_again() {
    let world = world();
    let editor = world.editor();
    let task = json!({"task": "FIRST <<run echo mine > made>> <<hold end>>"});
    let delegate = editor.call("codex_delegate_async", task)["job_id"].clone();
    let consult = editor.start("SECOND <<hold end>>");
    until("both wait", || (world.model.asked("FIRST"), world.model.asked("SECOND")) == (2, 1));
    drop(editor);
    let launchers = fs::File::open(world.state().join("launch.lock")).unwrap();
    launchers.lock().unwrap();
    world.daemon().kill();
    let waiter = format!(":{} ", launchers.metadata().unwrap().ino());
    until("the keeper's launcher waits", || {
        let locks = fs::read_to_string("/proc/locks").unwrap();
        locks.lines().any(|lock| lock.contains("->") && lock.contains(&waiter))
    });
    garble(&world, "turns", id(&delegate));
    garble(&world, "jobs_unfinished", id(&consult));
    // Keepers wait for that lock to start a daemon, and so would the salvage.
    fs::remove_file(world.state().join("launch.lock")).unwrap();
    let report = ctl_json(&world, &["salvage"]);
    drop(launchers);
    assert_eq!(world.sh(&format!("find {} -name made | xargs cat", report["copies"][0])), "mine\n");
    world.model.open("end");
    let editor = world.editor();
    assert_eq!(editor.outcome(&delegate)["error"]["details"]["cause"], "store_damaged");
    assert_eq!(editor.outcome(&consult)["summary"], "ok");
    assert_eq!((world.model.asked("FIRST"), world.model.asked("SECOND")), (2, 1));
}

#[test]
fn a_damaged_claim_or_stream_holds_up_no_job() {
    let world = world();
    let editor = world.editor();
    let job = editor.start("FIRST <<hold end>>");
    world.model.await_asked("FIRST");
    let held = between_daemons(&world);
    let claim = &stored(&world, "claims")[0];
    garble(&world, "claims", &format!("{} {}", id(&claim["thread_id"]), id(&claim["codex_home"])));
    garble(&world, "event_streams", id(&job));
    drop(held);
    world.model.open("end");
    assert_eq!(editor.outcome(&job)["summary"], "ok");
}
