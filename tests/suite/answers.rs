//! Only an answer is an answer, whatever else the model says and whichever provider serves it.

use codexd_harness::{World, stderr, stdout};
use serde_json::{Value, json};

use crate::{Steps, assert_says, editor_with_forms, items, pin_model, world};

const ISOLATIONS: [&str; 2] = ["inherit", "ignore-rules"];
const PASS: &str = r#"{"summary":"fine","verdict":"pass","confidence":"high"}"#;

/// The step that gives these output items.
fn events(items: Value) -> String {
    format!("<<events {items}>>")
}

fn review(world: &World, script: &str, isolation: &str) -> Value {
    world.sh("echo more >> a.txt");
    let arguments = json!({"focus": script, "isolation": isolation});
    world.editor().begin("codex_review_changes", arguments).result()
}

#[test]
fn a_note_is_no_answer_and_a_turn_without_one_is_no_success() {
    let world = world();
    pin_model(&world);
    let editor = world.editor();
    for phase in ["commentary", "plain"] {
        let script = events(json!([{phase: PASS}, {"run": "touch denied"}])) + "<<events []>>";
        for isolation in ISOLATIONS {
            assert_says(&review(&world, &script, isolation)["error"], "without an answer");
        }
        let turn = editor.begin("codex", json!({"prompt": script})).result();
        assert_says(&turn["error"], "without an answer");
        let session = editor.exec_result(&editor.exec(&script, json!({})));
        assert_eq!(json!([session["state"], session["final_message"]]), json!(["failed", null]));
    }
}

#[test]
fn nothing_that_trails_the_answer_replaces_it() {
    let world = world();
    let editor = world.editor();
    for trailer in
        [json!({"commentary": "bye"}), json!({"plain": "bye"}), json!({"final_answer": " "})]
    {
        let script = events(json!([{"final_answer": "the answer"}, trailer]));
        assert_eq!(editor.call("codex", json!({"prompt": script}))["content"], "the answer");
        let session = editor.exec_result(&editor.exec(&script, json!({})));
        assert_eq!(session["final_message"], "the answer");
    }
    let script = events(json!([{"plain": PASS}, {"plain": "Anything else?"}]));
    assert_eq!(review(&world, &script, "inherit")["verdict"], "pass");
    let script =
        events(json!([{"final_answer": PASS.replace("pass", "fail")}, {"final_answer": PASS}]));
    assert_eq!(review(&world, &script, "inherit")["verdict"], "fail");
}

#[test]
fn a_question_is_no_answer_and_an_example_in_a_sentence_is_not_the_json() {
    let world = world();
    pin_model(&world);
    let editor = world.editor();
    for isolation in ISOLATIONS {
        let asked = json!({"question": "<<ask Drop it?>> <<events []>>", "isolation": isolation});
        let result = editor.begin("codex_consult", asked).result();
        assert_says(&result["error"], "without an answer");
        assert_says(&result["messages"], "Drop it?");
    }
    let sentence = r#"Send {"summary": "text"} as the body."#;
    assert_eq!(editor.ask(&format!("<<say {sentence}>>"))["summary"], sentence);
}

#[test]
fn a_pass_beside_a_verdict_that_cannot_be_read_is_none_and_a_failed_retry_keeps_the_words() {
    let world = world();
    world.model.intercept(|request| {
        request["input"].to_string().contains("same review again").then(|| (500, json!({})))
    });
    let result =
        review(&world, &format!(r#"<<say {PASS} No: {{"verdict": "fail", "summ>>"#), "inherit");
    assert_eq!(
        json!([result["verdict"], result["review_status"]]),
        json!(["unknown", "unstructured"])
    );
    assert_says(&result["summary"], "No: ");
}

#[test]
fn a_question_on_the_way_ends_the_wait_once_and_a_reply_reaches_the_model() {
    let world = world();
    world.settings(r#"notify = ["sh", "-c", "echo \"$1\" >> ~/heard", "notify"]"#);
    let editor = world.editor();
    let status =
        editor.ask("<<notice Look out>> <<ask Drop the table?>> <<hold end>> <<run true>>");
    let (job, messages) = (&status["job_id"], items(&status["messages"]));
    assert_says(&messages[0]["text"], "Look out");
    assert_says(&status["activity"], "Drop the table?");
    assert_eq!(
        json!([messages[0]["is_question"], messages[1]["is_question"]]),
        json!([false, true])
    );
    codexd_harness::until("the person is told", || {
        world.sh("cat ~/heard 2>&1 || true").contains("Codex has a question")
    });
    let reply = json!({"job_id": job, "message": "<<say kept>>", "wait_seconds": 0});
    editor.call("codex_job_reply", reply);
    let waiting = editor.begin("codex_job_result", json!({"job_id": job, "wait_seconds": 50}));
    let second = editor.call("codex_job_status", json!({"job_id": job, "wait_seconds": 2}));
    assert_eq!(second["status"], "running");
    world.model.open("end");
    let result = waiting.ok();
    assert_eq!((&result["summary"], items(&result["messages"]).len()), (&json!("kept"), 2));
    let shown = world.ctl(&["result", job.as_str().unwrap()]);
    assert_says(&stderr(&shown), "Codex asks: Drop the table?");
}

#[test]
fn a_blocking_call_puts_the_question_to_the_person() {
    let world = world();
    let editor = editor_with_forms(&world);
    let call =
        editor.begin("codex", json!({"prompt": "<<ask Which one?>> <<hold end>> <<run true>>"}));
    let form = editor.form(0);
    assert_says(&form["params"]["message"], "Which one?");
    editor.fill_in(&form, json!({"action": "accept", "content": {"answer": "<<say the left>>"}}));
    let job = editor.call("codex_job_list", json!({}))["jobs"][0]["job_id"].take();
    codexd_harness::until("it is steered", || {
        std::fs::read(world.state().join("store.redb"))
            .unwrap()
            .windows(7)
            .any(|it| it == b"[\"aside")
    });
    world.model.open("end");
    assert_eq!(call.ok()["content"], "the left");
    assert_says(&editor.outcome(&job)["messages"], "Which one?");
}

#[test]
fn the_verdict_is_found_among_prose_and_the_worst_of_several_counts() {
    let world = world();
    let fail = PASS.replace("pass", "fail");
    let prose = format!("<<say Here {{it}} is:\n```json\n{fail}\n```\nA pass would be {PASS}.>>");
    assert_eq!(review(&world, &prose, "inherit")["verdict"], "fail");
    assert_eq!(world.model.requests().len(), 1);
    assert_says(&world.model.requests()[0]["input"], r#"\"verdict\": \"pass|concerns|fail"#);
}

#[test]
fn a_review_without_its_json_is_asked_for_once_more_also_across_a_crash() {
    let world = world();
    pin_model(&world);
    for isolation in ISOLATIONS {
        let result = review(&world, "<<say It looks fine.>>", isolation);
        assert_eq!(
            json!([result["verdict"], result["meta"]["usage"]["total_tokens"]]),
            json!(["pass", 220])
        );
        assert_eq!(world.model.take_requests().len(), 2);
    }
    let (editor, trap) = (world.editor(), world.points().trap("turn ended"));
    let reviewing = editor.begin("codex_review_changes", json!({"focus": "<<say Fine.>>"}));
    let held = trap.sprung();
    world.daemon().kill();
    drop(held);
    assert_eq!(
        (reviewing.ok()["verdict"].take(), world.model.requests().len()),
        ("pass".into(), 2)
    );
}

#[test]
fn a_provider_that_refuses_a_schema_is_asked_without() {
    let world = world();
    pin_model(&world);
    world.model.intercept(|request| {
        let refusal = json!({"error": {"message": "text.format is not supported"}});
        (!request["text"]["format"].is_null()).then_some((400, refusal))
    });
    for isolation in ISOLATIONS {
        assert_eq!(review(&world, &format!("<<say {PASS}>>"), isolation)["verdict"], "pass");
    }
    assert_eq!(world.editor().ask("<<say plain>>")["summary"], "plain");
}

#[test]
fn work_whose_commands_died_of_the_sandbox_fails_and_status_and_doctor_say_why() {
    let world = world();
    pin_model(&world);
    let bwrap = "#!/bin/sh\ncase \"$*\" in *--help*) echo --argv0 --perms --ro-bind-data --as-pid-1; exit; esac\n\
        echo 'bwrap: no namespaces here' >&2; exit 1\n";
    world.install("bwrap", bwrap);
    let editor = world.editor();
    for isolation in ISOLATIONS {
        assert_says(&review(&world, "<<run cat a.txt>>", isolation)["error"], "no namespaces here");
    }
    assert_says(&editor.exec_result(&editor.exec("<<run ls>>", json!({})))["error"], "sandbox");
    assert_eq!(editor.ask("no command")["summary"], "ok");
    assert_eq!(editor.call("codex_status", json!({}))["problem"]["code"], "codex_sandbox_broken");
    assert_says(&stdout(&world.ctl(&["doctor"])), "FAIL  sandbox");
}
