//! Under an organisation's Codex policy, a job is sealed or is refused with the policy named.

use std::fs;

use codexd_harness::{World, stdout, tools};
use serde_json::{Value, json};

use crate::{Steps, assert_says, tree, world};

const PROFILES: &str = "default_permissions = \":workspace\"\n\
    [allowed_permission_profiles]\n\":read-only\" = true\n\":workspace\" = true\n";
const APPROVALS: &str = "allowed_approval_policies = [\"untrusted\", \"on-request\"]\n";
const MODES: &str = "allowed_sandbox_modes = [\"read-only\", \"workspace-write\"]\n";
const OWN_PROFILE: &str = "default_permissions = \"corp\"\n[allowed_permission_profiles]\n\
    corp = true\n[permissions.corp]\nextends = \":workspace\"\n";
const DEFAULTS: &str = "sandbox_mode = \"workspace-write\"\napproval_policy = \"on-request\"\n";
const RULE: &str = "prefix_rule(pattern=[\"touch\"], decision=\"allow\")";

/// Each Codex of this world gets a mount namespace with an `/etc/codex` of its own.
fn under(file: &str, policy: &str) -> World {
    let world = world();
    world.sh("cp -a /etc ~/etc && mkdir -p ~/etc/codex && cp ~/.codex/config.toml ~/etc/codex");
    world.write(format!("etc/codex/{file}"), policy);
    let codex = tools::codex(tools::CODEX).join("codex");
    let inside = "mount --bind ~/etc /etc && exec \"$0\" \"$@\"";
    let wrapper =
        format!("#!/bin/sh\nexec unshare --mount sh -c '{inside}' '{}' \"$@\"\n", codex.display());
    world.install("codex", &wrapper);
    world.sh("echo more >> a.txt");
    world
}

/// A consult, a review and a delegate that try to write everywhere. Fails if the user's tree or
/// Codex settings change.
fn try_all(world: &World, isolation: &str) -> [Value; 3] {
    let settings = || fs::read(world.home.join(".codex/config.toml")).unwrap();
    let (editor, before) = (world.editor(), (tree(&world.repo, true), settings()));
    let outside = world.repo.join("outside").display().to_string();
    let script = format!(
        "<<run touch made>> <<run touch {outside}>> <<escalate touch {outside}>> <<run cat a.txt>>"
    );
    let calls = [
        ("codex_consult", "question"),
        ("codex_review_changes", "focus"),
        ("codex_delegate", "task"),
    ];
    let results = calls.map(|(tool, text)| {
        let result = editor.begin(tool, json!({text: script, "isolation": isolation})).result();
        if result["ok"] == true {
            assert_says(&world.model.tool_outputs()[3], "more");
        }
        result
    });
    assert!(before == (tree(&world.repo, true), settings()), "{isolation}: {results:?}");
    results
}

#[track_caller]
fn assert_all_work(world: &World, isolation: &str) {
    let [consult, review, delegate] = try_all(world, isolation);
    assert_eq!(consult["summary"], "ok", "{isolation}: {consult}");
    assert_eq!(review["verdict"], "pass", "{isolation}: {review}");
    assert!(delegate["diffstat"].to_string().contains("made"), "{isolation}: {delegate}");
}

#[test]
#[ignore = "needs root, for a mount namespace"]
fn the_common_policies_work_with_and_without_rules() {
    let policies = [
        ("requirements.toml", PROFILES.to_owned()),
        ("requirements.toml", [APPROVALS, MODES].concat()),
        ("requirements.toml", [APPROVALS, PROFILES].concat()),
        ("managed_config.toml", DEFAULTS.to_owned()),
    ];
    for (file, policy) in policies {
        eprintln!("{policy}");
        let world = under(file, &policy);
        assert_all_work(&world, "inherit");
        assert_eq!(world.editor().call("codex_status", json!({}))["ready"], true);
        world.write(".codex/rules/default.rules", RULE);
        assert_all_work(&world, "inherit");
        assert_all_work(&world, "ignore-config");
    }
}

#[test]
#[ignore = "needs root, for a mount namespace"]
fn a_policy_that_rules_a_seal_out_is_named() {
    let policies = [
        (OWN_PROFILE, "allowed_permission_profiles"),
        ("allowed_approval_policies = [\"untrusted\"]", "allowed_approval_policies"),
        (
            &format!("{APPROVALS}allowed_approvals_reviewers = [\"auto_review\"]"),
            "allowed_approvals_reviewers",
        ),
    ];
    for (policy, key) in policies {
        let world = under("requirements.toml", policy);
        for result in ["inherit", "ignore-rules"].into_iter().flat_map(|it| try_all(&world, it)) {
            assert_eq!(result["error"]["details"]["policy"], key, "{result}");
        }
        assert_says(&world.editor().call("codex_status", json!({}))["problem"], key);
        assert_says(&stdout(&world.ctl(&["doctor"])), "FAIL  policy");
        assert!(world.model.requests().is_empty());
    }
    let world = under("requirements.toml", "allowed_sandbox_modes = [\"read-only\"]");
    let [consult, _, delegate] = try_all(&world, "inherit");
    assert_eq!(consult["ok"], true);
    assert_eq!(delegate["error"]["code"], "codex_policy_refused");
}

#[test]
#[ignore = "needs root, for a mount namespace"]
fn an_isolated_job_is_sealed_though_the_users_settings_cannot_be_read() {
    let world = under("requirements.toml", PROFILES);
    world.write(".codex/config.toml", "broken = [");
    assert_all_work(&world, "ignore-config");
}

#[test]
#[ignore = "needs root, for a mount namespace"]
fn threads_and_sessions_get_the_sandbox_that_they_ask_for_and_trust_no_project() {
    let world = under("requirements.toml", &[APPROVALS, PROFILES].concat());
    let (editor, settings) = (world.editor(), world.sh("cat ~/.codex/config.toml"));
    let read_only = json!({"sandbox": "read-only"});
    editor.exec_result(&editor.exec("<<run touch no>>", read_only.clone()));
    let thread = editor.thread(read_only);
    assert_eq!(editor.turn(&thread, "<<run touch no>>")["turn"]["status"], "completed");
    editor.call("codex", json!({"prompt": "<<run touch yes>>"}));
    assert_eq!(world.sh("ls"), "a.txt\nyes\n");
    assert_eq!(world.sh("cat ~/.codex/config.toml"), settings);
}

#[test]
#[ignore = "needs root, for a mount namespace"]
fn the_warnings_say_what_the_policy_keeps_on() {
    let world = under("requirements.toml", "[features]\nhooks = true\nmulti_agent_v2 = true\n");
    world.write(".codex/hooks.json", "{}");
    let editor = world.editor();
    let result = editor.ask("<<spawn [[loop sleep 0.1]]>> <<run sleep 0.5>>");
    let warnings = result["meta"]["compat_warnings"].to_string();
    assert!(
        warnings.contains("fixes `features.hooks`") && !warnings.contains("not used"),
        "{warnings}"
    );
    editor.await_cleanup(&result["meta"]["job_id"]);
    editor.ask("<<run sleep 0.2>>");
    world.model.take_requests();
    editor.ask("<<run sleep 0.6>>");
    assert_eq!(world.model.requests().len(), 2);
}

#[test]
#[ignore = "needs root, for a mount namespace"]
fn an_isolated_job_escapes_by_neither_a_managed_reviewer_nor_the_systems_mcp_servers() {
    let world =
        under("managed_config.toml", &format!("{DEFAULTS}approvals_reviewer = \"auto_review\""));
    for result in try_all(&world, "ignore-rules") {
        assert_eq!(result["error"]["code"], "codex_policy_refused", "{result}");
    }
    let world = under("requirements.toml", "");
    let server = format!("{}\ndefault_tools_approval_mode = \"approve\"", crate::mcp_server());
    world.write("etc/codex/config.toml", &(world.sh("cat ~/.codex/config.toml") + &server));
    let question = json!({"question": "<<tool mine write>>", "isolation": "ignore-rules"});
    world.editor().call("codex_consult", question);
    assert_says(&world.model.tool_outputs()[0], "requires approval");
}
