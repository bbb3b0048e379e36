//! Subjects keep apart, and strangers stay out.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;

use codexd_harness::{Editor, World, stderr, stdout};
use serde_json::{Value, json};

use crate::{Steps, assert_says, ctl_json, exec, items, world};

pub fn token(world: &World, name: &str, flags: &[&str]) -> String {
    ctl_json(world, &[&["subject", "add", name], flags].concat())["token"]
        .as_str()
        .unwrap()
        .to_owned()
}

pub fn editor_of(world: &World, token: &str, flags: &[&str]) -> Editor {
    let mut shim = world.program("codexd-mcp", flags);
    shim.env("CODEXD_TOKEN", token);
    Editor::open(shim)
}

/// Every operation in the registry, with arguments made from its schema: each member that `fill`
/// has a value for, and some value for each other that is required.
pub fn every_call(editor: &Editor, fill: impl Fn(&str) -> Option<Value>) -> Vec<(String, Value)> {
    let call = |listed: &Value| {
        let name = listed["name"].as_str().unwrap().to_owned();
        let schema =
            editor.call("codex_tools", json!({"name": name}))["tool"]["inputSchema"].take();
        let arguments = example(&schema, &schema, &fill);
        (name, arguments)
    };
    let tools = editor.call("codex_tools", json!({}))["tools"].take();
    let direct: Vec<_> =
        items(&tools).iter().filter(|tool| tool["name"] != "codex_call").map(call).collect();
    let wrapped = direct.iter().map(|(name, arguments)| {
        ("codex_call".to_owned(), json!({"name": name, "arguments": arguments}))
    });
    wrapped.chain(direct.clone()).collect()
}

fn example(schema: &Value, root: &Value, fill: &impl Fn(&str) -> Option<Value>) -> Value {
    let referred = schema["$ref"].as_str().and_then(|target| root.pointer(&target[1..]));
    if let Some(inner) =
        referred.or(["anyOf", "oneOf", "allOf"].iter().find_map(|choice| schema[choice].get(0)))
    {
        return example(inner, root, fill);
    }
    match schema["type"].as_str().or(schema["type"][0].as_str()) {
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        Some("object") => {
            let is_required = |name: &str| {
                schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)))
            };
            let member = |(name, member): (&String, &Value)| {
                Some((
                    name.clone(),
                    fill(name)
                        .or_else(|| is_required(name).then(|| example(member, root, fill)))?,
                ))
            };
            schema["properties"].as_object().into_iter().flatten().filter_map(member).collect()
        }
        Some("array") => json!([]),
        Some("boolean") => json!(false),
        Some("integer" | "number") => json!(1),
        _ => json!("x"),
    }
}

#[test]
fn a_second_subject_with_the_first_ones_ids_learns_and_changes_nothing() {
    let world = world();
    let first = editor_of(&world, &token(&world, "first", &[]), &[]);
    let second =
        editor_of(&world, &token(&world, "second", &["--profile", "full"]), &["--tools", "app"]);
    let keyed = json!({"question": "PRIVATE", "idempotency_key": "shared"});
    let jobs = [
        first.call("codex_consult", keyed)["meta"]["job_id"].take(),
        first.start("PRIVATE <<hold end>>"),
    ];
    let sessions =
        [first.exec("<<say PRIVATE>>", json!({})), first.exec("PRIVATE <<hold end>>", json!({}))];
    first.await_exec_cleanup(&sessions[0]);
    let stored = first.await_cleanup(&jobs[0])["session_id"].take();
    let live = first.thread(json!({}));
    let approval = first.turn(&live, "<<escalate echo PRIVATE>>")["pending"][0]["id"].take();
    let (threads, runtime) =
        ([stored, live.clone()], first.app("runtimes.list", json!({}))["runtimes"][0]["id"].take());
    let state = || {
        let (jobs, sessions) =
            (first.call("codex_job_list", json!({})), first.call("codex_exec_list", json!({})));
        let jobs = items(&jobs["jobs"])
            .iter()
            .map(|job| [&job["job_id"], &job["status"], &job["expires_at"]].map(Value::to_string));
        let sessions = items(&sessions["result"]["sessions"])
            .iter()
            .map(|s| [&s["session_id"], &s["state"], &s["created_at"]].map(Value::to_string));
        jobs.chain(sessions).collect::<Vec<_>>()
    };
    codexd_harness::until("all has begun", || world.model.asked("PRIVATE") == 5);
    let before = state();

    for index in [0, 1] {
        let ids = |real: bool| {
            let pick = move |id: &Value, made_up: &str| {
                Some(if real { id.clone() } else { json!(made_up) })
            };
            let (jobs, sessions, threads, approval, runtime) =
                (&jobs, &sessions, &threads, &approval, &runtime);
            move |member: &str| match member {
                "job_id" => pick(&jobs[index], "0"),
                "session_id" => pick(&sessions[index], "0"),
                "approval_id" | "request_id" => pick(approval, "0"),
                "runtime_id" => pick(runtime, "0"),
                "upstream_session_id" | "thread_id" | "threadId" => {
                    pick(&threads[index], "01a2d589-0900-7630-99dd-dc34014be03a")
                }
                "question" | "prompt" | "message" => Some(json!("intruder")),
                "idempotency_key" => Some(json!("shared")),
                "all_workspaces" => Some(json!(true)),
                _ => None,
            }
        };
        for ((tool, real), (_, made_up)) in
            every_call(&second, ids(true)).into_iter().zip(every_call(&second, ids(false)))
        {
            // With the full profile, these would act on the user's account, settings or files.
            let is_native = format!("{tool}{real}").contains("codex_app_native");
            if real == made_up
                && (index == 1 || is_native && !format!("{tool}{real}").contains("list"))
            {
                continue;
            }
            let reply = second.begin(&tool, real.clone()).result();
            if real != made_up {
                assert_eq!(
                    reply,
                    second.begin(&tool, made_up).result(),
                    "{tool} tells {real} from nothing"
                );
            }
            // Its own consult has used the key by then.
            if !["review", "delegate"].iter().any(|kind| format!("{tool}{real}").contains(kind)) {
                assert_ne!(reply["error"]["code"], "idempotency_conflict", "{tool}");
            }
            let ids = jobs.iter().chain(&sessions).chain(&threads).chain([&approval, &runtime]);
            for private in ids.map(|id| id.as_str().unwrap()).chain(["PRIVATE"]) {
                assert!(!reply.to_string().contains(private), "{tool} told {reply}");
            }
        }
    }
    assert_eq!(first.wait(&live)["pending"][0]["id"], approval);
    assert_eq!(state(), before);
    assert!(!world.model.requests().iter().any(|request| {
        ["PRIVATE", "intruder"].iter().all(|word| request.to_string().contains(word))
    }));
    assert_eq!(
        items(&ctl_json(&world, &["jobs", "-n", "100"])["jobs"])
            .iter()
            .filter(|job| job["subject"] == "first")
            .count(),
        2
    );
}

#[test]
fn of_twenty_claims_on_a_thread_one_subject_wins_and_a_crash_does_not_undo_it() {
    let world = world();
    let points = world.points();
    let editors = ["a", "b"].map(|name| editor_of(&world, &token(&world, name, &[]), &[]));
    let thread_of_a_terminal = || {
        let events = world.sh("codex exec --json hi");
        serde_json::from_str::<Value>(events.lines().next().unwrap()).unwrap()["thread_id"].take()
    };
    let owner = |thread: &Value| {
        let claims = ctl_json(&world, &["threads"])["threads"].take();
        items(&claims)
            .iter()
            .find(|claim| claim["thread_id"] == *thread)
            .map(|claim| claim["subject"].clone())
    };
    let thread = thread_of_a_terminal();
    assert_eq!(owner(&thread), None);
    let claims: Vec<_> = (0..20)
        .map(|n| editors[n % 2].begin("codex_exec_resume", json!({"upstream_session_id": thread})))
        .collect();
    let winners: BTreeSet<_> = claims
        .into_iter()
        .enumerate()
        .filter_map(|(n, claim)| {
            (claim.result()["error"]["code"] != "codex.exec.resume_target_not_found")
                .then_some(["a", "b"][n % 2])
        })
        .collect();
    assert_eq!(json!(winners), json!([owner(&thread)]));

    let resume = json!({"upstream_session_id": thread_of_a_terminal()});
    let (daemon, trap) = (world.daemon(), points.trap("claim committed"));
    editors[0].begin("codex_exec_resume", resume.clone());
    let _held = trap.sprung();
    editors[0].kill();
    daemon.kill();
    editors[1].refused("codex_exec_resume", resume.clone(), "codex.exec.resume_target_not_found");
    assert_eq!(owner(&resume["upstream_session_id"]), Some(json!("a")));
}

#[test]
fn only_the_owner_moves_a_claim_and_not_during_a_turn() {
    let world = world();
    let (local, heir) = (world.editor(), editor_of(&world, &token(&world, "heir", &[]), &[]));
    let job = local.start("<<hold end>>");
    world.model.await_asked("hold end");
    let thread = local.status(&job)["session_id"].take();
    let transfer = |subject| world.ctl(&["threads", "transfer", thread.as_str().unwrap(), subject]);
    assert_says(&stderr(&transfer("heir")), "thread_busy");
    world.model.open("end");
    local.await_cleanup(&job);
    assert_says(&stderr(&transfer("nobody")), "subject_not_found");
    assert!(transfer("heir").status.success());

    local.refused(
        "codex_job_reply",
        json!({"job_id": job, "message": "more"}),
        "permission_denied",
    );
    let resumed = heir.call("codex_exec_resume", json!({"upstream_session_id": thread}));
    assert_eq!(heir.exec_result(&resumed["result"]["session_id"])["state"], "completed");
}

#[cfg(target_os = "linux")]
#[test]
fn a_token_sets_the_profile_and_the_workspaces_and_can_be_revoked_on_an_open_connection() {
    let world = world();
    let granted = world.write("granted/x", "").parent().unwrap().to_owned();
    let token = token(&world, "bot", &["--profile", "read-only", "--workspace", "../home/granted"]);
    assert_says(&stderr(&world.ctl(&["subject", "add", "bot"])), "subject_exists");
    let editor = editor_of(&world, &token, &["--profile", "full"]);
    let status = editor.call("codex_status", json!({}));
    assert_eq!((&status["subject"], &status["profile"]), (&json!("bot"), &json!("read-only")));
    assert_eq!(editor.ask("<<run env>>")["meta"]["cwd"], json!(granted));
    std::os::unix::fs::symlink(&world.repo, granted.join("link")).unwrap();
    for outside in [world.repo.clone(), granted.join("link"), granted.join("..")] {
        editor.refused(
            "codex_consult",
            json!({"question": "q", "workspace_root": outside}),
            "permission_denied",
        );
        let options = json!({"cwd": outside, "sandbox": "read-only"});
        editor.refused(
            "codex_exec_start",
            json!({"prompt": "q", "options": options}),
            "permission_denied",
        );
    }
    let has_token = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).contains(&token);
    assert!(!has_token(std::fs::read(world.state().join("store.redb")).unwrap()));
    assert!(!has_token(world.ctl(&["subject", "list", "--json"]).stdout));
    let environment = |process: &codexd_harness::processes::Process| {
        std::fs::read(format!("/proc/{}/environ", process.pid)).unwrap_or_default()
    };
    assert!(
        world
            .processes()
            .iter()
            .all(|process| process.command.contains("codexd-mcp")
                || !has_token(environment(process)))
    );

    ctl_json(&world, &["subject", "remove", "bot"]);
    for editor in [editor, editor_of(&world, &token, &[]), editor_of(&world, "", &[])] {
        assert_says(
            &editor.refused("codex_job_list", json!({}), "permission_denied"),
            "CODEXD_TOKEN",
        );
    }
}

#[test]
fn a_sandboxed_command_with_network_access_reaches_the_socket_and_is_refused() {
    let world = world();
    world.codex_settings("[sandbox_workspace_write]\nnetwork_access = true");
    let ctl = world.programs.join("codexctl");
    let attempt = format!(
        "<<run ulimit -S -x unlimited; env -i HOME=$HOME '{}' subject add intruder --profile full>>",
        ctl.display()
    );
    let editor = exec::unsandboxed(&world);
    for sandbox in ["workspace-write", "danger-full-access"] {
        editor.exec_result(&editor.exec(&attempt, json!({"sandbox": sandbox})));
        assert_says(&world.model.tool_outputs()[0], "nested_call");
    }
    // The same from the sandbox of a Codex that is not ours.
    let theirs = || {
        world.command("codex").args(["exec", "-s", "workspace-write", &attempt]).output().unwrap();
        world.model.tool_outputs().remove(0)
    };
    assert_says(&theirs(), "another PID namespace");
    assert_eq!(ctl_json(&world, &["subject", "list"])["subjects"], json!([]));
    assert_eq!(items(&ctl_json(&world, &["audit", "--denied"])["rows"]).len(), 3);

    world.settings("allow_other_pid_namespaces = true");
    ctl_json(&world, &["restart"]);
    assert_says(&theirs(), "CODEXD_TOKEN");
}

#[test]
#[ignore = "needs root, to act as another user"]
fn another_user_is_refused_even_if_the_socket_is_open_to_all() {
    let world = world();
    let shared = tempfile::tempdir().unwrap();
    let ctl = || {
        let mut ctl = world.command(shared.path().join("codexctl"));
        ctl.env("CODEXD_HOME", shared.path()).current_dir("/");
        ctl
    };
    world.sh(&format!(
        "cd '{}' && cp codexd codexctl '{}'",
        world.programs.display(),
        shared.path().display()
    ));
    world.sh(&format!("chmod a+rx '{}'", shared.path().display()));
    assert!(ctl().arg("jobs").output().unwrap().status.success());
    let as_nobody = || stderr(&ctl().arg("status").uid(65534).gid(65534).output().unwrap());
    assert_says(&as_nobody(), "Permission denied");
    world.sh(&format!("chmod -R a+rwX '{}'", shared.path().display()));
    assert_says(&as_nobody(), "belongs to another user");
    assert!(ctl().arg("stop").status().unwrap().success());
}

#[test]
fn the_audit_trail_says_who_what_and_how_never_the_content_and_is_bounded() {
    let world = world();
    world.settings("max_audit_rows = 8");
    let editor = editor_of(&world, &token(&world, "bot", &[]), &[]);
    (0..10).for_each(|_| drop(editor.call("codex_job_list", json!({}))));
    editor.ask("PRIVATE");
    let start = json!({"prompt": "PRIVATE", "options": {"sandbox": "danger-full-access"}});
    editor.refused(
        "codex_call",
        json!({"name": "codex_exec_start", "arguments": start}),
        "permission_denied",
    );
    editor.refused("codex_consult", json!({"PRIVATE": 1}), "invalid_arguments");
    world.ctl(&["stop"]);

    let rows = ctl_json(&world, &["audit", "--subject", "bot"])["rows"].take();
    let said: Vec<_> = items(&rows)
        .iter()
        .map(|row| format!("{} {}", row["operation"], row["decision"]).replace('"', ""))
        .collect();
    let newest = [
        "codex_consult invalid",
        "codex.exec.start denied",
        "codex_call denied",
        "codex_consult allowed",
    ];
    assert_eq!(said, [&newest[..], &["codex_job_list allowed"; 2]].concat());
    assert!(
        items(&rows).iter().all(|row| row["profile"] == "standard" && row["duration_ms"].is_u64())
    );
    assert!(!rows.to_string().contains("PRIVATE"));
    assert_says(&stdout(&world.ctl(&["audit", "--denied"])), "permission_denied");
}
