//! No job hangs, and no status is false, whatever Codex does.

use std::fs;

use codexd_harness::processes::Process;
use codexd_harness::{Editor, World, until};
use serde_json::json;

use crate::{Steps, assert_says, exec, items, script, world};

pub fn world_with_standin() -> World {
    let world = world();
    world.install("codex", &format!("#!/bin/sh\nexec node '{}' \"$@\"\n", script("standin.mjs")));
    world
}

#[test]
fn a_killed_codex_fails_the_job_with_its_partial_output_and_the_thread_goes_on() {
    let world = world();
    let editor = world.editor();
    let job = editor.start("<<stall Half of it>>");
    until("the model has begun", || editor.status(&job)["activity"] == "writing");
    world
        .running("/bin/codex app-server")
        .iter()
        .filter(|p| !p.command.starts_with("node"))
        .for_each(|p| p.kill());
    let result = editor.outcome(&job);
    assert_eq!(
        (&result["error"]["code"], &result["partial_output"]),
        (&json!("job_failed"), &json!("Half of it"))
    );
    assert_says(&result["error"]["message"], "signal 9");
    assert_eq!(editor.await_cleanup(&job)["cleanup_method"], crate::KEEPER_METHOD);
    let resumed = editor.call("codex_job_reply", json!({"job_id": job, "message": "<<say back>>"}));
    assert_eq!(
        (&resumed["summary"], &resumed["meta"]["session_id"]),
        (&json!("back"), &result["meta"]["session_id"])
    );
}

#[test]
fn two_reconnects_and_then_an_answer_is_a_success() {
    let world = world();
    world.codex_settings("model_providers.scripted.stream_max_retries=3");
    assert_eq!(world.editor().ask("<<break 2>> <<say at last>>")["summary"], "at last");
    assert_eq!(world.model.asked("at last"), 3);
}

#[test]
fn a_closed_output_or_a_final_error_ends_the_job() {
    let world = world_with_standin();
    let editor = world.editor();
    for (fault, code, cause) in
        [("mute", "job_failed", "closed its output"), ("error", "codex_failed", "the end")]
    {
        let result = editor.outcome(&editor.start(fault));
        assert_eq!(
            (&result["error"]["code"], &result["partial_output"]),
            (&json!(code), &json!("so far"))
        );
        assert_says(&result["error"]["message"], cause);
        assert!(result["meta"]["session_id"].is_string());
    }
}

#[test]
fn a_turn_that_ignores_its_interrupt_ends_with_its_runtime() {
    let world = world_with_standin();
    let mut shim = world.program("codexd-mcp", &[]);
    shim.env("DEAF", "1");
    let editor = Editor::open(shim);
    let job = editor.start("deaf");
    let keeper = world.keeper();
    assert_eq!(editor.call("codex_job_cancel", json!({"job_id": job}))["status"], "cancelled");
    assert_eq!(editor.await_cleanup(&job)["cleanup_method"], crate::KEEPER_METHOD);
    until("the runtime has gone", || !keeper.is_alive());
    assert_eq!(editor.outcome(&job)["partial_output"], "so far");
}

#[test]
fn noise_between_events_is_logged_and_passed_over() {
    let world = world_with_standin();
    let editor = world.editor();
    assert_eq!(editor.ask("noise")["summary"], "ok");
    assert_says(
        &fs::read_to_string(world.state().join("codexd.log")).unwrap(),
        "passed over a line",
    );

    let session = editor.exec("noise", json!({}));
    let result = editor.await_exec_cleanup(&session);
    assert_eq!((&result["state"], &result["final_message"]), (&json!("completed"), &json!("ok")));
    let kept = result["termination"]["stderr"].as_str().unwrap().len() as u64;
    assert_eq!(result["output_capture"]["stderr_dropped_bytes"], 2_000_000 - kept);
    assert_eq!(
        exec::events(&editor, &session)
            .iter()
            .filter(|event| event["kind"] == "jsonl.malformed")
            .count(),
        1
    );
}

// Without a subreaper nothing shows that this orphan is ours.
#[cfg(all(target_os = "linux", not(feature = "portable")))]
#[test]
fn a_grandchild_that_holds_the_output_open_holds_up_nothing() {
    let world = world_with_standin();
    let editor = world.editor();
    assert_eq!(editor.await_exec_cleanup(&editor.exec("holder", json!({})))["state"], "completed");
    assert_eq!(world.running("sleep 900"), []);
}

#[test]
fn a_line_over_the_limit_fails_its_job_and_the_runtime_lives() {
    let world = world();
    world.settings("max_line_bytes = 300000");
    let editor = world.editor();
    let error =
        editor.refused("codex_consult", json!({"question": "<<repeat 400000 a>>"}), "codex_failed");
    assert_says(&error, "max_line_bytes");
    let keeper = world.keeper();
    assert_eq!((&editor.ask("hi")["summary"], world.keeper()), (&json!("ok"), keeper));
    assert_eq!(items(&world.status()["runtimes"]).len(), 1);
}

#[test]
fn a_timeout_binds_a_codex_that_is_frozen_before_or_during_the_turn() {
    let world = world();
    let editor = world.editor();
    let freeze = || {
        let codex = world.running("/codex app-server");
        codex.iter().for_each(|codex| codex.signal(rustix::process::Signal::STOP));
        codex
    };
    let question = json!({"question": "<<hold never>>", "timeout_seconds": 8});
    let during = editor.call("codex_consult_async", question.clone())["job_id"].take();
    world.model.await_asked("never");
    freeze();
    assert_eq!(editor.await_cleanup(&during)["status"], "timeout");

    editor.ask("hi");
    let frozen = freeze();
    editor.refused("codex_consult", question, "job_timeout");
    assert_eq!(editor.ask("hi")["summary"], "ok");
    until("the frozen Codex has been ended", || !frozen.iter().any(Process::is_alive));
}

#[test]
fn a_step_of_the_daemons_own_gets_its_time_however_long_the_call_has_taken() {
    let world = world();
    let (editor, points) = (world.editor(), world.points());
    editor.call("codex_status", json!({}));
    let (offered, opened) = (points.trap("job offered"), points.trap("thread opened"));
    let call = editor.begin("codex_consult_async", json!({"question": "<<hold end>>"}));
    let held = offered.sprung();
    // As a large snapshot would, this uses up more than the wait for the start.
    std::thread::sleep(std::time::Duration::from_millis(3100));
    drop(held);
    drop(opened.sprung());
    assert_eq!(call.ok()["status"], "running");
}
