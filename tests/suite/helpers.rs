//! A sub-agent belongs to the work that started it.

use codexd_harness::{Editor, World, eventually, until};
use serde_json::{Value, json};

use crate::{Steps, assert_says, pin_model, world};

const BUSY: &str = "<<spawn BUSY [[loop sleep 0.1]]>>";

/// The requests of the sub-agent itself, which has been told its task and has not made the call.
fn turns_of_helper(world: &World) -> usize {
    let requests = world.model.requests();
    let is_its = |it: &&Value| {
        let input = it["input"].to_string();
        input.contains("BUSY <<loop") && !input.contains("<<spawn")
    };
    requests.iter().filter(is_its).count()
}

fn await_helper(world: &World) {
    let before = turns_of_helper(world);
    until("the sub-agent works", || turns_of_helper(world) > before + 1);
}

/// Two other jobs come and go, and the model hears nothing of the sub-agent.
#[track_caller]
fn assert_stopped(world: &World, editor: &Editor) {
    editor.ask("<<run sleep 0.2>>");
    let before = turns_of_helper(world);
    editor.ask("<<run sleep 0.6>>");
    assert_eq!(turns_of_helper(world), before);
}

#[test]
fn a_sealed_job_is_offered_none() {
    let world = world();
    pin_model(&world);
    let editor = world.editor();
    editor.call("codex", json!({"prompt": "hi"}));
    assert_says(&world.model.take_requests()[0], "spawn_agent");
    for isolation in ["inherit", "ignore-config"] {
        editor.call("codex_consult", json!({"question": "hi", "isolation": isolation}));
        editor.call("codex_delegate", json!({"task": "hi", "isolation": isolation}));
    }
    assert!(!json!(world.model.requests()).to_string().contains("spawn_agent"));
}

#[test]
fn it_ends_with_a_cancel_also_after_a_crash() {
    let world = world();
    let editor = world.editor();
    let call = editor.begin("codex", json!({"prompt": format!("{BUSY} <<hold never>>")}));
    await_helper(&world);
    world.daemon().kill();
    let job = editor.call("codex_job_list", json!({}))["jobs"][0]["job_id"].take();
    editor.call("codex_job_cancel", json!({"job_id": job}));
    assert_eq!(call.result()["error"]["code"], "job_cancelled");
    editor.await_cleanup(&job);
    assert_stopped(&world, &editor);
}

#[test]
fn cleanup_waits_for_one_that_outlives_its_turn_until_a_release_ends_it() {
    let world = world();
    let editor = world.editor();
    let thread = editor.call("codex", json!({"prompt": BUSY}))["threadId"].take();
    await_helper(&world);
    let job = editor.call("codex_job_list", json!({}))["jobs"][0]["job_id"].take();
    await_helper(&world);
    assert_eq!(editor.status(&job)["cleanup_confirmed"], false);
    assert!(world.ctl(&["release", thread.as_str().unwrap(), "--interrupt"]).status.success());
    editor.await_cleanup(&job);
    assert_stopped(&world, &editor);
}

#[test]
fn a_cancel_ends_one_whose_job_has_answered() {
    let world = world();
    let editor = world.editor();
    editor.call("codex", json!({"prompt": BUSY}));
    await_helper(&world);
    let job = editor.call("codex_job_list", json!({}))["jobs"][0]["job_id"].take();
    editor.call("codex_job_cancel", json!({"job_id": job}));
    editor.await_cleanup(&job);
    assert_stopped(&world, &editor);
}

#[test]
fn it_ends_with_an_interrupt_and_at_the_deadline() {
    let world = world();
    world.settings("job_deadline = \"8s\"");
    let editor = world.editor();
    let thread = editor.thread(json!({}));
    let prompt = json!({"thread_id": thread, "prompt": format!("{BUSY} <<hold never>>")});
    let turn = editor.app("turn.start", prompt)["turn"]["id"].take();
    await_helper(&world);
    editor.app("turn.interrupt", json!({"thread_id": thread, "turn_id": turn}));
    editor.wait(&thread);
    assert_stopped(&world, &editor);

    editor.turn(&thread, BUSY);
    await_helper(&world);
    until("the thread is released", || world.status()["threads"] == json!([]));
    assert_stopped(&world, &editor);
}

#[test]
fn its_tokens_spend_the_budget_which_ends_it() {
    let world = world();
    let editor = world.editor();
    let thread = editor.thread(json!({}));
    let terms = json!({"objective": "o", "acceptance_criteria": ["c"], "accepted_scope": ["s"], "thread_id": thread, "max_tokens": 1000});
    editor.call("codex.run.create", terms);
    editor.turn(&thread, BUSY);
    until("the thread is released", || world.status()["threads"] == json!([]));
    assert!(turns_of_helper(&world) > 5);
    assert_stopped(&world, &editor);
}

#[test]
fn in_an_exec_session_its_tokens_count_and_it_ends_with_the_process() {
    let world = world();
    let editor = world.editor();
    let session = editor.exec(&format!("{BUSY} <<hold end>>"), json!({}));
    await_helper(&world);
    await_helper(&world);
    world.model.open("end");
    let thread = editor.await_exec_cleanup(&session)["upstream_session_id"].take();
    assert_stopped(&world, &editor);
    world.ctl(&["stop"]);
    let meters = crate::stored(&world, "meters");
    let most = meters.iter().filter_map(|meter| meter["tokens"].as_u64()).max();
    assert!(most >= Some(5 * 110), "{thread}: {meters:?}");
}

#[test]
fn its_approval_shows_its_files() {
    let world = world();
    let editor = world.editor();
    let thread = editor.thread(json!({}));
    editor.turn(&thread, "<<spawn [[patch by-helper]]>>");
    let request = eventually("it asks", || editor.wait(&thread)["pending"].get(0).cloned());
    assert_says(&request["details"]["changes"], "by-helper");
}
