//! No argument brings the daemon down, or gets past a guard.

use std::os::unix::fs::symlink;

use codexd_harness::until;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::access::every_call;
use crate::leases::acquire;
use crate::{Steps, assert_says, exec, items, tamper, world};

/// Parameters that some method of Codex's has, and that the daemon itself looks at.
const EXTRAS: &str = "config cwd cwds sandbox sandboxPolicy permissions approvalPolicy model input \
    approvalsReviewer ephemeral threadId parentThreadId path roots limit cursor status itemsView";

fn odd(random: &mut Rng) -> Value {
    let deep = (0..120).fold(json!(1), |inner, _| json!({"a": inner}));
    let all = [
        json!(null),
        json!(true),
        json!(0),
        json!(-1),
        json!(i64::MAX),
        json!(0.5),
        json!(""),
        json!("x"),
        json!("\u{0}\u{202e}語"),
        json!("nope/../.."),
        json!("x".repeat(5000)),
        json!([]),
        json!([null, 1, [], {"text": 1}]),
        json!({}),
        json!({"": null, "type": 1, "features": "x", "writableRoots": 1}),
        deep,
    ];
    random.choice(all).unwrap()
}

/// Replaces one member somewhere below, or adds one.
fn spoil(value: &mut Value, random: &mut Rng) {
    let Some(members) = value.as_object_mut() else { return *value = odd(random) };
    let may_add = !members.contains_key("params") || random.u8(..8) == 0;
    match random.choice(Vec::from_iter(members.keys().cloned())) {
        Some(name) if !may_add || random.bool() => spoil(&mut members[&name], random),
        _ => {
            let name = random.choice(Vec::from_iter(EXTRAS.split_whitespace())).unwrap();
            members.insert(name.to_owned(), odd(random));
        }
    }
}

#[test]
fn ill_typed_and_odd_arguments_to_every_operation_leave_the_daemon_running() {
    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let (rounds, mut random) = (setting("ODD_ROUNDS", 4), Rng::with_seed(setting("ODD_SEED", 1)));
    let world = world();
    let editor = exec::unsandboxed(&world);
    let job = editor.delegate("echo x > made")["meta"]["job_id"].take();
    let session = editor.await_exec_cleanup(&editor.exec("hi", json!({})));
    let sealed = editor.ask("hi")["meta"]["session_id"].take();
    let lease = acquire(&editor, "lead");
    let daemon = world.daemon();
    let read_only = world.editor_with(&["--profile", "read-only"]);
    let fill = |member: &str| match member {
        "job_id" => Some(job.clone()),
        "session_id" => Some(session["session_id"].clone()),
        "thread_id" | "threadId" | "upstream_session_id" => Some(sealed.clone()),
        "lease_id" | "parent_lease_id" => Some(lease.clone()),
        "wait_seconds" => Some(json!(0)),
        "input" => Some(json!([{"type": "text", "text": "hi"}])),
        _ => None,
    };
    let mut calls = every_call(&editor, fill);
    calls.retain(|(tool, _)| tool != "codex_call");
    for round in 0..rounds {
        // The profile keeps an odd path from reaching a file, and a login from reaching the network.
        let caller = if round % 2 == 0 { &read_only } else { &world.editor() };
        for (tool, arguments) in &calls {
            let mut arguments = arguments.clone();
            spoil(&mut arguments, &mut random);
            let response = caller.begin(tool, arguments.clone()).response();
            assert!(daemon.is_alive(), "{tool} {arguments}: {response}");
        }
    }
    for name in EXTRAS.split_whitespace() {
        for _ in 0..4 * rounds {
            let mut params = json!({"threadId": sealed, "input": [{"type": "text", "text": "hi"}]});
            params[name] = odd(&mut random);
            editor.begin("codex.app.native.turn.start", json!({"params": params})).response();
            assert!(daemon.is_alive(), "{params}");
        }
    }
    let tools: Value = serde_json::from_slice(&world.ctl(&["call", "codex_tools"]).stdout).unwrap();
    let owners = items(&tools["tools"]).iter().filter_map(|tool| tool["name"].as_str());
    for name in owners.filter(|it| it.starts_with("codexd_")) {
        for member in ["name", "job_id", "work_id", "prefix", "rows", "limit", "thread_id"] {
            world.ctl(&["call", name, &json!({member: odd(&mut random), "?": 1}).to_string()]);
        }
    }
    assert_eq!(world.daemon(), daemon);
    assert_eq!(world.status()["damaged_records"], json!([]));
}

#[test]
fn an_ill_typed_setting_is_refused_and_one_that_is_stored_fails_only_its_job() {
    let world = world();
    let editor = world.editor_with(&["--profile", "read-only"]);
    let thread = editor.ask("hi")["meta"]["session_id"].take();
    let params = json!({"threadId": thread, "input": [], "config": "x"});
    let refused = editor.refused(
        "codex.app.native.turn.start",
        json!({"params": params}),
        "invalid_arguments",
    );
    assert_eq!(refused["details"]["field"], "config");

    editor.turn(&thread, "hi");
    let work = world.status()["threads"][0]["work_id"].take();
    world.ctl(&["stop"]);
    tamper(&world, "threads", work.as_str().unwrap(), |mut record| {
        record["setup"]["params"]["config"] = "x".into();
        record.to_string()
    });
    editor.call("codex_job_list", json!({}));
    let daemon = world.daemon();
    editor.begin("codex-reply", json!({"threadId": thread, "prompt": "hi"})).result();
    assert_eq!(world.daemon(), daemon);
}

#[test]
fn a_job_that_brings_down_each_daemon_that_starts_it_is_given_up() {
    for point in ["thread opened", "turn committed"] {
        let world = world();
        let (editor, points) = (world.editor(), world.points());
        let mut trap = points.trap(point);
        let call = editor.begin("codex_consult", json!({"question": "POISON"}));
        for _ in 0..6 {
            let held = trap.sprung();
            trap = points.trap(point);
            world.daemon().kill();
            drop(held);
        }
        drop(trap);
        assert_says(&call.result()["error"]["message"], "went down each time");
        assert_eq!(world.model.asked("POISON"), 0);
    }
}

#[test]
fn a_path_that_cannot_be_resolved_is_refused_and_codex_gets_the_one_that_was_checked() {
    let world = world();
    symlink(world.home.join(".codex/later"), world.repo.join("dangling")).unwrap();
    symlink("loop", world.repo.join("loop")).unwrap();
    symlink("a.txt", world.repo.join("link")).unwrap();
    let (read_only, full) =
        (world.editor_with(&["--profile", "read-only"]), exec::unsandboxed(&world));
    let read = |path: &Value| json!({"params": {"path": path}});
    for path in [world.home.join("nope/../.codex/config.toml"), "dangling".into(), "loop/x".into()]
    {
        let path = json!(world.repo.join(path));
        read_only.refused("codex.app.native.fs.readFile", read(&path), "invalid_arguments");
        let write = json!({"params": {"path": path, "dataBase64": ""}});
        full.refused("codex.app.native.fs.writeFile", write, "invalid_arguments");
        for options in [json!({"add_dirs": [path]}), json!({"output_last_message": path})] {
            let arguments = json!({"prompt": "hi", "options": options});
            full.refused("codex_exec_start", arguments, "invalid_arguments");
        }
    }
    let settings = json!("~/.codex/config.toml");
    read_only.refused("codex.app.native.fs.readFile", read(&settings), "permission_denied");
    assert_eq!(
        read_only.app("native.fs.readFile", read(&json!("link")))["dataBase64"],
        "b25lCnR3bwo="
    );
    full.app("native.fs.remove", read(&json!(world.repo.join("link"))));
    assert_eq!(world.sh("ls"), "a.txt\ndangling\nloop\n");
}

#[test]
fn a_thread_id_that_a_list_does_not_take_shows_no_other_subjects_threads() {
    let world = world();
    let other = crate::access::editor_of(&world, &crate::access::token(&world, "other", &[]), &[]);
    let (editor, theirs) = (world.editor(), other.ask("PRIVATE")["meta"]["session_id"].take());
    let ours = editor.ask("hi")["meta"]["session_id"].take();
    let list =
        || editor.app("native.thread.list", json!({"params": {"threadId": ours}})).to_string();
    until("our thread is listed", || list().contains(ours.as_str().unwrap()));
    assert!(!list().contains(theirs.as_str().unwrap()));
}
