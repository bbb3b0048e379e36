//! Cleanup with no subreaper, where the system's own programs hide their environment, as on macOS.

use codexd_harness::processes::Process;
use codexd_harness::{World, eventually, stdout, tools, until};
use serde_json::json;

use crate::{Steps, assert_says, exec, hangs, world};

/// Leaves an orphan of the system's that shows no tie to anything.
fn hidden_orphan(world: &World) -> String {
    let script = "#!/bin/sh\nperl -MPOSIX -e 'fork and exit; setsid; fork and exit; exec qw(/bin/sleep 700)' < /dev/null > /dev/null 2>&1\n";
    world.install("hide", script).display().to_string()
}

#[test]
fn an_orphan_that_may_be_ours_gets_no_signal_and_leaves_cleanup_unconfirmed() {
    let world = world();
    let editor = exec::unsandboxed(&world);
    let prompt = format!("<<run {}>>", hidden_orphan(&world));
    let session = editor.exec(&prompt, json!({"sandbox": "danger-full-access"}));
    let orphan = world.await_process("/bin/sleep 700");
    let is_pending = || world.ctl(&["status"]).status.code() == Some(4);
    until("cleanup is judged", || {
        is_pending() || editor.exec_result(&session)["cleanup_confirmed"] == true
    });
    assert_says(&stdout(&world.ctl(&["status"])), "/bin/sleep 700");
    world.daemon().kill();
    until("it is pending again", is_pending);
    assert!(orphan.is_alive() && editor.exec_result(&session)["cleanup_confirmed"] == false);
    orphan.kill();
    assert_eq!(editor.await_exec_cleanup(&session)["cleanup_method"], "mark");
}

#[test]
fn the_orphans_of_a_job_on_a_shared_runtime_are_ended_or_waited_for() {
    let world = hangs::world_with_standin();
    let editor = world.editor();
    let node = tools::find("node");
    // A copy is no program of the system's.
    world.sh(&format!("cp {node:?} ~/node"));
    let marked = "~/node -e 'setInterval(() => {}, 700)' < /dev/null > /dev/null 2>&1 &";
    world.write("command", &format!("cd {:?}\n{marked}\n{}", world.repo, hidden_orphan(&world)));
    let job = editor.start("command");
    let hidden = world.await_process("/bin/sleep 700");
    until("cleanup is judged", || {
        world.ctl(&["status"]).status.code() == Some(4)
            || editor.status(&job)["cleanup_confirmed"] == true
    });
    assert_eq!((world.running("setInterval"), hidden.is_alive()), (vec![], true));
    assert_eq!(editor.status(&job)["cleanup_confirmed"], false);
    hidden.kill();
    editor.await_cleanup(&job);
}

#[test]
fn a_child_that_ignores_term_is_killed_after_its_parent_has_gone_and_its_keeper_is_reaped() {
    let world = world();
    let editor = exec::unsandboxed(&world);
    let deaf = "perl -MPOSIX -e '$SIG{TERM} = $SIG{HUP} = q(IGNORE); setsid; chdir q(/); exec qw(/bin/sleep 701)' & wait";
    let session = editor.exec(&format!("<<run {deaf}>>"), json!({"sandbox": "danger-full-access"}));
    let child = eventually("it runs", || {
        world.running("/bin/sleep 701").into_iter().find(|it| it.command == "/bin/sleep 701")
    });
    let mut elders = std::iter::successors(child.parent(), Process::parent);
    let keeper = elders.find(|elder| elder.command.contains("codexd keeper")).unwrap();
    editor.call("codex_exec_cancel", json!({"session_id": session}));
    editor.await_exec_cleanup(&session);
    assert!(!child.is_alive());
    until("the keeper is reaped", || Process::of(keeper.pid).is_none());
}

#[test]
fn a_shell_that_hides_its_variables_belongs_to_the_job_that_its_child_names() {
    let world = hangs::world_with_standin();
    let editor = world.editor();
    world.sh(&format!("cp {:?} ~/node", tools::find("node")));
    let child = "~/node -e 'require(`fs`).writeFileSync(process.env.HOME + `/up`, ``); setInterval(() => {}, 702)'";
    world.write("shell", &format!("{child}; sleep 703"));
    let job = editor.start("shell");
    assert_eq!(editor.await_cleanup(&job)["cleanup_method"], "attribution");
    assert_eq!([world.running("/shell"), world.running("sleep 703")], [[], []]);
}
