//! No process is left, none is falsely said to be gone, and no stranger is signalled.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use codexd_harness::processes::Process;
use codexd_harness::{Editor, World, eventually, stdout, tools, until};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{Steps, assert_says, exec, hangs, items, mcp_server, script, tamper, world};

#[test]
fn the_descendants_of_a_killed_keeper_are_ended_with_or_without_its_daemon() {
    let adopted = if crate::IS_PORTABLE { "mark" } else { "subreaper" };
    for (restart_daemon, method) in [(false, adopted), (true, "mark")] {
        let world = world();
        let editor = exec::unsandboxed(&world);
        let (session, children) = exec::start_escapers(&world, &editor);
        let spared = editor.exec("<<run sleep 800>> <<say spared>>", json!({}));
        let sleep = world.await_process("sleep 800");
        let mut elders = std::iter::successors(children[0].parent(), Process::parent);
        let keeper = elders.find(|elder| elder.command.contains("codexd keeper")).unwrap();
        if restart_daemon {
            world.daemon().kill();
        }
        keeper.kill();
        let result = editor.await_exec_cleanup(&session);
        assert!(!children.iter().any(Process::is_alive) && sleep.is_alive());
        assert_eq!(
            (&result["state"], &result["cleanup_method"]),
            (&json!("failed"), &json!(method))
        );
        assert_says(&result["error"]["message"], "keeper");
        sleep.kill();
        assert_eq!(editor.exec_result(&spared)["final_message"], "spared");
    }
}

/// A session with a child that survives KILL for as long as the returned debugger lives.
fn start_undead(world: &World, editor: &Editor) -> (Value, Child) {
    let (python, undead) = (tools::pip("mcp==2.4.1"), script("undead.py"));
    let command = format!("{} {undead} child", python.display());
    let session =
        editor.exec(&format!("<<run {command} & wait>>"), json!({"sandbox": "danger-full-access"}));
    let child = world.await_process(&command);
    until("the child is ready", || world.repo.join("ready").exists());
    let mut debugger = world.command(python);
    debugger.arg(undead).arg(child.pid.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut debugger = debugger.spawn().unwrap();
    assert_eq!(
        BufReader::new(debugger.stdout.take().unwrap()).lines().next().unwrap().unwrap(),
        "attached"
    );
    (session, debugger)
}

fn await_pending(world: &World) {
    until("cleanup is pending", || world.ctl(&["status"]).status.code() == Some(4));
}

#[test]
fn a_process_that_will_not_end_closes_its_workspace_until_it_does() {
    for kill_keeper in [false, true] {
        let world = world();
        world.settings("stop_grace = \"100ms\"");
        let editor = exec::unsandboxed(&world);
        let (session, mut debugger) = start_undead(&world, &editor);
        let which = json!({"session_id": session});
        if kill_keeper {
            world.keeper().kill();
        } else {
            editor.call("codex_exec_cancel", which.clone());
        }
        await_pending(&world);
        assert_says(&stdout(&world.ctl(&["status"])), "undead.py child");
        assert!(world.status()["cleanup_pending"][0]["processes"][0]["age_seconds"].is_u64());
        assert_eq!(world.ctl(&["cleanup"]).status.code(), Some(4));
        assert_says(&editor.app("runtimes.cleanup.preview", json!({})), "undead.py child");
        let retried = editor.app("runtimes.cleanup.perform", json!({"confirm_cleanup": true}));
        assert_says(&retried, "undead.py child");
        let result = editor.exec_result(&session);
        assert_eq!(result["cleanup_confirmed"], false);
        editor.refused("codex_exec_release", which, "codex.exec.cleanup_unconfirmed");
        editor.refused("codex_consult", json!({"question": "hi"}), "cleanup_pending");
        let elsewhere = json!({"upstream_session_id": result["upstream_session_id"], "workspace_root": world.home});
        editor.refused("codex_exec_resume", elsewhere, "cleanup_pending");
        editor.call("codex_consult", json!({"question": "hi", "workspace_root": world.home}));

        world.daemon().kill();
        editor.refused("codex_consult", json!({"question": "hi"}), "cleanup_pending");
        debugger.wait().unwrap();
        editor.await_exec_cleanup(&session);
        editor.ask("hi");
        assert_eq!(world.ctl(&["status"]).status.code(), Some(0));
    }
}

#[test]
fn a_person_can_write_pending_cleanup_off_but_it_is_never_called_confirmed() {
    let world = world();
    world.settings("stop_grace = \"100ms\"");
    let editor = exec::unsandboxed(&world);
    let (session, mut debugger) = start_undead(&world, &editor);
    assert_eq!(world.ctl(&["stop"]).status.code(), Some(4));
    editor.refused("codex_consult", json!({"question": "hi"}), "cleanup_pending");
    assert_eq!(world.ctl(&["cleanup", "--forget"]).status.code(), Some(0));
    editor.ask("hi");
    let result = editor.exec_result(&session);
    assert_eq!(
        (&result["cleanup_confirmed"], &result["cleanup_method"]),
        (&json!(false), &json!("forgotten"))
    );
    debugger.wait().unwrap();
    until("its keeper has gone too", || world.running("codexd keeper").len() == 1);
}

#[test]
fn a_stray_in_a_shared_runtime_leaves_the_job_unconfirmed_until_the_runtime_has_drained() {
    let world = hangs::world_with_standin();
    let editor = world.editor();
    let other =
        editor
            .call("codex_consult_async", json!({"question": "deaf", "workspace_root": world.home}))
            ["job_id"]
            .take();
    let job = editor.start("stray");
    let stray = world.await_process("sleep 900");
    await_pending(&world);
    assert_eq!(
        (&editor.status(&job)["cleanup_confirmed"], &world.status()["runtimes"][0]["state"]),
        (&json!(false), &json!("draining"))
    );
    assert!(stray.is_alive());
    editor.call("codex_job_cancel", json!({"job_id": other}));
    assert_eq!(editor.await_cleanup(&job)["cleanup_method"], crate::KEEPER_METHOD);
    assert!(!stray.is_alive());
}

#[test]
fn twenty_jobs_with_an_mcp_server_leave_processes_and_descriptors_as_they_were() {
    let world = world();
    world.codex_settings(&mcp_server());
    world.settings("idle_thread = \"1s\"");
    let editor = world.editor();
    let job =
        || editor.await_cleanup(&editor.ask("<<tool mine read>> <<run true>>")["meta"]["job_id"]);
    job();
    let (daemon, keeper) = (world.daemon(), world.keeper());
    let count = || (world.processes().len(), daemon.descriptors(), keeper.descriptors());
    until("the MCP server has gone", || world.running("server.mjs").is_empty());
    let before = count();
    (0..20).for_each(|_| drop(job()));
    until("all is as it was", || {
        let after = count();
        after.0 <= before.0 && after.1 <= before.1 && after.2 == before.2
    });
}

#[test]
fn a_stored_pid_that_a_stranger_has_now_gets_no_signal() {
    for (field, value, method) in
        [("started", json!(1), "mark"), ("boot", json!("another"), "reboot")]
    {
        let world = world();
        let editor = world.editor();
        let job = editor.start("<<stall so far>>");
        until("the model has begun", || editor.status(&job)["activity"] == "writing");
        let (runtime, mut everything) =
            (world.status()["runtimes"][0]["id"].take(), world.processes());
        everything.iter().for_each(|process| process.signal(Signal::STOP));
        everything.drain(..).for_each(|process| process.kill());
        let mut stranger = world.command("sleep").arg("999").spawn().unwrap();
        tamper(&world, "processes", runtime.as_str().unwrap(), |mut record| {
            (record["keeper"]["pid"], record["keeper"][field]) = (stranger.id().into(), value);
            record.to_string()
        });

        let editor = world.editor();
        let cause = if method == "reboot" { "machine was restarted" } else { "keeper" };
        assert_says(&editor.outcome(&job)["error"]["message"], cause);
        assert_eq!(editor.await_cleanup(&job)["cleanup_method"], method);
        assert_eq!(
            editor.call("codex_job_reply", json!({"job_id": job, "message": "<<say back>>"}))["summary"],
            "back"
        );
        assert_eq!(stranger.try_wait().unwrap(), None);
        stranger.kill().and_then(|()| stranger.wait()).unwrap();
    }
}

#[test]
fn codexd_in_the_users_codex_settings_does_no_harm_and_refuses_nested_calls() {
    let world = world();
    world.codex_settings(&format!(
        "[mcp_servers.self]\nrequired = true\ncommand = {:?}",
        world.programs.join("codexd-mcp")
    ));
    let editor = world.editor();
    assert_eq!(editor.ask("<<tool self codex_job_list>> <<say fine>>")["summary"], "fine");
    assert_says(&world.model.tool_outputs()[0], "nested_call");
}

#[test]
fn an_idle_daemon_stops_its_runtime_and_then_exits() {
    let world = world();
    world.settings("idle_runtime = \"1s\"\nidle_exit = \"6s\"");
    let editor = world.editor();
    let slow = editor.start("<<sleep 2>>");
    let (daemon, keeper) = (world.daemon(), world.keeper());
    assert_eq!(editor.outcome(&slow)["ok"], true);
    until("the runtime has stopped", || !keeper.is_alive());
    assert!(daemon.is_alive());
    until("only the shim is left", || world.processes().len() == 1);
    assert_eq!(editor.outcome(&slow)["ok"], true);
}

#[test]
fn the_disconnect_policy_cancels_or_waits_for_the_editor_to_come_back() {
    let world = world();
    world.settings("max_running_jobs = 1");
    let watcher = world.editor();
    let abandon = |policy| {
        let editor = world.editor_with(&["--on-disconnect", policy]);
        (editor.start("<<hold end>>"), editor.exec("<<hold end>>", json!({})))
    };
    for policy in ["cancel", "1s"] {
        let (job, session) = abandon(policy);
        assert_says(&watcher.outcome(&job)["error"]["message"], "--on-disconnect");
        assert_eq!(watcher.await_exec_cleanup(&session)["state"], "cancelled");
    }
    let blocker = watcher.start("<<hold first>>");
    let (kept, _) = abandon("3s");
    until("the daemon has noticed", || world.status()["daemon"]["connections"] == 2);
    let returned = world.editor();
    returned.tools();
    world.model.open("first");
    watcher.outcome(&blocker);
    assert_eq!(
        returned.call("codex_job_status", json!({"job_id": kept, "wait_seconds": 4}))["status"],
        "running"
    );
    drop(returned);
    assert_eq!(watcher.outcome(&kept)["error"]["code"], "job_cancelled");
}

#[test]
fn a_start_that_is_cancelled_before_its_process_appears_is_still_cleaned_up() {
    let world = world();
    let (points, editor) = (world.points(), world.editor());
    let trap = points.trap("keeper spawned");
    let start = editor.begin("codex_exec_start", json!({"prompt": "<<run sleep 900>>"}));
    let held = trap.sprung();
    let cancelled = points.trap("call cancelled");
    editor.notify("notifications/cancelled", json!({"requestId": start.id}));
    cancelled.sprung();
    drop(held);
    let session = eventually("the session is listed", || {
        editor.call("codex_exec_list", json!({}))["result"]["sessions"]
            .get(0)
            .map(|s| s["session_id"].clone())
    });
    assert_eq!(editor.await_exec_cleanup(&session)["state"], "cancelled");

    let trap = points.trap("keeper spawned");
    editor.begin("codex_consult", json!({"question": "never"}));
    let held = trap.sprung();
    let job = editor.call("codex_job_list", json!({}))["jobs"][0]["job_id"].take();
    assert_eq!(editor.call("codex_job_cancel", json!({"job_id": job}))["status"], "cancelled");
    drop(held);
    editor.await_cleanup(&job);
    assert_eq!((world.model.asked("never"), items(&world.status()["runtimes"]).len()), (0, 1));
}

#[test]
fn a_stop_waits_for_a_launch_under_way_and_ends_it_too() {
    let world = world();
    let (points, editor) = (world.points(), world.editor());
    let trap = points.trap("launch committed");
    let start = editor.begin("codex_exec_start", json!({"prompt": "<<run sleep 900>>"}));
    let (held, daemon) = (trap.sprung(), world.daemon());
    daemon.signal(Signal::TERM);
    until("the daemon is stopping", || world.status()["daemon"]["stopping"] == true);
    drop(held);
    let session = start.ok()["result"]["session_id"].take();
    until("only the shim is left", || world.processes().len() == 1);
    let result = editor.exec_result(&session);
    assert_eq!(
        (&result["error"]["code"], &result["cleanup_confirmed"]),
        (&json!("codex.exec.stopped"), &json!(true))
    );
}
