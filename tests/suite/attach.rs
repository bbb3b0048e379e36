//! `codexctl attach`, with Codex's real terminal in tmux.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use codexd_harness::{World, eventually, stderr, stdout, until};
use serde_json::{Value, json};

use crate::terminal::Terminal;
use crate::{Steps, assert_says, ctl_json, items, world, world_with_codex};

fn attach<'a>(world: &'a World, id: &Value) -> Terminal<'a> {
    Terminal::run(world, (120, 50), &format!("codexctl attach {}", id.as_str().unwrap()))
}

fn jobs(world: &World) -> Vec<Value> {
    items(&ctl_json(world, &["jobs"])["jobs"]).to_vec()
}

fn quit(terminal: &Terminal) {
    terminal.enter("/quit");
    terminal.shows("ended 0");
}

#[test]
fn the_person_watches_and_steers_a_consult_which_stays_sealed_and_its_caller_gets_the_answer() {
    let world = world();
    let editor = world.editor();
    let call = editor.begin(
        "codex_consult",
        json!({"question": "<<hold go>> <<run echo wat''ched>> <<hold never>>"}),
    );
    world.model.await_asked("hold go");
    let terminal = attach(&world, &jobs(&world)[0]["job_id"]);
    terminal.shows("Working");
    terminal.enter("!touch escaped");
    terminal.shows("codexd: Nothing was run. This thread is sealed");
    terminal.enter("<<repeat 2 steered>>");
    until("the message has arrived", || stdout(&world.ctl(&["audit"])).contains("turn/steer"));
    world.model.open("go");
    assert_eq!(call.ok()["summary"], "steeredsteered");
    terminal.shows("steeredsteered");

    editor.await_cleanup(&jobs(&world)[0]["job_id"]);
    terminal.enter("!touch again");
    until("it is refused too", || terminal.shows("sealed").matches("Nothing was run").count() == 2);
    terminal.enter("/permissions");
    terminal.shows("Full Access");
    terminal.press_until("1", "it is refused", |screen| screen.contains("keeps its permissions"));
    terminal.enter("<<run touch written>> <<repeat 2 again>>");
    terminal.shows("againagain");
    quit(&terminal);
    assert_eq!(world.sh("ls"), "a.txt\n");
    assert_eq!(editor.outcome(&jobs(&world)[0]["job_id"])["summary"], "againagain");
    let audit = ctl_json(&world, &["audit", "--limit", "500"]).to_string();
    assert_says(&audit, r#""codexd.attach thread/shellCommand","decision":"denied""#);
}

#[test]
fn the_person_answers_an_approval_and_the_terminal_outlives_a_crash_of_the_daemon() {
    let world = world();
    let editor = crate::editor_with_forms(&world);
    let thread = editor.thread(json!({"approval_policy": "on-request"}));
    editor.turn(&thread, "<<escalate touch first>> <<hold go>> <<escalate touch second>> <<escalate touch third>> <<repeat 2 over>>");
    let approval = eventually("Codex asks", || {
        items(&ctl_json(&world, &["approvals"])["approvals"]).first().cloned()
    });
    let terminal = attach(&world, &approval["id"]);
    terminal.shows("$ touch first");
    terminal.press_until("Enter", "it has run", |_| world.repo.join("first").exists());

    world.daemon().kill();
    world.model.open("go");
    terminal.shows("$ touch second");
    assert!(world.ctl(&["deny", thread.as_str().unwrap()]).status.success());
    terminal.shows("$ touch third");
    terminal.press_until("Enter", "the turn goes on", |screen| screen.contains("overover"));
    terminal.enter("!touch own");
    until("the person's command has run", || world.repo.join("own").exists());
    editor.wait(&thread);
    terminal.enter("<<repeat 2 more>>");
    terminal.shows("moremore");
    assert_eq!(world.sh("ls"), "a.txt\nfirst\nown\nthird\n");
    until("it is in the log", || {
        stdout(&world.ctl(&["logs", thread.as_str().unwrap()])).contains("moremore")
    });
}

#[test]
fn the_person_interrupts_a_delegate_goes_on_in_its_copy_and_leaves_it_running() {
    let world = world();
    let editor = world.editor();
    let call =
        editor.begin("codex_delegate", json!({"task": "<<run touch early>> <<hold never>>"}));
    until("it has worked", || world.model.requests().len() == 2);
    let top = Terminal::run(&world, (120, 50), "codexctl top");
    top.shows("delegate");
    top.press("t");
    top.shows("Working");
    top.press("Escape");
    assert_eq!(call.response()["result"]["structuredContent"]["error"]["code"], "job_cancelled");
    top.shows("interrupted");
    top.enter("<<hold go>> <<run touch late>>");
    world.model.await_asked("hold go");
    top.shows("Working");
    top.enter("/quit");
    top.shows("1 running");
    world.model.open("go");
    let thread = jobs(&world)[0]["session_id"].take();
    assert_says(
        &stdout(&world.ctl(&["wait", thread.as_str().unwrap()])),
        "early | +0 -0\nlate | +0 -0",
    );
    assert_eq!(world.sh("ls"), "a.txt\n");
}

#[test]
fn only_its_own_terminal_gets_in_and_a_frozen_one_holds_up_nothing() {
    let world = world();
    let editor = world.editor();
    let job = editor.start("<<hold go>> <<stream 60000>>");
    world.model.await_asked("hold go");
    let terminal = attach(&world, &job);
    terminal.shows("Working");
    let socket =
        world.state().join("terminals").read_dir().unwrap().next().unwrap().unwrap().path();
    assert_eq!(
        world.sh(&format!("stat -c %a {socket:?} {:?}", socket.parent().unwrap())),
        "600\n700\n"
    );
    let mut stranger = UnixStream::connect(&socket).unwrap();
    let _ = stranger.write_all(b"GET /rpc HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n");
    assert_eq!(stranger.read(&mut [0]).unwrap_or(0), 0);

    let frozen = world.running("resume --remote").pop().unwrap();
    world.sh(&format!("kill -STOP {}", frozen.pid));
    world.model.open("go");
    assert_eq!(editor.outcome(&job)["ok"], true);
    frozen.kill();
    until("the socket has gone", || !socket.exists());
}

#[test]
fn the_oldest_codex_attaches_and_what_cannot_says_why() {
    let old = world_with_codex("0.153.4");
    let job = old.editor().start("<<hold go>> <<repeat 2 old>>");
    old.model.await_asked("hold go");
    let terminal = attach(&old, &job);
    terminal.shows("hold go");
    old.model.open("go");
    terminal.shows("oldold");
    drop(terminal);

    let world = world();
    crate::pin_model(&world);
    let editor = world.editor();
    let refusal = |id: &Value| stderr(&world.ctl(&["attach", id.as_str().unwrap()]));
    assert_says(
        &refusal(&editor.exec_result(&editor.exec("hi", json!({})))["session_id"]),
        "attach needs a terminal",
    );
    let isolated =
        editor.call("codex_consult", json!({"question": "hi", "isolation": "ignore-rules"}));
    assert_says(&refusal(&isolated["meta"]["job_id"]), "runs in `codex exec`");
    assert_says(&refusal(&json!("0123")), "no such thread");

    let older = world_with_codex("0.148.0");
    let refusal = stderr(&older.ctl(&["attach", "01a2e217-80ae-7662-bb9e-22077888dc6e"]));
    assert_says(&refusal, "needs 0.153.4 or later");
}

#[test]
fn the_terminal_tells_of_a_check_keeps_what_is_typed_meanwhile_and_ends_with_the_daemon() {
    let world = world();
    let editor = world.editor();
    let fresh = editor.thread(json!({}));
    assert_says(&stderr(&world.ctl(&["attach", fresh.as_str().unwrap()])), "no turn yet");
    let check = "until test -e ~/go; do sleep 0.1; done";
    let started = world.ctl(&["delegate", "--detach", "--check", check, "<<run touch made>>"]);
    until("Codex has worked", || world.model.requests().len() == 2);
    let terminal = attach(&world, &stdout(&started).trim().into());
    terminal.shows("The job is running the check");
    terminal.enter("<<repeat 2 typed>>");
    terminal.shows("Your message is job");
    world.sh("touch ~/go");
    terminal.shows("Its check: passed");
    terminal.shows("typedtyped");
    world.ctl(&["stop"]);
    terminal.shows("codexd was stopped");
    assert_eq!(world.running("resume --remote"), []);
}
