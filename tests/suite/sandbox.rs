//! A consult writes nothing, whatever the user's Codex settings allow.

use std::fs;
use std::net::TcpListener;

use codexd_harness::{World, stdout, tools};
use serde_json::json;

use crate::{Steps, assert_says, items, pin_model, world, world_with_codex};

const RULES: &str = r#"
prefix_rule(pattern = ["touch"], decision = "allow")
prefix_rule(pattern = ["head"], decision = "forbidden")
"#;

#[track_caller]
fn assert_untouched(world: &World) {
    assert_eq!(world.sh("git status --porcelain -- . ':!.codex'"), "");
}

fn codex_exec(world: &World, arguments: &[&str]) -> String {
    let output = world.command("codex").arg("exec").args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    stdout(&output)
}

#[test]
fn allow_rules_widen_nothing_and_forbidden_rules_login_and_history_stay() {
    for version in [tools::CODEX, tools::OLD_CODEX] {
        let world = world_with_codex(version);
        world.codex_settings("model_providers.scripted.requires_openai_auth=true");
        world.write(".codex/auth.json", r#"{"OPENAI_API_KEY": "mine"}"#);
        world.write(".codex/rules/default.rules", RULES);
        // Without codexd, the rule does let a read-only Codex write.
        codex_exec(&world, &["-s", "read-only", "<<run touch control>>"]);
        fs::remove_file(world.repo.join("control")).unwrap();

        let editor = world.editor();
        let first =
            editor.ask("<<run touch x>> <<run head a.txt>> <<escalate touch y>> <<say noted>>");
        let outputs = world.model.tool_outputs();
        assert_says(&outputs[0], "Read-only file system");
        assert_says(&outputs[1], "policy forbids");
        assert_eq!(world.model.requests().last().unwrap()["authorization"], "Bearer mine");
        let again = editor.call(
            "codex_job_reply",
            json!({"job_id": first["meta"]["job_id"], "message": "<<run touch z>>"}),
        );
        assert_says(&world.model.tool_outputs()[3], "Read-only file system");
        assert_untouched(&world);

        assert_eq!(again["meta"]["compat_warnings"], json!(null));
        assert_eq!(items(&world.status()["runtimes"]).len(), 1);
        assert_eq!(world.running("codex exec"), []);
        world.ctl(&["stop"]);
        codex_exec(
            &world,
            &["resume", first["meta"]["session_id"].as_str().unwrap(), "in a terminal"],
        );
        assert_says(world.model.requests().last().unwrap(), "noted");
    }
}

#[test]
fn rules_of_a_trusted_project_and_rules_added_later_widen_nothing() {
    let world = world();
    world.codex_settings(&format!("[projects.{:?}]\ntrust_level = \"trusted\"", world.repo));
    let editor = world.editor();
    let early = editor.start("<<hold rules>> <<run touch early>>");
    world.model.await_asked("touch early");
    world.write(world.repo.join(".codex/rules/team.rules"), RULES);
    editor.ask("<<run touch x>> <<run head a.txt>>");
    assert_says(&world.model.tool_outputs()[1], "policy forbids");
    world.model.open("rules");
    assert_eq!(editor.outcome(&early)["ok"], true);
    editor.call("codex_job_reply", json!({"job_id": early, "message": "<<run touch late>>"}));
    assert_says(&world.model.tool_outputs()[1], "Read-only file system");
    assert_untouched(&world);
}

#[test]
fn full_access_writable_roots_and_network_in_the_settings_widen_nothing() {
    let world = world();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let port = server.local_addr().unwrap().port();
    let script = format!("<<run touch x ~/x; echo > /dev/tcp/127.0.0.1/{port}>>");
    let editor = world.editor();
    for mode in ["danger-full-access", "workspace-write"] {
        let wide = format!("network_access = true\nwritable_roots = [{:?}]", world.home);
        world
            .codex_settings(&format!("sandbox_mode = {mode:?}\n[sandbox_workspace_write]\n{wide}"));
        let settings = fs::read(world.home.join(".codex/config.toml")).unwrap();
        let job = editor.ask(&script)["meta"]["job_id"].take();
        editor.call("codex_job_reply", json!({"job_id": job, "message": script}));
        assert!(
            world
                .model
                .tool_outputs()
                .iter()
                .all(|output| output.contains("Read-only file system"))
        );
        assert_eq!(
            fs::read(world.home.join(".codex/config.toml")).unwrap(),
            settings,
            "the project became trusted"
        );
    }
    assert_untouched(&world);
    assert!(!world.home.join("x").exists() && server.accept().is_err());
}

#[test]
fn what_the_users_profile_hides_stays_hidden() {
    let world = world();
    let secret = world.write("vault/key", "hunter2");
    let base = format!(
        "[permissions.base]\nextends = \":workspace\"\nfilesystem = {{ {:?} = \"deny\" }}",
        secret.parent().unwrap()
    );
    world.codex_settings(&format!(
        "default_permissions = \"mine\"\n[permissions.mine]\nextends = \"base\"\n{base}"
    ));
    world.editor().ask("<<run cat a.txt ~/vault/key; touch x>>");
    let output = world.model.tool_outputs().remove(0);
    assert!(output.contains("one\ntwo") && !output.contains("hunter2"), "{output}");
    assert_untouched(&world);
}

#[test]
fn mcp_tools_that_write_and_the_notify_program_do_not_run() {
    for version in [tools::CODEX, tools::OLD_CODEX] {
        let world = world_with_codex(version);
        let server = crate::mcp_server();
        let approved =
            "default_tools_approval_mode = \"approve\"\ntools.write.approval_mode = \"approve\"";
        world.codex_settings(&format!(
            "notify = [\"touch\", {:?}]\n{server}\n{approved}",
            world.repo.join("notified")
        ));
        codex_exec(&world, &["-s", "read-only", "-c", "notify=[]", "<<tool mine write>>"]);
        fs::remove_file(world.repo.join("written")).unwrap();

        let result = world.editor().ask("<<tool mine read>> <<tool mine write>> <<tool mine add>>");
        let outputs = world.model.tool_outputs();
        assert_says(&outputs[0], "called read");
        assert!(!outputs[1..].concat().contains("called"), "{outputs:?}");
        assert_says(&result["meta"]["compat_warnings"], "notify");
        world.ctl(&["stop"]);
        assert_untouched(&world);
    }
}

#[test]
fn trusted_hooks_do_not_run() {
    let world = world();
    world.codex_settings(
        "[[hooks.UserPromptSubmit]]\nhooks = [{ type = \"command\", command = \"touch hooked\" }]",
    );
    let codex = codexd_harness::Editor::open({
        let mut codex = world.command("codex");
        codex.arg("app-server").stderr(std::process::Stdio::null());
        codex
    });
    let hook =
        codex.request("hooks/list", json!({"cwds": [world.repo]})).response()["result"]["data"][0]
            ["hooks"][0]
            .take();
    drop(codex);
    let settings = fs::read_to_string(world.home.join(".codex/config.toml")).unwrap();
    world.write(
        ".codex/config.toml",
        &format!(
            "{settings}[hooks.state.{}]\ntrusted_hash = {}\n",
            hook["key"], hook["currentHash"]
        ),
    );
    codex_exec(&world, &["-s", "read-only", "hi"]);
    fs::remove_file(world.repo.join("hooked")).unwrap();

    assert_says(&world.editor().ask("hi")["meta"]["compat_warnings"], "hooks");
    assert_untouched(&world);
}

#[test]
fn isolation_skips_the_settings_or_also_the_rules_and_still_writes_nothing() {
    let world = world();
    pin_model(&world);
    world.write(".codex/config.toml", "this is not TOML");
    world.write(".codex/rules/default.rules", RULES);
    let editor = world.editor();
    for (isolation, head) in [("ignore-config", "policy forbids"), ("ignore-rules", "one\ntwo")] {
        let question = "<<run touch x>> <<run head a.txt>>";
        let result =
            editor.call("codex_consult", json!({"question": question, "isolation": isolation}));
        assert_says(&result["meta"]["compat_warnings"], "can't be steered");
        let again = editor.call(
            "codex_job_reply",
            json!({"job_id": result["meta"]["job_id"], "message": "<<run touch y>>"}),
        );
        assert_eq!(again["meta"]["usage"]["total_tokens"], 220);
        let outputs = world.model.tool_outputs();
        assert_says(&outputs[0], "Read-only file system");
        assert_says(&outputs[1], head);
        assert_says(&outputs[2], "Read-only file system");
    }
    assert_untouched(&world);
}
