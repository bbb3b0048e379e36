//! The real codex-in-claude beside us: what its callers send and read works here too.

use std::process::Stdio;

use codexd_harness::{Editor, World, tools, until};
use serde_json::{Value, json};

use crate::{Steps, assert_says, items, pin_model, with, world};

/// For each tool, the fields that the peer requires and we don't give. `docs/migrating.md` has them.
const NOT_GIVEN: [(&str, &str); 4] = [
    ("codex_status", "readiness_detail raw_defaults resolved_defaults caveat"),
    (
        "codex_capabilities",
        "name version transport stability active_tools free_tools tiers sandboxes scope \
         negative_scope prerequisites deprecation_policy",
    ),
    ("codex_dry_run", "tier isolation max_input_bytes"),
    ("codex_delegate_dry_run", "isolation max_input_bytes worktree_plan"),
];

/// An MCP server, with the tools that it lists.
struct Server {
    editor: Editor,
    tools: Vec<Value>,
}

impl Server {
    fn peer(world: &World) -> Self {
        let program = tools::pip(tools::CODEX_IN_CLAUDE).with_file_name("codex-in-claude-mcp");
        let mut server = world.command(program);
        server.stderr(Stdio::null());
        Self::new(Editor::open(server))
    }

    fn ours(world: &World) -> Self {
        Self::new(world.editor_with(&["--tools", "all"]))
    }

    fn new(editor: Editor) -> Self {
        Self { tools: editor.tools(), editor }
    }

    fn tool(&self, name: &str) -> &Value {
        let found = self.tools.iter().find(|tool| tool["name"] == name);
        found.unwrap_or_else(|| panic!("{name} is not listed"))
    }

    /// The result, or the error.
    fn call(&self, name: &str, arguments: Value) -> Value {
        self.editor.begin(name, arguments).response()["result"]["structuredContent"].take()
    }

    /// Makes each kind of call, and returns the replies with the names of their tools.
    fn tour(&self, world: &World) -> Vec<(&'static str, Value)> {
        let mut replies = Vec::new();
        let mut call = |name, arguments| {
            let reply = self.call(name, arguments);
            replies.push((name, reply.clone()));
            reply
        };
        let here = |arguments| with(json!({"workspace_root": world.repo}), arguments);
        let stance = json!({"developer_instructions": "Be brief."});
        let task = here(json!({"task": "<<run echo new > made>>"}));
        call("codex_status", json!({}));
        call("codex_models", json!({}));
        call("codex_capabilities", json!({"detail": "full", "include_schemas": ["result-meta"]}));
        call("codex_consult", with(here(json!({"question": "hi"})), stance.clone()));
        call("codex_review_changes", with(here(json!({"paths": ["*.txt"]})), stance));
        call("codex_delegate", task.clone());
        call("codex_dry_run", here(json!({})));
        call("codex_delegate_dry_run", task.clone());

        let starts = [
            ("codex_consult_async", here(json!({"question": "hi"}))),
            ("codex_review_changes_async", here(json!({}))),
            ("codex_delegate_async", task),
        ];
        for (name, arguments) in starts {
            let job = here(json!({"job_id": call(name, arguments)["job_id"]}));
            until("the job is done", || {
                self.call("codex_job_status", job.clone())["status"] == "done"
            });
            for name in ["codex_job_status", "codex_job_result", "codex_job_consume_result"] {
                call(name, job.clone());
            }
            call("codex_job_status", job);
        }

        let held = call("codex_consult_async", here(json!({"question": "<<hold never>>"})));
        let held = here(json!({"job_id": held["job_id"]}));
        world.model.await_asked("hold never");
        for name in ["codex_job_status", "codex_job_result", "codex_job_cancel", "codex_job_result"]
        {
            call(name, held.clone());
        }
        assert_eq!(call("codex_job_list", here(json!({"limit": 1})))["truncated"], true);
        call("codex_consult", json!({"question": "hi", "workspace_root": "relative"}));
        call("codex_review_changes", here(json!({"scope": "branch", "base": "missing"})));

        call("codex_transfer", here(json!({"transcript_path": world.transcript("s", "words")})));
        replies
    }
}

fn world_with_a_change() -> World {
    let world = world();
    pin_model(&world);
    // The peer's transfer wants a login.
    world.write(".codex/auth.json", r#"{"OPENAI_API_KEY": "scripted"}"#);
    world.write(world.repo.join("a.txt"), "changed\n");
    world
}

/// Lets every object have more members than the schema names, and need not have those `excused`.
fn relax(schema: &mut Value, excused: &str) {
    match schema {
        Value::Object(members) => {
            members.retain(|name, value| name != "additionalProperties" || *value != false);
            if let Some(Value::Array(required)) = members.get_mut("required") {
                required.retain(|name| !excused.split(' ').any(|it| name == it));
            }
            members.values_mut().for_each(|member| relax(member, excused));
        }
        Value::Array(members) => members.iter_mut().for_each(|member| relax(member, excused)),
        _ => {}
    }
}

/// Where the reply breaks the schema, and how.
fn faults(schema: &Value, reply: &Value) -> Vec<String> {
    let evaluation = jsonschema::validator_for(schema).unwrap().evaluate(reply);
    let describe = |fault: jsonschema::ErrorEntry| {
        format!("{}: {:.150}", fault.instance_location, fault.error.to_string())
    };
    evaluation.iter_errors().map(describe).collect()
}

#[test]
fn each_of_its_tools_is_here_with_each_of_its_arguments() {
    let world = world();
    let (peer, ours) = (Server::peer(&world), Server::ours(&world));
    assert!(peer.tools.len() > 15);
    for tool in &peer.tools {
        let name = tool["name"].as_str().unwrap();
        let our_arguments = &ours.tool(name)["inputSchema"]["properties"];
        for argument in tool["inputSchema"]["properties"].as_object().unwrap().keys() {
            assert!(our_arguments[argument].is_object(), "{name} lacks {argument}");
        }
    }
    drop(peer);
    world.kill_all();
}

#[test]
fn the_same_calls_end_alike_and_our_replies_fit_its_schemas_and_ours() {
    let (their_world, our_world) = (world_with_a_change(), world_with_a_change());
    let (peer, ours) = (Server::peer(&their_world), Server::ours(&our_world));
    let theirs = peer.tour(&their_world);
    their_world.kill_all();
    let mut differences = Vec::new();
    for ((name, reply), (_, their_reply)) in ours.tour(&our_world).iter().zip(&theirs) {
        let mut their_schema = peer.tool(name)["outputSchema"].clone();
        let excused = NOT_GIVEN.iter().find(|(tool, _)| tool == name).map_or("", |it| it.1);
        relax(&mut their_schema, excused);
        for schema in [&their_schema, &ours.tool(name)["outputSchema"]] {
            differences.extend(faults(schema, reply).iter().map(|it| format!("{name} {it}")));
        }
        for field in ["/ok", "/error/code", "/verdict", "/kind"] {
            let (our, their) = (reply.pointer(field), their_reply.pointer(field));
            if their.is_some() && our != their {
                differences.push(format!("{name} {field}: {our:?}, not {their:?}"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn developer_instructions_follow_the_users_own_and_stay_with_their_job() {
    let world = world();
    world.codex_settings("developer_instructions = \"House rule.\"");
    pin_model(&world);
    let editor = world.editor();
    let developer_text = || {
        let request = world.model.take_requests().pop().unwrap();
        let messages = items(&request["input"]).iter().filter(|item| item["role"] == "developer");
        String::from_iter(messages.map(Value::to_string))
    };
    editor.ask("warm up");
    world.write(world.repo.join("a.txt"), "changed\n");
    let stance = json!({"developer_instructions": "Say 'haiku' = [x]."});
    for isolation in ["inherit", "ignore-config"] {
        let calls =
            [("codex_consult", json!({"question": "hi"})), ("codex_review_changes", json!({}))];
        for (tool, arguments) in calls {
            editor
                .call(tool, with(with(arguments, stance.clone()), json!({"isolation": isolation})));
            let text = developer_text();
            assert_says(&text, "Say 'haiku' = [x].");
            assert_eq!(text.contains("House rule."), isolation == "inherit");
        }
    }
    editor.ask("hi");
    let text = developer_text();
    assert!(text.contains("House rule.") && !text.contains("haiku"), "{text}");
}

#[test]
fn capabilities_have_the_detail_and_the_schemas_that_are_asked_for() {
    let world = world();
    let editor = world.editor();
    let ask = |arguments| editor.call("codex_capabilities", arguments);
    assert!(ask(json!({}))["tool_details"][0]["parameters"].is_null());
    assert_says(&ask(json!({"detail": "full"}))["tool_details"], "developer_instructions");
    let contracts = ask(json!({"detail": "contracts", "include_schemas": ["error-envelope"]}));
    assert!(contracts["tool_details"].is_null());
    let refusal = editor.begin("codex_job_status", json!({"job_id": "none"})).result();
    let envelope = &contracts["schemas"]["error-envelope"];
    assert_eq!(faults(envelope, &refusal), [""; 0]);
    assert!(!faults(envelope, &contracts).is_empty());
}
