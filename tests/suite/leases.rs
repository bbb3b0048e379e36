//! One writer for a working tree.

use std::os::unix::fs::symlink;

use codexd_harness::{Editor, World, stdout, until};
use serde_json::{Value, json};

use crate::access::{editor_of, every_call, token};
use crate::{Steps, assert_says, exec, items, tamper, tree, world};

const ACQUIRE: &str = "codex.worktree.leases.acquire";

pub fn acquire(editor: &Editor, agent: &str) -> Value {
    editor.result(ACQUIRE, json!({"agent_id": agent}))["id"].take()
}

pub fn release(editor: &Editor, lease: &Value, workspace: &Value) {
    let arguments = json!({"lease_id": lease, "expected_revision": 1, "reason": "done", "workspace_root": workspace});
    editor.result("codex.worktree.leases.release", arguments);
}

/// Moves a stored time into the past, with the daemon's work left running.
pub fn expire(world: &World, tables: &[&str], id: &Value, field: &str) {
    let points = world.points();
    let trap = points.trap("starting");
    world.daemon().kill();
    let _held = trap.sprung();
    for table in tables {
        tamper(world, table, id.as_str().unwrap(), |mut record| {
            let minute_ago = world.sh("date -u -d '-1 min' +%FT%TZ");
            record[field] = minute_ago.trim().into();
            record.to_string()
        });
    }
}

#[test]
fn of_twenty_racers_by_any_path_and_of_any_subject_one_gets_the_lease() {
    let world = world();
    world.write(world.repo.join("sub/f"), "");
    symlink(&world.repo, world.home.join("link")).unwrap();
    let paths = [
        world.repo.clone(),
        world.repo.join("sub"),
        world.home.join("link"),
        world.home.join("link/sub"),
    ];
    let other = token(&world, "other", &[]);
    let editors: Vec<_> = (0..20)
        .map(|n| if n % 3 == 0 { editor_of(&world, &other, &[]) } else { world.editor() })
        .collect();
    let wish = |n: usize| json!({"agent_id": format!("agent-{n}"), "workspace_root": paths[n % 4]});
    let racing: Vec<_> =
        editors.iter().enumerate().map(|(n, editor)| editor.begin(ACQUIRE, wish(n))).collect();
    let (won, lost): (Vec<_>, Vec<_>) = racing
        .into_iter()
        .map(|call| call.result())
        .enumerate()
        .partition(|(_, reply)| reply["ok"] == true);
    let [(winner, lease)] = &won[..] else { panic!("{won:?}") };
    let id = &lease["result"]["id"];
    for (_, reply) in lost {
        assert_eq!(
            (&reply["error"]["code"], &reply["error"]["details"]["agent_id"]),
            (&json!("lease_conflict"), &wish(*winner)["agent_id"])
        );
        assert!(!reply.to_string().contains(id.as_str().unwrap()));
    }
    let editor = &editors[*winner];
    assert_eq!(editor.result(ACQUIRE, wish(*winner)), lease["result"]);
    let beat = json!({"lease_id": id, "expected_revision": 1, "ttl_seconds": 3000});
    assert_eq!(editor.result("codex.worktree.leases.heartbeat", beat.clone())["revision"], 2);
    assert_eq!(
        editor.refused("codex.worktree.leases.heartbeat", beat, "revision_conflict")["details"]["current_revision"],
        2
    );
    let stranger = &editors[usize::from(winner % 3 == 0)];
    stranger.refused("codex.worktree.leases.read", json!({"lease_id": id}), "lease_not_found");
    stranger.refused(
        "codex",
        json!({"prompt": "hi", "sandbox": "workspace-write", "worktree_lease_id": id}),
        "lease_stale",
    );

    assert_says(&stdout(&world.ctl(&["leases"])), "active");
    assert!(world.ctl(&["leases", "release", id.as_str().unwrap()]).status.success());
    editor.refused("codex", json!({"prompt": "hi", "worktree_lease_id": id}), "lease_stale");
    acquire(stranger, "next");
}

#[test]
fn no_route_writes_in_a_leased_tree_without_the_lease() {
    let world = world();
    world.codex_settings("sandbox_mode = \"workspace-write\"\napproval_policy = \"never\"");
    let editor = exec::unsandboxed(&world);
    let (patch, first) =
        (editor.delegate("echo x > patched"), editor.call("codex", json!({"prompt": "hi"})));
    let conversation = editor.call("codex_job_list", json!({}))["jobs"][0]["job_id"].take();
    let session = editor.await_exec_cleanup(&editor.exec("hi", json!({})));
    let terms = json!({"objective": "o", "accepted_scope": "s", "acceptance_criteria": [{"description": "d", "check": "touch checked"}]});
    let run = editor.result("codex.run.create", terms)["id"].take();
    let (lease, before) = (acquire(&editor, "holder"), tree(&world.repo, true));

    let script = "<<run touch written>>";
    let mut refused = std::collections::BTreeSet::new();
    for job in [&patch["meta"]["job_id"], &conversation] {
        let fill = |member: &str| match member {
            "question" | "prompt" | "message" | "task" | "objective" => Some(json!(script)),
            "job_id" => Some(job.clone()),
            "run_id" => Some(run.clone()),
            "upstream_session_id" => Some(session["upstream_session_id"].clone()),
            "thread_id" | "threadId" => Some(first["threadId"].clone()),
            "input" => Some(json!([{"type": "text", "text": script}])),
            "path" | "destinationPath" | "filePath" => Some(json!(world.repo.join("a.txt"))),
            "sourcePath" => Some(json!(world.home.join(".gitconfig"))),
            _ => None,
        };
        let mut calls = every_call(&editor, fill);
        calls.retain(|(tool, _)| tool != "codex_call");
        calls.push((
            "codex_app_native_command_exec".into(),
            json!({"params": {"command": ["touch", "written"]}}),
        ));
        calls.push(("codex_exec_start".into(), json!({"prompt": "hi", "options": {"sandbox": "read-only", "output_last_message": "written"}})));
        calls.push((
            "codex_exec_start".into(),
            json!({"prompt": script, "options": {"cwd": world.home, "add_dirs": [world.repo]}}),
        ));
        for (tool, arguments) in calls {
            // These would take away what the later calls need, or reach for an account.
            let spoilers = [
                "cancel",
                "consume",
                "archive",
                "delete",
                "transition",
                "run_record",
                "account",
                "plugin",
                "marketplace",
                "feedback",
            ];
            let is_first_round = *job != conversation;
            if spoilers.iter().any(|word| tool.contains(word))
                || !is_first_round && arguments["job_id"].is_null()
            {
                continue;
            }
            let reply = editor.begin(&tool, arguments).result();
            refused.extend((reply["error"]["code"] == "lease_conflict").then_some(tool));
        }
    }
    until("the work is over", || {
        world.status()["jobs"] == json!([]) && world.status()["exec_sessions"] == json!([])
    });
    assert!(tree(&world.repo, true) == before);
    let routes = "codex codex-reply codex_job_reply codex_job_apply codex_exec_start codex_exec_resume codex_run_verify codex_app_turn_start \
        codex_app_turn_steer codex_app_goal_set codex_app_review_start codex_app_thread_reclaim codex_app_native_turn_start \
        codex_app_native_fs_writeFile codex_app_native_fs_remove codex_app_native_fs_copy codex_app_native_command_exec codex_app_native_thread_shellCommand";
    routes
        .split_whitespace()
        .for_each(|route| assert!(refused.contains(route), "{route} is not among {refused:?}"));

    let reader = editor.thread(json!({"sandbox": "read-only", "approval_policy": "on-request"}));
    let mut approve =
        editor.turn(&reader, "<<escalate touch approved>>")["pending"][0]["reply"]["arguments"]
            .take();
    editor.refused("codex_app_approvals_respond", approve.clone(), "lease_conflict");
    approve["worktree_lease_id"] = lease.clone();
    editor.call("codex_app_approvals_respond", approve);
    editor.wait(&reader);
    editor.call("codex", json!({"prompt": script, "worktree_lease_id": lease}));
    editor.call(
        "codex_job_apply",
        json!({"job_id": patch["meta"]["job_id"], "worktree_lease_id": lease}),
    );
    assert_eq!(world.sh("ls"), "a.txt\napproved\npatched\nwritten\n");
}

#[test]
fn a_lease_waits_for_anothers_turn_and_outlasts_its_own() {
    let world = world();
    let editor = world.editor();
    let thread = editor.thread(json!({"sandbox": "workspace-write"}));
    editor.app("turn.start", json!({"thread_id": thread, "prompt": "<<hold end>>"}));
    editor.refused(ACQUIRE, json!({"agent_id": "other"}), "lease_conflict");
    let lease =
        editor.result(ACQUIRE, json!({"agent_id": "own", "thread_id": thread}))["id"].take();

    expire(&world, &["leases", "leases_active"], &lease, "expires_at");
    let state =
        || editor.result("codex.worktree.leases.read", json!({"lease_id": lease}))["state"].take();
    assert_eq!(state(), "active");
    world.model.open("end");
    editor.wait(&thread);
    assert_eq!(state(), "expired");
    editor.app("turn.start", json!({"thread_id": thread, "prompt": "<<hold never>>"}));
    assert_eq!(
        (state(), items(&editor.result("codex.worktree.leases.list", json!({}))["leases"]).len()),
        (json!("expired"), 1)
    );
}

#[test]
fn a_command_counts_as_a_writer_whatever_its_threads_sandbox_is_now() {
    let world = world();
    let elsewhere = world.write("elsewhere/f", "").with_file_name("");
    world.codex_settings(&format!("sandbox_workspace_write.writable_roots = [{:?}]", world.repo));
    let editor = exec::unsandboxed(&world);
    let is_refused = || editor.refused(ACQUIRE, json!({"agent_id": "other"}), "lease_conflict");
    let end = |thread| {
        editor.app("thread.release", json!({"thread_id": thread, "interrupt_active_turn": true}))
    };

    let thread = editor.thread(json!({"sandbox": "workspace-write"}));
    editor.turn(&thread, r#"<<function exec_command {"cmd": "sleep 710", "yield_time_ms": 250}>>"#);
    world.await_process("sleep 710");
    editor.app(
        "turn.start",
        json!({"thread_id": thread, "prompt": "<<hold never>>", "sandbox": "read-only"}),
    );
    is_refused();
    end(thread);

    let thread = editor.thread(json!({"sandbox": "read-only"}));
    editor.app(
        "approvals.respond",
        editor.turn(&thread, "<<escalate sleep 711>>")["pending"][0]["reply"]["arguments"].take(),
    );
    is_refused();
    end(thread);

    acquire(&editor, "holder");
    editor.refused(
        "codex.exec.start",
        json!({"prompt": "hi", "workspace_root": elsewhere}),
        "lease_conflict",
    );
}
