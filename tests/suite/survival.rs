//! Work goes on when the daemon crashes or is replaced.

use std::fs;

use codexd_harness::{World, stderr, stdout, until};
use rustix::process::Signal;
use serde_json::json;

use crate::{Steps, assert_says, exec, items, programs, world};

#[test]
fn a_waiting_call_gets_its_answer_and_events_have_no_gap_after_a_crash() {
    let world = world();
    let editor = world.editor();
    let waiting =
        editor.begin("codex_consult", json!({"question": "<<run sleep 601>> <<say asked once>>"}));
    let session =
        editor.exec("<<run echo 1>> <<run sleep 602>> <<run echo 3>> <<say done>>", json!({}));
    let sleeps = [601, 602].map(|seconds| world.await_process(&format!("sleep {seconds}")));
    let before = exec::events(&editor, &session);
    for sleep in sleeps {
        world.daemon().kill();
        sleep.kill();
    }
    let result = waiting.ok();
    assert_eq!(
        (&result["summary"], &result["meta"]["usage"]["total_tokens"]),
        (&json!("asked once"), &json!(220))
    );
    assert_eq!(editor.await_exec_cleanup(&session)["final_message"], "done");
    let after = exec::events(&editor, &session);
    assert!(after.starts_with(&before));
    crate::campaign::assert_whole(&after, 3);
    assert_eq!(items(&editor.call("codex_job_list", json!({}))["jobs"]).len(), 1);
}

#[test]
fn with_no_client_left_a_keeper_starts_a_daemon_that_stores_the_result() {
    let world = world();
    let editor = world.editor();
    let (job, session) = (
        editor.start("<<hold end>> <<say kept>>"),
        editor.exec("<<hold end>> <<say kept>>", json!({})),
    );
    drop(editor);
    let old = world.daemon();
    old.kill();
    world.model.open("end");
    until("all work is stored", || {
        let status = world.status();
        status["jobs"] == json!([]) && status["exec_sessions"] == json!([])
    });
    assert_ne!(world.daemon(), old);
    let editor = world.editor();
    assert_eq!(editor.outcome(&job)["summary"], "kept");
    assert_eq!(editor.await_exec_cleanup(&session)["final_message"], "kept");
}

#[test]
fn a_keeper_stops_codex_when_no_daemon_can_start() {
    let world = world();
    world.settings("abandon_after = \"1s\"");
    let editor = world.editor();
    let job = editor.start("<<run sleep 600>>");
    let sleep = world.await_process("sleep 600");
    world.settings("broken");
    world.daemon().kill();
    until("the command has been stopped", || !sleep.is_alive());
    world.settings("");
    assert_says(&editor.outcome(&job)["error"]["message"], "codexd did not come back");
}

#[test]
fn after_a_crash_a_queued_job_goes_on_only_if_its_caller_is_still_there() {
    let world = world();
    world.settings("max_running_jobs = 1");
    let (staying, leaving) = (world.editor(), world.editor());
    let running = leaving.start("<<hold end>>");
    let (kept, orphan) = (staying.start("<<say kept>>"), leaving.start("never"));
    drop(leaving);
    world.daemon().kill();
    assert_says(&staying.outcome(&orphan)["error"]["message"], "did not come back");
    assert_eq!(staying.status(&kept)["status"], "queued");
    world.model.open("end");
    assert_eq!(
        (&staying.outcome(&running)["ok"], &staying.outcome(&kept)["summary"]),
        (&json!(true), &json!("kept"))
    );
    assert_eq!(world.model.asked("never"), 0);
}

#[test]
fn a_call_that_is_sent_again_takes_effect_once() {
    let world = world();
    let (points, editor) = (world.points(), world.editor());
    editor.tools();
    let interrupted = |tool: &str, arguments| {
        let (daemon, trap) = (world.daemon(), points.trap("reply"));
        let call = editor.begin(tool, arguments);
        let _held = trap.sprung();
        daemon.kill();
        call.ok()
    };
    let job = interrupted("codex_consult_async", json!({"question": "<<hold end>> <<run true>>"}))
        ["job_id"]
        .take();
    interrupted(
        "codex_job_reply",
        json!({"job_id": job, "message": "<<say steered>>", "wait_seconds": 0}),
    );
    world.model.open("end");
    editor.outcome(&job);
    assert_eq!(
        world.model.requests().pop().unwrap()["input"]
            .to_string()
            .matches("<<say steered>>")
            .count(),
        1
    );
    let consumed = interrupted("codex_job_consume_result", json!({"job_id": job}));
    assert_eq!(
        (&consumed["summary"], &consumed["meta"]["consumed"]),
        (&json!("steered"), &json!(true))
    );

    let session =
        interrupted("codex_exec_start", json!({"prompt": "exec once"}))["result"]["session_id"]
            .take();
    editor.await_exec_cleanup(&session);
    interrupted("codex_exec_release", json!({"session_id": session}));
    assert_eq!(world.model.asked("exec once"), 1);
}

/// A world whose programs can be replaced.
fn installed_world() -> World {
    let mut world = world();
    world.programs = world.home.join("bin");
    world.sh(&format!(
        "mkdir ~/bin && cd '{}' && cp codexd codexd-mcp codexctl ~/bin",
        programs().display()
    ));
    world
}

#[cfg(target_os = "linux")]
#[test]
fn a_restart_hands_running_and_queued_work_to_the_new_binary() {
    let world = installed_world();
    world.settings("max_running_jobs = 1");
    let editor = world.editor();
    let waiting =
        editor.begin("codex_consult", json!({"question": "<<hold end>> <<say finished>>"}));
    world.model.await_asked("finished");
    let mut shim = world.program("codexd-mcp", &[]);
    shim.env("COLOUR", "green");
    let queued = codexd_harness::Editor::open(shim).start("<<run echo colour=$COLOUR>>");
    let (daemon, keeper) = (world.daemon(), world.keeper());
    let runs_the_installed_binary = || {
        fs::read_link(format!("/proc/{}/exe", daemon.pid)).ok()
            == Some(world.programs.join("codexd"))
    };

    world.sh("cd ~/bin && cp codexd new && mv new codexd");
    assert!(!runs_the_installed_binary());
    assert!(world.ctl(&["restart"]).status.success() && runs_the_installed_binary());
    world.sh("cd ~/bin && cp codexd new && mv new codexd");
    daemon.signal(Signal::HUP);
    until("HUP has handed over", runs_the_installed_binary);

    assert_eq!((world.daemon().pid, world.keeper()), (daemon.pid, keeper));
    world.model.open("end");
    assert_eq!(waiting.ok()["summary"], "finished");
    assert_eq!(editor.outcome(&queued)["ok"], true);
    assert_says(&world.model.tool_outputs()[0], "colour=green");
}

#[test]
fn a_callers_environment_is_on_no_disk_in_any_spelling() {
    let world = world();
    world.settings("max_running_jobs = 1");
    let mut shim = world.program("codexd-mcp", &[]);
    shim.env("COLOUR", "ultramarine");
    let editor = codexd_harness::Editor::open(shim);
    editor.start("<<hold end>> umber");
    editor.call("codex_delegate_async", json!({"task": "queued"}));
    editor.exec("<<hold end>>", json!({}));
    editor.thread(json!({}));
    assert!(world.ctl(&["restart"]).status.success());
    let files = crate::tree(&world.state(), true);
    let is_on_disk = |word: &str| {
        // As text, and as serde writes bytes.
        let numbers = json!(word.as_bytes()).to_string();
        [word, numbers.trim_matches(['[', ']'])].iter().any(|spelling| {
            files.values().any(|(_, bytes)| String::from_utf8_lossy(bytes).contains(spelling))
        })
    };
    assert!(is_on_disk("umber"), "the search must find what is stored");
    assert!(!is_on_disk("ultramarine"));
}

#[test]
fn a_restart_runs_the_programs_beside_the_codexctl_that_asks() {
    let mut world = installed_world();
    world.ctl(&["ask", "hi"]);
    world.programs = programs().to_owned();
    world.sh("rm -r ~/bin");
    assert_says(&stdout(&world.ctl(&["doctor"])), "which is gone");
    assert!(world.ctl(&["restart"]).status.success());
    let mut ask = world.program("codexctl", &["ask", "hi"]);
    assert_eq!(ask.env("ANOTHER", "runtime").output().unwrap().stdout, b"ok\n");
}

#[test]
fn a_frozen_daemon_holds_up_no_status_and_is_replaced_or_stopped() {
    let world = world();
    let job = world.editor().start("<<run sleep 600>>");
    let command = world.await_process("sleep 600");
    let frozen = world.daemon();
    frozen.signal(Signal::STOP);
    assert_says(&stderr(&world.ctl(&["status"])), &format!("(pid {}) does not answer", frozen.pid));
    assert_says(&stdout(&world.ctl(&["doctor"])), "does not answer");
    assert!(world.ctl(&["restart"]).status.success() && !frozen.is_alive() && command.is_alive());
    assert_eq!(world.editor().status(&job)["status"], "running");
    world.daemon().signal(Signal::STOP);
    assert!(world.ctl(&["stop"]).status.success());
    assert_eq!(world.processes(), []);
}

#[test]
fn a_daemon_whose_state_is_deleted_ends_its_work_and_exits() {
    for deleted in ["", "/store.redb"] {
        let world = world();
        world.ctl(&["delegate", "--detach", "<<run sleep 600>>"]);
        world.await_process("sleep 600");
        world.sh(&format!("mv ~/.local/state/codexd{deleted} ~/trash"));
        until("no process is left", || world.processes().is_empty());
        assert_eq!(world.ctl(&["ask", "hi"]).stdout, b"ok\n");
    }
}

#[test]
fn a_restart_into_broken_settings_or_a_missing_binary_changes_nothing() {
    let world = installed_world();
    let editor = world.editor();
    let job = editor.start("<<hold end>>");
    let started_at = world.status()["daemon"]["started_at"].take();
    world.settings("mistake = 1");
    assert_says(&stderr(&world.ctl(&["restart"])), "unknown field `mistake`");
    world.sh("rm ~/bin/codexd");
    assert_says(&stderr(&world.ctl(&["restart"])), "goes on as it was");
    world.model.open("end");
    assert_eq!(
        (&editor.outcome(&job)["ok"], &world.status()["daemon"]["started_at"]),
        (&json!(true), &started_at)
    );
}

#[test]
fn clients_wait_for_a_paused_daemon_and_start_no_second_one() {
    let world = world();
    let old = world.editor();
    old.tools();
    let daemon = world.daemon();
    daemon.signal(Signal::STOP);
    let new = world.editor();
    let answers =
        [&old, &new].map(|editor| editor.begin("codex_consult", json!({"question": "hi"})));
    // The pause is the fault under test.
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!(world.running("codexd run"), std::slice::from_ref(&daemon));
    daemon.signal(Signal::CONT);
    assert_eq!(answers.map(|answer| answer.ok()["summary"].take()), ["ok", "ok"]);
    assert_eq!(world.daemon(), daemon);
}

#[test]
fn the_socket_of_a_killed_daemon_is_no_obstacle() {
    let world = world();
    world.ctl(&["jobs"]);
    world.daemon().kill();
    assert!(world.state().join("codexd.sock").exists());
    assert_eq!(world.ctl(&["status"]).status.code(), Some(3));
    assert_eq!(world.ctl(&["ask", "hi"]).stdout, b"ok\n");
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn a_full_disk_is_a_clear_error_loses_nothing_and_passes() {
    let world = world();
    let _mounted = crate::Mounted::new(&world, &world.state(), "16m");
    let editor = world.editor();
    let earlier = editor.ask("<<say stored>>")["meta"]["job_id"].take();
    let running = editor.start("<<hold end>> <<repeat 400000 a>>");
    world.sh("cat /dev/zero > ~/.local/state/codexd/filler; true");
    let error = editor.refused(
        "codex_consult",
        json!({"question": "x".repeat(900_000)}),
        "store_unavailable",
    );
    assert_says(&error["message"], "No space left");
    world.model.open("end");
    until("Codex has finished", || {
        world
            .command("grep")
            .args(["-rq", "a\\{1000\\}"])
            .arg(world.home.join(".codex/sessions"))
            .status()
            .unwrap()
            .success()
    });
    assert_ne!(
        editor.begin("codex_job_status", json!({"job_id": running, "wait_seconds": 1})).result()["status"],
        "done"
    );

    world.sh("rm ~/.local/state/codexd/filler");
    assert_eq!(
        (&editor.outcome(&running)["ok"], &editor.outcome(&earlier)["summary"]),
        (&json!(true), &json!("stored"))
    );
    assert_eq!(items(&editor.call("codex_job_list", json!({}))["jobs"]).len(), 2);
    editor.ask("hi");
    assert!(world.ctl(&["stop"]).status.success());
}

#[test]
fn a_keeper_that_is_full_of_stored_output_goes_on_after_a_crash() {
    let world = world();
    let (points, editor) = (world.points(), world.editor());
    let answer = json!({"type": "item.completed", "item": {"type": "agent_message", "text": "ok"}});
    let huge = "head -c 18000000 /dev/zero | tr '\\0' x; echo";
    world.install("codex", &format!("#!/bin/sh\nuntil test -e go; do sleep 0.05; done; {huge}; echo '{answer}'; echo '{{\"type\":\"turn.completed\"}}'\n"));
    let session = editor.exec("hi", json!({}));
    let (daemon, trap) = (world.daemon(), points.trap("output committed"));
    world.sh("touch go");
    let _held = trap.sprung();
    daemon.kill();
    assert_eq!(editor.exec_result(&session)["state"], "completed");
}
