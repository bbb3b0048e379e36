//! Each kind of login and provider: what works, and errors that lead to the fix.

use std::sync::{Arc, Mutex};

use base64::prelude::*;
use codexd_harness::{Editor, World, eventually, stdout};
use serde_json::{Value, json};

use crate::{Steps, assert_says, world};

#[derive(Clone, Copy, PartialEq)]
enum Service {
    Up,
    Down,
    Revoking,
}

/// Made up, and unsigned.
fn token(name: &str, expires_at: u64) -> String {
    let account =
        json!({"chatgpt_plan_type": "plus", "chatgpt_account_id": "a", "chatgpt_user_id": "u"});
    let claims = json!({"jti": name, "exp": expires_at, "email": "a@example.invalid", "https://api.openai.com/auth": account});
    let part = |part: Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
    format!("{}.{}.x", part(json!({"alg": "none"})), part(claims))
}

const FAR: u64 = 4_000_000_000;

/// A ChatGPT login whose access token has expired, and an editor that uses it.
fn with_chatgpt(world: &World) -> (Editor, Arc<Mutex<Service>>) {
    let service = Arc::new(Mutex::new(Service::Up));
    let state = service.clone();
    world.model.intercept(move |request| {
        let path = request["path"].as_str().unwrap();
        let account = json!({"id": "a", "workspace_backend_origin": "https://127.0.0.1:1", "account_routing_override": "NO_CONSTRAINT"});
        let fresh = token("fresh", FAR);
        match *state.lock().unwrap() {
            Service::Down => Some((503, json!({}))),
            Service::Revoking => Some((401, json!({"error": {"code": "refresh_token_invalidated"}}))),
            Service::Up if path.ends_with("/accounts/check") => Some((200, json!({"accounts": [account]}))),
            Service::Up if path == "/oauth/token" => {
                Some((200, json!({"id_token": fresh, "access_token": fresh, "refresh_token": "r2"})))
            }
            Service::Up => None,
        }
    });
    world.codex_settings(&format!(
        "chatgpt_base_url = \"{}\"\nmodel_providers.scripted.requires_openai_auth = true",
        world.model.url("/backend-api")
    ));
    let old = token("old", 1);
    let tokens =
        json!({"id_token": old, "access_token": old, "refresh_token": "r1", "account_id": "a"});
    let login =
        json!({"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"});
    world.write(".codex/auth.json", &login.to_string());
    let mut shim = world.program("codexd-mcp", &[]);
    shim.env("CODEX_REFRESH_TOKEN_URL_OVERRIDE", world.model.url("/oauth/token"));
    (Editor::open(shim), service)
}

fn error(editor: &Editor) -> Value {
    editor.begin("codex_consult", json!({"question": "hi"})).result()["error"].take()
}

#[test]
fn a_chatgpt_login_is_refreshed_and_a_revoked_one_says_to_log_in() {
    let world = world();
    let (editor, service) = with_chatgpt(&world);
    assert_eq!(editor.ask("hi")["summary"], "ok");
    assert_says(&world.model.requests()[0]["authorization"], &token("fresh", FAR));
    editor.ask("on the runtime of the refreshed login");
    *service.lock().unwrap() = Service::Revoking;
    // In a turn, and then at the start of a fresh runtime.
    for _ in 0..2 {
        let error = error(&editor);
        assert_eq!(
            json!([error["code"], error["temporary"]]),
            json!(["codex_auth_required", false])
        );
        assert_says(&error["message"], "Run `codex login`");
    }
    assert_eq!(editor.call("codex_status", json!({}))["codex_authenticated"], false);
    // No file changes, as with a login in a keyring.
    *service.lock().unwrap() = Service::Up;
    assert_eq!(editor.ask("hi")["summary"], "ok");
}

#[test]
fn an_outage_of_the_account_service_is_temporary() {
    let world = world();
    let (editor, service) = with_chatgpt(&world);
    *service.lock().unwrap() = Service::Down;
    let error = error(&editor);
    assert_eq!(
        json!([error["code"], error["temporary"]]),
        json!(["codex_failed", true]),
        "{error}"
    );
    assert_eq!(editor.call("codex_status", json!({}))["problem"]["temporary"], true);
    *service.lock().unwrap() = Service::Up;
    assert_eq!(editor.ask("hi")["summary"], "ok");
}

#[test]
fn a_model_out_of_reach_shows_in_the_activity_and_its_timeout_is_temporary() {
    let world = world();
    world.codex_settings("model_providers.scripted.base_url=\"http://127.0.0.1:1/v1\"");
    let editor = world.editor();
    let question = json!({"question": "hi", "timeout_seconds": 8});
    let job = editor.call("codex_consult_async", question)["job_id"].take();
    let activity = eventually("it says so", || {
        Some(editor.status(&job)["activity"].to_string()).filter(|it| it.contains("retrying"))
    });
    assert_says(&activity, "network");
    let error = editor.outcome(&job)["error"].take();
    assert_eq!(json!([error["code"], error["temporary"]]), json!(["job_timeout", true]));
}

#[test]
fn a_lack_of_credit_is_not_temporary() {
    let world = world();
    let editor = world.editor();
    for kind in ["insufficient_quota", "usage_not_included"] {
        let body = json!({"error": {"type": kind, "code": kind}});
        world.model.intercept(move |_| Some((429, body.clone())));
        let error = error(&editor);
        assert_eq!(
            json!([error["code"], error["temporary"]]),
            json!(["codex_rate_limited", false]),
            "{error}"
        );
    }
}

#[test]
fn a_providers_key_is_named_when_it_is_missing_or_refused_and_no_command_gets_it() {
    let world = world();
    world.codex_settings("model_providers.scripted.env_key = \"CORP_ACCESS\"");
    let without = world.editor();
    assert_says(&without.call("codex_status", json!({}))["problem"], "CORP_ACCESS");
    assert_says(&error(&without)["message"], "CORP_ACCESS");
    assert_says(&stdout(&world.ctl(&["doctor"])), "FAIL  login");
    let mut shim = world.program("codexd-mcp", &[]);
    shim.env("CORP_ACCESS", "made-up");
    let with = Editor::open(shim);
    assert_eq!(with.call("codex_status", json!({}))["ready"], true);
    with.ask("<<run env>>");
    assert!(!world.model.tool_outputs()[0].contains("made-up"));
    world.model.intercept(|_| Some((401, json!({}))));
    assert_says(&error(&with)["message"], "Check the key in the variable CORP_ACCESS");
}

#[test]
fn a_codex_that_fails_to_start_shows_its_cause_and_an_old_one_is_not_ready() {
    let world = world();
    world.install(
        "codex",
        "#!/bin/sh\necho 'No version is set' >&2; echo 'Try --verbose' >&2; exit 1\n",
    );
    let editor = world.editor();
    assert_says(&error(&editor)["message"], "No version is set");
    assert_says(&editor.call("codex_status", json!({}))["problem"], "No version is set");
    let real = codexd_harness::tools::codex(codexd_harness::tools::CODEX).join("codex");
    let older = format!(
        "#!/bin/sh\n'{}' \"$@\" | sed -u 's,codexd/0.1[0-9]*,codexd/0.99,'\n",
        real.display()
    );
    world.install("codex", &older);
    assert_says(&editor.call("codex_status", json!({}))["problem"], "0.153.4 or later");
}

#[test]
fn an_exec_value_that_codex_refuses_is_refused_before_launch() {
    let world = world();
    let start = json!({"prompt": "hi", "options": {"approval_policy": "untrusted"}});
    world.editor().refused("codex_exec_start", start, "invalid_arguments");
    assert_eq!(world.status()["exec_sessions"], json!([]));
}
