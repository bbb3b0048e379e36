//! The shim as an MCP server.

use codexd_harness::{Editor, eventually, until};
use serde_json::{Value, json};

use crate::{Steps, items, world};

fn names(editor: &Editor) -> Vec<String> {
    editor.tools().iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
}

fn assert_flat(schema: &Value) {
    if let Some(choices) = schema["anyOf"].as_array().filter(|_| schema["type"].is_null()) {
        return choices.iter().for_each(assert_flat);
    }
    assert!(schema["type"].is_string(), "{schema}");
    for keyword in ["$ref", "$defs", "oneOf", "anyOf", "allOf"] {
        assert!(schema.get(keyword).is_none(), "{schema}");
    }
    schema["properties"]
        .as_object()
        .into_iter()
        .flat_map(|all| all.values())
        .chain(schema.get("items"))
        .for_each(assert_flat);
}

#[test]
fn lists_are_small_flat_and_spelled_as_asked() {
    let world = world();
    let default = world.editor();
    assert!(json!(default.tools()).to_string().len() <= 16_000);
    assert!(names(&default).contains(&"codex_consult".to_owned()));
    assert!(!names(&default).iter().any(|name| name.contains("exec") || name.contains("async")));
    assert!(
        names(&world.editor_with(&["--tools", "exec", "--dotted-names"]))
            .iter()
            .all(|name| name.starts_with("codex.exec."))
    );
    for tool in world.editor_with(&["--tools", "all"]).tools() {
        let name = tool["name"].as_str().unwrap();
        assert!(name.len() <= 48 && !name.contains('.') && !name.starts_with("codexd"), "{name}");
        assert!((20..2048).contains(&tool["description"].as_str().unwrap().len()), "{name}");
        assert_eq!(tool["inputSchema"]["type"], "object");
        if name.starts_with("codex_app_native") {
            continue;
        }
        assert_flat(&tool["inputSchema"]);
        let verbs = "cancel consume release start resume call reply respond reclaim fork steer interrupt set clear stop transfer \
            delegate apply acquire heartbeat plan perform create record verify accept transition reconcile";
        let changes = name == "codex"
            || !name.ends_with("dry_run")
                && !name.ends_with("preview")
                && name.split(['_', '-']).any(|word| verbs.split(' ').any(|verb| verb == word));
        assert_eq!(tool["annotations"]["readOnlyHint"], !changes, "{name}");
    }
    assert_eq!(world.running("keeper"), []);
}

#[test]
fn unlisted_operations_are_found_described_and_called_but_listed_ones_only_directly() {
    let world = world();
    let editor = world.editor();
    let found = editor.call("codex_tools", json!({"query": "exec list"}));
    assert_eq!(
        (&found["tools"][0]["name"], &found["tools"][0]["listed"]),
        (&json!("codex_exec_list"), &json!(false))
    );
    let described = editor.call("codex_tools", json!({"name": "codex.exec.start"}));
    assert_eq!(described["tool"]["inputSchema"]["required"], json!(["prompt"]));
    for name in ["codex.exec.list", "codex_exec_list"] {
        assert_eq!(editor.call("codex_call", json!({"name": name})), editor.call(name, json!({})));
    }
    editor.refused(
        "codex_call",
        json!({"name": "codex_exec_list", "arguments": {"x": 1}}),
        "invalid_arguments",
    );
    for name in ["codex_job_list", "codex_call", "codexd.stop", "nothing"] {
        editor.refused("codex_call", json!({"name": name}), "invalid_arguments");
    }
    for name in ["nothing", "codexd.stop"] {
        assert_eq!(editor.begin(name, json!({})).response()["error"]["code"], -32602);
    }
}

#[test]
fn progress_comes_only_with_a_token_and_never_after_the_reply() {
    let world = world();
    let editor = world.editor();
    let silent = editor.begin("codex_consult", json!({"question": "<<hold end>>"}));
    let call = json!({"name": "codex_consult", "arguments": {"question": "<<run sleep 900>>"}, "_meta": {"progressToken": "t"}});
    let reported = editor.request("tools/call", call);
    until("progress names the command", || {
        json!(editor.received()).to_string().contains("sleep 900")
    });
    world.await_process("sleep 900").kill();
    let id = reported.id;
    reported.ok();
    world.model.open("end");
    silent.ok();
    let received = editor.received();
    let (before, after) =
        received.split_at(received.iter().position(|message| message["id"] == id).unwrap());
    let progress: Vec<_> = before.iter().filter_map(|message| message.get("params")).collect();
    assert!(progress.iter().zip(1..).all(|(params, n)| params["progressToken"] == "t" && params["progress"] == f64::from(n)));
    assert!(after.iter().all(|message| message["method"].is_null()));
}

#[test]
fn cancelling_the_starting_call_cancels_the_job_unless_it_has_a_key_or_only_timed_out() {
    let world = world();
    let editor = world.editor();
    let cancel = |question: &str, key: Value, reason: &str| {
        let call =
            editor.begin("codex_consult", json!({"question": question, "idempotency_key": key}));
        world.model.await_asked(question);
        editor.notify("notifications/cancelled", json!({"requestId": call.id, "reason": reason}));
        editor.call("codex_job_list", json!({}))["jobs"][0]["job_id"].take()
    };
    let keyed = cancel("keyed <<hold end>>", json!("k"), "user");
    let timed_out =
        cancel("slow <<hold end>>", Value::Null, "McpError: MCP error -32001: Request timed out");
    let waited_for = editor.start("watched <<hold end>>");
    let wait = editor.begin("codex_job_status", json!({"job_id": waited_for, "wait_seconds": 50}));
    editor.notify("notifications/cancelled", json!({"requestId": wait.id}));
    let unwanted = cancel("unwanted <<hold end>>", Value::Null, "user");
    assert_eq!(editor.outcome(&unwanted)["error"]["code"], "job_cancelled");
    world.model.open("end");
    for job in [keyed, timed_out, waited_for] {
        assert_eq!(editor.outcome(&job)["summary"], "ok");
    }
}

#[test]
fn an_oversized_message_is_refused_and_the_connection_goes_on() {
    let world = world();
    let editor = world.editor();
    let response =
        editor.begin("codex_consult", json!({"question": "x".repeat(17 << 20)})).response();
    assert_eq!(response["error"]["code"], -32600);
    crate::assert_says(&response["error"]["message"], "more than 16 MiB");
    assert!(items(&editor.call("codex_job_list", json!({}))["jobs"]).is_empty());
}

#[test]
fn the_shim_exits_when_its_editor_closes_even_during_a_call() {
    let world = world();
    let editor = world.editor();
    editor.begin("codex_consult", json!({"question": "<<hold end>>"}));
    world.model.await_asked("hold end");
    editor.close();
    eventually("the daemon has noticed", || {
        (world.status()["daemon"]["connections"] == 1).then_some(())
    });
    assert_eq!(world.status()["jobs"][0]["status"], "running");
}
