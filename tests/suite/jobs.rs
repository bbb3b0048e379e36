//! Following, steering, cancelling and keeping jobs.

use codexd_harness::{eventually, stderr, tools, until};
use serde_json::{Value, json};

use crate::{Steps, assert_says, items, world, world_with_codex};

#[test]
fn a_job_outlives_its_editor_and_a_new_one_finds_it() {
    let world = world();
    let (first, neighbour) = (world.editor(), world.editor());
    first.begin("codex_consult", json!({"question": "<<hold work>> <<say survived>>"}));
    world.model.await_asked("survived");
    let daemon = world.daemon();
    let others =
        neighbour.begin("codex_consult", json!({"question": "<<hold work>> <<say unharmed>>"}));
    first.kill();

    let second = world.editor();
    let job = eventually("the job is listed as running", || {
        let listed = second.call("codex_job_list", json!({"status": "running"}));
        items(&listed["jobs"])
            .iter()
            .find(|job| job["prompt"].to_string().contains("survived"))
            .cloned()
    });
    world.model.open("work");
    assert_eq!(second.outcome(&job["job_id"])["summary"], "survived");
    assert_eq!(others.ok()["summary"], "unharmed");
    assert_eq!((world.model.asked("survived"), world.daemon()), (1, daemon));
}

#[test]
fn a_call_that_outlasts_its_wait_says_how_to_go_on() {
    let world = world();
    let editor = world.editor();
    let status = editor.call(
        "codex_consult",
        json!({"question": "<<hold work>> <<say late>>", "wait_seconds": 1}),
    );
    assert_eq!(
        (&status["result_available"], &status["deadline_seconds"]),
        (&json!(false), &json!(1800))
    );
    let job = json!({"job_id": status["job_id"]});
    assert_eq!(editor.refused("codex_job_result", job.clone(), "job_running")["temporary"], true);
    editor.refused("codex_job_consume_result", job, "job_running");
    world.model.open("work");
    let next = &status["follow_up"];
    let follow =
        |next: &Value| editor.call(next["tool"].as_str().unwrap(), next["arguments"].clone());
    assert_eq!(follow(&follow(next)["follow_up"])["summary"], "late");
    let command: Vec<_> = next["command"].as_str().unwrap().split(' ').collect();
    assert_eq!(world.ctl(&command[1..]).stdout, b"late\n");
}

#[test]
fn a_wait_for_several_jobs_ends_with_the_first() {
    let world = world();
    let editor = world.editor();
    let jobs = [editor.start("<<hold never>>"), editor.start("<<hold soon>>")];
    let first = editor.begin("codex_job_status", json!({"job_ids": jobs, "wait_seconds": 50}));
    world.model.open("soon");
    let first = first.ok();
    assert_eq!(
        (&first["job_id"], &first["status"], &first["result_ok"]),
        (&jobs[1], &json!("done"), &json!(true))
    );
}

#[test]
fn a_cancel_ends_the_jobs_commands_and_spares_the_other_job_on_the_runtime() {
    for version in [tools::CODEX, tools::OLD_CODEX] {
        let world = world_with_codex(version);
        let editor = world.editor();
        let other = editor.start("<<run sleep 601>> <<say unharmed>>");
        let job = editor.start("<<run env -i setsid sleep 602 & sleep 600>>");
        let [theirs, sleeps @ ..] =
            [601, 600, 602].map(|seconds| world.await_process(&format!("sleep {seconds}")));
        until("the status shows the command", || {
            editor.status(&job)["activity"].to_string().contains("sleep 600")
        });

        assert_eq!(editor.call("codex_job_cancel", json!({"job_id": job}))["status"], "cancelled");
        editor.await_cleanup(&job);
        assert!(!sleeps.iter().any(|sleep| sleep.is_alive()) && theirs.is_alive());
        assert_eq!(editor.outcome(&job)["error"]["code"], "job_cancelled");
        theirs.kill();
        assert_eq!(editor.outcome(&other)["summary"], "unharmed");
        assert_eq!(editor.call("codex_job_cancel", json!({"job_id": other}))["status"], "done");
        assert_eq!(items(&world.status()["runtimes"]).len(), 1);
    }
}

#[test]
fn a_silent_model_shows_in_the_status_and_the_deadline_keeps_the_partial_answer() {
    let world = world();
    let editor = world.editor();
    let job = editor.call(
        "codex_consult_async",
        json!({"question": "<<stall The first half>>", "timeout_seconds": 12}),
    )["job_id"]
        .take();
    until("the silence shows", || editor.status(&job)["event_age_ms"].as_u64() > Some(500));
    let result = editor.outcome(&job);
    assert_eq!(
        (&result["error"]["code"], &result["partial_output"]),
        (&json!("job_timeout"), &json!("The first half"))
    );
    assert_eq!(editor.await_cleanup(&job)["status"], "timeout");
    assert_eq!(
        editor.begin("codex_job_consume_result", json!({"job_id": job})).result()["meta"]["consumed"],
        false
    );
}

#[test]
fn a_reply_steers_a_running_job() {
    let world = world();
    let editor = world.editor();
    let job = editor.start("<<hold work>> <<run true>> <<say unsteered>>");
    world.model.await_asked("unsteered");
    let status = editor.call(
        "codex_job_reply",
        json!({"job_id": job, "message": "<<say steered>>", "wait_seconds": 0}),
    );
    assert_eq!((&status["job_id"], &status["status"]), (&job, &json!("running")));
    world.model.open("work");
    assert_eq!(editor.outcome(&job)["summary"], "steered");
}

#[test]
fn two_replies_at_once_both_arrive_one_after_the_other() {
    let world = world();
    let (first, second) = (world.editor(), world.editor());
    let job = first.ask("hi")["meta"]["job_id"].take();
    let replies = [(&first, "one"), (&second, "two")].map(|(editor, word)| {
        editor
            .begin("codex_job_reply", json!({"job_id": job, "message": format!("<<say {word}>>")}))
    });
    assert_eq!(replies.map(|reply| reply.ok()["summary"].take()), ["one", "two"]);
    let last = world.model.requests().pop().unwrap();
    assert_says(&last, "<<say one>>");
    assert_says(&last, "<<say two>>");
}

#[test]
fn a_thread_that_a_terminal_holds_is_a_conflict_and_nothing_is_killed() {
    let world = world();
    let editor = world.editor();
    let meta = editor.ask("hi")["meta"].take();
    editor.await_cleanup(&meta["job_id"]);
    let mut terminal = world.command("codex");
    terminal.args(["exec", "resume", meta["session_id"].as_str().unwrap(), "<<hold typing>>"]);
    let terminal = std::thread::spawn(move || terminal.output().unwrap());
    world.model.await_asked("typing");
    let reply = json!({"job_id": meta["job_id"], "message": "more"});
    assert_says(&editor.refused("codex_job_reply", reply.clone(), "thread_busy"), "active writer");
    world.model.open("typing");
    assert!(terminal.join().unwrap().status.success());
    editor.call("codex_job_reply", reply);
}

#[test]
fn jobs_past_the_limit_queue_in_turns_and_past_the_queue_are_refused() {
    let world = world();
    world.settings("max_running_jobs = 1\nmax_queued_jobs = 4");
    let (busy, other) = (world.editor(), world.editor());
    busy.start("<<hold work>>");
    let short = json!({"question": "job a1", "timeout_seconds": 20});
    let mut jobs = vec![
        busy.call("codex_consult_async", short)["job_id"].take(),
        busy.start("job a2"),
        busy.start("job a3"),
    ];
    jobs.push(other.start("job b1"));
    assert_eq!(
        other.refused("codex_consult", json!({"question": "hi"}), "queue_full")["temporary"],
        true
    );
    let waiting = busy.status(&jobs[0]);
    assert_eq!((&waiting["status"], &waiting["started_at"]), (&json!("queued"), &Value::Null));
    let cancelled = busy.call("codex_job_cancel", json!({"job_id": jobs.remove(2)}));
    assert_eq!(
        (&cancelled["status"], &cancelled["cleanup_confirmed"]),
        (&json!("cancelled"), &json!(true))
    );

    world.model.open("work");
    jobs.iter().for_each(|job| assert_eq!(busy.outcome(job)["ok"], true));
    let order: Vec<_> = world.model.requests()[1..]
        .iter()
        .map(|request| request.to_string().split("job ").last().unwrap()[..2].to_owned())
        .collect();
    assert_eq!(order, ["a1", "b1", "a2"]);
}

#[test]
fn a_key_gives_one_job_across_restarts() {
    let world = world();
    let editor = world.editor();
    let arguments = json!({"question": "<<say once>>", "idempotency_key": "k"});
    let racing = [(); 4].map(|()| editor.begin("codex_consult", arguments.clone()));
    let results = racing.map(|result| result.ok());
    assert_eq!(
        results.iter().filter(|result| result["meta"]["idempotency_replayed"] == true).count(),
        3
    );
    world.ctl(&["stop"]);
    let again = editor.call("codex_consult", arguments.clone());
    assert_eq!(
        (&again["summary"], &again["meta"]["job_id"]),
        (&json!("once"), &results[0]["meta"]["job_id"])
    );
    assert_eq!(world.model.asked("once"), 1);
    editor.refused(
        "codex_consult",
        json!({"question": "other", "idempotency_key": "k"}),
        "idempotency_conflict",
    );
    editor.call("codex_job_consume_result", json!({"job_id": again["meta"]["job_id"]}));
    editor.refused("codex_consult", arguments, "idempotency_result_unavailable");
}

#[test]
fn of_racing_consumers_exactly_one_gets_the_result() {
    let world = world();
    let editors = [(); 4].map(|()| world.editor());
    let job = json!({"job_id": editors[0].ask("<<say mine>>")["meta"]["job_id"]});
    let racing =
        editors.each_ref().map(|editor| editor.begin("codex_job_consume_result", job.clone()));
    let (won, lost): (Vec<_>, Vec<_>) =
        racing.map(|r| r.result()).into_iter().partition(|r| r["ok"] == true);
    assert_eq!(
        (won.len(), &won[0]["summary"], &won[0]["meta"]["consumed"]),
        (1, &json!("mine"), &json!(true))
    );
    assert!(lost.iter().all(|result| result["error"]["code"] == "job_not_found"));
    assert_eq!(editors[0].call("codex_job_list", json!({}))["jobs"], json!([]));
}

#[test]
fn a_result_that_cannot_be_read_is_reported_and_kept() {
    let world = world();
    let editor = world.editor();
    let cases =
        [(r#"{"format": 2}"#, "job_result_incompatible"), ("{\"format\": 1, ", "store_damaged")];
    let jobs = cases.map(|_| editor.ask("hi")["meta"]["job_id"].take());
    world.ctl(&["stop"]);
    for (job, (stored, _)) in jobs.iter().zip(cases) {
        crate::tamper(&world, "job_outcomes", job.as_str().unwrap(), |_| stored.to_owned());
    }
    for (job, (_, code)) in jobs.iter().zip(cases) {
        editor.refused("codex_job_consume_result", json!({"job_id": job}), code);
        assert_eq!(editor.status(job)["status"], "done");
    }
}

#[test]
fn a_read_result_expires_sooner_than_an_unread_one() {
    let world = world();
    world.settings("keep_jobs = \"1s\"");
    let editor = world.editor();
    let unread = editor.start("hi");
    editor.await_cleanup(&unread);
    let read = json!({"job_id": editor.ask("hi")["meta"]["job_id"]});
    until("the job expires", || {
        editor.begin("codex_job_status", read.clone()).result()["error"]["code"] == "job_not_found"
    });
    assert_eq!(editor.outcome(&unread)["summary"], "ok");
}

#[test]
fn the_list_pages_from_the_newest_and_keeps_to_the_workspace() {
    let world = world();
    let editor = world.editor();
    (0..5).for_each(|n| drop(editor.ask(&format!("q{n}"))));
    editor.call("codex_consult", json!({"question": "elsewhere", "workspace_root": world.home}));
    let (mut prompts, mut cursor) = (Vec::new(), Value::Null);
    for _ in 0..3 {
        let mut page = editor.call("codex_job_list", json!({"limit": 2, "cursor": cursor}));
        prompts.extend(items(&page["jobs"]).iter().map(|job| job["prompt"].clone()));
        cursor = page["next_cursor"].take();
    }
    assert_eq!((json!(prompts), cursor), (json!(["q4", "q3", "q2", "q1", "q0"]), Value::Null));
    assert_eq!(
        editor.call("codex_job_list", json!({"all_workspaces": true}))["jobs"][0]["prompt"],
        "elsewhere"
    );
}

#[test]
fn rm_deletes_an_ended_job_and_loses_a_patch_only_by_force() {
    let world = world();
    let editor = world.editor();
    let answered = editor.ask("hi")["meta"]["job_id"].take();
    let patched = editor.delegate("touch made")["meta"]["job_id"].take();
    let running = editor.start("<<hold never>>");
    let rm =
        |job: &Value, flags: &[&str]| world.ctl(&[&["rm", job.as_str().unwrap()], flags].concat());
    assert_says(&stderr(&rm(&running, &["--force"])), "has not ended");
    assert_says(&stderr(&rm(&patched, &[])), "never applied");
    assert!(rm(&answered, &[]).status.success() && rm(&patched, &["--force"]).status.success());
    let left = editor.call("codex_job_list", json!({}))["jobs"].take();
    assert_eq!((items(&left).len(), &left[0]["job_id"]), (1, &running));
}

#[test]
fn a_filtered_list_has_just_its_jobs_in_order_whatever_they_have_been_before() {
    let world = world();
    let editor = world.editor();
    for question in ["a", "<<fail 400>>", "b"] {
        editor.outcome(&editor.start(question));
    }
    let held = ["<<hold never>> 1", "<<hold never>> 2"].map(|question| editor.start(question));
    editor.call("codex_job_cancel", json!({"job_id": held[0]}));
    until("the other runs", || editor.status(&held[1])["status"] == "running");
    let listed = |filter| {
        let jobs = editor.call("codex_job_list", filter)["jobs"].take();
        Value::from_iter(items(&jobs).iter().map(|job| job["prompt"].clone()))
    };
    assert_eq!(listed(json!({"status": "done"})), json!(["b", "<<fail 400>>", "a"]));
    assert_eq!(listed(json!({"result_ok": true})), json!(["b", "a"]));
    assert_eq!(listed(json!({"status": "cancelled"})), json!(["<<hold never>> 1"]));
    assert_eq!(listed(json!({"status": "running"})), json!(["<<hold never>> 2"]));
    assert_eq!(listed(json!({"status": "queued"})), json!([]));
}
