//! Over weeks of use: runtimes, descriptors and disk stay bounded, and no client marks another's work.

use std::fs;

use codexd_harness::{Editor, World, eventually, stderr, stdout, until};
use serde_json::{Value, json};

use crate::{Mounted, Steps, assert_says, ctl_json, items, world};

fn ctl_line(world: &World, before: &str, words: &str) -> String {
    world.sh(&format!("{before} {}/codexctl {words}", world.programs.display()))
}

fn runtimes(world: &World) -> usize {
    items(&world.status()["runtimes"]).len()
}

fn disk(world: &World, part: &str) -> u64 {
    world.status()["disk"][format!("{part}_bytes")].as_u64().unwrap() / 1_000_000
}

fn spares(world: &World) -> usize {
    world.sh("find ~/.local/state/codexd/repositories -name 'free-*' -prune").lines().count()
}

#[test]
fn hooks_and_direnv_share_the_terminals_runtime_and_few_others_stay_idle() {
    let world = world();
    let hook = format!("#!/bin/sh\n{}/codexctl review >&2\n", world.programs.display());
    world.install("pre-commit", &hook);
    world.sh("git config core.hooksPath $(dirname $(command -v pre-commit))");
    world.ctl(&["ask", "hi"]);
    for n in 0..3 {
        world.sh(&format!(
            "echo {n} >> a.txt; DIRENV_DIFF={n} git -c x.y={n} commit -qam {n} --date=2020-01-1{n}T12:00"
        ));
    }
    assert_eq!((world.model.asked("Review the code"), runtimes(&world)), (3, 1));

    let first = world.keeper();
    let busy = world.editor_with(&["--tools", "jobs"]);
    for n in 0..7 {
        ctl_line(&world, &format!("PROJECT={n}"), "ask hi");
        busy.ask("hi");
    }
    until("four are left", || runtimes(&world) == 4);
    assert!(first.is_alive(), "the one in use was stopped");
}

#[test]
fn the_first_clients_umask_niceness_and_limits_reach_nobody_elses_work() {
    let world = world();
    let show = "ask '<<run echo $(umask) $(nice) $(ulimit -f) $(ulimit -Ht) $(ulimit -Hn)>>'";
    let seen = || world.model.tool_outputs()[0].trim_end().lines().last().unwrap().to_owned();
    let limited = "umask 077; ulimit -f 2000000; ulimit -t 9000; ulimit -n 300; nice -n 7";
    let line = "bash -c 'echo $(umask) $(nice) $(ulimit -f) $(ulimit -Ht) $(ulimit -Hn)'";
    let mut first = world.command("sh");
    first.args(["-c", &format!("{limited} \"$0\"")]).arg(world.programs.join("codexd-mcp"));
    let first = Editor::open(first);
    let running = first.start("<<hold end>> <<say went on>>");

    for before in ["", limited, "umask 002;"] {
        ctl_line(&world, before, show);
        assert_eq!(seen(), world.sh(&format!("{before} {line}")).trim_end());
    }
    world.model.open("end");
    assert_eq!(first.outcome(&running)["summary"], "went on");
}

#[test]
fn a_low_soft_limit_of_open_files_is_raised_and_a_low_hard_one_is_named() {
    let world = world();
    ctl_line(&world, "ulimit -Sn 40;", "jobs");
    let editors: Vec<_> = (0..60).map(|_| world.editor()).collect();
    editors.iter().for_each(|editor| drop(editor.call("codex_job_list", json!({}))));
    drop(editors);
    world.ctl(&["stop"]);

    let mut daemon = world.command("sh");
    daemon.args(["-c", "ulimit -n 64; exec \"$0\""]).arg(world.programs.join("codexd"));
    let mut daemon = daemon.spawn().unwrap();
    world.status();
    let mut editors = Vec::new();
    let refusal = eventually("an editor is refused", || {
        editors.push(world.editor());
        let result = editors.last()?.begin("codex_job_list", json!({})).result();
        (result["ok"] == false).then_some(result)
    });
    assert_says(&refusal, "limit of open files");
    assert_says(&stdout(&world.ctl(&["doctor"])), "64 can be open, and nearly all are");
    drop(editors);
    world.ctl(&["stop"]);
    daemon.wait().unwrap();
}

#[cfg(target_os = "linux")]
#[test]
fn what_notify_starts_is_not_killed_with_a_keeper_and_leaves_no_zombie() {
    let world = world();
    world.settings(r#"notify = ["sh", "-c", "setsid sleep 777 & (sleep 0.2 &)"]"#);
    let editor = world.editor();
    editor.ask("hi");
    let (orphan, daemon) = (world.await_process("sleep 777"), world.daemon());
    until("it has come to the daemon", || orphan.parent().as_ref() == Some(&daemon));
    world.keeper().kill();
    until("the runtime is cleaned up", || runtimes(&world) == 0);
    assert!(orphan.is_alive());
    orphan.kill();
    until("the daemon has no child left", || {
        world.sh(&format!("cat /proc/{}/task/*/children 2>&1; true", daemon.pid)).is_empty()
    });
}

fn delegate_with_new_data(world: &World, editor: &Editor, line: &str) -> Value {
    world.sh("head -c 5000000 /dev/urandom > data");
    let result = editor.delegate(line);
    editor.await_cleanup(&result["meta"]["job_id"]);
    result
}

fn reply(editor: &Editor, result: &Value) -> Value {
    let arguments = json!({"job_id": result["meta"]["job_id"], "message": "<<run touch more>>"});
    editor.begin("codex_job_reply", arguments).result()
}

#[test]
fn snapshots_go_with_their_jobs_and_prune_takes_nothing_that_a_job_needs() {
    let world = world();
    let editor = world.editor();
    let [unapplied, settled] =
        ["echo new > made", "true"].map(|line| delegate_with_new_data(&world, &editor, line));
    for _ in 0..3 {
        let gone = delegate_with_new_data(&world, &editor, "true");
        editor.call("codex_job_consume_result", json!({"job_id": gone["meta"]["job_id"]}));
    }
    until("those of two jobs and the latest are left", || disk(&world, "snapshots") == 15);
    assert_eq!(disk(&world, "copies"), 5);
    assert_says(&stdout(&world.ctl(&["status"])), "snapshots 15 MB, copies 5 MB");

    assert!(ctl_json(&world, &["prune"])["freed_bytes"].as_u64() > Some(10_000_000));
    assert_eq!((disk(&world, "snapshots"), disk(&world, "copies")), (10, 0));
    world.ctl(&["prune", "--all"]);
    assert_eq!(disk(&world, "snapshots"), 5);
    assert_says(&reply(&editor, &settled)["error"]["message"], "deleted to make room");
    assert_eq!(editor.apply(&reply(&editor, &unapplied))["files"], json!(["made", "more"]));
}

#[test]
fn prune_gives_back_the_room_of_a_deleted_patch() {
    let world = world();
    let editor = world.editor();
    let large = editor.delegate("head -c 12000000 /dev/urandom > large");
    editor.apply(&large);
    editor.call("codex_job_consume_result", json!({"job_id": large["meta"]["job_id"]}));
    editor.ask("hi");
    world.ctl(&["prune"]);
    assert!(disk(&world, "total") < 5, "{}", world.status()["disk"]);
}

#[test]
fn past_their_budget_old_snapshots_go_but_never_those_of_an_unapplied_patch() {
    let world = world();
    world.settings("max_snapshot_bytes = 12000000");
    let editor = world.editor();
    let unapplied = delegate_with_new_data(&world, &editor, "echo new > made");
    for _ in 0..3 {
        delegate_with_new_data(&world, &editor, "true");
        until("they fit", || disk(&world, "snapshots") + disk(&world, "copies") <= 12);
    }
    world.sh("head -c 13000000 /dev/urandom > data");
    let refused = editor.refused("codex_delegate", json!({"task": "hi"}), "disk_full");
    assert_says(&refused["message"], "`max_snapshot_bytes`");
    assert_says(&refused["message"], "data (13000000)");
    assert_eq!(editor.apply(&unapplied)["files"], json!(["made"]));
}

#[test]
fn of_many_delegates_that_end_together_four_copies_are_kept() {
    let world = world();
    let editor = world.editor();
    let start =
        |_| editor.call("codex_delegate_async", json!({"task": "<<hold end>>"}))["job_id"].take();
    let jobs: Vec<_> = (0..10).map(start).collect();
    until("all are at work", || world.model.asked("<<hold end>>") == 10);
    world.model.open("end");
    jobs.iter().for_each(|job| drop(editor.await_cleanup(job)));
    assert_eq!(spares(&world), 4);
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn what_does_not_fit_on_the_disk_gives_its_room_back() {
    let world = world();
    let _mounted = Mounted::new(&world, &world.state(), "48m");
    let editor = world.editor();
    world.sh("head -c 60000000 /dev/urandom > data");
    editor.refused("codex_delegate", json!({"task": "hi"}), "disk_full");
    // The snapshot fits, and its copy does not.
    world.sh("head -c 28000000 /dev/urandom > data");
    let failed = editor.begin("codex_delegate", json!({"task": "hi"})).result();
    assert_eq!(failed["error"]["code"], "worktree_error");
    world.sh("rm data");
    world.ctl(&["prune", "--all"]);
    until("the room is back", || disk(&world, "total") < 5);

    world.sh("head -c 38000000 /dev/zero > ~/.local/state/codexd/filler");
    let rows = json!([{"table": "t", "id": "1", "columns": {"text": "x ".repeat(6_000_000)}}]);
    let mut import = json!({"subject": "local", "rows": rows});
    let call = |import: &Value| {
        let file = world.write("import.json", &import.to_string());
        let mut call = world.program("codexctl", &["call", "codexd.import", "-"]);
        let output = call.stdin(fs::File::open(file).unwrap()).output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout)
            .unwrap_or_else(|_| panic!("{}", stderr(&output)))
    };
    import["plan_digest"] = call(&import)["plan_digest"].take();
    assert_eq!(call(&import)["error"]["code"], "store_unavailable");
    until("the store has shrunk", || disk(&world, "store") < 3);
    assert_eq!(editor.ask("hi")["summary"], "ok");
    assert!(world.ctl(&["stop"]).status.success());
}
