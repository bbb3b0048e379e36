//! Questions and their answers.

use codexd_harness::{Editor, eventually, tools, until};
use serde_json::{Value, json};

use crate::{Steps, assert_says, items, mcp_server, pin_model, world, world_with_codex};

#[test]
fn a_question_gets_its_answer_and_an_account_of_the_run() {
    for version in [tools::CODEX, tools::OLD_CODEX] {
        let world = world_with_codex(version);
        let editor = world.editor();
        let arguments = json!({"question": "<<run cat a.txt>> <<say Two lines.>>", "reasoning_effort": "high", "model": "other", "detail": "full"});
        let result = editor.call("codex_consult", arguments);
        assert_eq!(
            (&result["tool"], &result["summary"]),
            (&json!("codex_consult"), &json!("Two lines."))
        );
        assert_eq!(result["raw_response"]["text"], "Two lines.");
        let meta = &result["meta"];
        assert_eq!(
            (&meta["cwd"], &meta["sandbox"], &meta["model"]),
            (&json!(world.repo), &json!("read-only"), &json!("other"))
        );
        assert_eq!(
            meta["usage"],
            json!({"input_tokens": 200, "cached_input_tokens": 0, "output_tokens": 20, "total_tokens": 220})
        );
        assert_says(&world.model.tool_outputs()[0], "one\ntwo");
        assert_eq!(world.model.requests()[0]["model"], "other");
        assert_eq!(editor.call("codex_status", json!({}))["codex_version"], version);

        let again = editor.call(
            "codex_job_reply",
            json!({"job_id": meta["job_id"], "message": "<<say Still two.>>"}),
        );
        assert_eq!(
            (&again["summary"], &again["meta"]["session_id"]),
            (&json!("Still two."), &meta["session_id"])
        );
        assert_eq!(again["meta"]["usage"]["total_tokens"], 110);
        assert_says(world.model.requests().last().unwrap(), "Two lines.");
    }
}

#[test]
fn findings_are_checked_against_the_files() {
    let world = world();
    world.write("outside.txt", "x\n");
    let finding = |file: &str, line: u64| json!({"severity": "low", "title": "t", "file": file, "line": line, "location_verified": true});
    let findings = [
        finding("a.txt", 2),
        finding("a.txt", 3),
        finding("b.txt", 1),
        finding("../home/outside.txt", 1),
    ];
    let answer = json!({"summary": "s", "findings": findings, "questions": ["q"]});
    let result = world.editor().ask(&format!("<<say {answer}>>"));
    let verified: Vec<_> =
        items(&result["findings"]).iter().map(|finding| &finding["location_verified"]).collect();
    assert_eq!(verified, [true, false, false, false]);
    assert_eq!(result["questions"], json!(["q"]));
}

#[test]
fn a_large_prompt_that_starts_with_a_dash_arrives_intact_and_is_in_no_process_list() {
    let world = world();
    pin_model(&world);
    let editor = world.editor();
    for isolation in ["inherit", "ignore-config"] {
        let question = format!("--{isolation} {} <<hold {isolation}>>", "needle ü ".repeat(30_000));
        let answer =
            editor.begin("codex_consult", json!({"question": question, "isolation": isolation}));
        world.model.await_asked(&question);
        assert_eq!(world.running("needle"), []);
        world.model.open(isolation);
        assert_eq!(answer.ok()["summary"], "ok");
    }
}

#[test]
fn a_megabyte_of_cjk_comes_in_pages_that_rejoin_exactly() {
    let world = world();
    let editor = world.editor();
    let (unit, mut page) = ("語\u{2028}\"𠮷\n", editor.ask("<<repeat 85000 語\u{2028}\"𠮷\n>>"));
    let job = page["meta"]["job_id"].clone();
    let kept = editor.call("codex_job_consume_result", json!({"job_id": job}));
    assert_eq!(kept["meta"]["consumed"], false);
    let mut whole = String::new();
    loop {
        assert!(page.to_string().len() <= 32_000);
        whole += page["summary"].as_str().unwrap();
        assert_eq!(page["meta"]["truncated"] == true, page["meta"]["next_cursor"].is_string());
        let Value::String(cursor) = &page["meta"]["next_cursor"] else { break };
        page = editor.call("codex_job_result", json!({"job_id": job, "cursor": cursor}));
    }
    assert!(whole == unit.repeat(85_000));
}

#[test]
fn a_result_of_several_pages_is_consumed_with_its_last() {
    let world = world();
    let editor = world.editor();
    let job = editor.ask("<<repeat 30000 word>>")["meta"]["job_id"].take();
    let (mut whole, mut cursor) = (String::new(), Value::Null);
    loop {
        let mut page =
            editor.call("codex_job_consume_result", json!({"job_id": job, "cursor": cursor}));
        whole += page["summary"].as_str().unwrap();
        cursor = page["meta"]["next_cursor"].take();
        assert_eq!(page["meta"]["consumed"], cursor.is_null());
        if cursor.is_null() {
            break;
        }
    }
    assert!(whole == "word".repeat(30_000));
    editor.refused("codex_job_status", json!({"job_id": job}), "job_not_found");
}

#[test]
fn the_workspace_comes_from_the_call_then_the_flag_then_the_editor() {
    let world = world();
    let [flag, project] =
        ["flag/x", "project/x"].map(|file| world.write(file, "").parent().unwrap().to_owned());
    let place = |editor: &Editor, root: Value| {
        let meta = editor.call("codex_consult", json!({"question": "hi", "workspace_root": root}))
            ["meta"]
            .take();
        (meta["cwd"].clone(), meta["workspace_source"].clone())
    };
    let open = |flags: &[&str]| {
        let mut shim = world.program("codexd-mcp", flags);
        shim.env("CLAUDE_PROJECT_DIR", &project);
        Editor::open(shim)
    };
    let editor = open(&["--workspace", flag.to_str().unwrap()]);
    assert_eq!(place(&editor, json!(world.repo)), (json!(world.repo), json!("param")));
    assert_eq!(place(&editor, Value::Null), (json!(flag), json!("flag")));
    assert_eq!(place(&open(&[]), Value::Null), (json!(project), json!("roots")));

    let mut homeless = world.program("codexd-mcp", &[]);
    homeless.current_dir(&world.home);
    assert_says(&Editor::open(homeless).ask("hi")["meta"]["workspace_warning"], "empty directory");
}

#[test]
fn each_job_sees_its_own_callers_environment_and_terminals_share_a_runtime() {
    let world = world();
    let other_home =
        world.write("other/config.toml", &world.model.settings(world.model_name).join("\n"));
    let open = |variables: &[(&str, &str)]| {
        let mut shim = world.program("codexd-mcp", &[]);
        shim.envs(variables.iter().copied());
        Editor::open(shim)
    };
    let seen = |editor: &Editor| {
        editor.ask("<<run echo colour=$COLOUR; test $CODEX_THREAD_ID != stale>>");
        world.model.tool_outputs().remove(0)
    };
    assert_says(&seen(&open(&[("COLOUR", "red"), ("TMUX_PANE", "%1")])), "colour=red");
    assert_says(
        &seen(&open(&[("COLOUR", "red"), ("TMUX_PANE", "%2"), ("CODEX_THREAD_ID", "stale")])),
        "code 0",
    );
    assert_eq!(items(&world.status()["runtimes"]).len(), 1);
    assert_says(
        &seen(&open(&[
            ("COLOUR", "blue"),
            ("CODEX_HOME", other_home.parent().unwrap().to_str().unwrap()),
        ])),
        "colour=blue",
    );
    assert!(world.home.join("other/sessions").exists());
    assert_eq!(items(&world.status()["runtimes"]).len(), 2);
}

#[test]
fn a_new_login_or_binary_serves_the_next_job_while_the_old_runtime_drains() {
    let world = world();
    world.codex_settings("model_providers.scripted.requires_openai_auth=true");
    let log_in =
        |key: &str| world.write(".codex/auth.json", &json!({"OPENAI_API_KEY": key}).to_string());
    let authorization = || world.model.requests().last().unwrap()["authorization"].clone();
    let editor = world.editor();
    log_in("first");
    let slow = editor.start("<<hold old>> <<say from the old one>>");
    world.model.await_asked("from the old one");
    assert_eq!(authorization(), "Bearer first");

    log_in("second");
    editor.ask("hi");
    assert_eq!(authorization(), "Bearer second");
    let old = tools::codex(tools::OLD_CODEX).join("codex");
    for (script, version) in
        [(tools::codex(tools::CODEX).join("codex"), tools::CODEX), (old, tools::OLD_CODEX)]
    {
        world.install("codex", &format!("#!/bin/sh\nexec '{}' \"$@\"\n", script.display()));
        assert_eq!(editor.call("codex_status", json!({}))["codex_version"], version);
    }
    world.model.open("old");
    assert_eq!(editor.outcome(&slow)["summary"], "from the old one");
    // One for each path that `codex` has had.
    until("the outdated runtimes have stopped", || items(&world.status()["runtimes"]).len() == 2);
}

#[test]
fn a_thread_started_ahead_is_never_stale_leaves_no_history_and_does_not_linger() {
    let world = world();
    let codex_settings = |more: &str| world.codex_settings(&format!("{more}\n{}", mcp_server()));
    codex_settings("");
    let editor = world.editor();
    let await_servers = |count: usize| {
        until("the last job is cleaned up", || world.status()["jobs"] == json!([]));
        eventually("each thread ahead has its server", || {
            Some(world.running("server.mjs")).filter(|all| all.len() == count)
        })
    };
    let servers_during = |gate: &str| {
        let job = editor.start(&format!("<<hold {gate}>>"));
        world.model.await_asked(&format!("hold {gate}"));
        let servers = eventually("the job has its server", || {
            Some(world.running("server.mjs")).filter(|all| !all.is_empty())
        });
        world.model.open(gate);
        editor.outcome(&job);
        servers
    };
    let first = servers_during("first");
    until("its server has gone", || !first[0].is_alive());
    assert_eq!(await_servers(2), servers_during("second"));

    let changes: [(&str, &dyn Fn()); 4] = [
        ("ZEBRA", &|| drop(world.write(world.repo.join("AGENTS.md"), "ZEBRA"))),
        ("OKAPI", &|| drop(world.write(world.repo.join("AGENTS.md"), "OKAPI"))),
        ("TAPIR", &|| drop(world.write(".codex/AGENTS.md", "TAPIR"))),
        ("LEMUR", &|| codex_settings("developer_instructions = \"LEMUR\"")),
    ];
    for (word, change) in changes {
        await_servers(2);
        change();
        editor.ask("hi");
        assert_says(world.model.requests().last().unwrap(), word);
    }
    world.settings("idle_thread = \"1s\"");
    world.ctl(&["stop"]);
    editor.ask("hi");
    await_servers(0);
    assert_eq!(world.sh("find ~/.codex/sessions -type f | wc -l").trim(), "7");
}
