//! What a release has stored reads the same today. `tests/pin_release.rs` makes the fixtures.

use std::fs;
use std::path::Path;

use codexd_harness::World;
use serde_json::{Value, json};

use crate::{Steps, assert_says, ctl_json, items, open_store, world};

/// Members that tell of the reading, not of what is stored.
const OF_THE_READING: [&str; 1] = ["request_id"];

/// Gives the world that release's store, and returns what the release replied.
pub fn restore(world: &World, format: u32) -> Value {
    let fixture = format!("{}/tests/released/format-{format}", env!("CARGO_MANIFEST_DIR"));
    fs::create_dir_all(world.state()).unwrap();
    world.sh(&format!("gzip -dc '{fixture}/store.redb.gz' > ~/.local/state/codexd/store.redb"));
    postpone_expiry(world);
    serde_json::from_slice(&fs::read(Path::new(&fixture).join("replies.json")).unwrap()).unwrap()
}

/// The fixture ages, and its records must not expire under the test.
fn postpone_expiry(world: &World) {
    use redb::ReadableTable;
    let store = open_store(world);
    let write = store.begin_write().unwrap();
    let mut table = write.open_table(redb::TableDefinition::<&str, &[u8]>::new("expiry")).unwrap();
    let rows = table.iter().unwrap().map(Result::unwrap);
    let rows: Vec<(_, Value)> = rows
        .map(|(key, due)| (key.value().to_owned(), serde_json::from_slice(due.value()).unwrap()))
        .collect();
    for (key, mut due) in rows {
        due["at"] = "2200-01-01T00:00:00Z".into();
        table.insert(&*key, due.to_string().as_bytes()).unwrap();
    }
    drop(table);
    write.commit().unwrap();
}

/// A later release may add members to a reply, and nothing else.
#[track_caller]
fn assert_holds(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(_), Value::Object(members)) => {
            for (name, then) in
                members.iter().filter(|(name, _)| !OF_THE_READING.contains(&&***name))
            {
                assert_holds(&now[name], then, &format!("{place}/{name}"));
            }
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_holds(now, then, place));
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

const LISTS_BY_PROJECT: [&str; 3] =
    ["codex.run.list", "codex.worktree.leases.list", "codex.worktree.managed.list"];

#[test]
fn every_record_of_format_1_reads_the_same() {
    let world = world();
    let fixture = restore(&world, 1);
    for read in items(&fixture["reads"]) {
        let name = read["name"].as_str().unwrap();
        let mut arguments = read["arguments"].clone();
        // The records are of a project elsewhere.
        if LISTS_BY_PROJECT.contains(&name) {
            arguments["all_workspaces"] = true.into();
        }
        let output = world.ctl(&["call", name, &arguments.to_string()]);
        let mut reply: Value = serde_json::from_slice(&output.stdout).unwrap();
        // The runtimes that the crash left have ended since, and so has the thread's.
        let then = &read["reply"];
        for (list, id) in [("/result/runtimes", "id"), ("/threads", "thread_id")] {
            if let Some(Value::Array(now)) = reply.pointer_mut(list) {
                let then = items(then.pointer(list).unwrap());
                now.retain(|now| then.iter().any(|then| then[id] == now[id]));
            }
        }
        assert_holds(&reply, then, name);
    }
    let editor = world.editor();
    let interrupted = editor.await_cleanup(&fixture["interrupted_job"]);
    assert_eq!(interrupted["status"], "failed");
    let reuse = json!({"question": "other", "idempotency_key": "used"});
    editor.refused("codex_consult", reuse, "idempotency_conflict");
    assert_says(&ctl_json(&world, &["audit", "--limit", "1000"]), "codex.run.accept");
    assert_eq!(ctl_json(&world, &["call", "codexd.verify"])["damaged_records"], json!([]));
    assert_says(&ctl_json(&world, &["runs"]), "Add a file");
}

#[test]
fn a_consult_does_not_depend_on_our_own_instructions_to_be_known_again() {
    let world = world();
    let editor = world.editor();
    let ask = json!({"question": "<<say one>>", "idempotency_key": "kept"});
    let first = editor.call("codex_consult", ask.clone());
    // A salvage runs the migration, which drops the digest as it does that of an earlier format.
    world.ctl(&["stop"]);
    world.ctl(&["salvage"]);
    assert_eq!(editor.call("codex_consult", ask)["meta"]["job_id"], first["meta"]["job_id"]);
    let other = json!({"question": "<<say two>>", "idempotency_key": "kept"});
    editor.refused("codex_consult", other, "idempotency_conflict");
}
