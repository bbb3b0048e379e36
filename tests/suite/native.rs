//! Codex's own methods, and what is said about Codex without a model call.

use std::collections::BTreeSet;
use std::fs;

use codexd_harness::{tools, until};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{Steps, assert_says, exec, items, world, world_with_codex};

#[test]
fn each_stable_request_is_a_tool_with_a_known_risk_or_is_excluded() {
    for version in [tools::CODEX, tools::OLD_CODEX] {
        let world = world_with_codex(version);
        world.sh("codex app-server generate-json-schema --out ~/schema");
        let schema: Value = serde_json::from_slice(
            &fs::read(world.home.join("schema/ClientRequest.json")).unwrap(),
        )
        .unwrap();
        let name = |request: &Value| request["properties"]["method"]["enum"][0].to_string();
        let theirs: BTreeSet<_> = items(&schema["oneOf"])
            .iter()
            .map(name)
            .filter(|name| name != "\"initialize\"")
            .collect();

        let editor = world.editor_with(&["--tools", "native"]);
        let listed = editor.app("methods.list", json!({}));
        let stable: Vec<_> = items(&listed["methods"])
            .iter()
            .filter(|method| method["channel"] == "stable")
            .collect();
        assert_eq!(
            stable.iter().map(|method| method["method"].to_string()).collect::<BTreeSet<_>>(),
            theirs
        );
        assert!(stable.iter().all(|method| method["risk_known"] == true), "{stable:?}");
        assert_eq!(
            editor
                .tools()
                .iter()
                .map(|tool| tool["name"].to_string())
                .collect::<BTreeSet<_>>()
                .len(),
            theirs.len()
        );

        let callbacks = editor.call(
            "codex.protocol.methods.list",
            json!({"direction": "server_request", "channel": "stable", "limit": 4}),
        )["result"]
            .take();
        assert_eq!(
            (
                items(&callbacks["methods"]).len(),
                &callbacks["next_cursor"],
                &callbacks["codex_version"]
            ),
            (4, &json!("4"), &json!(version))
        );
        assert_says(
            &editor.call("codex.protocol.methods.describe", json!({"method": "turn/completed"}))["result"]
                ["params_schema"],
            "TurnStatus",
        );
        assert_eq!(world.running("keeper"), []);
        let newer = editor
            .begin("codex.app.methods.call", json!({"method": "modelProvider/list"}))
            .result();
        assert_eq!(
            newer["error"]["message"] == "Codex 0.153.4 has no such method.",
            version == tools::OLD_CODEX,
            "{newer}"
        );
    }
}

#[test]
fn parameters_are_checked_and_experimental_or_excluded_methods_are_refused() {
    let world = world();
    let editor = exec::unsandboxed(&world);
    let thread = editor.call("codex_app_native_thread_start", json!({"params": {"unknownMember": 1}}))["result"]["thread"]["id"].take();
    editor.call("codex.app.native.turn.start", json!({"params": {"threadId": thread, "input": [{"type": "text", "text": "<<say native>>"}]}}));
    assert_eq!(editor.wait(&thread)["final_message"], "native");
    let goal = |budget: Value| json!({"params": {"threadId": thread, "objective": "o", "status": "paused", "tokenBudget": budget}});
    assert_eq!(
        editor.app("native.thread.goal.set", goal(json!(i64::MAX - 1)))["goal"]["tokenBudget"],
        i64::MAX - 1
    );
    editor.refused("codex.app.native.thread.goal.set", goal(json!(u64::MAX)), "invalid_arguments");
    assert_says(
        &editor.refused(
            "codex.app.native.thread.name.set",
            json!({"params": {"threadId": thread}}),
            "invalid_arguments",
        ),
        "name",
    );
    editor.app("native.configRequirements.read", json!({}));
    assert_eq!(
        editor.begin("codex.app.native.initialize", json!({})).response()["error"]["code"],
        -32602
    );

    let call = |method: &str, experimental: bool| {
        editor
            .begin(
                "codex.app.methods.call",
                json!({"method": method, "experimental": experimental}),
            )
            .result()["ok"]
            .take()
    };
    assert_eq!(call("collaborationMode/list", true), false);
    world.settings("experimental_api = true\nnative_reply_bytes = 2000");
    world.ctl(&["restart"]);
    assert_eq!(
        [
            call("collaborationMode/list", true),
            call("collaborationMode/list", false),
            call("userVerification/status", true)
        ],
        [true, false, false]
    );
    editor.refused("codex.app.native.model.list", json!({}), "codex.app.response_too_large");
}

#[test]
fn a_handle_belongs_to_its_connection_and_is_closed_with_it() {
    let world = world();
    let (editor, other) = (exec::unsandboxed(&world), exec::unsandboxed(&world));
    let command = |line: &str| {
        json!({"params": {
            "command": ["sh", "-c", line], "processId": "p", "streamStdoutStderr": true, "disableTimeout": true, "sandboxPolicy": {"type": "dangerFullAccess"},
        }})
    };
    let running = editor.begin(
        "codex.app.native.command.exec",
        command("echo hi; env -i setsid sleep 901 & exec sleep 900"),
    );
    let [sleep, escaper] =
        [900, 901].map(|seconds| world.await_process(&format!("sleep {seconds}")));
    until("its output is an event", || {
        editor.app("events.read", json!({})).to_string().contains("command/exec/outputDelta")
    });
    let terminate = json!({"params": {"processId": "p"}});
    other.refused("codex.app.native.command.exec.terminate", terminate.clone(), "codex_failed");

    // After a crash the command is neither lost from sight nor run again.
    world.daemon().kill();
    assert_eq!(running.result()["error"]["code"], "codex.app.outcome_unknown");
    assert_eq!(world.running("sleep 900"), std::slice::from_ref(&sleep));
    editor.app("native.command.exec.terminate", terminate);
    until("the command has ended", || !sleep.is_alive());
    drop(editor);
    until("its child has ended with the connection", || !escaper.is_alive());
}

#[test]
fn a_native_call_reaches_the_workspace_and_the_runtime_that_it_is_about() {
    let world = world();
    let editor = exec::unsandboxed(&world);
    let skill = |name: &str| format!("---\nname: {name}\ndescription: A skill.\n---\n");
    let extra = world.write("extra/far/SKILL.md", &skill("far-skill"));
    let extra = extra.parent().unwrap().parent().unwrap();
    world.write(
        world.repo.join(".agents/skills/near/SKILL.md").to_str().unwrap(),
        &skill("near-skill"),
    );
    for directory in [&*world.repo, extra] {
        let pwd = json!({"params": {"command": ["pwd"]}, "workspace_root": directory});
        assert_eq!(
            editor.app("native.command.exec", pwd)["stdout"],
            format!("{}\n", directory.display())
        );
    }
    editor.app("native.skills.extraRoots.set", json!({"params": {"extraRoots": [extra]}}));
    let skills = editor.app("skills.list", json!({"force_reload": true})).to_string();
    assert!(skills.contains("near-skill") && skills.contains("far-skill"), "{skills}");

    let thread = editor.thread(json!({}));
    editor.turn(&thread, "hi");
    for method in ["native.thread.archive", "native.thread.unarchive"] {
        editor.app(method, json!({"params": {"threadId": thread}}));
    }
    assert_eq!(editor.turn(&thread, "<<say back>>")["final_message"], "back");
}

#[test]
fn models_capabilities_and_resources_need_no_model_call() {
    let world = world();
    let editor = world.editor();
    let models = editor.call("codex_models", json!({}));
    assert!(
        items(&models["models"])
            .iter()
            .any(|model| items(&model["reasoning_efforts"]).contains(&json!("high")))
    );
    let capabilities = editor.call("codex_capabilities", json!({}));
    assert_eq!(
        (&capabilities["codex_version"], &capabilities["limits"]["max_running_jobs"]),
        (&json!(tools::CODEX), &json!(16))
    );
    assert!(items(&capabilities["error_codes"]).contains(&json!("codex.exec.stopped")));

    assert_eq!(
        editor.request("resources/list", json!({})).response()["result"]["resources"],
        capabilities["resources"]
    );
    let read = |uri: &str| editor.request("resources/read", json!({"uri": uri})).response();
    assert_eq!(read("codex://models")["result"]["contents"][0]["text"], models.to_string());
    assert_says(&read("codex://error-envelope"), "retry_after_ms");
    assert!(read("codex_status")["error"].is_object() && world.model.requests().is_empty());
}

#[test]
fn a_claude_code_transcript_becomes_a_thread() {
    let world = world();
    let transcript = world.transcript("s", "words");
    let editor = world.editor();
    let arguments = json!({"transcript_path": transcript});
    let imported = editor.call("codex_transfer", arguments.clone());
    let again = editor.call("codex_transfer", arguments);
    assert_eq!(again["thread_id"], imported["thread_id"]);
    assert_eq!(
        [&imported, &again].map(|it| &it["meta"]["thread_id_source"]),
        ["import_notification", "ledger"]
    );
    editor.turn(&imported["thread_id"], "go on");
    assert_says(world.model.requests().last().unwrap(), "words of the assistant");
    let elsewhere = json!({"transcript_path": world.write("s.jsonl", &std::fs::read_to_string(transcript).unwrap())});
    assert_says(
        &editor.refused("codex_transfer", elsewhere, "invalid_arguments"),
        "~/.claude/projects",
    );
}

#[test]
fn more_requests_at_once_than_codex_can_queue_are_all_answered() {
    let world = world();
    let editor = world.editor();
    let thread = editor.thread(json!({}));
    editor.turn(&thread, "hi");
    let codex = world.running("/codex app-server").remove(0);
    codex.signal(Signal::STOP);
    let goal = || editor.begin("codex.app.goal.get", json!({"thread_id": thread}));
    let calls: Vec<_> = (0..600).map(|_| goal()).collect();
    until("all have been let in", || {
        let audit = crate::ctl_json(&world, &["audit", "-n", "1000"]);
        let is_one = |row: &&Value| row["operation"] == "codex.app.goal.get";
        items(&audit["rows"]).iter().filter(is_one).count() == calls.len()
    });
    codex.signal(Signal::CONT);
    calls.into_iter().for_each(|call| assert_eq!(call.ok()["result"], json!({"goal": null})));
}

#[test]
fn a_fork_can_be_ephemeral() {
    let world = world();
    let editor = world.editor();
    let thread = editor.thread(json!({}));
    editor.turn(&thread, "hi");
    let params = json!({"threadId": thread, "ephemeral": true, "excludeTurns": true});
    let fork = editor.app("methods.call", json!({"method": "thread/fork", "params": params}));
    assert_eq!(editor.turn(&fork["thread"]["id"], "<<say forked>>")["final_message"], "forked");
}
