//! The daemon as a process: one of it, private, and orderly.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use codexd_harness::{Editor, World, stderr, tools, until};
use rustix::process::Signal;
use serde_json::json;

use crate::{Steps, assert_says, exec, programs, world};

#[test]
fn fifty_shims_at_once_get_one_daemon_and_fifty_answers() {
    let world = world();
    let editors: Vec<_> = (0..50).map(|_| world.editor()).collect();
    let ask = |(n, editor): (usize, &Editor)| {
        editor.begin(
            "codex_consult",
            json!({"question": format!("<<say {n}>>"), "wait_seconds": 600}),
        )
    };
    let answers: Vec<_> = editors.iter().enumerate().map(ask).collect();
    // Any of them can be the last in the queue, so each gets its own time.
    for count in 1..=50 {
        until("another question has reached the model", || world.model.asked("<<say") >= count);
    }
    for (n, answer) in answers.into_iter().enumerate() {
        assert_eq!(answer.ok()["summary"], n.to_string());
    }
    assert_eq!(world.running("codexd run"), [world.daemon()]);
    assert_eq!(
        fs::read_to_string(world.state().join("codexd.log"))
            .unwrap()
            .matches("INFO started")
            .count(),
        1
    );
    world.keeper();
}

#[cfg(target_os = "linux")]
#[test]
fn the_daemon_is_private_and_no_descendant_of_the_editor() {
    let world = world();
    let mut shim = world.program("codexd-mcp", &[]);
    shim.env("MY_SECRET", "x");
    let editor = Editor::open(shim);
    editor.tools();
    let (daemon, shim) = (world.daemon(), world.running("codexd-mcp").remove(0));
    assert!(
        std::iter::successors(daemon.parent(), |process| process.parent())
            .all(|elder| elder != shim)
    );
    assert!(
        !fs::read_to_string(format!("/proc/{}/environ", daemon.pid)).unwrap().contains("MY_SECRET")
    );
    let mode =
        |name: &str| fs::metadata(world.state().join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("."), mode("codexd.sock")), (0o700, 0o600));
    let second = world.program("codexd", &[]).output().unwrap();
    assert_says(&stderr(&second), "another codexd is running");
    assert_eq!((second.status.code(), world.daemon()), (Some(1), daemon));
}

#[test]
fn a_mistake_in_the_settings_reaches_the_client_with_its_line() {
    let world = world();
    world.settings("# mine\nmax_jobs = 3\n");
    let editor = world.editor();
    let error = editor.refused("codex_status", json!({}), "daemon_unavailable");
    assert_says(&error, "config.toml: TOML parse error at line 2");
    assert_says(&editor.request("tools/list", json!({})).response()["error"], "max_jobs");
    world.settings("");
    assert_eq!(editor.call("codex_status", json!({}))["ready"], true);
}

#[test]
fn a_store_that_cannot_be_read_is_reported_and_left_as_it_is() {
    let world = world();
    let store = world.state().join("store.redb");
    world.ctl(&["jobs"]);
    world.ctl(&["stop"]);
    crate::tamper(&world, "meta", "format", |_| "999".to_owned());
    assert_says(&stderr(&world.ctl(&["jobs"])), "format 999, from a newer codexd");
    crate::tamper(&world, "meta", "format", |format| {
        assert_eq!(format, 999);
        format.to_string()
    });
    let garbage = "not a database ".repeat(1000);
    fs::write(&store, &garbage).unwrap();
    assert_says(&stderr(&world.ctl(&["jobs"])), "store.redb is left as it is");
    assert_eq!(fs::read_to_string(store).unwrap(), garbage);
}

#[test]
fn a_start_waits_for_the_last_daemon_to_let_go_of_the_store() {
    let world = world();
    world.ctl(&["jobs"]);
    world.ctl(&["stop"]);
    let held = crate::open_store(&world);
    let editor = world.editor();
    let listed = editor.begin("codex_job_list", json!({}));
    until("a daemon is starting", || !world.running("codexd run").is_empty());
    drop(held);
    listed.ok();
}

#[test]
fn a_stop_ends_all_work_answers_its_callers_and_leaves_nothing() {
    let world = world();
    world.settings("max_running_jobs = 1");
    let editor = exec::unsandboxed(&world);
    let (session, _) = exec::start_escapers(&world, &editor);
    let waiting = editor.begin("codex_consult", json!({"question": "<<run sleep 600>>"}));
    world.await_process("sleep 600");
    let queued = editor.start("never");
    world.daemon().signal(Signal::TERM);
    let failed = waiting.result();
    assert_says(&failed["error"]["message"], "codexd was stopped");
    until("only the shim is left", || world.processes().len() == 1);

    assert_eq!(editor.await_cleanup(&queued)["status"], "failed");
    let stopped = editor.exec_result(&session);
    assert_eq!(
        (&stopped["error"]["code"], &stopped["cleanup_confirmed"]),
        (&json!("codex.exec.stopped"), &json!(true))
    );
    let repair = &failed["error"]["repair"];
    let resumed = editor.call(
        repair["tool"].as_str().unwrap(),
        json!({"job_id": repair["arguments"]["job_id"], "message": "<<say back>>"}),
    );
    assert_eq!((&resumed["summary"], world.model.asked("never")), (&json!("back"), 0));
}

#[test]
fn a_deep_home_and_few_descriptors_are_enough() {
    let world = World::with(programs(), &tools::codex(tools::CODEX), &"h".repeat(150));
    let mut shim = world.command("sh");
    shim.args(["-c", "ulimit -n 256 && exec \"$0\""]).arg(world.programs.join("codexd-mcp"));
    let editor = Editor::open(shim);
    let answers: Vec<_> =
        (0..20).map(|_| editor.begin("codex_consult", json!({"question": "hi"}))).collect();
    answers.into_iter().for_each(|answer| drop(answer.ok()));
    assert_eq!(editor.exec_result(&editor.exec("hi", json!({})))["state"], "completed");
}

#[test]
fn codexd_home_gives_a_daemon_of_its_own() {
    let world = world();
    let ctl = |arguments| {
        world.program("codexctl", arguments).env("CODEXD_HOME", "../other").output().unwrap()
    };
    assert_eq!(ctl(&["ask", "hi"]).stdout, b"ok\n");
    assert!(world.repo.join("../other/state/store.redb").exists());
    assert_eq!(
        (world.ctl(&["status"]).status.code(), ctl(&["stop"]).status.code()),
        (Some(3), Some(0))
    );
}

#[test]
fn a_daemon_that_has_lost_its_socket_is_reached_again() {
    let world = world();
    let job = world.editor().start("<<hold end>>");
    let daemon = world.daemon();
    world.sh("rm ~/.local/state/codexd/codexd.sock");
    assert_eq!(world.editor().status(&job)["status"], "running");
    assert_eq!(world.daemon(), daemon);
}
