//! Starts a job through the shim, kills the shim half way, and fetches the answer through another.
//!
//!     cargo run --example demo

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

use codexd_harness::{Editor, World, tools};
use serde_json::json;

fn main() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR"));
    let programs = env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    let mut build = Command::new(env!("CARGO"));
    build.args(["build", "--quiet"]).args((!cfg!(debug_assertions)).then_some("--release"));
    assert!(build.current_dir(source).status().unwrap().success());

    let codex = own_codex().unwrap_or_else(|| tools::codex(tools::CODEX));
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([codex.clone()].into_iter().chain(env::split_paths(&path))).unwrap();
    println!("Codex: {}", codex.join("codex").display());
    let login = Command::new(codex.join("codex")).args(["login", "status"]).output();
    if login.is_ok_and(|login| login.status.success()) {
        println!("Using your Codex login, for one short question.");
        // A daemon of its own, which leaves yours alone.
        let home = tools::cache().join("demo");
        let program = |name: &str| {
            let mut command = Command::new(programs.join(name));
            command.env("PATH", &path).env("CODEXD_HOME", &home).current_dir(source);
            command
        };
        show(
            || Editor::open(program("codexd-mcp")),
            "In one sentence: what does README.md say this project is for?",
        );
        assert!(program("codexctl").arg("stop").status().unwrap().success());
    } else {
        println!("No Codex login was found, so the real Codex will talk to a scripted model.");
        let world = World::with(&programs, &codex, "home");
        show(|| world.editor(), "<<run wc -l a.txt>> <<sleep 3>> <<say a.txt has two lines.>>");
    }
}

fn own_codex() -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).find(|directory| directory.join("codex").is_file())
}

fn show(open_editor: impl Fn() -> Editor, question: &str) {
    let editor = open_editor();
    let started = editor.call("codex_consult_async", json!({"question": question}));
    println!("1. An editor asks Codex. Job {} is {}.", started["job_id"], started["status"]);
    thread::sleep(std::time::Duration::from_secs(1));
    drop(editor);
    println!("2. The editor is killed.");

    let editor = open_editor();
    let job = &editor.call("codex_job_list", json!({}))["jobs"][0];
    println!("3. A new editor finds job {}, which is {}.", job["job_id"], job["status"]);
    let result = loop {
        let result = editor
            .begin("codex_job_result", json!({"job_id": job["job_id"], "wait_seconds": 50}))
            .result();
        if result["error"]["code"] != "job_running" {
            break result;
        }
    };
    assert_eq!(result["ok"], true, "{}", result["error"]["message"]);
    println!("4. The answer: {}", result["summary"]);
}
