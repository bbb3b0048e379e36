//! What callers of the Computer MCP adapter rely on: records by project, upkeep, and arguments.

use codexd_harness::{Editor, World, until};
use serde_json::{Value, json};

use crate::leases::{acquire, expire};
use crate::{Steps, assert_says, ctl_json, items, stored, with, world};

fn editor_in(world: &World, directory: &str) -> Editor {
    let mut shim = world.program("codexd-mcp", &[]);
    shim.current_dir(world.home.join(directory));
    Editor::open(shim)
}

fn terms(more: Value) -> Value {
    with(json!({"objective": "o", "accepted_scope": ["."], "acceptance_criteria": ["c"]}), more)
}

fn create_run(editor: &Editor) -> Value {
    editor.result("codex.run.create", terms(json!({})))["id"].take()
}

#[test]
fn a_projects_records_are_not_listed_read_or_changed_from_another() {
    let world = world();
    world.sh("git clone -q . ~/other && git worktree add -q ~/beside");
    let (here, there) = (world.editor(), editor_in(&world, "other"));
    let (lease, run) = (acquire(&here, "a"), create_run(&here));
    let plan = json!({"agent_id": "b", "branch": "b", "parent_lease_id": lease});
    let tree = here.result("codex.worktree.provision.plan", plan)["id"].take();

    let beside = editor_in(&world, "beside");
    let lists = [("run", "runs"), ("worktree.leases", "leases"), ("worktree.managed", "worktrees")];
    for (family, list) in lists {
        let count = |editor: &Editor, arguments| {
            items(&editor.result(&format!("codex.{family}.list"), arguments)[list]).len()
        };
        assert_eq!([&here, &beside, &there].map(|editor| count(editor, json!({}))), [1, 1, 0]);
        assert_eq!(count(&there, json!({"all_workspaces": true})), 1);
        let mut elsewhere = world.program("codexctl", &["--json", list, "--here"]);
        let printed = elsewhere.current_dir(world.home.join("other")).output().unwrap().stdout;
        let printed = serde_json::from_slice::<Value>(&printed).unwrap().to_string();
        assert_says(&printed, &format!("\"{list}\":[]"));
        assert_says(&ctl_json(&world, &[list]), &format!("\"{list}\":[{{"));
    }

    let release = json!({"lease_id": lease, "expected_revision": 1, "reason": "r"});
    let cancel = json!({"run_id": run, "expected_revision": 1, "action": "cancel"});
    for (tool, arguments) in [
        ("codex.worktree.leases.read", json!({"lease_id": lease})),
        ("codex.worktree.leases.heartbeat", json!({"lease_id": lease, "expected_revision": 1})),
        ("codex.worktree.leases.release", release.clone()),
        ("codex.worktree.managed.read", json!({"managed_worktree_id": tree})),
        ("codex.run.read", json!({"run_id": run})),
        ("codex.run.transition", cancel.clone()),
    ] {
        there.refused(tool, arguments, "invalid_workspace_root");
    }
    world.sh("git init -q inner");
    let nested = editor_in(&world, "../repo/inner");
    nested.refused("codex.worktree.leases.release", release.clone(), "invalid_workspace_root");
    let child = json!({"agent_id": "c", "parent_lease_id": lease});
    there.refused("codex.worktree.leases.acquire", child, "invalid_workspace_root");
    there.refused(
        "codex.run.create",
        terms(json!({"parent_run_id": run})),
        "invalid_workspace_root",
    );
    there.refused(
        "codex.run.create",
        terms(json!({"workspace_root": world.repo})),
        "permission_denied",
    );
    assert_eq!(there.result("codex.diagnostics.snapshot", json!({}))["runs"], json!([]));

    let naming = |arguments| with(arguments, json!({"workspace_root": world.repo}));
    there.result("codex.run.read", naming(json!({"run_id": run})));
    assert_eq!(there.begin("codex.run.transition", naming(cancel.clone())).result()["ok"], false);
    assert_eq!(beside.result("codex.run.transition", cancel)["state"], "cancelled");
    assert_eq!(here.result("codex.worktree.leases.release", release)["state"], "released");

    world.sh("git worktree remove ~/beside");
    beside.call("codex_job_list", json!({"all_workspaces": true}));
}

#[test]
fn cleanup_of_leases_stores_the_end_of_those_whose_time_is_up() {
    let world = world();
    let editor = world.editor();
    let lease = acquire(&editor, "a");
    let preview = || editor.result("codex.worktree.leases.cleanup.preview", json!({}));
    assert_eq!(preview()["leases"], json!([]));
    expire(&world, &["leases", "leases_active"], &lease, "expires_at");
    assert_eq!(preview()["leases"][0]["id"], lease);

    let perform = "codex.worktree.leases.cleanup.perform";
    editor.refused(perform, json!({"confirm_cleanup": false}), "invalid_arguments");
    let ended = editor.result(perform, json!({"confirm_cleanup": true}))["leases"][0].take();
    assert_eq!((&ended["id"], &ended["state"]), (&lease, &json!("expired")));
    assert_eq!(preview()["leases"], json!([]));
}

/// Two released threads, of which the first is no longer in Codex's history.
fn gone_and_kept_threads(world: &World, editor: &Editor) -> [Value; 2] {
    let threads = [(); 2].map(|()| {
        let thread = editor.thread(json!({}));
        editor.turn(&thread, "hi");
        editor.app("thread.release", json!({"thread_id": thread}));
        thread
    });
    world.sh(&format!("find ~/.codex/sessions -name '*{}*' -delete", threads[0].as_str().unwrap()));
    threads
}

#[test]
fn reconciling_drops_just_the_previewed_claims_on_threads_that_codex_has_lost() {
    let world = world();
    let editor = world.editor();
    let [gone, _] = gone_and_kept_threads(&world, &editor);
    let _without_history_yet = editor.thread(json!({}));
    let preview = || editor.app("ownership.reconcile.preview", json!({}));
    let plan = preview();
    assert_eq!(items(&plan["candidates"]).len(), 1);

    let perform = "codex.app.ownership.reconcile.perform";
    let confirming = |digest: &Value, is_confirmed: bool| json!({"expected_plan_digest": digest, "confirm_reconciliation": is_confirmed});
    editor.refused(perform, confirming(&plan["plan_digest"], false), "invalid_arguments");
    editor.refused(perform, confirming(&json!("other"), true), "revision_conflict");
    let done = editor.result(perform, confirming(&plan["plan_digest"], true));
    assert_eq!(done["released_thread_ids"], json!([gone]));
    assert_eq!(preview()["candidates"], json!([]));
}

#[test]
fn old_meters_and_old_claims_on_lost_threads_are_forgotten() {
    let world = world();
    let [_, kept] = gone_and_kept_threads(&world, &world.editor());
    let pruned = || {
        assert!(world.ctl(&["prune"]).status.success());
        world.ctl(&["stop"]);
        (stored(&world, "claims"), stored(&world, "meters").len())
    };
    let (claims, meters) = pruned();
    assert_eq!((claims.len(), meters), (2, 2));
    world.settings("keep_unread_jobs = \"1ms\"");
    world.editor().call("codex_job_list", json!({}));
    let (claims, meters) = pruned();
    assert_eq!((claims.len(), &claims[0]["thread_id"], meters), (1, &kept, 0));
}

#[test]
fn a_connection_stops_its_runtime_but_not_under_anothers_work() {
    let world = world();
    let (editor, other) = (world.editor(), world.editor());
    let thread = other.thread(json!({}));
    other.app("turn.start", json!({"thread_id": thread, "prompt": "<<hold end>>"}));
    world.model.await_asked("hold end");
    let keeper = world.keeper();
    editor.refused("codex.app.runtime.stop", json!({}), "codex.app.turn_active");
    world.model.open("end");
    other.wait(&thread);

    let fork = other.app("thread.fork", json!({"thread_id": thread, "ephemeral": true}));
    editor.refused("codex.app.runtime.stop", json!({}), "codex.app.turn_active");
    other.app("thread.release", json!({"thread_id": fork["thread"]["id"]}));

    let task = json!({"task": "<<run touch made>>", "check": "sleep 900"});
    let checked = other.call("codex_delegate_async", task)["job_id"].take();
    world.await_process("sleep 900");
    editor.refused("codex.app.runtime.stop", json!({}), "codex.app.turn_active");
    other.call("codex_job_cancel", json!({"job_id": checked}));
    other.await_cleanup(&checked);

    until("it is stopped", || {
        editor.begin("codex.app.runtime.stop", json!({})).result()["ok"] == true
    });
    until("the runtime has gone", || !keeper.is_alive());
    assert_eq!(other.turn(&thread, "<<say again>>")["final_message"], "again");
}

#[test]
fn the_settings_of_a_turn_a_fork_and_a_reclaim_reach_codex() {
    let world = world();
    let editor = world.editor();
    let thread = editor.thread(json!({}));
    let on = |more| with(json!({"thread_id": thread}), more);
    let last_request = || world.model.take_requests().pop().unwrap();
    let fast = json!({"service_tier": "priority"});
    editor.turn(&thread, "hi");
    assert!(last_request()["service_tier"].is_null());

    let fork = editor.app("thread.fork", on(with(fast.clone(), json!({"ephemeral": true}))));
    assert_eq!(fork["thread"]["ephemeral"], true);
    editor.turn(&fork["thread"]["id"], "hi");
    assert_eq!(last_request()["service_tier"], "priority");

    editor.app("thread.release", on(json!({})));
    editor.app("thread.reclaim", on(fast.clone()));
    editor.turn(&thread, "hi");
    assert_eq!(last_request()["service_tier"], "priority");

    let other = json!({"thread_id": editor.thread(json!({})), "prompt": "<<hold steer>>"});
    let turn = editor.app("turn.start", with(other.clone(), fast))["turn"]["id"].take();
    world.model.await_asked("hold steer");
    assert_eq!(last_request()["service_tier"], "priority");
    let steering =
        json!({"expected_turn_id": turn, "prompt": "more", "client_user_message_id": "mine-7"});
    editor.app("turn.steer", with(other.clone(), steering));
    world.model.open("steer");
    editor.wait(&other["thread_id"]);
    assert_says(
        &editor.app("thread.items.list", json!({"thread_id": other["thread_id"]})),
        "mine-7",
    );

    // Only Codex knows its personalities.
    editor.app("turn.start", on(json!({"prompt": "hi", "personality": "friendly"})));
    editor.wait(&thread);
    editor.app("thread.release", on(json!({})));
    for (tool, more) in [("turn.start", json!({"prompt": "hi"})), ("thread.reclaim", json!({}))] {
        let unknown = on(with(more, json!({"personality": "grumpy"})));
        assert_says(
            &editor.begin(&format!("codex.app.{tool}"), unknown).result()["error"],
            "grumpy",
        );
    }
}

#[test]
fn a_recent_look_ends_when_its_time_is_up_and_a_seen_error_is_explained() {
    let world = world();
    let editor = world.editor();
    let thread = editor.thread(json!({}));
    let on = |more| with(json!({"thread_id": thread}), more);
    editor.turn(&thread, "<<messages 60>>");
    let recent = |milliseconds: u64| {
        let bounds =
            json!({"max_elapsed_milliseconds": milliseconds, "max_output_bytes": 512 << 10});
        editor.app("thread.recent", on(bounds))
    };
    let (hurried, patient) = (recent(1), recent(60_000));
    assert!(items(&hurried["recent_items"]).len() < items(&patient["recent_items"]).len());
    assert!(hurried["bounds"]["latency_budget_exhausted"] == true && hurried["has_more"] == true);
    assert_eq!(patient["bounds"]["latency_budget_exhausted"], false);

    let explain = |error: &str| {
        editor.app("handoff.diagnose", on(json!({"observed_error": error})))["explanation"].take()
    };
    assert_says(&explain("thread already has an active writer"), "Release the thread");
    assert_says(&explain("no such model"), "will not help");
}

#[test]
fn a_run_keeps_the_callers_ids_and_knows_an_external_blocker() {
    let world = world();
    let editor = world.editor();
    let event = json!({"run_id": create_run(&editor), "expected_revision": 1, "summary": "s", "external_blocker": true, "request_id": "r", "correlation_id": "c"});
    let planning = with(event.clone(), json!({"event": "planning"}));
    editor.refused("codex.run.record", planning, "invalid_arguments");
    let run = editor.result("codex.run.record", with(event, json!({"event": "blocker"})));
    assert_eq!((&run["last_request_id"], &run["last_correlation_id"]), (&json!("r"), &json!("c")));
    assert!(items(&run["blockers"]).iter().any(|blocker| blocker["external"] == true), "{run}");
}

#[test]
fn protocol_methods_are_narrowed_by_channel_and_direction() {
    let world = world();
    let editor = world.editor();
    let list = |arguments| editor.result("codex.protocol.methods.list", arguments);
    let asked = list(json!({"direction": "ServerRequest"}));
    assert_says(&asked, "item/commandExecution/requestApproval");
    assert!(!asked.to_string().contains("thread/start"));

    let describe = "codex.protocol.methods.describe";
    let start = |more| with(json!({"method": "thread/start"}), more);
    let size =
        |channel| editor.result(describe, start(json!({"channel": channel}))).to_string().len();
    assert!(size("experimental") > size("stable"));
    editor.result(describe, start(json!({"direction": "ClientRequest"})));
    let wrong_way = editor.begin(describe, start(json!({"direction": "ServerRequest"})));
    assert_eq!(wrong_way.result()["ok"], false);
}
