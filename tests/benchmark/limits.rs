//! Each limit of size or number at its default, passed by far, while codexd's memory is capped.
//!
//! A program that needs more than the cap aborts, and a call that takes a minute fails.

use std::path::Path;
use std::process::Stdio;

use codexd_harness::processes::Process;
use codexd_harness::{Editor, World, stderr};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::{Value, json};

use crate::{show, timed};

const CAP_BYTES: u64 = 256 << 20;

/// Passes a limit, and returns the time of the call that did and what it was told.
type Trial = fn(&World, &Editor) -> (f64, String);

pub fn print(programs: &Path) {
    println!("| Past the limit | Outcome | ms | Largest process, MB |\n|---|---|--:|--:|");
    let trials: [(&str, Trial); 10] = [
        ("An MCP message of 300 MB", mcp_message),
        ("40 MB piped to `codexctl ask`", piped_input),
        ("A prompt of 15 MB", |_, editor| {
            let question = json!({"question": "x".repeat(15_000_000)});
            refusal(editor, "codex_consult", question, "input_too_large")
        }),
        ("A line of 80 MB from Codex", |world, editor| {
            refusal(editor, "codex.app.methods.call", read_file(world, 60_000_000), "codex_failed")
        }),
        ("A result of 2 MB", result_page),
        ("A history page of 2 MB", |_, editor| {
            let read =
                json!({"thread_id": long_answer(editor)["session_id"], "include_turns": true});
            refusal(editor, "codex.app.thread.read", read, "codex.app.history_page_too_large")
        }),
        ("A native reply of 20 MB", |world, editor| {
            let read = read_file(world, 15_000_000);
            refusal(editor, "codex.app.methods.call", read, "codex.app.response_too_large")
        }),
        ("The 1,001st queued job", queue),
        ("The 65th exec session", sessions),
        ("500,000 events of one session", events),
    ];
    for (what, trial) in trials {
        let world = World::new(programs);
        let editor = world.editor();
        // Codex starts and describes its protocol first, and so does not inherit the cap.
        editor.call("codex_consult", json!({"question": "hi"}));
        editor.call("codex_capabilities", json!({}));
        let ours = world.running(programs.to_str().unwrap());
        ours.iter().for_each(cap);
        let (time, outcome) = trial(&world, &editor);
        assert!(ours.iter().all(Process::is_alive), "{what}: {ours:?}");
        let peak = ours.iter().map(Process::peak_memory).max().unwrap();
        println!("| {what} | {outcome} | {} | {} |", show(time), peak / 1000);
    }
}

fn cap(process: &Process) {
    let limit = Rlimit { current: Some(CAP_BYTES), maximum: Some(CAP_BYTES) };
    prlimit(Pid::from_raw(process.pid as i32), Resource::Data, limit).unwrap();
}

fn refusal(editor: &Editor, tool: &str, arguments: Value, code: &str) -> (f64, String) {
    (timed(|| editor.refused(tool, arguments, code)).0, format!("`{code}`"))
}

/// Codex answers in base64, which is a third larger.
fn read_file(world: &World, bytes: usize) -> Value {
    let file = world.write(world.repo.join("large"), &"x".repeat(bytes));
    json!({"method": "fs/readFile", "params": {"path": file}})
}

fn mcp_message(_: &World, editor: &Editor) -> (f64, String) {
    let question = json!({"question": "x".repeat(300_000_000)});
    let (time, response) = timed(|| editor.begin("codex_consult", question).response());
    assert_eq!(response["error"]["code"], -32600);
    (time, "MCP error -32600".to_owned())
}

fn piped_input(world: &World, _: &Editor) -> (f64, String) {
    let file = std::fs::File::open(world.write("large", &"x".repeat(40_000_000))).unwrap();
    let mut ask = world.program("codexctl", &["ask"]);
    let (time, output) = timed(|| ask.stdin(Stdio::from(file)).output().unwrap());
    assert!(stderr(&output).contains("more than 16 MiB"), "{}", stderr(&output));
    (time, "refused by the client".to_owned())
}

/// Returns the job's `meta`.
fn long_answer(editor: &Editor) -> Value {
    editor.call("codex_consult", json!({"question": "<<repeat 400000 words>>"}))["meta"].take()
}

fn result_page(_: &World, editor: &Editor) -> (f64, String) {
    let meta = long_answer(editor);
    let next = json!({"job_id": meta["job_id"], "cursor": meta["next_cursor"]});
    let (time, page) = timed(|| editor.call("codex_job_result", next));
    (time, format!("a page of {} kB", page.to_string().len().div_ceil(1000)))
}

fn queue(_: &World, editor: &Editor) -> (f64, String) {
    let question = json!({"question": "<<hold never>>"});
    let start = |_| editor.begin("codex_consult_async", question.clone());
    Vec::from_iter((0..1016).map(start)).into_iter().for_each(|job| _ = job.ok());
    refusal(editor, "codex_consult", question, "queue_full")
}

fn sessions(world: &World, editor: &Editor) -> (f64, String) {
    world.install("codex", "#!/bin/sh\nexec sleep 600\n");
    (0..64).for_each(|_| _ = editor.call("codex.exec.start", json!({"prompt": "hi"})));
    refusal(editor, "codex.exec.start", json!({"prompt": "hi"}), "codex.exec.session_limit")
}

fn events(world: &World, editor: &Editor) -> (f64, String) {
    world.install("codex", "#!/bin/sh\nyes '{\"type\":\"item.updated\"}' | head -n 500000\n");
    let (time, page) = timed(|| {
        let started = editor.call("codex.exec.start", json!({"prompt": "hi"}));
        let session = &started["result"]["session_id"];
        editor.call("codex.exec.result", json!({"session_id": session, "wait_seconds": 60}));
        editor.call("codex.exec.events", json!({"session_id": session}))
    });
    (time, format!("{} reported as missed", page["result"]["missed_events"]))
}
