//! Jobs that wait for a usage limit to reset, and `codexctl usage`.

use std::time::UNIX_EPOCH;

use codexd_harness::{World, eventually, stderr, stdout, until};
use serde_json::{Value, json};

use crate::{Steps, assert_says, ctl_json, items, world};

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// Starts a job whose caller leaves at once.
fn detached(world: &World, words: &[&str]) -> Value {
    let started = world.ctl(&[words, &["--detach", "--on-rate-limit", "wait"]].concat());
    assert!(started.status.success(), "{started:?}");
    stdout(&started).trim().into()
}

#[track_caller]
fn held(world: &World, job: &Value) -> Value {
    eventually("the job is held", || {
        let mut jobs = items(&ctl_json(world, &["jobs"])["jobs"]).to_vec().into_iter();
        jobs.find(|it| {
            it["job_id"] == *job && it["status"] == "queued" && it["resumes_at"].is_string()
        })
    })
}

#[test]
fn a_limit_holds_jobs_through_a_restart_and_a_crash_with_no_model_call_and_each_ends_once() {
    let world = world();
    let notify = world.install("notify", "#!/bin/sh\necho \"$CODEXD_EVENT\" >> ~/events\n");
    world.settings(&format!("notify = [{notify:?}]"));
    world.editor().ask("warm");
    let reset = now() + 25;
    let task = format!("<<run echo early | tee -a before>> <<limit {reset}>> <<run touch after>>");
    let delegate =
        detached(&world, &["delegate", "--timeout", "18s", "--check", "test -f after", &task]);
    assert_says(&held(&world, &delegate)["activity"], "for a usage limit to reset");
    let requests = world.model.requests().len();
    let [consult, unwanted] =
        ["<<say patient>>", "unwanted"].map(|it| detached(&world, &["ask", it]));
    let thread = held(&world, &delegate)["session_id"].take();
    held(&world, &consult);

    assert!(world.ctl(&["restart"]).status.success());
    world.daemon().kill();
    let late = detached(&world, &["ask", "<<say late>>"]);
    held(&world, &late);
    assert_says(&stdout(&world.ctl(&["status"])), "0 running, 4 queued");
    assert_says(&stdout(&world.ctl(&["jobs"])), "until-");
    let editor = world.editor();
    assert_eq!(editor.call("codex_job_cancel", json!({"job_id": unwanted}))["status"], "cancelled");
    let asked = world.model.requests().len();
    assert!(asked == requests || now() >= reset, "a model was called");

    let result = editor.outcome(&delegate);
    assert_eq!(
        (&result["check"]["status"], &result["meta"]["session_id"]),
        (&json!("passed"), &thread)
    );
    assert_eq!(result["diff"].as_str().unwrap().matches("+early").count(), 1);
    assert_eq!(
        [&consult, &late].map(|job| editor.outcome(job)["summary"].take()),
        ["patient", "late"]
    );
    assert_eq!((world.model.asked("say patient"), world.model.asked("unwanted")), (1, 0));
    until("the person has heard", || world.sh("grep -c job_ended ~/events || true") == "5\n");
    assert_eq!(world.sh("grep job_held ~/events | grep -c resumes_at"), "4\n");
}

#[test]
fn every_backend_goes_on_in_its_thread() {
    for (tool, arguments) in [
        ("codex_consult", json!({"isolation": "ignore-rules"})),
        ("codex", json!({})),
        ("codex_review_changes", json!({})),
    ] {
        let world = world();
        crate::pin_model(&world);
        world.settings("on_rate_limit = \"wait\"");
        let editor = world.editor();
        editor.ask("warm");
        world.sh("echo two >> a.txt");
        let mut arguments = arguments;
        let member =
            [("codex", "prompt"), ("codex_consult", "question")].iter().find(|it| it.0 == tool);
        arguments[member.map_or("focus", |it| it.1)] =
            format!("MARK <<limit {}>>", now() + 6).into();
        editor.call(tool, arguments);
        let last = world.model.requests().pop().unwrap().to_string();
        assert!(last.contains("MARK") && last.contains("Go on with the request above"), "{tool}");
    }
}

#[test]
fn a_limit_that_is_too_long_or_has_no_reset_fails_at_once_and_a_cancel_keeps_the_work() {
    let world = world();
    let editor = world.editor();
    let waiting = |question: String| json!({"question": question, "on_rate_limit": "wait"});
    editor.refused("codex_consult", waiting("<<fail 429>>".to_owned()), "codex_rate_limited");
    let soon = format!("<<limit {}>>", now() + 3600);
    let job = detached(&world, &["delegate", &format!("<<run touch made>> {soon}")]);
    held(&world, &job);
    editor.refused("codex_consult", json!({"question": soon}), "codex_rate_limited");
    assert_eq!(editor.call("codex_job_cancel", json!({"job_id": job}))["status"], "cancelled");
    assert_says(&stdout(&world.ctl(&["diff"])), "b/made");

    world.ctl(&["stop"]);
    editor.refused(
        "codex_consult",
        waiting(format!("<<limit {}>>", now() + 7 * 3600)),
        "codex_rate_limited",
    );
    assert_says(&stdout(&world.ctl(&["usage"])), "5-hour window: 100% used, resets ");
}

#[test]
fn usage_counts_each_token_once_by_project_and_kind() {
    let world = world();
    let editor = world.editor();
    world.sh("mkdir sub");
    editor.ask("one");
    editor.call(
        "codex_consult",
        json!({"question": "two", "workspace_root": world.repo.join("sub")}),
    );
    let thread = editor.call("codex", json!({"prompt": "three"}))["threadId"].take();
    editor.turn(&thread, "four");
    editor.wait(&thread);
    editor.exec_result(&editor.exec("five", json!({})));
    let rows = ctl_json(&world, &["usage"])["rows"].take();
    assert!(items(&rows).iter().all(|row| row["project"] == json!(world.repo)));
    let rows = Value::from_iter(
        items(&rows).iter().map(|it| json!([it["kind"], it["count"], it["total_tokens"]])),
    );
    assert_eq!(
        rows,
        json!([["codex", 1, 110], ["consult", 2, 220], ["exec", 1, 110], ["thread", 1, 110]])
    );
    assert_says(&stdout(&world.ctl(&["usage"])), "In all: 550 tokens");
}

#[test]
fn a_held_job_keeps_its_live_thread_and_takes_a_follow_up_and_its_approvals_reach_the_editor() {
    let world = world();
    world.settings("on_rate_limit = \"wait\"");
    let editor = crate::editor_with_forms(&world);
    editor.ask("warm");
    let prompt = format!("<<limit {}>> <<escalate touch made>> <<say mine>>", now() + 8);
    let call = editor.begin("codex", json!({"prompt": prompt, "approval-policy": "on-request"}));
    let job = eventually("there is a job", || {
        items(&ctl_json(&world, &["jobs"])["jobs"]).iter().find(|it| it["kind"] == "codex").cloned()
    });
    let id = job["job_id"].as_str().unwrap();
    let thread = held(&world, &job["job_id"])["session_id"].take();
    editor.refused(
        "codex_app_turn_start",
        json!({"thread_id": thread, "prompt": "x"}),
        "codex.app.turn_active",
    );
    assert_says(&stderr(&world.ctl(&["release", id])), "for a usage limit");
    let follow_up = stdout(&world.ctl(&["reply", "--detach", id, "<<say later>>"]));
    editor.fill_in(&editor.form(0), json!({"action": "accept", "content": {}}));
    assert_eq!(call.ok()["content"], "mine");
    assert!(world.repo.join("made").exists());
    assert_says(&stdout(&world.ctl(&["wait", follow_up.trim()])), "later");
}

#[test]
fn a_crash_before_the_hold_is_stored_loses_nothing_and_attempts_are_held_as_one_job() {
    let world = world();
    let notify = world.install("notify", "#!/bin/sh\necho \"$CODEXD_EVENT\" >> ~/events\n");
    world.settings(&format!("notify = [{notify:?}]"));
    let trap = world.points().trap("turn ended");
    let limit = format!("<<limit {}>>", now() + 3600);
    let job = detached(&world, &["ask", &limit]);
    let sprung = trap.sprung();
    world.daemon().kill();
    drop(sprung);
    held(&world, &job);
    let attempts = detached(&world, &["delegate", "--attempts", "2", "--check", "true", "x"]);
    held(&world, &attempts);
    let told = format!("grep job_held ~/events | grep -c {} || true", attempts.as_str().unwrap());
    until("the person has heard", || world.sh(&told) == "1\n");

    // A turn that gets through shows that the limit is over.
    world.editor().ask("through");
    let later = detached(&world, &["ask", "<<say sent>>"]);
    assert_eq!(world.editor().outcome(&later)["summary"], "sent");
}
