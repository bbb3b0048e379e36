//! The hooks `stop` and `plan`, alone and in the real clients. A file's script reaches Codex with
//! the diff.

use std::io::Write;
use std::process::Stdio;

use codexd_harness::caller::Caller;
use codexd_harness::tools::CLAUDE_CODE;
use codexd_harness::{World, stderr, until};
use serde_json::{Value, json};

use crate::claude_code::{GEMINI, gemini, user_of, window};
use crate::review::says;
use crate::{assert_says, ctl_json, items, world};

const FIXED: &str =
    r#"<<say {"summary": "s", "verdict": "pass", "confidence": "high", "fixed": ["F1"]}>>"#;
const BAD_PLAN: &str =
    r#"<<say {"summary": "s", "findings": [{"severity": "high", "title": "no \u0072ollback"}]}>>"#;

/// The title is spelled so that only Codex's answer has it, and not the file.
fn faulty() -> String {
    says("fail", json!([{"severity": "high", "title": "TITLE"}]))
        .replace("TITLE", "off by \\u006fne")
}

fn hook(world: &World, event: &str, mut occasion: Value) -> Value {
    occasion["cwd"] = occasion.get("cwd").cloned().unwrap_or(json!(world.repo));
    let mut hook = world.program("codexctl", &["hook", event]);
    let mut hook = hook.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    write!(hook.stdin.take().unwrap(), "{occasion}").unwrap();
    let output = hook.wait_with_output().unwrap();
    assert!(output.status.success());
    serde_json::from_slice(&output.stdout).unwrap_or_default()
}

fn gated(package: &str, client: &str) -> (World, Caller) {
    let (world, caller) = user_of(package, client);
    let done = world.ctl(&["setup", client, "--gates", "stop,plan"]);
    assert!(done.status.success(), "{}", stderr(&done));
    assert_eq!(ctl_json(&world, &["setup", client])["changed"], false);
    (world, caller)
}

#[test]
fn the_stop_gate_in_claude_code_blocks_is_satisfied_and_gives_up_after_three_rounds_and_on_a_limit()
{
    let (world, caller) = gated(CLAUDE_CODE, "claude-code");
    world.sh("echo .claude/ >> .git/info/exclude");
    let will_write = |name: &str, script: &str| {
        caller.will_call("Write", json!({"file_path": world.repo.join(name), "content": script}));
        caller.will_pause();
    };
    let run = || {
        let said = world
            .sh(&format!("{} Write", caller.claude("-p go --output-format stream-json --verbose")));
        (said, world.model.take_requests().len())
    };
    assert_eq!(run().1, 0);
    assert_eq!(ctl_json(&world, &["jobs"])["jobs"], json!([]));

    will_write("bug", &faulty());
    will_write("fix", FIXED);
    let (said, reviews) = run();
    assert_says(&caller.knows(), "off by one [F1]");
    assert_says(&said, "Codex has passed the changes");
    assert_eq!((reviews, run().1), (2, 0));

    (0..5).for_each(|n| will_write(&format!("try{n}"), &faulty()));
    let (said, reviews) = run();
    assert_says(&said, "gives up after 3 rounds");
    assert!(reviews == 4 && !world.repo.join("try4").exists());

    caller.forget_calls();
    will_write("late", "<<limit 4000000000>>");
    assert_says(&run().0, "Codex could not check this, so the agent goes on");

    assert_eq!(ctl_json(&world, &["setup", "claude-code", "--no-gates"])["changed"], true);
    will_write("free", &faulty());
    assert_eq!(run().1, 0);
}

#[test]
fn the_plan_gate_in_claude_code_sends_a_plan_back_before_the_person_sees_it() {
    let (world, caller) = gated(CLAUDE_CODE, "claude-code");
    let terminal = window(&world, &caller, "");
    caller.will_call("ToolSearch", json!({"query": "select:EnterPlanMode,ExitPlanMode"}));
    caller.will_call("EnterPlanMode", json!({}));
    caller.will_call("Write", json!({"file_path": "$PLAN", "content": BAD_PLAN}));
    caller.will_call("ExitPlanMode", json!({}));
    terminal.enter("plan please");
    until("the model has the findings", || caller.knows().contains("high: no rollback"));
}

#[test]
fn the_gates_work_in_gemini_cli() {
    let (world, caller) = gated(GEMINI, "gemini");
    for (name, script) in [("bug", &*faulty()), ("fix", FIXED)] {
        caller.will_call(
            "write_file",
            json!({"file_path": world.repo.join(name), "content": script}),
        );
        caller.will_pause();
    }
    gemini(&world, &caller, "--yolo");
    assert_says(&caller.knows(), "off by one [F1]");
    assert_eq!(world.model.take_requests().len(), 2);

    caller.will_call("write_file", json!({"file_path": "$PLANS/p.md", "content": BAD_PLAN}));
    caller.will_call("exit_plan_mode", json!({"plan_filename": "p.md"}));
    gemini(&world, &caller, "--approval-mode plan");
    assert_says(&caller.knows(), "high: no rollback");
}

#[test]
fn a_gate_counts_for_each_conversation_and_lets_go_of_what_has_not_changed() {
    let world = world();
    let stop = |session: &str| hook(&world, "stop", json!({"session_id": session}));
    let change = |n: usize| world.write(world.repo.join(format!("f{n}")), &faulty());
    for n in 0..3 {
        change(n);
        assert_eq!(stop("a")["decision"], "block");
    }
    change(3);
    assert_eq!(stop("b")["decision"], "block");
    assert_says(&stop("b")["systemMessage"], "goes on without a fix");
    assert!(stop("b").is_null());
    assert_says(&stop("c")["systemMessage"], "open findings: 1");
    assert!(stop("c").is_null());
    change(4);
    assert_says(&stop("a")["systemMessage"], "gives up");
    assert!(hook(&world, "stop", json!({"cwd": world.home})).is_null());

    let plan =
        |text: &str| hook(&world, "plan", json!({"session_id": "a", "tool_input": {"plan": text}}));
    let is_denied = |text: &str| plan(text)["hookSpecificOutput"]["permissionDecision"] == "deny";
    assert!(is_denied(BAD_PLAN) && !is_denied(BAD_PLAN));
    assert_eq!(
        [1, 2, 3, 4].map(|n| is_denied(&format!("{n} {BAD_PLAN}"))),
        [true, true, true, false]
    );
    assert!(plan("sound").get("hookSpecificOutput").is_none());
    assert_says(&plan("<<fail 401>>")["systemMessage"], "could not check");
}

#[test]
fn the_stop_gate_sees_the_agents_commits_and_gives_up_on_a_codex_that_is_cut_off() {
    let world = world();
    let occasion = json!({"transcript_path": world.write("transcript", "")});
    assert!(hook(&world, "stop", occasion.clone()).is_null());
    world.write(world.repo.join("bug"), &faulty());
    world.sh("git add .; GIT_COMMITTER_DATE=$(date -d '1 minute' +@%s) git commit -qm bug");
    assert!(world.ctl(&["review"]).status.success());
    assert_eq!(hook(&world, "stop", occasion.clone())["decision"], "block");

    world.sh("echo more > more; sed -i -E 's/127.0.0.1:[0-9]+/127.0.0.1:1/' ~/.codex/config.toml");
    assert_says(&hook(&world, "stop", occasion)["systemMessage"], "could not check");
    assert!(
        items(&ctl_json(&world, &["jobs"])["jobs"]).iter().all(|job| job["status"] != "running")
    );
}
