//! Later rounds of a review. The model's script goes in `focus`.

use codexd_harness::{Editor, World, stderr, stdout};
use serde_json::{Value, json};

use crate::review::{REVIEW, omitted, sent};
use crate::{assert_says, items, world};

/// Each finding is a severity and a title.
fn answer(verdict: &str, findings: &[(&str, &str)], fixed: &[&str]) -> String {
    let finding = |(severity, title): &(&str, &str)| json!({"severity": severity, "title": title, "file": "a.txt", "line": 1});
    let findings = Value::from_iter(findings.iter().map(finding));
    format!(
        "<<say {}>>",
        json!({"summary": "s", "verdict": verdict, "confidence": "high", "findings": findings, "fixed": fixed})
    )
}

fn next(editor: &Editor, script: &str) -> Value {
    editor.call(REVIEW, json!({"since": "last", "focus": script}))
}

/// The verdict, the round, and then the ids that are open and those that are not.
fn brief(result: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let open = items(&result["findings"]).iter().map(|it| text(&it["id"]));
    let resolved = result["resolved"].as_array().into_iter().flatten();
    let resolved = resolved.map(|it| format!("{}:{}", text(&it["id"]), text(&it["state"])));
    let head = [text(&result["verdict"]), result["meta"]["round"].to_string()];
    Vec::from_iter(head.into_iter().chain(open).chain(resolved)).join(" ")
}

fn prompt_bytes(world: &World) -> usize {
    let last = |request: &Value| items(&request["input"]).last().unwrap().to_string().len();
    world.model.requests().iter().map(last).sum()
}

#[test]
fn a_round_pays_for_what_has_changed_and_a_finding_stays_open_until_it_is_fixed_or_dismissed() {
    let world = world();
    let editor = world.editor();
    world.sh("seq -f 'line %g of a large change' 3000 > big; echo 'k = ghp_mVx0aLw93KdpR7tYuBmVx0aLw9Zq81' >> big; echo two >> a.txt");
    let first = next(&editor, &answer("fail", &[("medium", "slow"), ("high", "wrong")], &[]));
    assert_eq!(brief(&first), "fail 1 F1 F2");
    assert_says(&first["meta"]["compat_warnings"], "so this is a full review");
    let cost = prompt_bytes(&world);
    sent(&world);
    assert_eq!(brief(&next(&editor, "")), "fail 1 F1 F2");
    assert!(world.model.requests().is_empty());

    world.daemon().kill();
    world.sh("sed -i 's/^line 2999 /FIX /' big");
    assert_eq!(
        brief(&next(&editor, &answer("pass", &[], &["F1", "F9"]))),
        "concerns 2 F2 F1:fixed"
    );
    assert!(prompt_bytes(&world) < cost / 10);
    let prompt = sent(&world);
    assert!(prompt.contains("-line 2999 of a large change\\n+FIX") && prompt.contains("wrong"));
    assert!(!prompt.contains("+two") && !prompt.contains("Zq81"));

    let again = answer("fail", &[("medium", "Slow")], &[]);
    let done =
        world.ctl(&["review", "--since", "last", "--dismiss", "f2=meant so", "--focus", &again]);
    assert_says(&stdout(&done), "round 3\nF1 is fixed: wrong\nF2 is dismissed: slow");
    assert!(done.status.success() && sent(&world).contains("meant so"));

    world.sh("echo three >> a.txt");
    let back = next(&editor, &answer("fail", &[("high", "new"), ("high", "wrong")], &[]));
    assert_eq!(brief(&back), "fail 4 F3 F1 F2:dismissed");
    assert_says(&sent(&world), "meant so");
    let reply = json!({"job_id": back["meta"]["job_id"], "message": answer("fail", &[("high", "wrong")], &[])});
    assert_eq!(brief(&editor.call("codex_job_reply", reply)), "fail 4 F1 F2:dismissed");
    assert_eq!(brief(&editor.call(REVIEW, json!({}))), "pass 1");
    world.ctl(&["stop"]);
    assert!(!json!(crate::stored(&world, "review_snapshots")).to_string().contains("Zq81"));
}

#[test]
fn a_round_has_the_persons_new_commits_and_what_was_taken_back_and_nobody_elses_work() {
    let world = world();
    let editor = world.editor();
    world.sh("echo ONE > one; echo DROPPED > dropped");
    next(&editor, "");
    sent(&world);
    world.sh("git add .; git commit -qm both");
    assert_eq!(brief(&next(&editor, "")), "pass 1");
    assert_eq!(brief(&next(&editor, "")), "pass 1");
    assert!(world.model.requests().is_empty());

    world.sh("echo THEIRS > theirs; git add .; GIT_COMMITTER_EMAIL=other@example.com git commit -qm theirs; git update-ref refs/remotes/origin/main HEAD");
    world.sh("echo MINE > mine; git add .; git commit -qm mine; git update-ref refs/remotes/origin/main HEAD; echo DRAFT > draft");
    next(&editor, "");
    let prompt = sent(&world);
    assert!(
        prompt.contains("+MINE")
            && prompt.contains("+DRAFT")
            && !prompt.contains("THEIRS")
            && !prompt.contains("+ONE")
    );
    world.sh("rm draft");
    next(&editor, "");
    assert_says(&sent(&world), r#"no longer part of the change:\n\"draft\""#);

    world.sh("git switch -qc topic; echo A > x; git add .; git commit -qm x");
    editor.call(REVIEW, json!({"base": "main"}));
    sent(&world);
    world.sh("echo B >> x; git commit -qa --amend -m x; echo LOOSE > loose");
    assert_eq!(next(&editor, "")["meta"]["revisions"]["base_name"], "origin/main");
    let prompt = sent(&world);
    assert!(prompt.contains(" A\\n+B") && !prompt.contains("LOOSE"));

    editor.call(REVIEW, json!({"commit": "HEAD"}));
    world.sh("git add .; git commit -qm loose; echo LAST > last; git add .; git commit -qm last");
    next(&editor, "");
    assert_says(&sent(&world), "+LOOSE");
}

#[test]
fn no_round_passes_what_an_earlier_one_has_not_settled() {
    let world = world();
    let editor = world.editor();
    for (index, script) in
        [answer("fail", &[], &[]), "<<always no idea>>".to_owned()].iter().enumerate()
    {
        world.sh(&format!("echo DOUBT{index} > a.txt"));
        assert_ne!(editor.call(REVIEW, json!({"focus": script}))["verdict"], "pass");
        sent(&world);
        world.sh(&format!("echo {index} > other"));
        next(&editor, "");
        assert_says(&sent(&world), &format!("+DOUBT{index}"));
    }
    world.sh("printf '\\0' > tool.so");
    for _ in 0..2 {
        let result = next(&editor, "");
        assert_eq!(
            (omitted(&result), &result["verdict"]),
            (vec![("tool.so", "binary")], &json!("unknown"))
        );
    }
}

#[test]
fn a_commit_stays_under_review_until_a_round_has_settled_it_also_below_a_pull() {
    let world = world();
    let editor = world.editor();
    next(&editor, "");
    world.sh("git branch theirs; echo DOUBT > a.txt; git commit -qam doubt");
    for _ in 0..2 {
        assert_eq!(next(&editor, &answer("fail", &[], &[]))["verdict"], "fail");
    }
    world.sh("git switch -q theirs; echo THEIRS > theirs; git add .; git commit -qm theirs; git update-ref refs/remotes/origin/main HEAD");
    world.sh("git switch -q -; git merge -q theirs -m pull; echo more > more");
    sent(&world);
    assert_eq!(next(&editor, "")["verdict"], "pass");
    let prompt = sent(&world);
    assert!(prompt.contains("+DOUBT") && !prompt.contains("THEIRS"));
}

#[test]
fn an_old_finding_excuses_neither_a_bare_verdict_nor_a_worse_finding_of_its_title() {
    let world = world();
    let editor = world.editor();
    let round = |change: &str, more: Value, script: String| {
        world.sh(&format!("echo {change} >> a.txt"));
        let mut arguments = json!({"since": "last", "fail_on": "high", "focus": script});
        more.as_object().unwrap().iter().for_each(|(name, value)| arguments[name] = value.clone());
        brief(&editor.call(REVIEW, arguments))
    };
    assert_eq!(round("1", json!({}), answer("pass", &[("nit", "t")], &[])), "pass 1 F1");
    assert_eq!(round("2", json!({}), answer("fail", &[], &[])), "fail 2 F1");
    let dismiss = json!({"dismiss": [{"id": "F1", "reason": "r"}]});
    assert_eq!(
        round("3", dismiss, answer("fail", &[("critical", "t")], &[])),
        "fail 3 F2 F1:dismissed"
    );
    world.sh("git switch -qc fix");
    assert_eq!(
        round("4", json!({}), answer("pass", &[("low", "t")], &[])),
        "concerns 4 F2 F3 F1:dismissed"
    );
}

#[test]
fn fail_on_sets_which_findings_count_and_lists_the_others() {
    let world = world();
    let editor = world.editor();
    world.sh("echo two >> a.txt");
    for (said, findings, fail_on, verdict) in [
        ("concerns", &[("medium", "t")][..], "high", "pass 1 F1"),
        ("pass", &[("low", "t")], "low", "concerns 1 F1"),
        ("fail", &[], "critical", "fail 1"),
        ("unknown", &[("nit", "t")], "critical", "unknown 1 F1"),
        ("fail", &[("high", "t")], "critical", "pass 1 F1"),
    ] {
        let result =
            editor.call(REVIEW, json!({"fail_on": fail_on, "focus": answer(said, findings, &[])}));
        assert_eq!(brief(&result), verdict);
    }
    assert_eq!(brief(&next(&editor, "")), "fail 1 F1");
    assert!(world.ctl(&["review", "--since", "last", "--fail-on", "critical"]).status.success());
}

#[test]
fn a_since_that_leads_nowhere_is_an_error_or_a_full_review_that_says_so() {
    let world = world();
    let editor = world.editor();
    world.sh("git clone -q . ../other; echo two | tee -a a.txt >> ../other/a.txt");
    let job_of = |result: Value| result["meta"]["job_id"].clone();
    let elsewhere =
        job_of(editor.call(REVIEW, json!({"workspace_root": world.repo.with_file_name("other")})));
    let failed = job_of(editor.begin(REVIEW, json!({"focus": "<<limit 4000000000>>"})).response()["result"]["structuredContent"].take());
    let consult = job_of(editor.call("codex_consult", json!({"question": "hi"})));
    for (since, cause) in
        [(elsewhere, "another working tree"), (failed, "no verdict"), (consult, "no review")]
    {
        assert_says(&editor.refused(REVIEW, json!({"since": since}), "invalid_arguments"), cause);
    }
    editor.refused(REVIEW, json!({"since": "0123"}), "job_not_found");
    let dismiss = json!([{"id": "F7", "reason": "r"}]);
    editor.refused(REVIEW, json!({"since": "last", "dismiss": dismiss}), "invalid_arguments");
    let first = job_of(next(&editor, &answer("fail", &[("high", "t")], &[])));
    let error =
        editor.refused(REVIEW, json!({"since": first, "dismiss": dismiss}), "invalid_arguments");
    assert_says(&error, "Open: F1");

    world.ctl(&["stop"]);
    crate::damage::garble(&world, "review_snapshots", first.as_str().unwrap());
    sent(&world);
    let full = world.ctl(&["review", "--since", first.as_str().unwrap()]);
    assert_says(&stderr(&full), "is not on record, so this is a full review");
    assert_says(&sent(&world), "+two");
}

#[test]
fn new_developer_instructions_have_an_unchanged_tree_reviewed_again() {
    let world = world();
    let editor = world.editor();
    world.sh("echo three >> a.txt");
    let is_sent = |instructions: Option<&str>| {
        editor.call(REVIEW, json!({"since": "last", "developer_instructions": instructions}));
        sent(&world).contains("+three")
    };
    let rounds = [None, Some("Be strict."), Some("Be strict."), None, Some("Be kind.")];
    assert_eq!(rounds.map(is_sent), [true, true, false, false, true]);

    world.sh("git checkout -q a.txt");
    editor.call(REVIEW, json!({"since": "last", "developer_instructions": "Be brief."}));
    assert_says(&sent(&world), r#"no longer part of the change:\n\"a.txt\""#);
}
