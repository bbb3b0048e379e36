//! `codexctl`.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use codexd_harness::processes::Process;
use codexd_harness::{stderr, stdout, until};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{Steps, assert_says, world};

#[test]
fn exit_statuses_tell_the_cases_apart_and_status_starts_no_daemon() {
    let world = world();
    let code = |arguments: &[&str]| world.ctl(arguments).status.code().unwrap();
    assert_eq!([code(&["status"]), code(&["status", "--json"]), code(&["stop"])], [3, 3, 3]);
    assert!(!world.state().exists());
    assert_eq!(
        [code(&["dance"]), code(&["call", "nothing"]), code(&["call", "codex_status", "{"])],
        [2, 2, 2]
    );
    assert_eq!(
        [code(&["ask", "<<fail 500>>"]), code(&["call", "codex_job_status", r#"{"job_id": "x"}"#])],
        [1, 1]
    );
    assert_eq!([code(&["status"]), code(&["stop"]), code(&["status"])], [0, 0, 3]);
}

#[test]
fn ask_prints_the_whole_answer_as_text_that_cannot_drive_the_terminal() {
    let world = world();
    let finding = json!({"severity": "high", "title": "Off by one", "file": "a.txt", "line": 2, "risk": "Loses a line."});
    let answer =
        json!({"summary": "\u{1b}[2JLook\u{9b}", "findings": [finding], "next_steps": ["Fix it."]});
    let expected = "\u{fffd}[2JLook\u{fffd}\n\na.txt:2: high: Off by one\n  Risk: Loses a line.\n\nNext steps:\n- Fix it.\n";
    assert_eq!(stdout(&world.ctl(&["ask", &format!("<<say {answer}>>")])), expected);
    assert_eq!(
        stdout(&world.ctl(&["ask", "-v <<repeat 30000 abc>>"])),
        "abc".repeat(30_000) + "\n"
    );
    let ctl = world.programs.join("codexctl");
    assert_eq!(world.sh(&format!("echo '<<say piped>>' | '{}' ask -", ctl.display())), "piped\n");
    let result: Value =
        serde_json::from_slice(&world.ctl(&["ask", "--json", "hi"]).stdout).unwrap();
    assert_eq!(result["meta"]["cwd"], json!(world.repo));
}

#[test]
fn status_and_jobs_show_the_work_of_every_editor() {
    let world = world();
    let editor = world.editor();
    let (job, session) =
        (editor.start("<<run sleep 600>>"), editor.exec("<<hold never>>", json!({})));
    world.await_process("sleep 600");
    let shown = stdout(&world.ctl(&["status"]));
    for part in [
        "1 running, 0 queued",
        codexd_harness::tools::CODEX,
        job.as_str().unwrap(),
        session.as_str().unwrap(),
    ] {
        assert_says(&shown, part);
    }
    let status = world.status();
    assert_eq!(
        (&status["runtimes"][0]["state"], &status["cleanup_pending"]),
        (&json!("running"), &json!([]))
    );
    assert_says(&stdout(&world.ctl(&["jobs"])), &format!("{}  running", job.as_str().unwrap()));
}

#[test]
fn ctrl_c_cancels_the_question() {
    let world = world();
    let ask = world
        .program("codexctl", &["ask", "<<hold never>>"])
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    world.model.await_asked("hold never");
    Process::of(ask.id()).unwrap().signal(Signal::INT);
    let output = ask.wait_with_output().unwrap();
    assert_eq!(output.status.signal(), Some(Signal::INT.as_raw()));
    assert_says(&stderr(&output), "job_cancelled");
}

#[test]
fn a_mistyped_flag_is_no_prompt() {
    let world = world();
    for line in [&["ask", "--detatch"][..], &["delegate", "--dry-run"], &["reply", "0", "-x"]] {
        assert_eq!(world.ctl(line).status.code(), Some(2), "{line:?}");
    }
    assert!(world.model.requests().is_empty());
    let ctl = world.programs.join("codexctl");
    world.sh(&format!("echo PIPED | {ctl:?} ask '- a list' --context -"));
    assert_eq!((world.model.asked("PIPED"), world.model.asked("- a list")), (1, 1));
}

#[test]
fn a_closed_pipe_is_no_success() {
    let world = world();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = world.program("codexctl", &["ask", "hi"]).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), &*stderr(&output)), (Some(141), ""));
}

#[test]
fn jobs_are_filtered_by_the_state_that_is_shown() {
    let world = world();
    let prompts = [("done", "<<say yes>>"), ("error", "<<fail 400>>")];
    prompts.iter().for_each(|(_, prompt)| drop(world.ctl(&["ask", prompt])));
    for (state, prompt) in prompts {
        let listed = stdout(&world.ctl(&["jobs", "--status", state]));
        assert!(
            listed.lines().count() == 2 && listed.contains(state) && listed.contains(prompt),
            "{listed}"
        );
    }
}

#[test]
fn the_ids_of_exec_sessions_and_threads_serve_as_those_of_jobs_do() {
    let world = world();
    let editor = world.editor();
    let session =
        editor.exec("<<run printf '\\033[31mred\\033[0m\\rnext'>> <<hold never>>", json!({}));
    let prefix = &session.as_str().unwrap()[..8];
    until("its log has the output", || {
        stdout(&world.ctl(&["logs", prefix])).contains("\nred\nnext\n")
    });
    assert!(world.ctl(&["cancel", prefix]).status.success());
    editor.await_exec_cleanup(&session);

    let thread = editor.thread(json!({}));
    let waiting = editor.turn(&thread, "<<escalate echo \u{202e}hidden>>");
    assert_says(&stdout(&world.ctl(&["approvals"])), r"echo \u{202e}hidden");
    let prefix = &thread.as_str().unwrap()[..30];
    assert_says(&stdout(&world.ctl(&["logs", prefix])), "hidden");
    assert!(world.ctl(&["deny", waiting["pending"][0]["id"].as_str().unwrap()]).status.success());
    assert_says(&stdout(&world.ctl(&["release", "--interrupt", prefix])), "codex resume");
}

#[test]
fn a_job_is_started_followed_continued_and_cancelled_by_the_start_of_its_id() {
    let world = world();
    let ctl = format!("{}/codexctl", world.programs.display());
    let job = world.sh(&format!(
        "echo '<<run echo listed; false>> <<hold end>> <<stream 3>>' | {ctl} ask --detach"
    ));
    let (job, prefix) = (job.trim(), &job[..8]);
    assert_says(&stderr(&world.ctl(&["result", prefix])), "job_running");
    let mut logs = world.program("codexctl", &["logs", "-f", prefix]);
    let following = logs.stdout(Stdio::piped()).spawn().unwrap();
    world.model.open("end");
    let log = stdout(&following.wait_with_output().unwrap());
    assert_eq!(log, "$ /bin/bash -c 'echo listed; false'\nlisted\n[exit status 1]\nw0 w1 w2 \n");
    assert_eq!(
        (stdout(&world.ctl(&["logs", job])), stdout(&world.ctl(&["result", prefix]))),
        (log, "w0 w1 w2 \n".to_owned())
    );
    assert_eq!(stdout(&world.ctl(&["reply", prefix, "<<say again>>"])), "again\n");
    let endless = stdout(&world.ctl(&["reply", "--detach", prefix, "<<hold never>>"]));
    assert_says(&stdout(&world.ctl(&["cancel", endless.trim()])), "cancelled");
    assert_says(&stderr(&world.ctl(&["wait", "nothing"])), "job_not_found");
    for command in ["tools", "completions bash", "top --json", &format!("logs --json {job}")] {
        assert_eq!(
            world.sh(&format!("{{ timeout 2 {ctl} {command} | head -c 0; }} 2>&1")),
            "",
            "{command}"
        );
    }
}

#[test]
fn the_notify_command_hears_of_an_approval_and_of_the_end() {
    let world = world();
    world.settings(r#"notify = ["sh", "-c", "echo \"$1 $CODEXD_EVENT\" >> ~/heard", "notify"]"#);
    let editor = world.editor();
    let asking = editor.begin("codex", json!({"prompt": "PRIVATE <<escalate true>>"}));
    let heard = |lines| {
        codexd_harness::eventually("it is heard", || {
            Some(world.sh("cat ~/heard 2> /dev/null || true"))
                .filter(|heard| heard.lines().count() == lines)
        })
    };
    let id = heard(1).split(' ').nth(5).unwrap().to_owned();
    assert!(world.ctl(&["deny", &id[..8]]).status.success());
    asking.ok();
    let all = heard(2);
    assert!(
        all.contains("has ended (done)")
            && all.contains(r#""event":"answer_needed""#)
            && !all.contains("PRIVATE")
    );
}

#[test]
fn the_tool_reference_is_that_of_the_registry() {
    let page =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference.md")).unwrap();
    assert!(
        stdout(&world().ctl(&["tools", "--markdown"])) == page,
        "run `codexctl tools --markdown > docs/reference.md`"
    );
}
