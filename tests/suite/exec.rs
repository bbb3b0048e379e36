//! Exec sessions.

use std::fs;

use codexd_harness::{Editor, World};
use serde_json::{Value, json};

use crate::{Steps, assert_says, items, pin_model, world};

/// One child for each way to get away, as `sleep 901` to `sleep 907`.
pub const ESCAPERS: &str = "<<run exec >/dev/null 2>&1; sleep 901 & nohup sleep 902 & setsid sleep 903 & \
    env -i setsid sleep 904 & (trap '' TERM HUP; exec setsid sleep 905) & (env -i setsid sleep 906 &) ; \
    setsid sleep 907 & sleep 0.2; kill -STOP $!; sleep 900>>";

pub fn unsandboxed(world: &World) -> Editor {
    world.editor_with(&["--profile", "full"])
}

pub fn start_escapers(
    world: &World,
    editor: &Editor,
) -> (Value, Vec<codexd_harness::processes::Process>) {
    let session = editor.exec(ESCAPERS, json!({"sandbox": "danger-full-access"}));
    let children =
        Vec::from_iter((900..=907).map(|seconds| world.await_process(&format!("sleep {seconds}"))));
    if crate::IS_PORTABLE {
        // Nothing shows whose this orphan is. `portable.rs` has what becomes of such a one.
        children[6].kill();
    }
    (session, children)
}

/// All events, a page at a time.
pub fn events(editor: &Editor, session: &Value) -> Vec<Value> {
    let (mut events, mut cursor) = (Vec::new(), json!(0));
    loop {
        let arguments = json!({"session_id": session, "after_cursor": cursor, "max_results": 3});
        let mut page = editor.call("codex_exec_events", arguments)["result"].take();
        events.extend_from_slice(items(&page["events"]));
        if page["remaining_events"] == 0 {
            return events;
        }
        cursor = page["next_cursor"].take();
    }
}

#[test]
fn cleanup_is_confirmed_when_every_child_is_gone_and_not_before() {
    let world = world();
    let editor = unsandboxed(&world);
    let (session, children) = start_escapers(&world, &editor);
    let mut bystander = world.command("sleep").arg("999").spawn().unwrap();
    let which = json!({"session_id": session});
    editor.refused("codex_exec_release", which.clone(), "codex.exec.not_finished");

    let cancelled = &editor.call("codex_exec_cancel", which.clone())["result"];
    assert_eq!(
        (&cancelled["state"], &cancelled["cleanup_confirmed"]),
        (&json!("cancellation_requested"), &json!(false))
    );
    // No pause between the looks: the first one that says "confirmed" must already be true.
    while editor.call("codex_exec_list", json!({}))["result"]["sessions"][0]["cleanup_confirmed"]
        == false
    {}
    assert_eq!(children.iter().filter(|child| child.is_alive()).count(), 0);
    let result = editor.exec_result(&session);
    assert_eq!(
        (&result["state"], &result["cleanup_method"]),
        (&json!("cancelled"), &json!(crate::KEEPER_METHOD))
    );
    assert_eq!(bystander.try_wait().unwrap(), None);
    bystander.kill().and_then(|()| bystander.wait()).unwrap();
}

#[test]
fn a_grandchild_that_outlives_a_successful_session_is_ended() {
    let world = world();
    let editor = unsandboxed(&world);
    let session = editor.exec(
        "<<run setsid sleep 900 & sleep 0.1>> <<hold end>>",
        json!({"sandbox": "danger-full-access"}),
    );
    let grandchild = world.await_process("sleep 900");
    world.model.open("end");
    assert_eq!(editor.await_exec_cleanup(&session)["state"], "completed");
    assert!(!grandchild.is_alive());
}

#[test]
fn a_session_has_events_a_result_and_a_thread_that_can_be_resumed() {
    let world = world();
    let editor = world.editor();
    let session = editor.exec("<<hold go>> <<run echo hello>> <<say done>>", json!({}));
    let which = json!({"session_id": session});
    editor.refused("codex.exec.result", which.clone(), "codex.exec.not_finished");
    let first =
        editor.call("codex.exec.events", json!({"session_id": session, "wait_seconds": 50}));
    assert_eq!(first["result"]["events"][0]["kind"], "session.started");
    world.model.open("go");
    let result = editor.await_exec_cleanup(&session);
    assert_eq!(
        (&result["state"], &result["final_message"], &result["error"]),
        (&json!("completed"), &json!("done"), &Value::Null)
    );
    assert_eq!(
        (&result["termination"]["exit"], &result["output_capture"]["complete"]),
        (&json!({"code": 0}), &json!(true))
    );
    let all = events(&editor, &session);
    assert!(all.iter().zip(1..).all(|(event, cursor)| event["cursor"] == cursor));
    assert!(all.iter().any(|event| event["payload"]["item"]["aggregated_output"] == "hello\n"));
    editor.refused("codex_exec_cancel", which.clone(), "codex.exec.already_finished");

    world.ctl(&["stop"]);
    assert_eq!(events(&editor, &session), all);
    editor.call("codex_exec_release", which.clone());
    editor.refused("codex_exec_result", which, "codex.exec.session_unknown");
    let thread = &result["upstream_session_id"];
    editor.refused(
        "codex_exec_result",
        json!({"session_id": thread}),
        "codex.exec.session_unknown",
    );
    let resume = json!({"upstream_session_id": thread, "prompt": "<<hold again>> <<run touch x>>", "options": {"sandbox": "workspace-write"}});
    let resumed = editor.call("codex_exec_resume", resume.clone())["result"].take();
    editor.refused("codex_exec_resume", resume, "thread_busy");
    world.model.open("again");
    assert_eq!(editor.exec_result(&resumed["session_id"])["upstream_session_id"], *thread);
    assert!(world.repo.join("x").exists());

    let narrower = json!({"upstream_session_id": thread, "prompt": "<<run touch y>>", "options": {"sandbox": "read-only"}});
    editor.exec_result(&editor.call("codex_exec_resume", narrower)["result"]["session_id"]);
    assert_says(world.model.tool_outputs().last().unwrap(), "Read-only file system");
}

#[test]
fn resuming_an_unknown_thread_is_an_error_and_starts_no_new_one() {
    let world = world();
    let editor = world.editor();
    for thread in ["some name", "--last", "01a2d589-0900-7630-99dd-dc34014be03a"] {
        editor.refused(
            "codex_exec_resume",
            json!({"upstream_session_id": thread}),
            "codex.exec.resume_target_not_found",
        );
    }
    assert!(world.model.requests().is_empty());
}

#[test]
fn every_option_reaches_codex() {
    let mut world = world();
    // With plain function tools, the request shows which are on.
    world.use_model("scripted");
    pin_model(&world);
    let editor = unsandboxed(&world);
    let run = |prompt: &str, options: Value| {
        let result = editor.exec_result(&editor.exec(prompt, options));
        assert_eq!(result["state"], "completed", "{result}");
        (result, world.model.requests().pop().unwrap())
    };
    let has_tool = |request: &Value, name: &str| request["tools"].to_string().contains(name);
    let (sub, extra) =
        (world.repo.join("sub"), world.write("extra/keep", "").parent().unwrap().to_owned());
    world.write(
        sub.join("schema.json"),
        r#"{"type": "object", "properties": {"marker": {"type": "string"}}}"#,
    );
    let pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
    world.sh(&format!("echo {pixel} | base64 -d > sub/-a.png"));
    world.write(".codex/fast.config.toml", "developer_instructions = \"from the profile\"");
    let options = json!({
        "cwd": "sub", "sandbox": "workspace-write", "approval_policy": "never", "profile": "fast",
        "config": ["model_verbosity=\"low\"", "shell_environment_policy.set.FROM=\"config\""], "images": ["-a.png"],
        "add_dirs": [extra], "disable": ["goals"], "enable": ["current_time_reminder"], "search": true, "stdin": "piped context",
        "output_schema": "schema.json", "output_last_message": "last.txt",
    });
    let (_, request) =
        run("<<run echo $FROM > here; touch ~/extra/there>> <<say last words>>", options);
    assert_eq!(world.sh("cat sub/here sub/last.txt ~/extra/there"), "config\nlast words");
    for part in [
        "from the profile",
        "input_image",
        "<stdin>\\npiped context",
        "marker",
        "\"external_web_access\":true",
    ] {
        assert_says(&request, part);
    }
    assert!(!has_tool(&request, "create_goal") && has_tool(&run("hi", json!({})).1, "create_goal"));

    run("<<run touch ~/outside>>", json!({"dangerously_bypass_approvals_and_sandbox": true}));
    assert!(world.home.join("outside").exists());
    let (ephemeral, _) = run("hi", json!({"ephemeral": true}));
    let resume = json!({"upstream_session_id": ephemeral["upstream_session_id"]});
    editor.refused("codex_exec_resume", resume, "codex.exec.resume_target_not_found");
    run("hi", json!({"cwd": extra, "skip_git_repo_check": true}));
    fs::write(world.home.join(".codex/config.toml"), "not TOML").unwrap();
    run("hi", json!({"ignore_user_config": true}));
}

#[test]
fn what_codex_rejects_comes_back_in_its_own_words() {
    let world = world();
    let editor = unsandboxed(&world);
    let cases = [
        (json!({"cwd": world.home}), "--skip-git-repo-check"),
        (json!({"enable": ["no_such_feature"]}), "no_such_feature"),
        (json!({"oss": true}), "OSS provider"),
    ];
    for (options, words) in cases {
        let result = editor.exec_result(&editor.exec("hi", options));
        assert_eq!(
            (&result["state"], &result["error"]["code"]),
            (&json!("failed"), &json!("codex.exec.non_zero_exit"))
        );
        assert_says(&result["error"]["message"], words);
    }
    assert_says(&editor.exec_result(&editor.exec("<<fail 429>>", json!({})))["error"], "429");
}

#[test]
fn the_oldest_clean_session_is_evicted_and_a_running_one_never() {
    let world = world();
    world.settings("max_exec_sessions = 2");
    let editor = world.editor();
    let running = editor.exec("<<hold never>>", json!({}));
    editor.await_exec_cleanup(&editor.exec("hi", json!({})));
    let third = editor.exec("<<hold never>>", json!({}));
    let listed = editor.call("codex_exec_list", json!({}))["result"].take();
    assert_eq!(
        items(&listed["sessions"]).iter().map(|s| &s["session_id"]).collect::<Vec<_>>(),
        [&running, &third]
    );
    editor.refused("codex_exec_start", json!({"prompt": "hi"}), "codex.exec.session_limit");
}

#[test]
fn dropped_events_cut_text_and_dropped_output_are_each_reported() {
    let world = world();
    world.settings("max_events = 4\nmax_line_bytes = 300000");
    let editor = world.editor();
    let session = editor.exec("<<repeat 100000 ab>>", json!({}));
    let result = editor.await_exec_cleanup(&session);
    assert_eq!(result["final_message"].as_str().unwrap().len(), 200_000);
    let page = editor.call("codex_exec_events", json!({"session_id": session}))["result"].take();
    assert_eq!(page["missed_events"].as_u64().unwrap() + 1, page["events"][0]["cursor"]);
    let cut: Vec<_> =
        items(&page["events"]).iter().map(|event| event["truncated"] == true).collect();
    assert_eq!(cut, [true, false, false, false]);

    let result = editor.exec_result(&editor.exec("<<repeat 200000 ab>>", json!({})));
    assert_eq!(
        (&result["error"]["code"], &result["output_capture"]["complete"]),
        (&json!("codex.exec.output_capture_limit"), &json!(false))
    );
}

#[test]
fn the_exec_provider_can_be_switched_off() {
    let world = world();
    world.settings("providers = [\"app\"]");
    let editor = world.editor_with(&["--tools", "exec"]);
    assert_eq!(editor.tools(), [] as [Value; 0]);
    editor.refused("codex_exec_list", json!({}), "provider_disabled");
}

#[test]
fn a_cancellation_that_dies_with_the_daemon_reaches_the_next_one() {
    let world = world();
    let (points, editor) = (world.points(), world.editor());
    let (committed, cancelled) = (points.trap("launch committed"), points.trap("call cancelled"));
    let start = editor.begin("codex_exec_start", json!({"prompt": "<<hold never>>"}));
    let _launch = committed.sprung();
    editor.notify("notifications/cancelled", json!({"requestId": start.id}));
    let _cancel = cancelled.sprung();
    world.daemon().kill();
    let sessions = editor.result("codex_exec_list", json!({}))["sessions"].take();
    assert_eq!(editor.await_exec_cleanup(&sessions[0]["session_id"])["state"], "cancelled");
}

#[test]
fn a_session_can_be_cancelled_as_soon_as_it_is_listed() {
    let world = world();
    let (points, editor) = (world.points(), world.editor());
    let committed = points.trap("launch committed");
    editor.begin("codex_exec_start", json!({"prompt": "<<hold never>>"}));
    let held = committed.sprung();
    let listed = || editor.result("codex_exec_list", json!({}))["sessions"][0]["session_id"].take();
    let cancel = editor.begin("codex_exec_cancel", json!({"session_id": listed()}));
    let session = listed();
    drop(held);
    cancel.ok();
    assert_eq!(editor.await_exec_cleanup(&session)["state"], "cancelled");
}

#[test]
fn a_start_that_is_cancelled_at_once_runs_at_most_once() {
    let world = world();
    let editor = world.editor();
    editor.tools();
    for _ in 0..10 {
        let start = editor.begin("codex_exec_start", json!({"prompt": "<<hold never>>"}));
        editor.notify("notifications/cancelled", json!({"requestId": start.id}));
    }
    let listed = || editor.call("codex_exec_list", json!({}))["result"]["sessions"].take();
    codexd_harness::until("all are listed", || items(&listed()).len() == 10);
    for session in items(&listed()) {
        // A start can be over before its cancellation arrives.
        editor.call("codex_exec_cancel", json!({"session_id": session["session_id"]}));
        assert_eq!(editor.await_exec_cleanup(&session["session_id"])["state"], "cancelled");
        assert_eq!(
            events(&editor, &session["session_id"])
                .iter()
                .filter(|event| event["kind"] == "session.exited")
                .count(),
            1
        );
    }
}

#[test]
fn the_output_file_keeps_its_mode_and_a_special_file_is_left_alone() {
    let world = world();
    world.sh("touch private && chmod 600 private && mkfifo pipe");
    let editor = world.editor();
    let warnings = ["private", "pipe"].map(|file| {
        editor.exec_result(&editor.exec("hi", json!({"output_last_message": file})))["warnings"]
            .is_array()
    });
    assert_eq!(
        (warnings, world.sh("stat -c %A private; cat private; test -p pipe")),
        ([false, true], "-rw-------\nok".to_owned())
    );
}
