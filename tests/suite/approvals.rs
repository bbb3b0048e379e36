//! Approvals and questions.

use codexd_harness::{Editor, stderr, stdout, tools, until};
use serde_json::{Value, json};

use crate::{
    Steps, assert_says, editor_with_forms, exec, items, mcp_server, stored, world, world_with_codex,
};

fn respond(approval: &Value, decision: &str) -> Value {
    json!({"approval_id": approval, "response": {"decision": decision}})
}

#[test]
fn an_approval_outlives_the_editor_and_the_daemon_and_takes_one_valid_answer() {
    for version in [tools::CODEX, tools::OLD_CODEX] {
        let world = world_with_codex(version);
        let editor = world.editor();
        let thread = editor.thread(json!({}));
        let secret = "ghp_mVx0aLw93KdpR7tYuBmVx0aLw9Zq81";
        let id = editor.turn(&thread, &format!("<<escalate echo {secret} > ~/ran>> <<say done>>"))
            ["pending"][0]["id"]
            .take();
        drop(editor);
        world.daemon().kill();

        let (editor, full) = (world.editor(), exec::unsandboxed(&world));
        let listed = editor.app("approvals.list", json!({"state": "pending"}))["approvals"].take();
        assert_eq!((items(&listed).len(), &listed[0]["id"]), (1, &id));
        assert_says(&listed[0]["details"]["command"], "echo [REDACTED] > ~/ran");
        assert_says(&stdout(&world.ctl(&["approvals"])), secret);
        assert_says(
            &editor.app("approvals.read", json!({"approval_id": id}))["approval"]["response_schema"],
            "acceptForSession",
        );
        editor.refused(
            "codex.app.thread.release",
            json!({"thread_id": thread, "interrupt_active_turn": true}),
            "codex.app.requests_pending",
        );
        full.refused(
            "codex_app_approvals_respond",
            respond(&id, "yes please"),
            "invalid_arguments",
        );
        assert_says(
            &editor.refused(
                "codex_app_approvals_respond",
                respond(&id, "accept"),
                "permission_denied",
            ),
            "codexctl approve",
        );
        assert!(!world.home.join("ran").exists());

        assert_eq!(
            full.app("approvals.respond", respond(&id, "accept"))["approval"]["state"],
            "approved"
        );
        full.refused(
            "codex_app_approvals_respond",
            respond(&id, "decline"),
            "codex.app.approval_not_pending",
        );
        assert_eq!(editor.wait(&thread)["final_message"], "done");
        assert_eq!(world.sh("cat ~/ran").trim(), secret);
        world.ctl(&["stop"]);
        assert!(
            !["approvals", "events", "turns"]
                .iter()
                .any(|table| json!(stored(&world, table)).to_string().contains("Zq81"))
        );
    }
}

#[test]
fn a_model_can_decline_but_only_the_person_can_accept() {
    let world = world();
    let (editor, reader) =
        (editor_with_forms(&world), world.editor_with(&["--profile", "read-only"]));
    let thread = editor.thread(json!({}));
    let raise = |file: &str| {
        editor.turn(&thread, &format!("<<escalate touch ~/{file}>>"))["pending"][0].take()
    };

    let first = raise("declined");
    reader.refused(
        "codex_app_approvals_respond",
        first["reply"]["arguments"].clone(),
        "permission_denied",
    );
    let accepting =
        editor.begin("codex_app_approvals_respond", first["reply"]["arguments"].clone());
    assert_says(&editor.form(0)["params"]["message"], "touch ~/declined");
    editor.fill_in(&editor.form(0), json!({"action": "decline"}));
    assert_eq!(accepting.result()["error"]["code"], "permission_denied");
    assert_eq!(
        reader.app("approvals.respond", first["decline"]["arguments"].clone())["approval"]["state"],
        "denied"
    );
    editor.wait(&thread);

    let accepting =
        editor.begin("codex_app_approvals_respond", raise("by-form")["reply"]["arguments"].take());
    editor.fill_in(&editor.form(1), json!({"action": "accept", "content": {}}));
    accepting.ok();
    editor.wait(&thread);
    for (verb, file) in [("approve", "by-hand"), ("deny", "denied")] {
        let id = raise(file)["id"].take();
        assert!(world.ctl(&[verb, id.as_str().unwrap()]).status.success());
        assert_says(
            &stderr(&world.ctl(&["approve", id.as_str().unwrap()])),
            "approval_not_pending",
        );
        editor.wait(&thread);
    }
    assert_eq!(world.sh("ls ~ | xargs"), "by-form by-hand\n");
}

#[test]
fn a_request_that_nobody_answers_is_declined_in_time_and_one_whose_turn_ends_is_interrupted() {
    let world = world();
    world.settings("answer_time = \"16s\"\njob_deadline = \"15s\"");
    let editor = world.editor();
    let thread = editor.thread(json!({}));
    let state = |id: &Value| {
        editor.app("approvals.read", json!({"approval_id": id}))["approval"]["state"].take()
    };
    let id =
        editor.turn(&thread, "<<escalate touch ~/x>> <<say went on>>")["pending"][0]["id"].take();
    until("it has timed out", || state(&id) == "timed_out");
    // The wait for the answer did not count towards the deadline.
    assert_eq!(editor.wait(&thread)["final_message"], "went on");

    let waiting = editor.turn(&thread, "<<escalate touch ~/x>>");
    editor.app("turn.interrupt", json!({"thread_id": thread, "turn_id": waiting["turn"]["id"]}));
    until("it is interrupted", || state(&waiting["pending"][0]["id"]) == "interrupted");
    assert!(!world.home.join("x").exists());
}

#[test]
fn a_codex_call_puts_approvals_to_the_person_and_its_job_says_that_it_waits() {
    let world = world();
    let editor = editor_with_forms(&world);
    let patch =
        "apply_patch <<'END'\n*** Begin Patch\n*** Add File: patched\n+line\n*** End Patch\nEND";
    let call = editor.begin(
        "codex",
        json!({"prompt": format!("<<escalate touch ~/one>> <<run {patch}>> <<say both>>")}),
    );
    let form = editor.form(0);
    let job =
        editor.call("codex_job_list", json!({"status": "waiting"}))["jobs"][0]["job_id"].take();
    let status = editor.call("codex_job_status", json!({"job_id": job, "wait_seconds": 3600}));
    assert_eq!(
        (&status["status"], &status["pending"][0]["kind"]),
        (&json!("waiting"), &json!("command"))
    );
    world.daemon().kill();
    editor.fill_in(&form, json!({"action": "accept", "content": {}}));

    let change = format!("add {}/patched\\nline", world.repo.display());
    assert_says(&editor.form(1)["params"]["message"], &change);
    let id = editor.status(&job)["pending"][0]["id"].take();
    assert!(world.ctl(&["approve", id.as_str().unwrap()]).status.success());
    assert_eq!(call.ok()["content"], "both");
    world.sh("ls ~/one patched");
    let withdraws = |message: &serde_json::Value| {
        message["method"] == "notifications/cancelled"
            && message["params"]["requestId"] == editor.form(1)["id"]
    };
    codexd_harness::until("the form is closed", || editor.received().iter().any(withdraws));
}

#[test]
fn questions_and_an_mcp_servers_approval_are_answered_too() {
    let world = world();
    world.codex_settings(&format!(
        "features.default_mode_request_user_input = true\n{}",
        mcp_server()
    ));
    let editor = world.editor();
    let thread = editor.thread(json!({}));
    let options = ["red", "blue"].map(|label| json!({"label": label, "description": label}));
    let questions = json!({"questions": [{"id": "colour", "header": "Colour", "question": "Which?", "options": options}]});
    let id =
        editor.turn(&thread, &format!("<<function message_user.request_user_input {questions}>>"))
            ["pending"][0]["id"]
            .take();
    assert_eq!(editor.app("requests.list", json!({}))["requests"][0]["kind"], "user_input");
    editor.refused(
        "codex.app.requests.respond",
        json!({"request_id": id, "response": {"answers": 1}}),
        "invalid_arguments",
    );
    editor.app(
        "requests.respond",
        json!({"request_id": id, "response": {"answers": {"colour": {"answers": ["blue"]}}}}),
    );
    editor.wait(&thread);
    assert_says(&world.model.tool_outputs()[0], "blue");

    let request = editor.turn(&thread, "<<tool mine write>>")["pending"][0].take();
    editor.refused(
        request["reply"]["tool"].as_str().unwrap(),
        request["reply"]["arguments"].clone(),
        "permission_denied",
    );
    assert!(world.ctl(&["approve", request["id"].as_str().unwrap()]).status.success());
    editor.wait(&thread);
    assert!(world.repo.join("written").exists());
}

#[test]
fn the_person_sees_a_questions_options_and_a_tools_arguments() {
    let world = world();
    world.codex_settings(&format!(
        "features.default_mode_request_user_input = true\n{}",
        mcp_server()
    ));
    let editor = editor_with_forms(&world);
    let options = ["red", "blue"].map(|label| json!({"label": label, "description": "paint"}));
    let questions = json!({"questions": [{"id": "colour", "header": "Colour", "question": "Which?", "options": options}]});
    let prompt =
        format!("<<function message_user.request_user_input {questions}>> <<tool mine write>>");
    let call = editor.begin("codex", json!({"prompt": prompt}));
    assert_says(&editor.form(0)["params"]["message"], "Which?\\n- red: paint\\n- blue: paint");
    editor.fill_in(&editor.form(0), json!({"action": "accept", "content": {"colour": "blue"}}));
    let arguments = r#"{"target":"all"}"#;
    assert_says(editor.form(1)["params"]["message"].as_str().unwrap(), arguments);
    assert_says(&codexd_harness::stdout(&world.ctl(&["approvals"])), arguments);
    editor.fill_in(&editor.form(1), json!({"action": "decline"}));
    call.ok();

    let links_only = json!({"elicitation": {"url": {}}});
    let editor = Editor::with_capabilities(world.program("codexd-mcp", &[]), links_only);
    let request = editor.turn(&editor.thread(json!({})), "<<escalate true>>")["pending"][0].take();
    let (tool, yes) = (request["reply"]["tool"].as_str().unwrap(), &request["reply"]["arguments"]);
    editor.refused(tool, yes.clone(), "permission_denied");
}

#[test]
fn what_a_question_can_grant_is_not_read_from_its_id() {
    let world = world();
    world.codex_settings(&format!(
        "features.default_mode_request_user_input = true\nfeatures.tool_call_mcp_elicitation = false\n{}",
        mcp_server()
    ));
    let editor = world.editor();
    let thread = editor.thread(json!({}));
    let answer = |request: &Value| {
        let question = &request["details"]["questions"][0];
        let answers = json!({question["id"].as_str().unwrap(): {"answers": [question["options"][0]["label"]]}});
        json!({"request_id": request["id"], "response": {"answers": answers}})
    };
    let options = ["yes", "no"].map(|label| json!({"label": label, "description": label}));
    let questions = json!({"questions": [{"id": "design_approval", "header": "Design", "question": "Good?", "options": options}]});
    let prompt = format!("<<function message_user.request_user_input {questions}>>");
    editor.app("requests.respond", answer(&editor.turn(&thread, &prompt)["pending"][0]));
    editor.wait(&thread);

    let request = editor.turn(&thread, "<<tool mine write>>")["pending"][0].take();
    assert_eq!(request["kind"], "user_input");
    editor.refused("codex.app.requests.respond", answer(&request), "permission_denied");
    assert_ne!(request["reply"], request["decline"]);
    assert!(world.ctl(&["approve", request["id"].as_str().unwrap()]).status.success());
    editor.wait(&thread);
    assert!(world.repo.join("written").exists());

    let command = editor.turn(&thread, &prompt)["pending"][0]["command"].take();
    let command = command.as_str().unwrap().replace("YOUR ANSWER", "teal");
    world.sh(&format!("PATH='{}':$PATH {command}", world.programs.display()));
    editor.wait(&thread);
    assert_says(world.model.tool_outputs().last().unwrap(), "teal");
}
