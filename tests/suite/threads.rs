//! Live threads: turns, Goals, history and hand-off.

use std::fs;

use codexd_harness::{Editor, World, stdout, tools, until};
use serde_json::{Value, json};

use crate::{Steps, assert_says, exec, items, world, world_with_codex};

fn resume_in_a_terminal(world: &World, thread: &Value) -> bool {
    world
        .command("codex")
        .args(["exec", "resume", thread.as_str().unwrap(), "in a terminal"])
        .output()
        .unwrap()
        .status
        .success()
}

fn loaded(editor: &Editor) -> Value {
    editor.app("thread.loaded.list", json!({}))["data"].take()
}

#[test]
fn a_thread_is_started_steered_interrupted_forked_and_read() {
    for version in [tools::CODEX, tools::OLD_CODEX] {
        let world = world_with_codex(version);
        let settings = fs::read(world.home.join(".codex/config.toml")).unwrap();
        let (editor, other) = (world.editor(), world.editor());
        let started = editor.app("thread.start", json!({"sandbox": "workspace-write"}));
        assert_eq!(started["sandbox"]["type"], "workspaceWrite");
        let (thread, which) =
            (&started["thread"]["id"], json!({"thread_id": started["thread"]["id"]}));
        let first = editor.app(
            "turn.start",
            json!({"thread_id": thread, "prompt": "<<run touch new>> <<hold steer>>"}),
        )["turn"]["id"]
            .take();
        until("the command has run", || world.model.asked("hold steer") == 2);
        other.app(
            "turn.steer",
            json!({"thread_id": thread, "expected_turn_id": first, "prompt": "<<say steered>>"}),
        );
        other.app("turn.start", json!({"thread_id": thread, "prompt": "from another editor"}));
        assert_eq!(editor.app("status", json!({}))["runtime_state"], "running");
        world.model.open("steer");
        assert_eq!(editor.wait(thread)["final_message"], "steered");
        assert!(world.repo.join("new").exists() && world.model.asked("from another editor") > 0);

        let second = editor.app("turn.start", json!({"thread_id": thread, "prompt": "<<hold never>>"}))["turn"]["id"].take();
        world.model.await_asked("hold never");
        editor.app("turn.interrupt", json!({"thread_id": thread, "turn_id": second}));
        assert_eq!(editor.wait(thread)["turn"]["status"], "interrupted");
        assert_eq!(
            editor.app("turn.wait", json!({"thread_id": thread, "turn_id": first}))["final_message"],
            "steered"
        );
        editor.refused(
            "codex.app.turn.wait",
            json!({"thread_id": thread, "turn_id": "x"}),
            "codex.app.turn_unknown",
        );

        editor.app(
            "turn.start",
            json!({"thread_id": thread, "prompt": "<<run touch blocked>>", "sandbox": "read-only"}),
        );
        editor.wait(thread);
        let fork = editor.app("thread.fork", which.clone())["thread"]["id"].take();
        editor.turn(&fork, "<<run touch blocked>>");
        assert_says(world.model.requests().last().unwrap(), "steered");
        assert!(!world.repo.join("blocked").exists());
        editor.app(
            "review.start",
            json!({"thread_id": fork, "target": {"type": "custom", "instructions": "look"}}),
        );
        assert_eq!(editor.wait(&fork)["turn"]["status"], "completed");

        assert_eq!(items(&editor.app("thread.list", json!({}))["data"]).len(), 2);
        assert_eq!(items(&editor.app("thread.turns.list", which.clone())["data"]).len(), 3);
        assert_eq!(editor.app("thread.read", which.clone())["thread"]["cwd"], json!(world.repo));
        let ends = |arguments: Value| {
            let page = editor.app("events.read", arguments);
            items(&page["events"])
                .iter()
                .filter(|event| event["payload"]["method"] == "turn/completed")
                .count()
        };
        assert_eq!(
            (
                ends(json!({"thread_id": thread, "max_results": 1000})),
                ends(json!({"max_results": 1000}))
            ),
            (3, 5)
        );
        for list in ["models.list", "skills.list", "apps.list"] {
            assert!(editor.app(list, json!({}))["data"].is_array());
        }
        assert_eq!(
            fs::read(world.home.join(".codex/config.toml")).unwrap(),
            settings,
            "the project became trusted"
        );
    }
}

#[test]
fn a_thread_gets_what_the_user_has_set_up_and_the_same_after_an_idle_release() {
    let world = world();
    world.settings("idle_thread = \"300ms\"");
    let secret = world.write("vault/key", "hunter2");
    let profile = format!(
        "extends = \":workspace\"\nfilesystem = {{ {:?} = \"deny\" }}",
        secret.parent().unwrap()
    );
    world.codex_settings(&format!("default_permissions = \"mine\"\n[permissions.mine]\n{profile}"));
    let settings = fs::read(world.home.join(".codex/config.toml")).unwrap();
    let editor = world.editor();
    let (inherited, narrow) =
        (editor.thread(json!({})), editor.thread(json!({"sandbox": "read-only"})));
    let (unused, ephemeral, busy) = (
        editor.thread(json!({})),
        editor.thread(json!({"ephemeral": true})),
        editor.thread(json!({})),
    );
    editor.turn(&ephemeral, "hi");
    editor.turn(&busy, r#"<<function exec_command {"cmd": "sleep 900", "yield_time_ms": 250}>>"#);
    for round in ["loaded", "reloaded"] {
        editor.turn(&inherited, &format!("<<run touch {round}; cat ~/vault/key>>"));
        assert_says(world.model.tool_outputs().last().unwrap(), "Permission denied");
        editor.turn(&narrow, "<<run touch blocked>>");
        assert!(world.repo.join(round).exists() && !world.repo.join("blocked").exists());
        until("the idle threads are released", || {
            loaded(&editor) == json!([unused, ephemeral, busy])
        });
    }
    assert_eq!(
        fs::read(world.home.join(".codex/config.toml")).unwrap(),
        settings,
        "the project became trusted"
    );
    let sleep = world.await_process("sleep 900");
    editor.app("thread.release", json!({"thread_id": busy}));
    assert!(!sleep.is_alive());
}

#[test]
fn a_released_thread_is_free_at_once_keeps_its_goal_and_can_be_reclaimed() {
    let world = world();
    let editor = world.editor();
    let (thread, neighbour) = (editor.thread(json!({})), editor.thread(json!({})));
    let which = json!({"thread_id": thread});
    editor.app(
        "turn.start",
        json!({"thread_id": neighbour, "prompt": "<<hold end>> <<say unharmed>>"}),
    );
    editor.app("goal.set", json!({"thread_id": thread, "objective": "keep me", "status": "paused", "token_budget": i64::MAX}));
    editor.app("turn.start", json!({"thread_id": thread, "prompt": "<<run sleep 900>>"}));
    let (sleep, keeper) = (world.await_process("sleep 900"), world.keeper());
    assert!(!resume_in_a_terminal(&world, &thread));
    assert_eq!(editor.app("handoff.diagnose", which.clone())["holder"], "codexd");
    editor.refused("codex.app.thread.release", which.clone(), "codex.app.turn_active");

    let released =
        editor.app("thread.release", json!({"thread_id": thread, "interrupt_active_turn": true}));
    assert!(
        released["externally_claimable"] == true
            && !sleep.is_alive()
            && resume_in_a_terminal(&world, &thread)
    );
    assert_eq!(editor.app("handoff.diagnose", which.clone())["holder"], "nobody");
    let goal = editor.app("goal.get", which.clone())["goal"].take();
    assert_eq!((&goal["objective"], &goal["tokenBudget"]), (&json!("keep me"), &json!(i64::MAX)));
    world.model.open("end");
    assert_eq!(
        (&editor.wait(&neighbour)["final_message"], world.keeper()),
        (&json!("unharmed"), keeper)
    );

    let mut terminal = world.command("codex");
    terminal.args(["exec", "resume", thread.as_str().unwrap(), "<<hold typing>> <<say typed>>"]);
    let terminal = std::thread::spawn(move || terminal.output().unwrap());
    world.model.await_asked("typing");
    assert_eq!(editor.app("handoff.diagnose", which.clone())["holder"], "another_codex");
    editor.refused("codex.app.thread.release", which.clone(), "thread_busy");
    let wider = json!({"thread_id": thread, "prompt": "hi", "sandbox": "workspace-write"});
    editor.refused("codex.app.turn.start", wider, "thread_busy");
    world.model.open("typing");
    assert!(terminal.join().unwrap().status.success());
    assert_eq!(editor.wait(&thread)["final_message"], "typed");
    editor.app("thread.reclaim", which);
    assert_eq!(editor.wait(&thread)["final_message"], "typed");
    assert_eq!(
        editor.turn(&thread, "<<run touch new>> <<say ours again>>")["final_message"],
        "ours again"
    );
    assert!(!world.repo.join("new").exists(), "a call that failed has widened the sandbox");
    let unused = editor.app("thread.release", json!({"thread_id": editor.thread(json!({}))}));
    assert!(unused["externally_claimable"] == false && unused["resume_command"].is_null());
    assert_eq!(
        stdout(&world.ctl(&["release", thread.as_str().unwrap()])),
        format!("codex resume {}\n", thread.as_str().unwrap())
    );
    assert!(resume_in_a_terminal(&world, &thread));
}

#[test]
fn an_old_codex_that_keeps_a_thread_loaded_says_so_unless_its_runtime_can_stop() {
    let world = world_with_codex(tools::OLD_CODEX);
    let (editor, other) = (world.editor(), world.editor());
    let (thread, neighbour) = (editor.thread(json!({})), other.thread(json!({})));
    editor.turn(&thread, "hi");
    other.app("turn.start", json!({"thread_id": neighbour, "prompt": "<<hold end>>"}));
    let force = editor.refused(
        "codex.app.thread.release",
        json!({"thread_id": thread}),
        "codex.app.handoff_still_loaded",
    )["repair"]
        .take();
    editor.refused("codex.app.thread.release", force["arguments"].clone(), "codex.app.turn_active");
    world.model.open("end");
    assert_eq!(other.wait(&neighbour)["turn"]["status"], "completed");
    assert_eq!(
        editor.app("thread.release", force["arguments"].clone())["affected_threads"],
        json!([thread, neighbour])
    );
    assert!(resume_in_a_terminal(&world, &thread));

    editor.turn(&thread, "alone now");
    editor.app("thread.release", json!({"thread_id": thread}));
    assert!(resume_in_a_terminal(&world, &thread));
}

#[test]
fn a_goal_counts_as_work_and_is_bound_by_the_deadline_and_the_disconnect_policy() {
    for (policy, deadline, cause) in
        [("continue", "2s", "deadline"), ("cancel", "1h", "disconnect")]
    {
        let world = world();
        world.settings(&format!("job_deadline = {deadline:?}"));
        let (watcher, editor) = (world.editor(), world.editor_with(&["--on-disconnect", policy]));
        let thread = editor.thread(json!({"sandbox": "workspace-write"}));
        editor.app(
            "goal.set",
            json!({"thread_id": thread, "objective": "<<run touch made>> <<hold never>>"}),
        );
        until("the Goal is listed", || world.status()["threads"][0]["state"] != "idle");
        if cause == "disconnect" {
            until("the Goal works in its sandbox", || world.repo.join("made").exists());
            assert_eq!(world.status()["threads"][0]["state"], "goal");
        }
        drop(editor);
        assert_eq!(watcher.wait(&thread)["stopped_by"], cause);
        until("the thread is released", || loaded(&watcher) == json!([]));
        assert_eq!(
            watcher.app("goal.get", json!({"thread_id": thread}))["goal"]["status"],
            "paused"
        );
        watcher.app("goal.clear", json!({"thread_id": thread}));
    }
}

#[test]
fn a_running_turn_keeps_its_sandbox_and_its_connection() {
    let world = world();
    let (trusted, standard) = (exec::unsandboxed(&world), world.editor());
    let thread = trusted.thread(json!({"sandbox": "danger-full-access"}));
    let turn = trusted.app("turn.start", json!({"thread_id": thread, "prompt": "<<hold end>>"}));
    let mut narrower = json!({"thread_id": thread, "sandbox": "read-only"});
    trusted.refused("codex.app.thread.reclaim", narrower.clone(), "codex.app.turn_active");
    narrower["prompt"] = "join".into();
    standard.refused("codex.app.turn.start", narrower, "codex.app.turn_active");
    let steer =
        json!({"thread_id": thread, "expected_turn_id": turn["turn"]["id"], "prompt": "join"});
    standard.refused("codex.app.turn.steer", steer, "permission_denied");

    let passing = world.editor_with(&["--profile", "full", "--on-disconnect", "cancel"]);
    passing.app("thread.reclaim", json!({"thread_id": thread}));
    drop(passing);
    let later = standard.app("turn.wait", json!({"thread_id": thread, "wait_seconds": 1}));
    assert_eq!(later["turn"]["status"], "inProgress");
}

#[test]
fn a_turn_has_its_own_sandbox_whatever_codex_was_told_since_the_last() {
    let world = world();
    world.settings("experimental_api = true");
    let editor = exec::unsandboxed(&world);
    let wider = |thread: &Value| json!({"thread_id": thread, "sandbox": "workspace-write"});
    let native = |thread: &Value| {
        let params = json!({"threadId": thread, "sandboxPolicy": {"type": "workspaceWrite"}});
        json!({"method": "thread/settings/update", "params": params, "experimental": true})
    };
    let by_turn = |thread: &Value| {
        let mut turn = wider(thread);
        turn["prompt"] = "<<run touch allowed>>".into();
        editor.app("turn.start", turn);
        editor.wait(thread);
    };
    let detours: [&dyn Fn(&Value); 4] = [
        &|_| (),
        &by_turn,
        &|thread| drop(editor.app("thread.reclaim", wider(thread))),
        &|thread| drop(editor.app("methods.call", native(thread))),
    ];
    for (number, detour) in detours.iter().enumerate() {
        let thread = editor.thread(json!({"sandbox": "read-only"}));
        editor.turn(&thread, "hi");
        detour(&thread);
        let prompt = format!("<<run touch escaped{number}; echo tried{number}>>");
        editor.app(
            "turn.start",
            json!({"thread_id": thread, "sandbox": "read-only", "prompt": prompt}),
        );
        editor.wait(&thread);
        assert_says(&world.model.tool_outputs().concat(), &format!("tried{number}"));
    }
    assert_eq!(world.sh("ls"), "a.txt\nallowed\n");
}

#[test]
fn an_interrupted_goal_rests_and_is_paused_without_a_turn() {
    let world = world();
    let editor = world.editor();
    let thread = editor.thread(json!({}));
    let which = json!({"thread_id": thread});
    editor.app("goal.set", json!({"thread_id": thread, "objective": "<<hold never>>"}));
    world.model.await_asked("hold never");
    let turn = editor.app("turn.wait", json!({"thread_id": thread, "wait_seconds": 0}));
    editor.app("turn.interrupt", json!({"thread_id": thread, "turn_id": turn["turn"]["id"]}));
    assert_eq!(editor.wait(&thread)["turn"]["status"], "interrupted");
    editor.app("thread.release", which.clone());

    let paused = editor.app("goal.set", json!({"thread_id": thread, "status": "paused"}));
    assert_eq!((&paused["goal"]["status"], loaded(&editor)), (&json!("paused"), json!([])));
    let reader = world.editor_with(&["--profile", "read-only"]);
    reader.refused("codex.app.goal.clear", which, "permission_denied");
}

#[test]
fn a_consults_thread_stays_read_only_until_more_is_asked_for() {
    let world = world();
    world.codex_settings("sandbox_mode = \"workspace-write\"");
    let editor = world.editor();
    let thread = editor.ask("hi")["meta"]["session_id"].take();
    editor.call("codex-reply", json!({"threadId": thread, "prompt": "<<run touch new>>"}));
    assert!(!world.repo.join("new").exists());
    editor.app(
        "turn.start",
        json!({"thread_id": thread, "prompt": "<<run touch new>>", "sandbox": "workspace-write"}),
    );
    editor.wait(&thread);
    assert!(world.repo.join("new").exists());
}

#[test]
fn full_access_has_a_runtime_to_itself_which_ends_with_its_thread() {
    let world = world();
    let editor = exec::unsandboxed(&world);
    let thread = editor.thread(json!({"sandbox": "danger-full-access"}));
    editor.app("turn.start", json!({"thread_id": thread, "prompt": exec::ESCAPERS}));
    let children: Vec<_> =
        (900..=907).map(|seconds| world.await_process(&format!("sleep {seconds}"))).collect();
    let runtimes = editor.app("status", json!({}))["runtimes"].take();
    let own =
        items(&runtimes).iter().find(|runtime| runtime["threads"] == json!([thread])).unwrap();
    assert_says(&own["processes"], "sleep 904");
    let which = json!({"runtime_id": own["id"]});
    world.editor().refused("codex.app.runtimes.stop", which.clone(), "codex.app.turn_active");

    editor.app("thread.release", json!({"thread_id": thread, "interrupt_active_turn": true}));
    assert!(!children.iter().any(|child| child.is_alive()));
    assert_eq!(editor.app("runtimes.inspect", which)["cleanup_method"], crate::KEEPER_METHOD);
    assert_eq!(editor.app("runtimes.history", json!({}))["runtimes"][0]["id"], own["id"]);
    let shared = items(&runtimes).iter().find(|runtime| *runtime != own).unwrap();
    assert_eq!(
        editor.app("runtimes.stop", json!({"runtime_id": shared["id"]}))["cleanup_confirmed"],
        true
    );
}

#[test]
fn a_thread_of_two_thousand_items_pages_whole_in_both_directions() {
    let world = world();
    let editor = world.editor();
    let thread = editor.thread(json!({}));
    (0..4).for_each(|_| drop(editor.turn(&thread, "<<messages 499>>")));
    let all = |direction: &str| {
        let (mut ids, mut cursor) = (Vec::new(), Value::Null);
        loop {
            let mut page = editor.app("thread.items.list", json!({"thread_id": thread, "limit": 100, "sort_direction": direction, "cursor": cursor}));
            ids.extend(items(&page["data"]).iter().map(|entry| entry["item"]["id"].to_string()));
            cursor = page["nextCursor"].take();
            if cursor.is_null() {
                return ids;
            }
        }
    };
    let (forwards, mut backwards) = (all("asc"), all("desc"));
    backwards.reverse();
    assert_eq!(
        (std::collections::BTreeSet::from_iter(&forwards).len(), &forwards),
        (2000, &backwards)
    );
}

#[test]
fn an_oversized_page_has_a_smaller_call_and_an_oversized_item_a_bounded_summary() {
    let world = world();
    let editor = world.editor();
    let thread = editor.thread(json!({}));
    for prompt in
        ["<<say oldest>>", "<<repeat 300000 a>>", "<<repeat 150000 b>>", "<<repeat 150000 c>>"]
    {
        editor.turn(&thread, prompt);
    }
    let repaired = |mut tool: Value, mut arguments: Value| loop {
        let mut reply = editor.begin(tool.as_str().unwrap(), arguments).result();
        if reply["ok"] == true {
            return (tool, reply["result"].take());
        }
        assert_eq!(reply["error"]["code"], "codex.app.history_page_too_large");
        (tool, arguments) =
            (reply["error"]["repair"]["tool"].take(), reply["error"]["repair"]["arguments"].take());
    };
    let list = json!("codex_app_thread_items_list");
    let (_, page) = repaired(list.clone(), json!({"thread_id": thread}));
    assert_eq!(page["data"][0]["item"]["text"].as_str().unwrap().len(), 150_000);
    let before = editor.app(
        "thread.items.list",
        json!({"thread_id": thread, "limit": 3, "sort_direction": "asc"}),
    )["nextCursor"]
        .take();
    let (tool, _) =
        repaired(list, json!({"thread_id": thread, "cursor": before, "sort_direction": "asc"}));
    assert_eq!(tool, "codex_app_thread_recent");
    repaired(json!("codex_app_thread_read"), json!({"thread_id": thread, "include_turns": true}));

    let (mut starts, mut cursor) = (String::new(), Value::Null);
    loop {
        let mut recent = editor.app("thread.recent", json!({"thread_id": thread, "before_cursor": cursor, "max_items": 3, "max_bytes": 9000}));
        assert!(
            json!([recent["recent_items"], recent["recent_messages"]]).to_string().len() < 9500
        );
        starts.extend(
            items(&recent["recent_messages"])
                .iter()
                .filter_map(|message| message["text"].as_str()?.chars().next()),
        );
        // A later turn does not shift the pages.
        editor.turn(&thread, "meanwhile");
        cursor = recent["next_before_cursor"].take();
        if recent["has_more"] == false {
            break;
        }
    }
    assert_eq!(starts, "c<b<a<o<");
}

#[test]
fn a_project_is_trusted_just_where_codex_itself_trusts_it() {
    let world = world();
    world.sh("mkdir sub ~/plain ~/plain/sub && git worktree add -q ~/linked && mkdir ~/linked/sub");
    world.sh("git clone -q --bare . ~/bare && cd ~/bare && git worktree add -q ~/one && git worktree add -q ~/two");
    let (editor, repo) = (exec::unsandboxed(&world), &world.repo);
    let [plain, linked] = ["plain", "linked"].map(|name| world.home.join(name));
    for (trusted, cwd) in [
        (repo.parent().unwrap(), repo.clone()),
        (repo, repo.clone()),
        (repo, repo.join("sub")),
        (repo, linked.join("sub")),
        (&linked, linked.clone()),
        (&linked, linked.join("sub")),
        (&plain, plain.join("sub")),
        (&world.home.join("one"), world.home.join("two")),
    ] {
        world.codex_settings(&format!("[projects.{trusted:?}]\ntrust_level = \"trusted\""));
        let ours = editor.app("thread.start", json!({"cwd": cwd}));
        let mut codex = world.command("codex");
        codex.arg("app-server");
        let theirs = Editor::open(codex).request("thread/start", json!({"cwd": cwd})).response();
        assert_eq!(
            ours["sandbox"]["type"], theirs["result"]["sandbox"]["type"],
            "{trusted:?} {cwd:?}"
        );
    }
}
