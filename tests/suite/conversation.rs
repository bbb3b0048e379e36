//! `codex` and `codex-reply`.

use codexd_harness::{Editor, tools, until};
use serde_json::{Value, json};

use crate::{Steps, assert_says, world, world_with_codex};

#[test]
fn the_same_calls_give_results_of_the_same_shape_as_codexs_own_server() {
    let world = world_with_codex(tools::OLD_CODEX);
    world.sh("mkdir sub");
    let mut theirs = world.command("codex");
    theirs.arg("mcp-server").stderr(std::process::Stdio::null());
    let observed = [Editor::open(theirs), world.editor()].map(|server| {
        let call = |tool, arguments| server.begin(tool, arguments).response()["result"].take();
        let first = call("codex", json!({
            "prompt": "<<run touch made>> <<say one>>", "model": "other", "cwd": "sub", "sandbox": "workspace-write",
            "approval-policy": "never", "config": {"model_reasoning_effort": "high"},
            "base-instructions": "BASE", "developer-instructions": "DEVELOPER", "compact-prompt": "COMPACT",
        }));
        world.sh("rm sub/made");
        let request = world.model.requests().pop().unwrap();
        let thread = first["structuredContent"]["threadId"].clone();
        let results = [
            first,
            call("codex-reply", json!({"threadId": thread, "prompt": "<<say two>>"})),
            call("codex-reply", json!({"conversationId": thread, "prompt": "<<say three>>"})),
        ];
        let seen = results.map(|result| json!([result["structuredContent"], result["content"][0], result["isError"] == true]));
        let failed = call("codex-reply", json!({"threadId": thread, "prompt": "<<fail 500>>"}));
        let failure = [failed["isError"] == true, failed["structuredContent"]["threadId"] == thread, failed["structuredContent"]["content"] == failed["content"][0]["text"]];
        let sent = ["BASE", "DEVELOPER", "\"other\""].map(|part| request.to_string().contains(part));
        let tools = server.tools();
        let names = |name: &str| {
            let schema = &tools.iter().find(|tool| tool["name"] == name).unwrap()["inputSchema"];
            (schema["properties"].as_object().unwrap().keys().filter(|name| !["worktree_lease_id", "on_rate_limit"].contains(&name.as_str())).cloned().collect::<std::collections::BTreeSet<_>>(), schema["required"].clone())
        };
        json!([seen, failure, sent, names("codex"), names("codex-reply")]).to_string().replace(thread.as_str().unwrap(), "THREAD")
    });
    let [theirs, ours] = observed.map(|text| serde_json::from_str::<Value>(&text).unwrap());
    assert_eq!(ours, theirs);
    assert_eq!((&ours[1], &ours[2]), (&json!([true, true, true]), &json!([true, true, true])));
}

#[test]
fn each_turn_is_a_job_and_a_reply_works_after_a_restart_with_the_same_settings() {
    let world = world();
    let editor = world.editor();
    let arguments = json!({"prompt": "<<hold end>> <<say first>>", "sandbox": "workspace-write", "developer-instructions": "DEVELOPER"});
    let call = editor.begin("codex", arguments);
    world.model.await_asked("first");
    editor.notify("notifications/cancelled", json!({"requestId": call.id, "reason": "timeout"}));
    let job = editor.call("codex_job_list", json!({}))["jobs"][0]["job_id"].take();
    world.model.open("end");
    let result = editor.outcome(&job);
    assert_eq!(
        (&result["tool"], &result["summary"], &result["meta"]["sandbox"]),
        (&json!("codex"), &json!("first"), &json!("workspace-write"))
    );

    world.ctl(&["stop"]);
    let thread = &result["meta"]["session_id"];
    let reply = editor
        .begin(
            "codex-reply",
            json!({"threadId": thread, "prompt": "<<run touch one>> <<say second>>"}),
        )
        .response();
    assert_eq!(
        reply["result"]["structuredContent"],
        json!({"threadId": thread, "content": "second"})
    );
    assert_says(&reply["result"]["content"][1]["text"], thread.as_str().unwrap());
    assert_says(world.model.requests().last().unwrap(), "DEVELOPER");
    editor.call("codex_job_reply", json!({"job_id": job, "message": "<<run touch two>>"}));
    world.sh("ls one two");
    // An exec session gets the thread although it is still loaded.
    let resumed = editor.call("codex_exec_resume", json!({"upstream_session_id": thread}));
    assert_eq!(editor.exec_result(&resumed["result"]["session_id"])["state"], "completed");
}

#[test]
fn two_replies_at_once_take_turns_and_a_cancel_ends_the_commands() {
    let world = world();
    let editors = [world.editor(), world.editor()];
    let thread = editors[0].call("codex", json!({"prompt": "hi"}))["threadId"].take();
    let replies = [0, 1].map(|n| {
        editors[n]
            .begin("codex-reply", json!({"threadId": thread, "prompt": format!("<<say {n}>>")}))
    });
    assert_eq!(replies.map(|reply| reply.ok()["content"].take()), ["0", "1"]);

    let call =
        editors[0].begin("codex-reply", json!({"threadId": thread, "prompt": "<<run sleep 900>>"}));
    let sleep = world.await_process("sleep 900");
    editors[0].notify("notifications/cancelled", json!({"requestId": call.id}));
    let job = editors[1].call("codex_job_list", json!({}))["jobs"][0]["job_id"].take();
    assert_eq!(
        (&editors[1].await_cleanup(&job)["status"], sleep.is_alive()),
        (&json!("cancelled"), false)
    );
}

#[test]
fn a_command_that_a_turn_leaves_running_keeps_its_job_unconfirmed_until_it_ends() {
    let world = world();
    let editor = world.editor();
    editor.call("codex", json!({"prompt": r#"<<function exec_command {"cmd": "sleep 900", "yield_time_ms": 250}>>"#}));
    let (sleep, job) = (
        world.await_process("sleep 900"),
        editor.call("codex_job_list", json!({}))["jobs"][0].take(),
    );
    editor.call("codex-reply", json!({"threadId": job["session_id"], "prompt": "hi"}));
    assert!(sleep.is_alive() && editor.status(&job["job_id"])["cleanup_confirmed"] == false);
    sleep.kill();
    until("cleanup is confirmed", || editor.status(&job["job_id"])["cleanup_confirmed"] == true);
}

#[test]
fn an_answer_in_parts_comes_whole_and_only_once() {
    let world = world();
    let editor = world.editor();
    let first = editor.call("codex", json!({"prompt": "<<parts one two>>"}));
    assert_eq!(first["content"], "one\n\ntwo");
    assert_eq!(editor.turn(&first["threadId"], "<<say three>>")["final_message"], "three");
    assert_eq!(editor.ask(r#"<<parts aside {"summary": "whole"}>>"#)["summary"], "whole");
}
