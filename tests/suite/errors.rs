//! Each kind of trouble has its own code, and says how to mend it.

use std::time::{SystemTime, UNIX_EPOCH};

use codexd_harness::{Editor, tools};
use serde_json::json;

use crate::{Steps, assert_says, pin_model, world};

#[test]
fn bad_arguments_are_named_not_echoed_and_start_nothing() {
    let world = world();
    let editor = world.editor();
    let cases = [
        ("codex_consult", json!({}), "question"),
        ("codex_consult", json!({"question": " \n"}), "question"),
        ("codex_consult", json!({"question": ["SECRET"]}), "question"),
        ("codex_consult", json!({"question": "SECRET", "qestion": "SECRET"}), "qestion"),
        ("codex_consult", json!({"question": "q", "isolation": "SECRET"}), "ignore-config"),
        ("codex_consult", json!({"question": "q", "wait_seconds": 3601}), "3600"),
        ("codex_consult", json!({"question": "q", "timeout_seconds": u64::MAX}), "64-bit"),
        ("codex_job_status", json!({"job_id": "SECRET\u{1b}[0m"}), "job_id"),
        ("codex_job_status", json!({"job_id": "SECRET\n"}), "job_id"),
        ("codex_job_status", json!({}), "job_ids"),
        (
            "codex_exec_start",
            json!({"prompt": "p", "options": {"sandbox": "SECRET"}}),
            "options.sandbox",
        ),
        (
            "codex_exec_start",
            json!({"prompt": "p", "options": {"ignore_rules": true}}),
            "ignore_rules",
        ),
    ];
    for (tool, arguments, named) in cases {
        let error = editor.refused(tool, arguments, "invalid_arguments");
        assert_says(&error["message"], named);
        assert!(!error.to_string().contains("SECRET"), "{error}");
    }
    for root in ["relative", "/no/such/place", "/dev/null"] {
        editor.refused(
            "codex_consult",
            json!({"question": "q", "workspace_root": root}),
            "invalid_workspace_root",
        );
    }
    editor.refused("codex_consult", json!({"question": "語".repeat(1_000_001)}), "input_too_large");
    editor.refused("codex_job_result", json!({"job_id": "unknown"}), "job_not_found");
    assert_eq!(world.running("keeper"), []);
}

#[test]
fn a_missing_codex_or_node_is_named_with_its_fix() {
    let world = world();
    for (path, fix) in [
        (world.home.clone(), "npm install -g @openai/codex"),
        (tools::codex(tools::CODEX), "directory of `node`"),
    ] {
        let mut shim = world.program("codexd-mcp", &[]);
        shim.env("PATH", path);
        let editor = Editor::open(shim);
        assert_says(
            &editor.refused("codex_consult", json!({"question": "q"}), "codex_not_found"),
            fix,
        );
        assert_says(
            &editor.refused("codex_exec_start", json!({"prompt": "q"}), "codex.exec.launch_failed"),
            fix,
        );
        let status = editor.call("codex_status", json!({}));
        assert_eq!((&status["ready"], &status["codex_found"]), (&json!(false), &json!(false)));
    }
}

#[test]
fn the_executable_setting_may_be_relative_to_the_workspace() {
    let world = world();
    std::os::unix::fs::symlink(
        tools::codex(tools::OLD_CODEX).join("codex"),
        world.repo.join("mine"),
    )
    .unwrap();
    world.settings("executable = \"./mine\"");
    assert_eq!(world.editor().call("codex_status", json!({}))["codex_version"], tools::OLD_CODEX);
}

#[test]
fn a_logged_out_codex_asks_for_a_login_and_works_after_it() {
    let world = world();
    world.codex_settings("model_providers.scripted.requires_openai_auth=true");
    let editor = world.editor();
    assert_says(
        &editor.refused("codex_consult", json!({"question": "q"}), "codex_auth_required"),
        "codex login",
    );
    let status = editor.call("codex_status", json!({}));
    assert_eq!((&status["ready"], &status["codex_authenticated"]), (&json!(false), &json!(false)));
    assert!(world.model.requests().is_empty());

    world.sh("echo key | codex login --with-api-key");
    assert_eq!(editor.call("codex_status", json!({}))["ready"], true);
    editor.ask("hi");
    assert_says(
        &editor.refused(
            "codex_consult",
            json!({"question": "<<fail 401>>"}),
            "codex_auth_required",
        ),
        "codex login",
    );
}

#[test]
fn a_rate_limit_says_when_to_call_again() {
    let world = world();
    pin_model(&world);
    let editor = world.editor();
    for isolation in ["inherit", "ignore-config"] {
        let error = editor.refused(
            "codex_consult",
            json!({"question": "<<fail 429>>", "isolation": isolation}),
            "codex_rate_limited",
        );
        assert_eq!((&error["temporary"], &error["retry_after_ms"]), (&json!(true), &json!(null)));
    }
    let reset = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 3600;
    let error = editor.refused(
        "codex_consult",
        json!({"question": format!("<<limit {reset}>>")}),
        "codex_rate_limited",
    );
    assert!(
        (3_400_000..=3_600_000).contains(&error["retry_after_ms"].as_u64().unwrap()),
        "{error}"
    );
    let limit = &editor.call("codex_status", json!({}))["rate_limit"];
    assert_eq!(
        (&limit["status"], &limit["primary"]["resets_at"]),
        (&json!("exhausted"), &error["details"]["resets_at"])
    );
}

#[test]
fn a_failure_is_classified_by_its_type_and_not_by_its_words() {
    let world = world();
    let editor = world.editor();
    assert_eq!(editor.ask("<<say 429 rate limit, 401 Unauthorized>>")["ok"], true);
    let job = editor.start("<<fail 500>>");
    let error = editor.outcome(&job)["error"].take();
    assert_eq!((&error["code"], &error["temporary"]), (&json!("codex_failed"), &json!(true)));
    let error =
        editor.refused("codex_consult", json!({"question": "<<fail 400>>"}), "codex_failed");
    assert_eq!(error["temporary"], false);
    let status = editor.status(&job);
    assert_eq!((&status["status"], &status["result_ok"]), (&json!("done"), &json!(false)));
}

#[test]
fn broken_codex_settings_are_reported_with_their_place() {
    let world = world();
    let editor = world.editor();
    editor.ask("hi");
    world.write(".codex/config.toml", "model = [\n");
    assert_says(
        &editor.refused("codex_consult", json!({"question": "q"}), "user_config_rejected"),
        "config.toml:1",
    );
    assert_eq!(editor.call("codex_status", json!({}))["problem"]["code"], "user_config_rejected");
}

#[test]
fn a_reply_that_the_model_refuses_is_charged_no_tokens() {
    let world = world();
    let editor = world.editor();
    editor.call("codex", json!({"prompt": "hi"}));
    editor.ask("hi");
    for job in crate::items(&editor.call("codex_job_list", json!({}))["jobs"]) {
        let reply = json!({"job_id": job["job_id"], "message": "<<limit 4000000000>>"});
        let refused = editor.begin("codex_job_reply", reply).result();
        assert_eq!(refused["error"]["code"], "codex_rate_limited");
        assert_eq!(refused["meta"]["usage"], json!(null), "{}", job["kind"]);
    }
}
