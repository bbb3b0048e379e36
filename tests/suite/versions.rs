//! The main flows on each Codex, with each kind of tools, and under each shell.

use codexd_harness::tools::{self, CODEX, NEW_CODEX, OLD_CODEX};
use codexd_harness::{Editor, MODEL};
use serde_json::json;

use crate::{Steps, assert_says, world, world_with_codex};

fn main_flows(version: &str, model: &'static str) {
    let mut world = world_with_codex(version);
    world.use_model(model);
    let mut shim = world.program("codexd-mcp", &[]);
    shim.envs([("GITHUB_TOKEN", "made-up"), ("COLOUR", "green")]);
    let editor = Editor::open(shim);
    assert_eq!(editor.call("codex_status", json!({}))["ready"], true);

    let in_login_shell = r#"<<function exec_command {"cmd": "env; touch no", "login": true}>>"#;
    let answer = editor.ask(&format!("<<sleep 1>> {in_login_shell}"));
    let seen = world.model.tool_outputs().remove(0);
    assert!(
        seen.contains("green") && seen.contains("Read-only") && !seen.contains("made-up"),
        "{seen}"
    );
    assert!(!json!(world.model.requests()).to_string().contains("spawn_agent"));
    let reply = json!({"job_id": answer["meta"]["job_id"], "message": "<<say more>>"});
    assert_eq!(editor.call("codex_job_reply", reply)["summary"], "more");

    assert_eq!(editor.apply(&editor.delegate("echo new > b.txt"))["files"], json!(["b.txt"]));
    assert_eq!(editor.call("codex_review_changes", json!({}))["verdict"], "pass");
    let turn = json!({"prompt": "<<run touch c.txt>> <<say made>>", "sandbox": "workspace-write"});
    assert_eq!(editor.call("codex", turn)["content"], "made");
    assert_eq!(world.sh("ls"), "a.txt\nb.txt\nc.txt\n");
    let session = editor.exec("<<run ls>> <<say listed>>", json!({}));
    assert_eq!(editor.await_exec_cleanup(&session)["final_message"], "listed");

    let job = editor.start("<<run sleep 741>>");
    world.await_process("sleep 741");
    editor.call("codex_job_cancel", json!({"job_id": job}));
    editor.await_cleanup(&job);
    assert!(world.running("sleep 741").is_empty());
}

#[test]
fn the_main_flows_pass_on_the_least_codex() {
    main_flows(OLD_CODEX, "gpt-6-astra");
}

#[test]
fn the_main_flows_pass_on_the_newest_codex() {
    main_flows(NEW_CODEX, MODEL);
}

#[test]
fn the_main_flows_pass_in_code_mode() {
    main_flows(CODEX, MODEL);
}

#[test]
fn the_main_flows_pass_with_plain_function_tools() {
    main_flows(CODEX, "scripted");
}

#[test]
fn a_delegate_writes_its_files_under_each_shell() {
    let world = world();
    let editor = world.editor();
    let here_document = "cat > a.txt <<END\nwhole\nEND\n";
    let scripts = [
        ("zsh", here_document),
        ("bash", here_document),
        ("fish", "cat (echo whole | psub) > a.txt"),
    ];
    for (shell, script) in scripts {
        let file = world.write("script", script);
        let result =
            editor.delegate(&format!("{} {}", tools::find(shell).display(), file.display()));
        assert_says(&result["diff"], "+whole");
    }
}
