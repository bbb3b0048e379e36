//! Acceptance runs.

use codexd_harness::{Editor, eventually, stdout, tools, until};
use serde_json::{Value, json};

use crate::{Steps, assert_says, exec, items, with, world, world_with_codex};

/// A run, as one of its callers knows it.
struct Run<'a> {
    editor: &'a Editor,
    last: Value,
}

impl<'a> Run<'a> {
    fn create(editor: &'a Editor, criteria: Value, more: Value) -> Self {
        let terms = json!({"objective": "o", "accepted_scope": ["."], "acceptance_criteria": criteria, "required_evidence_kinds": ["test"]});
        Self { editor, last: editor.result("codex.run.create", with(terms, more)) }
    }

    fn arguments(&self, more: Value) -> Value {
        with(json!({"run_id": self.last["id"], "expected_revision": self.last["revision"]}), more)
    }

    #[track_caller]
    fn call(&mut self, name: &str, more: Value) -> &Value {
        self.last = self.editor.result(&format!("codex.run.{name}"), self.arguments(more));
        &self.last
    }

    #[track_caller]
    fn record(&mut self, event: &str, more: Value) -> Value {
        self.call("record", with(json!({"event": event, "summary": "s"}), more))["state"].clone()
    }

    fn read(&mut self) -> &Value {
        self.last = self.editor.result("codex.run.read", json!({"run_id": self.last["id"]}));
        &self.last
    }

    /// Those that an attempt to accept it meets.
    #[track_caller]
    fn blockers(&mut self) -> Value {
        items(&self.call("accept", json!({"worktree_clean": true}))["blockers"])
            .iter()
            .map(|blocker| blocker["code"].clone())
            .collect()
    }
}

fn check(command: &str) -> Value {
    json!({"description": "d", "check": command})
}

#[test]
fn only_a_check_that_passed_on_the_present_tree_lets_a_run_be_accepted() {
    for version in [tools::CODEX, tools::OLD_CODEX] {
        let world = world_with_codex(version);
        let editor = world.editor();
        let mut run = Run::create(
            &editor,
            json!([check("touch ~/escaped; echo looked; grep -q fixed a.txt")]),
            json!({}),
        );
        let claim = json!({"event": "acceptance_passed", "summary": "It works.", "criterion_id": "criterion-1", "evidence_kind": "test"});
        editor.refused("codex.run.record", run.arguments(claim), "verification_required");
        let failed = &run.call("verify", json!({}))["evidence"][0];
        assert_eq!((&failed["source"], &failed["exit_status"]), (&json!("verified"), &json!(1)));
        assert_says(&failed["output_tail"], "Read-only file system\\nlooked");
        assert_eq!(run.blockers(), json!(["acceptance_open", "acceptance_missing_evidence"]));

        world.sh("echo fixed >> a.txt");
        assert_eq!(run.call("verify", json!({}))["acceptance_criteria"][0]["state"], "passed");
        assert_eq!(run.blockers(), json!(["acceptance_dirty_worktree"]));
        world.sh("echo more >> a.txt && git commit -qam changed");
        assert_eq!(run.call("evaluate", json!({}))["acceptance_criteria"][0]["state"], "open");
        assert_eq!(
            (run.blockers()[0].clone(), &run.last["state"]),
            (json!("acceptance_open"), &json!("blocked"))
        );
        world.sh("echo last >> a.txt");
        run.call("verify", json!({}));
        world.sh("git commit -qam last");
        assert_eq!(run.call("accept", json!({"worktree_clean": false}))["state"], "blocked");
        assert_eq!((run.blockers(), &run.last["state"]), (json!([]), &json!("completed")));
        editor.refused(
            "codex.run.transition",
            run.arguments(json!({"action": "resume"})),
            "invalid_transition",
        );
        assert!(world.model.requests().is_empty());
        assert_says(&stdout(&world.ctl(&["runs"])), "1/1");
    }
}

#[test]
fn checks_run_once_across_a_crash_and_end_with_their_run() {
    let world = world();
    world.sh("echo log > .gitignore && git add . && git commit -qm ignore");
    let editor = world.editor();
    let mut run = Run::create(
        &editor,
        json!([
            check("echo 1 >> log; until grep -q go log; do sleep 0.05; done"),
            check("echo 2 >> log")
        ]),
        json!({}),
    );
    let verifying = editor.begin("codex.run.verify", run.arguments(json!({})));
    until("the first check runs", || world.repo.join("log").exists());
    world.daemon().kill();
    editor.refused("codex.worktree.leases.acquire", json!({"agent_id": "a"}), "lease_conflict");
    world.sh("echo go >> log");
    run.last = verifying.ok()["result"].take();
    assert_eq!((world.sh("cat log"), run.blockers()), ("1\ngo\n2\n".to_owned(), json!([])));

    let mut run = Run::create(&editor, json!([check("setsid sleep 700 & sleep 701")]), json!({}));
    assert_eq!(run.call("verify", json!({"wait_seconds": 0}))["verifying"], json!(["criterion-1"]));
    let sleeper = world.await_process("sleep 700");
    run.call("transition", json!({"action": "cancel"}));
    until("the check has ended", || run.read()["verifying"] == json!([]));
    assert!(!sleeper.is_alive());
}

#[test]
fn a_spent_budget_interrupts_the_thread_and_refuses_more_turns() {
    let world = world();
    let editor = world.editor();
    for (budget, script, code) in [
        (json!({"max_tokens": 200}), "<<run true>> <<run true>> <<hold never>>", "token_budget"),
        (json!({"max_duration_seconds": 4}), "<<run sleep 702>>", "time_budget"),
    ] {
        let thread = editor.thread(json!({}));
        let mut run =
            Run::create(&editor, json!(["c"]), with(budget, json!({"thread_id": thread})));
        let stopped = editor.turn(&thread, script);
        assert_eq!(
            (&stopped["turn"]["status"], &stopped["stopped_by"]),
            (&json!("interrupted"), &json!("budget"))
        );
        assert_eq!(
            json!([run.read()["state"], run.last["blockers"][0]["code"]]),
            json!(["budget_limited", code])
        );
        until("its command has ended", || world.running("sleep 702").is_empty());
        editor.refused(
            "codex.app.turn.start",
            json!({"thread_id": thread, "prompt": "more"}),
            "budget_exhausted",
        );
        editor.refused(
            "codex-reply",
            json!({"threadId": thread, "prompt": "more"}),
            "budget_exhausted",
        );
        editor.refused(
            "codex.exec.resume",
            json!({"upstream_session_id": thread}),
            "budget_exhausted",
        );
        run.call("transition", json!({"action": "cancel"}));
        assert_eq!(editor.turn(&thread, "<<say free>>")["final_message"], "free");
    }
}

#[test]
fn the_daemon_counts_the_linked_threads_turns_tokens_and_approvals() {
    let world = world();
    let editor = exec::unsandboxed(&world);
    let thread = editor.call("codex", json!({"prompt": "before the run"}))["threadId"].take();
    let mut run = Run::create(&editor, json!(["c"]), json!({"thread_id": thread, "max_turns": 2}));
    editor.call("codex-reply", json!({"threadId": thread, "prompt": "one"}));
    let decline =
        editor.turn(&thread, "<<escalate true>> <<say two>>")["pending"][0]["decline"]["arguments"]
            .take();
    assert_eq!(run.read()["state"], "paused");
    run.record(
        "acceptance_passed",
        json!({"criterion_id": "criterion-1", "evidence_kind": "test"}),
    );
    assert_eq!(run.blockers(), json!(["acceptance_active_turn", "acceptance_pending_approval"]));
    world.daemon().kill();
    editor.app("approvals.respond", decline);
    assert_eq!(editor.wait(&thread)["final_message"], "two");
    let spent = run.read();
    assert_eq!(
        json!([spent["state"], spent["used"]["turns"], spent["used"]["tokens"]]),
        json!(["budget_limited", 2, 330])
    );
    assert_eq!(run.blockers(), json!([]));

    let thread = editor.thread(json!({}));
    let mut run = Run::create(&editor, json!(["c"]), json!({"thread_id": thread, "max_turns": 3}));
    editor.app(
        "goal.set",
        json!({"thread_id": thread, "objective": "<<run true>> <<say on and on>>"}),
    );
    eventually("the Goal is paused", || {
        (editor.app("goal.get", json!({"thread_id": thread}))["goal"]["status"] == "paused")
            .then_some(())
    });
    assert_eq!(run.read()["state"], "budget_limited");
}

#[test]
fn loops_block_a_run_and_of_racing_changes_one_stands() {
    let world = world();
    let editor = world.editor();
    let mut run = Run::create(&editor, json!(["c"]), json!({"max_repeated_failures": 2}));
    let plannings = |run: &mut Run| json!([(); 3].map(|()| run.record("planning", json!({}))));
    assert_eq!(plannings(&mut run), json!(["active", "active", "blocked"]));
    assert_eq!(run.record("repository_changed", json!({"repository_digest": "d"})), "active");
    let failures = ["FINGERPRINT", "other", "FINGERPRINT"]
        .map(|text| run.record("failure", json!({"failure_fingerprint": text})));
    assert_eq!(failures, ["active", "active", "blocked"]);
    assert_eq!(run.call("transition", json!({"action": "resume"}))["state"], "active");
    assert_eq!(run.record("approval_pending", json!({"approval_id": "a"})), "paused");
    assert_eq!(run.record("approval_resolved", json!({"approval_id": "a"})), "active");
    let missing = editor.refused(
        "codex.run.record",
        run.arguments(json!({"event": "turn_started", "summary": "s"})),
        "invalid_arguments",
    );
    assert_eq!(missing["details"]["field"], "turn_id");

    let racing: Vec<_> = (0..10)
        .map(|n| {
            editor.begin(
                "codex.run.record",
                run.arguments(json!({"event": "blocker", "summary": n.to_string()})),
            )
        })
        .collect();
    assert_eq!(
        racing
            .into_iter()
            .map(|call| call.result())
            .filter(|reply| reply["error"]["code"] == "revision_conflict")
            .count(),
        9
    );
    let points = world.points();
    run.read();
    let (trap, resent) = (
        points.trap("reply"),
        editor.begin("codex.run.transition", run.arguments(json!({"action": "pause"}))),
    );
    let _held = trap.sprung();
    world.daemon().kill();
    assert_eq!(resent.ok()["result"]["revision"], run.last["revision"].as_u64().unwrap() + 1);
    assert_eq!(items(&run.read()["blockers"]).len(), 1);

    let mut idle = Run::create(&editor, json!(["c"]), json!({"max_no_progress_seconds": 1}));
    until("the run has stalled", || {
        idle.call("evaluate", json!({}))["blockers"][0]["code"] == "no_progress"
    });
    world.ctl(&["stop"]);
    assert!(!json!(crate::stored(&world, "runs")).to_string().contains("FINGERPRINT"));
}

#[test]
fn a_check_shows_nothing_of_a_tree_that_changed_under_it_or_inside_a_submodule() {
    let world = world();
    world.sh("git init -q sub && cd sub && echo bad > f && git add . && git commit -qm f && cd .. && git add sub 2>&1 && git commit -qm sub && echo good > sub/f");
    let editor = world.editor();
    let mut run = Run::create(&editor, json!([check("grep good sub/f")]), json!({}));
    assert_eq!(run.call("verify", json!({}))["acceptance_criteria"][0]["state"], "passed");
    world.sh("git -C sub checkout -q .");
    assert_eq!(run.blockers()[0], "acceptance_open");

    let mut run =
        Run::create(&editor, json!([check("echo fixed >> a.txt; grep fixed a.txt")]), json!({}));
    assert_says(&run.call("verify", json!({}))["evidence"][0]["summary"], "the tree changed");
    world.sh("git checkout -q .");
    assert_eq!(run.blockers()[0], "acceptance_open");
}

#[test]
fn a_change_outside_the_paths_of_the_accepted_scope_blocks_acceptance() {
    let world = world();
    let editor = world.editor();
    let scopes = [
        (json!(["src", "*.md"]), Some("a.txt, srcs/x")),
        (json!("src/, docs/guide.md"), Some("a.txt, srcs/x")),
        (json!(["the parser", "./src/lib.rs", world.repo.join("docs")]), Some("a.txt, srcs/x")),
        (json!(["lib"]), Some("a.txt, docs/guide.md, src/lib.rs, srcs/x")),
        (json!(["."]), None),
        (json!("Only the parser, and its docs."), None),
    ];
    let terms = |scope| json!({"accepted_scope": scope});
    let mut runs =
        scopes.each_ref().map(|(scope, _)| Run::create(&editor, json!(["c"]), terms(scope)));
    world.sh("mkdir src srcs docs; touch src/lib.rs srcs/x docs/guide.md; git rm -q a.txt; git add .; git commit -qm work");
    for (run, (scope, outside)) in runs.iter_mut().zip(&scopes) {
        run.blockers();
        let blocker =
            items(&run.last["blockers"]).iter().find(|it| it["code"] == "acceptance_out_of_scope");
        let expected =
            outside.map(|files| json!(format!("Changed outside accepted_scope: {files}.")));
        assert_eq!(blocker.map(|it| it["summary"].clone()), expected, "{scope}");
    }
}
