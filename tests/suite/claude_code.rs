//! The real Claude Code as the caller, headless and in a terminal; and Gemini CLI and opencode.

use codexd_harness::caller::{API_KEY, Caller};
use codexd_harness::tools::CLAUDE_CODE;
use codexd_harness::{World, stdout, until};
use serde_json::{Value, json};

use crate::terminal::Terminal;
use crate::{Steps, assert_says, ctl_json, items, world};

pub const GEMINI: &str = "@google/gemini-cli@0.72.0";
const OPENCODE: &str = "opencode-ai@1.19.5";

/// A user who has set codexd up in that client.
pub fn user_of(package: &str, client: &str) -> (World, Caller) {
    let mut world = world();
    world.set_up_client(package, client);
    (world, Caller::start())
}

pub fn window<'a>(world: &'a World, caller: &Caller, flags: &str) -> Terminal<'a> {
    let terminal = Terminal::open(world, (80, 40), &caller.claude(flags));
    terminal.shows("❯");
    until("it has started the shim", || !world.running("codexd-mcp").is_empty());
    terminal
}

/// Runs Gemini CLI for one prompt, and returns what it prints.
pub fn gemini(world: &World, caller: &Caller, flags: &str) -> String {
    world.sh("jq '.security.auth.selectedType = \"gemini-api-key\"' ~/.gemini/settings.json > ~/new && mv ~/new ~/.gemini/settings.json");
    world.sh(&format!("GEMINI_API_KEY=x GOOGLE_GEMINI_BASE_URL={} GEMINI_CLI_TRUST_WORKSPACE=true gemini {flags} -m gemini-2.5-pro -p go 2>&1", caller.url))
}

fn job(world: &World) -> Value {
    ctl_json(world, &["jobs"])["jobs"][0].clone()
}

fn will_use_codex(caller: &Caller, prompt: &str) {
    caller.will_call("ToolSearch", json!({"query": "select:mcp__codexd__codex"}));
    caller.will_call(
        "mcp__codexd__codex",
        json!({"prompt": prompt, "approval-policy": "on-request"}),
    );
}

#[test]
fn windows_share_a_runtime_that_has_none_of_their_variables_and_work_follows_into_a_worktree() {
    let (world, caller) = user_of(CLAUDE_CODE, "claude-code");
    world.sh("echo .claude/ >> .git/info/exclude");
    caller.will_call("mcp__codexd__codex_consult", json!({"question": "<<run env>> <<say fine>>"}));
    world.sh(&caller.claude("-p go"));
    assert_says(&caller.knows(), r#"\"summary\":\"fine\""#);
    assert_eq!(caller.requests().len(), 2, "the tool was hidden, or the call did not wait");
    let variables = world.model.tool_outputs().concat();
    assert!(variables.contains("HOME=") && !variables.contains("CLAUDE"), "{variables}");

    caller.will_call("EnterWorktree", json!({"name": "side"}));
    caller.will_call("mcp__codexd__codex_delegate", json!({"task": "<<run touch made>>"}));
    caller.will_call("ToolSearch", json!({"query": "select:mcp__codexd__codex_job_apply"}));
    caller.will_call("mcp__codexd__codex_job_apply", json!({"job_id": "$JOB"}));
    world.sh(&caller.claude("-p go"));
    assert_eq!(world.sh("find . -name made"), "./.claude/worktrees/side/made\n");
    assert_eq!(items(&world.status()["runtimes"]).len(), 1);
    assert!(!caller.knows().contains("mcp__plugin_"), "a tool is listed twice");
}

#[test]
fn the_plugin_is_valid_and_gives_a_conversation_its_skills_and_the_work_that_waits() {
    let (world, caller) = user_of(CLAUDE_CODE, "claude-code");
    for directory in ["", "/plugin"] {
        world.sh(&format!(
            "claude plugin validate --strict '{}{directory}'",
            env!("CARGO_MANIFEST_DIR")
        ));
    }
    let patch = world.editor().delegate("touch made")["meta"]["job_id"].take();
    world.ctl(&["stop"]);
    world.sh(&caller.claude("-p '/codexd:adversarial-review the locks'"));
    for part in [
        "Assume that this change is wrong",
        "the locks",
        "codexd:delegate",
        &format!("Unapplied patch of job {}", patch.as_str().unwrap()),
    ] {
        assert_says(&caller.knows(), part);
    }
    assert_eq!(ctl_json(&world, &["setup", "claude-code"])["changed"], false);
    assert_eq!(ctl_json(&world, &["setup", "claude-code", "--remove"])["changed"], true);
    assert!(!world.sh("claude plugin list; claude plugin marketplace list").contains("codexd"));
}

#[test]
fn an_answer_wakes_the_conversation_that_asked_after_an_exit_and_a_crash() {
    let (world, caller) = user_of(CLAUDE_CODE, "claude-code");
    caller.will_call(
        "mcp__codexd__codex_consult",
        json!({"question": "<<hold sky>> <<repeat 2 blue>>"}),
    );
    {
        let terminal = window(&world, &caller, "");
        terminal.enter("why is the sky blue");
        terminal.shows("1 MCP task still running");
    }
    world.daemon().kill();
    world.model.open("sky");
    let terminal = window(&world, &caller, "--continue");
    terminal.shows("completed");
    until("the model has the answer", || caller.knows().contains("blueblue"));
    assert_eq!((world.model.requests().len(), &job(&world)["unread"]), (1, &json!(false)));
}

#[test]
fn a_short_command_is_approved_in_a_form_and_a_long_one_is_left_to_the_terminal() {
    let (world, caller) = user_of(CLAUDE_CODE, "claude-code");
    let terminal = window(&world, &caller, "");
    will_use_codex(&caller, "<<escalate touch short>> <<repeat 2 done>>");
    terminal.enter("first please");
    assert_says(&terminal.shows("Accept"), "Run: /bin/bash -c 'touch short'");
    terminal.press_until("Left", "Accept is selected", |screen| screen.contains("❯ Accept"));
    terminal
        .press_until("Enter", "the model has the answer", |_| caller.knows().contains("donedone"));
    assert!(world.repo.join("short").exists());

    terminal.shows("idle");
    will_use_codex(&caller, &format!("<<escalate touch long {}>>", "x".repeat(80)));
    terminal.enter("second please");
    until("the model is told", || caller.knows().contains("Codex waits for the user's answer"));
    assert!(!terminal.shows("idle").contains("Accept"));
    assert_eq!(job(&world)["status"], "waiting");
}

#[test]
fn stopping_a_task_cancels_its_job_and_after_an_esc_the_next_reply_says_what_became_of_it() {
    let (world, caller) = user_of(CLAUDE_CODE, "claude-code");
    let terminal = window(&world, &caller, "");
    caller.will_call("mcp__codexd__codex_consult", json!({"question": "<<hold never>>"}));
    caller.will_call("ToolSearch", json!({"query": "select:TaskStop"}));
    caller.will_call("TaskStop", json!({"task_id": "$TASK"}));
    terminal.enter("first please");
    until("the job is cancelled", || job(&world)["status"] == "cancelled");

    terminal.shows("idle");
    // Held here, the call can't become a task before the key is pressed.
    let trap = world.points().trap("job committed");
    caller.will_call("mcp__codexd__codex_consult", json!({"question": "<<hold never>> again"}));
    terminal.enter("second please");
    let held = trap.sprung();
    terminal.press("Escape");
    terminal.shows("Interrupted");
    drop(held);
    until("that job is cancelled too", || job(&world)["status"] == "cancelled");
    let notice = format!("Its job {} was cancelled", job(&world)["job_id"].as_str().unwrap());
    caller.will_call("mcp__codexd__codex_consult", json!({"question": "hi"}));
    terminal.enter("third please");
    until("the model is told", || caller.knows().contains(&notice));
}

#[test]
fn gemini_cli_completes_a_consult_and_has_the_skills() {
    let (world, caller) = user_of(GEMINI, "gemini");
    world.sh(&format!("gemini extensions validate '{}/plugin' 2>&1", env!("CARGO_MANIFEST_DIR")));
    world.editor().delegate("touch made");
    caller.will_call("mcp_codexd_codex_consult", json!({"question": "<<repeat 2 fine>>"}));
    gemini(&world, &caller, "--yolo");
    for part in ["finefine", "adversarial-review", "Unapplied patch of job"] {
        assert_says(&caller.knows(), part);
    }
}

#[test]
fn opencode_completes_a_consult() {
    let (world, caller) = user_of(OPENCODE, "opencode");
    caller.will_call("codexd_codex_consult", json!({"question": "<<repeat 2 fine>>"}));
    let provider = json!({"provider": {"anthropic": {"options": {"baseURL": caller.url, "apiKey": API_KEY}, "models": {"scripted": {}}}}});
    let mut run = world.command("opencode");
    run.args(["run", "--model", "anthropic/scripted", "go"])
        .env("OPENCODE_CONFIG_CONTENT", provider.to_string());
    let ran = run
        .env("OPENCODE_DISABLE_MODELS_FETCH", "1")
        .env("npm_config_offline", "true")
        .output()
        .unwrap();
    assert_says(&stdout(&ran), "idle");
    assert_says(&caller.knows(), "finefine");
}
