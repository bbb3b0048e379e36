//! The snapshot, and history from the Computer MCP adapter.

use std::fs;

use codexd_harness::{World, stderr, tools};
use serde_json::{Value, json};

use crate::access::{editor_of, token};
use crate::leases::acquire;
use crate::{Steps, assert_says, ctl_json, items, tree, world};

const SNAPSHOT: &str = "codex.diagnostics.snapshot";

fn sql(world: &World, script: &str) {
    let program = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.executescript(sys.argv[2]); c.close()";
    let mut python = std::process::Command::new(tools::find("python3"));
    assert!(
        python
            .args(["-c", program])
            .arg(world.state().join("codex.sqlite"))
            .arg(script)
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn a_snapshot_starts_no_codex_and_shows_only_its_subjects_own() {
    let world = world();
    let (editor, other) = (world.editor(), editor_of(&world, &token(&world, "other", &[]), &[]));
    acquire(&editor, "PRIVATE");
    let run = editor.result(
        "codex.run.create",
        json!({"objective": "PRIVATE", "accepted_scope": "s", "acceptance_criteria": ["c"]}),
    );
    editor.result("codex.run.accept", json!({"run_id": run["id"], "expected_revision": 1}));
    let snapshot = editor.result(SNAPSHOT, json!({}));
    assert_eq!(
        json!([snapshot["summary"]["leases"], snapshot["findings"][0]["code"]]),
        json!([1, "run_blocked"])
    );
    assert_eq!(snapshot["recent_tool_audits"][1]["operation"], "codex.run.accept");
    let theirs = other.result(SNAPSHOT, json!({}));
    assert!(
        !theirs.to_string().contains("PRIVATE") && items(&theirs["recent_tool_audits"]).len() == 1
    );
    assert_eq!(world.running("keeper"), []);
}

#[test]
fn importing_twice_is_importing_once_and_the_source_stays_as_it_was() {
    let world = world();
    let editor = world.editor();
    editor.result(SNAPSHOT, json!({}));
    sql(
        &world,
        r#"PRAGMA journal_mode = WAL; CREATE TABLE grdb_migrations (identifier);
        CREATE TABLE codexWorktreeLeases (id, payloadJSON); CREATE TABLE codexThreadOwnership (threadID, state, n);
        INSERT INTO codexWorktreeLeases VALUES ('l', CAST('{"state": "active", "password": "x"}' AS BLOB));
        INSERT INTO codexThreadOwnership VALUES ('t', 'owned', 9007199254740993);"#,
    );
    assert_eq!(
        editor.result(SNAPSHOT, json!({}))["state_storage"],
        json!({"unbound_history_available": true, "imported_history": {}})
    );
    let file = world.home.join("old?#%/codex.sqlite");
    let copy = || fs::copy(world.state().join("codex.sqlite"), world.write(&file, "")).unwrap();
    copy();
    let (before, preview) = (
        tree(file.parent().unwrap(), true),
        ["import", file.to_str().unwrap(), "--subject", "local"],
    );
    let plan = ctl_json(&world, &preview);
    assert_eq!(
        (&plan["applied"], &plan["other_tables"]),
        (&json!(false), &json!(["grdb_migrations"]))
    );
    let apply =
        [&preview[..], &["--apply", "--plan-digest", plan["plan_digest"].as_str().unwrap()]]
            .concat();
    let history = || editor.result("codex.diagnostics.history", json!({}))["records"].take();
    assert_eq!(history(), json!([]));
    assert_eq!(
        ctl_json(&world, &apply)["new"],
        json!({"codexThreadOwnership": 1, "codexWorktreeLeases": 1})
    );
    let once = history();
    let rows: Value = items(&once).iter().map(|record| record["row"].clone()).collect();
    assert_eq!(
        rows,
        json!([{"n": 9_007_199_254_740_993_i64, "state": "owned", "threadID": "t"}, {"id": "l", "payloadJSON": r#"{"state":"active","password":"[REDACTED]"}"#}])
    );
    assert_eq!((ctl_json(&world, &apply)["identical"].take(), history()), (json!(2), once.clone()));
    assert!(tree(file.parent().unwrap(), true) == before);
    assert_eq!(ctl_json(&world, &["threads"])["threads"], json!([]));
    acquire(&editor, "nothing came alive");

    sql(
        &world,
        "UPDATE codexThreadOwnership SET state = 'other'; INSERT INTO codexWorktreeLeases VALUES ('new', '{}');",
    );
    copy();
    assert_says(&stderr(&world.ctl(&apply)), "Preview the import again");
    assert_says(&stderr(&world.ctl(&preview)), "codexThreadOwnership t. (import_conflict)");
    world.write(file.with_extension("sqlite-wal"), "");
    assert_says(&stderr(&world.ctl(&preview)), "it is in use");
    assert_says(
        &stderr(&world.ctl(&["import", "a.txt", "--subject", "local"])),
        "a.txt: file is not a database",
    );
    assert_eq!(history(), once);
}
