//! MCP tasks, waits that fit the client, and what a new conversation is told.

use std::io::Write;
use std::process::Stdio;

use codexd_harness::{Editor, World, eventually, stderr, stdout, until};
use serde_json::{Value, json};

use crate::access::token;
use crate::{Steps, assert_says, ctl_json, editor_with_forms, items, world};

fn capabilities() -> Value {
    json!({"elicitation": {"form": {}}, "extensions": {"io.modelcontextprotocol/tasks": {}}})
}

fn client(world: &World, name: &str) -> Editor {
    Editor::stateless(world.program("codexd-mcp", &["--tools", "all"]), name, capabilities())
}

/// The id of the task that a call gives.
#[track_caller]
fn defer(editor: &Editor, tool: &str, arguments: Value) -> Value {
    let mut response = editor.begin(tool, arguments).response();
    assert_eq!(response["result"]["resultType"], "task", "{response}");
    response["result"]["taskId"].take()
}

fn ask(editor: &Editor, method: &str, task: &Value) -> Value {
    editor.request(method, json!({"taskId": task})).response()
}

#[track_caller]
fn when(editor: &Editor, task: &Value, status: &str) -> Value {
    eventually(&format!("the task is {status}"), || {
        Some(ask(editor, "tasks/get", task)["result"].take()).filter(|it| it["status"] == status)
    })
}

#[track_caller]
fn outcome(editor: &Editor, task: &Value) -> Value {
    when(editor, task, "completed")["result"]["structuredContent"].take()
}

#[test]
fn every_wait_for_codex_becomes_a_task_that_a_later_shim_can_follow() {
    let world = world();
    let first = client(&world, "any");
    let held = "<<hold go>> <<say late>>";
    let job = first.start(held);
    let (session, thread) = (first.exec(held, json!({})), first.thread(json!({})));
    first.app("turn.start", json!({"thread_id": thread, "prompt": held}));
    let check = json!([{"description": "d", "check": "until test -e ~/go; do sleep 0.1; done"}]);
    let run = first.result(
        "codex.run.create",
        json!({"objective": "o", "accepted_scope": ["."], "acceptance_criteria": check}),
    );
    let waits = [
        (
            "codex_consult",
            json!({"question": held, "detail": "full"}),
            "/raw_response/text",
            "late",
        ),
        ("codex_job_result", json!({"job_id": job, "wait_seconds": 60}), "/summary", "late"),
        ("codex_job_status", json!({"job_id": job, "wait_seconds": 60}), "/status", "done"),
        ("codex", json!({"prompt": held}), "/content", "late"),
        (
            "codex_exec_result",
            json!({"session_id": session, "wait_seconds": 60}),
            "/result/final_message",
            "late",
        ),
        ("codex_app_turn_wait", json!({"thread_id": thread}), "/result/final_message", "late"),
        (
            "codex_run_verify",
            json!({"run_id": run["id"], "expected_revision": 1}),
            "/result/acceptance_criteria/0/state",
            "passed",
        ),
    ];
    let tasks =
        waits.each_ref().map(|(tool, arguments, ..)| defer(&first, tool, arguments.clone()));
    assert_says(&when(&first, &tasks[0], "working")["statusMessage"], "waiting for the model");
    first.refused("codex_job_result", json!({"job_id": job}), "job_running");
    first.kill();
    world.daemon().kill();

    let mut shim = world.program("codexd-mcp", &[]);
    shim.env("CODEXD_TOKEN", token(&world, "other", &[]));
    let stranger = Editor::stateless(shim, "any", capabilities());
    for (task, method) in
        tasks.iter().flat_map(|task| ["tasks/get", "tasks/cancel"].map(|it| (task, it)))
    {
        let unknown = ask(&stranger, method, &json!("0123456789abcdef0123"));
        assert_eq!(unknown["error"]["code"], -32602);
        assert_eq!(ask(&stranger, method, task)["error"], unknown["error"], "{method} {task}");
    }
    world.model.open("go");
    world.write("go", "");
    let later = client(&world, "any");
    for (task, (tool, _, place, expected)) in tasks.iter().zip(&waits) {
        assert_eq!(outcome(&later, task).pointer(place), Some(&json!(expected)), "{tool}");
    }
    assert_eq!(world.model.requests().len(), 5);
}

#[test]
fn an_approval_is_a_tasks_input_which_only_the_client_itself_can_give() {
    let world = world();
    let editor = client(&world, "any");
    let start = |command: &str| {
        defer(
            &editor,
            "codex",
            json!({"prompt": format!("<<escalate {command}>>"), "approval-policy": "on-request"}),
        )
    };
    let task = start("touch made");
    let asking = when(&editor, &task, "input_required");
    let (id, form) = asking["inputRequests"].as_object().unwrap().iter().next().unwrap();
    assert_says(&form["params"]["message"], "touch made");
    let accept = json!({id: {"action": "accept", "content": {}}});
    let as_model = json!({"task_id": task, "answers": accept});
    assert!(editor.begin("tasks/update", as_model.clone()).response()["error"].is_object());
    editor.refused(
        "codex_call",
        json!({"name": "tasks/update", "arguments": as_model}),
        "invalid_arguments",
    );
    let update = json!({"taskId": task, "inputResponses": accept});
    let reader = Editor::stateless(
        world.program("codexd-mcp", &["--profile", "read-only"]),
        "any",
        capabilities(),
    );
    reader.request("tasks/update", update.clone()).response();
    when(&editor, &task, "input_required");
    editor.request("tasks/update", update).response();
    assert_says(&outcome(&editor, &task)["note"], "read-only sandbox");
    assert!(world.repo.join("made").exists());

    let task = start("touch never");
    when(&editor, &task, "input_required");
    ask(&editor, "tasks/cancel", &task);
    when(&editor, &task, "cancelled");
    assert_eq!(ctl_json(&world, &["jobs"])["jobs"][0]["status"], "cancelled");
}

#[test]
fn a_request_that_a_form_would_cut_wakes_the_caller_once_and_no_accept_counts_for_it() {
    let world = world();
    let editor = client(&world, "claude-code");
    for script in ["<<patch new.txt>>", "<<escalate echo harmless\ntouch hidden>>"] {
        let task =
            defer(&editor, "codex", json!({"prompt": script, "approval-policy": "on-request"}));
        let error = outcome(&editor, &task)["error"].take();
        assert_eq!(error["code"], "approval_pending");
        assert_eq!(ask(&editor, "tasks/get", &task)["result"]["status"], "completed");
        let approval = error["details"]["pending"][0]["id"].as_str().unwrap();
        editor
            .request(
                "tasks/update",
                json!({"taskId": task, "inputResponses": {approval: {"action": "accept"}}}),
            )
            .response();
        let again = defer(
            &editor,
            error["repair"]["tool"].as_str().unwrap(),
            error["repair"]["arguments"].clone(),
        );
        assert_says(&when(&editor, &again, "working")["statusMessage"], "codexctl approvals");
        assert!(world.ctl(&["deny", approval]).status.success());
        assert_eq!(outcome(&editor, &again)["status"], "done");
    }
    assert_eq!(world.sh("ls"), "a.txt\n");
}

#[test]
fn a_form_names_a_directory_that_the_model_chose_and_its_dismissal_wakes_the_caller() {
    let world = world();
    world.sh("mkdir other");
    let editor = client(&world, "claude-code");
    let cwd = world.repo.join("other");
    let arguments =
        json!({"prompt": "<<escalate touch made>>", "approval-policy": "on-request", "cwd": cwd});
    let task = defer(&editor, "codex", arguments);
    let asking = when(&editor, &task, "input_required");
    let (id, form) = asking["inputRequests"].as_object().unwrap().iter().next().unwrap();
    assert_says(&form["params"]["message"], "Run in other: ");
    let dismissal = json!({"taskId": task, "inputResponses": {id: {"action": "cancel"}}});
    editor.request("tasks/update", dismissal).response();
    assert_eq!(outcome(&editor, &task)["error"]["code"], "approval_pending");
}

#[test]
fn a_tasks_result_has_codexs_question_and_tells_of_an_interrupted_call() {
    let world = world();
    let editor = client(&world, "any");
    let trap = world.points().trap("job committed");
    let first = editor.begin("codex_consult", json!({"question": "<<hold never>>"}));
    let held = trap.sprung();
    editor.notify("notifications/cancelled", json!({"requestId": first.id, "reason": "user"}));
    drop(held);
    until("it is cancelled", || ctl_json(&world, &["jobs"])["jobs"][0]["status"] == "cancelled");
    let task = defer(&editor, "codex", json!({"prompt": "<<ask Which colour?>> <<hold never>>"}));
    let result = outcome(&editor, &task);
    assert_says(&result["error"]["message"], "Which colour?");
    assert_says(&result["notice"], "was cancelled");
}

#[test]
fn a_client_without_tasks_gets_a_wait_that_fits_it_and_is_never_left_hanging_on_an_approval() {
    let world = world();
    let plain = |name: &str, limit: &str| {
        let mut shim = world.program("codexd-mcp", &[]);
        shim.env("MCP_TOOL_TIMEOUT", limit);
        Editor::stateless(shim, name, json!({}))
    };
    for (name, limit, seconds) in [
        ("unknown", "", 50),
        ("gemini-cli-mcp-client", "", 590),
        ("claude-code", "", 3600),
        ("claude-code", "30000", 20),
    ] {
        let status = plain(name, limit)
            .call("codex_consult", json!({"question": "<<hold never>>", "wait_seconds": 0}));
        let next = &status["follow_up"];
        assert_eq!(
            (&next["tool"], &next["arguments"]["wait_seconds"]),
            (&json!("codex_job_status"), &json!(seconds))
        );
    }
    let editor = plain("claude-code", "12000");
    let turn = json!({"prompt": "<<escalate touch made>>", "approval-policy": "on-request"});
    let error = editor.refused("codex", turn, "approval_pending");
    world.ctl(&["approve", error["details"]["pending"][0]["id"].as_str().unwrap()]);
    editor.await_cleanup(&error["details"]["job_id"]);
    assert!(world.repo.join("made").exists());
}

#[test]
fn a_form_closes_when_its_request_is_answered_elsewhere_though_the_turn_goes_on() {
    let world = world();
    let editor = editor_with_forms(&world);
    let turn = editor.begin(
        "codex",
        json!({"prompt": "<<escalate true>> <<hold on>>", "approval-policy": "on-request"}),
    );
    let form = editor.form(0);
    world.ctl(&["deny", ctl_json(&world, &["approvals"])["approvals"][0]["id"].as_str().unwrap()]);
    let closes = |it: &Value| {
        it["method"] == "notifications/cancelled" && it["params"]["requestId"] == form["id"]
    };
    until("the form is closed", || editor.received().iter().any(closes));
    world.model.open("on");
    turn.ok();
}

#[test]
fn an_interrupted_wait_leaves_its_job_running_and_a_guessed_workspace_is_called_one() {
    let world = world();
    let editor = world.editor();
    let job = editor.start("<<hold never>>");
    let waiting = editor.request("tools/call", json!({"name": "codex_job_status", "arguments": {"job_id": job, "wait_seconds": 60}, "_meta": {"progressToken": 1}}));
    until("it waits", || {
        editor.received().iter().any(|it| it["method"] == "notifications/progress")
    });
    editor.notify("notifications/cancelled", json!({"requestId": waiting.id, "reason": "user"}));
    let notice = eventually("a reply tells", || editor.status(&job).get("notice").cloned());
    assert_says(&notice, "goes on");
    assert_eq!(editor.status(&job).get("notice"), None);

    let result = editor.ask("Which colour?");
    assert_says(&result["meta"]["workspace_warning"], "is a guess");
    assert_eq!(ctl_json(&world, &["ask", "hi"])["meta"].get("workspace_warning"), None);
    editor.await_cleanup(&result["meta"]["job_id"]);
    let thread = editor.app("thread.read", json!({"thread_id": result["meta"]["session_id"]}));
    assert_eq!(thread["thread"]["name"], "Ask: Which colour?");
}

#[test]
fn a_ping_a_cursor_and_a_line_that_is_not_json_get_their_errors() {
    let world = world();
    let editor = client(&world, "any");
    assert_eq!(editor.request("ping", json!({})).response()["error"]["code"], -32601);
    assert_eq!(
        editor.request("tools/list", json!({"cursor": "x"})).response()["error"]["code"],
        -32602
    );
    assert_eq!(editor.request("ping", json!({})).response()["error"]["code"], -32601);
    let mut shim = world
        .program("codexd-mcp", &[])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    shim.stdin.as_mut().unwrap().write_all(b"\n{\"jsonrpc\": oops\n").unwrap();
    let mut line = String::new();
    std::io::BufRead::read_line(
        &mut std::io::BufReader::new(shim.stdout.take().unwrap()),
        &mut line,
    )
    .unwrap();
    assert_says(&line, "-32700");
    shim.wait().unwrap();
}

#[test]
fn the_hook_tells_of_this_working_trees_waiting_work_and_starts_no_daemon_for_nothing() {
    let world = world();
    let hook = |cwd: &str| {
        let event = format!(
            "printf '{{\"cwd\": \"%s\"}}' \"$PWD/{cwd}\" | {:?} hook session-start",
            world.programs.join("codexctl")
        );
        world.sh(&event)
    };
    let is_running = || world.ctl(&["status"]).status.success();
    assert!(hook(".").is_empty() && !is_running());
    world.sh("echo inner > .git/info/exclude; mkdir sub; git worktree add -q inner");
    let editor = world.editor();
    editor.ask("read already");
    let unread = editor.start("not \"read\"\nyet");
    editor.await_cleanup(&unread);
    let thread = editor.thread(json!({"approval_policy": "on-request"}));
    editor.turn(&thread, "<<escalate touch made>>");
    let told: Value = serde_json::from_str(&hook("sub")).unwrap();
    let lines: Vec<_> =
        told["hookSpecificOutput"]["additionalContext"].as_str().unwrap().lines().collect();
    assert!(
        lines.len() == 3
            && lines[1].contains("touch made")
            && lines[2].contains(unread.as_str().unwrap()),
        "{lines:?}"
    );
    editor.close();
    world.ctl(&["stop"]);
    assert!(hook("inner").is_empty() && !is_running());
    assert_says(&hook("."), "Unread result");
    world.ctl(&["result"]);
    world.ctl(&["stop"]);
    assert!(hook(".").is_empty() && !is_running());
}

#[test]
fn piped_input_reaches_codex_as_material_and_a_silent_pipe_is_given_up() {
    let world = world();
    for command in ["ask", "delegate"] {
        world.sh(&format!(
            "printf 'the-{command}-log\\377' | {:?} {command} 'sum up' 2>&1",
            world.programs.join("codexctl")
        ));
        assert_says(
            &world.model.requests().pop().unwrap(),
            &format!(">\\nthe-{command}-log\u{fffd}\\n</context-"),
        );
    }
    let mut ask = world.program("codexctl", &["ask", "<<say fine>>"]);
    let mut ask =
        ask.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let _open = ask.stdin.take();
    let output = ask.wait_with_output().unwrap();
    assert_eq!(stdout(&output), "fine\n");
    assert_says(&stderr(&output), "silent");
}

#[test]
fn setup_carries_over_what_is_no_secret_and_allows_only_tools_that_change_nothing() {
    let world = world();
    world.codex_settings("model_providers.work = { name = \"w\", env_key = \"WORK_KEY\" }");
    let mut setup = world.program("codexctl", &["setup", "cursor"]);
    setup.env("http_proxy", "http://stale:3128").output().unwrap();
    setup.env("OPENAI_BASE_URL", "https://gateway/t/hunter4/v1");
    setup
        .env("http_proxy", "http://me:hunter2@proxy:3128")
        .env("SSL_CERT_FILE", "/ca.pem")
        .env("WORK_KEY", "hunter3");
    assert_says(
        &stderr(&setup.output().unwrap()),
        "needs http_proxy, OPENAI_BASE_URL, WORK_KEY from this shell",
    );
    let written = world.sh("cat ~/.cursor/mcp.json");
    assert!(
        written.contains("/ca.pem")
            && written.contains("HTTPS_PROXY")
            && !written.contains("hunter")
            && !written.contains("stale"),
        "{written}"
    );
    world.program("codexctl", &["setup", "gemini"]).env("WORK_KEY", "hunter3").output().unwrap();
    assert_says(&world.sh("cat ~/.gemini/settings.json"), r#""WORK_KEY": "$WORK_KEY""#);

    world.write(
        ".claude/settings.json",
        "{\n  // mine\n  \"permissions\": {\"allow\": [\"Bash(ls)\"]}\n}",
    );
    assert_says(&stderr(&world.ctl(&["setup", "claude-code"])), "--allow-read-only");
    assert!(
        !stderr(&world.ctl(&["setup", "claude-code", "--allow-read-only"]))
            .contains("--allow-read-only")
    );
    let settings: Value =
        serde_json::from_str(&world.sh("grep -v '// mine' ~/.claude/settings.json")).unwrap();
    let mut allowed = items(&settings["permissions"]["allow"]).to_vec();
    let listed = world
        .editor()
        .tools()
        .into_iter()
        .filter(|tool| tool["annotations"]["readOnlyHint"] == true);
    let mut expected: Vec<_> = listed
        .map(|tool| json!(format!("mcp__codexd__{}", tool["name"].as_str().unwrap())))
        .collect();
    expected.push(json!("Bash(ls)"));
    [&mut allowed, &mut expected].into_iter().for_each(|all| all.sort_by_key(Value::to_string));
    assert_eq!(allowed, expected);
}

#[test]
fn a_turn_without_a_job_is_stopped_by_its_task_and_by_its_thread() {
    let world = world();
    let editor = client(&world, "any");
    let thread = editor.thread(json!({}));
    let begin = |marker: &str| {
        editor.app(
            "turn.start",
            json!({"thread_id": thread, "prompt": format!("<<hold {marker}>>")}),
        );
        world.model.await_asked(&format!("hold {marker}"));
    };
    let is_idle = || world.status()["threads"][0]["state"] == "idle";
    begin("first");
    let task = defer(&editor, "codex_app_turn_wait", json!({"thread_id": thread}));
    assert_eq!(ask(&editor, "tasks/cancel", &task)["error"], Value::Null);
    until("the turn has stopped", is_idle);
    begin("second");
    until("it has begun", || world.status()["threads"][0]["turn_id"].is_string());
    let cancelled = world.ctl(&["cancel", thread.as_str().unwrap()]);
    assert!(stdout(&cancelled).contains("interrupted"), "{cancelled:?}");
    until("the turn has stopped", is_idle);
}
