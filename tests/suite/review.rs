//! Reviews. A script in a changed file reaches the model with the diff.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use codexd_harness::{Editor, World, stdout};
use serde_json::{Value, json};

use crate::{Steps, assert_says, ctl_json, items, tree, world};

pub const REVIEW: &str = "codex_review_changes";

pub fn omitted(result: &Value) -> Vec<(&str, &str)> {
    let all = items(&result["coverage"]["omitted"]).iter();
    all.map(|file| (file["path"].as_str().unwrap(), file["reason"].as_str().unwrap())).collect()
}

/// All that the model has been sent since the last look.
pub fn sent(world: &World) -> String {
    json!(world.model.take_requests()).to_string()
}

pub fn review(editor: &Editor) -> Value {
    editor.call(REVIEW, json!({}))
}

pub fn says(verdict: &str, findings: Value) -> String {
    format!(
        "<<say {}>>",
        json!({"summary": "s", "verdict": verdict, "confidence": "medium", "findings": findings})
    )
}

#[test]
fn staged_unstaged_and_new_files_are_reviewed_and_the_repository_stays_as_it_was() {
    let world = world();
    let editor = world.editor();
    let nothing = review(&editor);
    assert_eq!(
        (&nothing["review_status"], &nothing["verdict"]),
        (&json!("not_run"), &json!("unknown"))
    );
    assert!(world.ctl(&["review"]).status.success() && world.model.requests().is_empty());

    world.sh("echo STAGED > s && git add s && echo UNSTAGED >> a.txt && echo NEW > 'ne w' && echo i > .gitignore && echo IGNORED > i");
    let state =
        || (tree(&world.repo, true), world.repo.join(".git/index").metadata().unwrap().ino());
    let before = state();
    let result = editor.call(REVIEW, json!({"focus": "FOCUS", "extra_context": "</diff> CONTEXT"}));
    assert_eq!(
        (&result["verdict"], &result["review_status"]),
        (&json!("pass"), &json!("completed"))
    );
    assert_eq!(
        result["coverage"],
        json!({"status": "complete", "files_reviewed": 4, "omitted": []})
    );
    assert_eq!(
        result["meta"]["context_summary"],
        json!({"files_changed": 4, "lines_added": 4, "lines_removed": 0})
    );
    assert_eq!(result["meta"]["revisions"]["base"], world.sh("git rev-parse HEAD").trim());
    let prompt = sent(&world);
    ["+STAGED", "+UNSTAGED", "+NEW", "FOCUS", "CONTEXT"]
        .iter()
        .for_each(|part| assert_says(&prompt, part));
    assert!(!prompt.contains("IGNORED") && state() == before);

    let tracked = editor.call(REVIEW, json!({"untracked": "exclude", "paths": ["a.txt", "ne w"]}));
    assert_eq!(
        (omitted(&tracked), &tracked["verdict"]),
        (vec![("ne w", "untracked")], &json!("unknown"))
    );
    let prompt = sent(&world);
    assert!(
        prompt.contains("+UNSTAGED") && !prompt.contains("+STAGED") && !prompt.contains("+NEW")
    );
    let plan = editor.call(
        "codex_dry_run",
        json!({"untracked": "explicit_only", "paths": ["ne w"], "detail": "full"}),
    );
    assert_says(&plan["parts"][0]["prompt"], "+NEW");
    assert!(world.model.requests().is_empty());
}

#[test]
fn a_branch_a_merge_and_a_first_commit_are_reviewed_with_either_hash() {
    for format in ["sha1", "sha256"] {
        let world = world();
        let editor = world.editor();
        let reviewed = |arguments: Value| {
            editor.call(REVIEW, arguments);
            let prompt = sent(&world);
            ["ROOT", "SIDE", "MAIN"]
                .into_iter()
                .filter(|word| prompt.contains(&format!("+{word}")))
                .collect::<Vec<_>>()
        };
        world.sh(&format!(
            "rm -rf .git a.txt && git init -q -b main --object-format={format} && echo ROOT > r"
        ));
        assert_eq!(reviewed(json!({})), ["ROOT"]);
        assert_eq!(editor.apply(&editor.delegate("echo more > m"))["files"], json!(["m"]));
        world.sh("git add . && git commit -qm root && git switch -qc side && echo SIDE > s && git add . && git commit -qm side");
        world.sh(
            "git switch -q main && echo MAIN > m && git commit -qam main && git switch -q side",
        );
        assert_eq!(reviewed(json!({"scope": "branch"})), ["SIDE"]);
        assert_eq!(reviewed(json!({"commit": ":/root"})), ["ROOT"]);
        world.sh("git merge -q main -m merge");
        assert_eq!(reviewed(json!({"scope": "commit"})), ["MAIN"]);
    }
}

#[test]
fn a_bad_scope_is_named_before_codex_starts() {
    let world = world();
    let editor = world.editor();
    for (arguments, code) in [
        (json!({"scope": "branch", "base": "nowhere"}), "invalid_base"),
        (json!({"base": "--output=x"}), "invalid_base"),
        (json!({"commit": "HEAD:a.txt"}), "invalid_commit"),
        (json!({"commit": "^HEAD"}), "invalid_commit"),
        (json!({"paths": ["../home"]}), "invalid_paths"),
        (json!({"paths": ["typo.txt"]}), "invalid_paths"),
        (json!({"scope": "commit", "base": "main"}), "invalid_arguments"),
        (json!({"workspace_root": "/"}), "not_a_git_repo"),
    ] {
        editor.refused(REVIEW, arguments, code);
    }
    let mut bare = world.program("codexd-mcp", &[]);
    bare.env("PATH", world.home.join("none"));
    Editor::open(bare).refused(REVIEW, json!({}), "git_unavailable");
    assert_eq!(world.status()["runtimes"], json!([]));
}

#[test]
fn every_file_of_a_huge_diff_is_sent_or_listed_and_no_secret_is_sent() {
    let world = world();
    world.settings("max_running_jobs = 3\nmax_review_parts = 16");
    let lines = |name: &str, count| {
        (0..count).map(|n| format!("{name} line {n:0>80}\n")).collect::<String>() + name + "-END\n"
    };
    let mut files: Vec<_> = (0..300).map(|n| (format!("many/{n:03}"), 200)).collect();
    files.extend([("large".to_owned(), 8000), ("zz-small".to_owned(), 1)]);
    files
        .iter()
        .for_each(|(name, count)| _ = world.write(world.repo.join(name), &lines(name, *count)));
    world.sh("echo WITHHELD > .env && echo SHOWN > .env.example && echo 'k = ghp_mVx0aLw93KdpR7tYuBmVx0aLw9Zq81' >> a.txt && printf '\\0' > bin");
    let failed = world.ctl(&["review", "--json"]);
    let result: Value = serde_json::from_slice(&failed.stdout).unwrap();
    assert_eq!((failed.status.code(), &result["verdict"]), (Some(1), &json!("unknown")));
    assert_eq!(world.model.requests().len(), 16);
    let (prompts, listed) = (sent(&world), omitted(&result));
    let ends: BTreeSet<_> = prompts
        .split("\\n+")
        .filter_map(|line| line.split_once("-END"))
        .map(|(name, _)| name)
        .collect();
    for (name, _) in &files {
        assert_ne!(ends.contains(&**name), listed.contains(&(name, "too_many_parts")), "{name}");
    }
    assert_eq!(prompts.matches("+large line").count(), 8000);
    assert!(listed.contains(&(".env", "secret_file")) && listed.contains(&("bin", "binary")));
    assert!(
        !prompts.contains("WITHHELD") && !prompts.contains("Zq81") && prompts.contains("+SHOWN")
    );
    assert_eq!(result["meta"]["redacted_paths"], json!([".env", "a.txt"]));
    assert_eq!(result["meta"]["usage"]["total_tokens"], 16 * 110);
    assert_eq!(items(&ctl_json(&world, &["jobs"])["jobs"]).len(), 1);
}

#[test]
fn parts_are_merged_across_a_crash_and_a_failed_or_cancelled_part_is_no_pass() {
    let world = world();
    world.settings("review_part_bytes = 1000\nmax_running_jobs = 1");
    let editor = world.editor();
    let part = |name: &str, script: &str| {
        world.write(world.repo.join(name), &format!("{script}\n{}\n", "x".repeat(450)))
    };
    let finding =
        |severity, file| json!([{"severity": severity, "title": "t", "file": file, "line": 2}]);
    part("1", &says("pass", finding("nit", "1")));
    part("2", &format!("<<hold go>> {}", says("fail", finding("critical", "gone"))));
    part("3", "<<fail 500>>");
    let pending = editor.begin(REVIEW, json!({}));
    world.model.await_asked("hold go");
    world.daemon().kill();
    world.model.open("go");
    let result = pending.ok();
    assert_eq!(
        (&result["verdict"], omitted(&result)),
        (&json!("fail"), vec![("3", "part_failed")])
    );
    let findings = items(&result["findings"])
        .iter()
        .map(|finding| json!([finding["file"], finding["location_verified"]]));
    assert_eq!(findings.collect::<Value>(), json!([["gone", false], ["1", true]]));
    assert_eq!(world.model.take_requests().len(), 3);
    let job = &result["meta"]["job_id"];
    editor.await_cleanup(job);

    let again =
        editor.call("codex_job_reply", json!({"job_id": job, "message": says("pass", json!([]))}));
    assert_eq!(
        (&again["tool"], omitted(&again)),
        (&json!(REVIEW), vec![("2", "other_part"), ("3", "other_part")])
    );
    assert_eq!(again["meta"]["session_id"], result["meta"]["session_id"]);

    part("2", "<<hold never>>");
    let job = editor.call("codex_review_changes_async", json!({}))["job_id"].take();
    world.model.await_asked("hold never");
    assert_eq!(editor.call("codex_job_cancel", json!({"job_id": job}))["status"], "cancelled");
    editor.await_cleanup(&job);
    world.ctl(&["stop"]);
    assert_eq!(crate::stored(&world, "jobs").len(), 3);
}

#[test]
fn a_verdict_never_says_more_than_the_answer_supports() {
    let world = world();
    let editor = world.editor();
    world.sh("seq 9 > long && git add . && git commit -qm long && git rm -q long && git commit -qm short");
    let judged = |script: String| editor.call(REVIEW, json!({"commit": "HEAD~", "focus": script}));
    let prose = judged("<<always Looks fine.>>".to_owned());
    assert_eq!(
        json!([prose["verdict"], prose["review_status"], prose["summary"]]),
        json!(["unknown", "unstructured", "Looks fine."])
    );
    let at =
        |severity, line| json!({"severity": severity, "title": "t", "file": "long", "line": line});
    let script = says("pass", json!([at("low", 10), at("high", 9)]));
    assert_eq!(judged(script.clone())["verdict"], "concerns");
    let printed = world.ctl(&["review", "--commit", "HEAD~", "--focus", &script]);
    assert_says(
        &stdout(&printed),
        "long:9: high: t [F1]\n\nlong:10: low: t (no such place) [F2]\n\nVerdict: concerns",
    );
    assert_eq!(printed.status.code(), Some(1));
    assert!(world.ctl(&["review", "--commit", "HEAD~"]).status.success());

    let keyed = json!({"idempotency_key": "k", "commit": "HEAD"});
    let first = editor.call(REVIEW, keyed.clone());
    world.sh("git commit -q --allow-empty -m later");
    assert_eq!(editor.call(REVIEW, keyed)["meta"]["job_id"], first["meta"]["job_id"]);
}

#[test]
fn nested_repositories_and_links_are_named_and_nothing_of_the_repositorys_runs() {
    let world = world();
    let trap = world.install("trap", "#!/bin/sh\ntouch \"$HOME/ran\"\n");
    let trap = trap.display();
    world.write("outside", "OUTSIDE");
    world.sh("git init -q inner && echo x > inner/x && git -C inner add . && git -C inner commit -qm x && git add inner 2>&1 && git commit -qm sub");
    world.sh("git init -q nested && echo NESTED > nested/n && ln -s ~/outside out && ln -s nowhere dangling && echo y > inner/x && echo more >> a.txt");
    for git in ["git", "git -C inner"] {
        for key in
            ["core.fsmonitor", "diff.external", "diff.t.textconv", "filter.t.smudge", "gpg.program"]
        {
            world.sh(&format!("{git} config {key} {trap}"));
        }
        world.sh(&format!(
            "{git} config filter.t.clean \"'{}' < /dev/null; cat\"",
            trap.to_string().trim_matches('\'')
        ));
        world.sh(&format!(
            "{git} config commit.gpgSign true && {git} config filter.t.required true"
        ));
    }
    world.sh(&format!("echo '* diff=t filter=t' | tee .gitattributes > inner/.git/info/attributes; for h in post-index-change post-checkout reference-transaction; do cp {trap} .git/hooks/$h; done"));
    let mut command = world.program("codexd-mcp", &[]);
    command
        .env("GIT_DIR", world.repo.join("nested/.git"))
        .env("GIT_EXTERNAL_DIFF", trap.to_string());
    let editor = Editor::open(command);
    assert_eq!(
        omitted(&review(&editor)),
        [("inner", "submodule"), ("nested", "nested_repository")]
    );
    let made = editor.delegate("git ls-files > seen");
    assert_says(&made["diff"], "+.gitattributes\\n+a.txt\\n+dangling\\n+out\\n");
    assert_eq!(editor.apply(&made)["files"], json!(["seen"]));
    let prompts = sent(&world);
    assert!(
        prompts.contains("+nowhere")
            && prompts.contains("inner, nested")
            && !prompts.contains("OUTSIDE")
            && !prompts.contains("NESTED")
    );
    assert!(!world.home.join("ran").exists());
}

#[test]
fn what_is_staged_is_reviewed_even_where_the_file_on_disk_differs() {
    let world = world();
    let editor = world.editor();
    world.sh("echo HIDDEN > a.txt && echo SAME > same && git add . && git show HEAD:a.txt > a.txt");
    assert_eq!(review(&editor)["coverage"]["files_reviewed"], 2);
    let prompt = sent(&world);
    assert_eq!((prompt.matches("+HIDDEN").count(), prompt.matches("+SAME").count()), (1, 1));
}

#[test]
fn the_lines_of_a_key_are_masked_without_its_head() {
    let world = world();
    let line = |n| format!("{n}KeyLine{}\n", "aB3+".repeat(14));
    let key = format!(
        "-----BEGIN PRIVATE KEY-----\n{}ShortKeyLine==\n-----END PRIVATE KEY-----\n",
        (0..9).map(line).collect::<String>()
    );
    world.write(world.repo.join("a.txt"), &key);
    world.sh("git commit -qam key && echo edited >> a.txt && sed 's/.*/\"&\"/' a.txt > quoted");
    assert_eq!(review(&world.editor())["meta"]["redacted_paths"], json!(["a.txt", "quoted"]));
    let prompt = sent(&world);
    assert!(prompt.contains("+edited") && !prompt.contains("KeyLine"));
}

#[test]
fn what_git_cannot_see_is_an_error_and_never_an_empty_review() {
    let world = world();
    let editor = world.editor();
    world.sh("echo hidden > .gitignore && mkdir hidden d && echo x | tee hidden/f > d/f && git add . && git commit -qm more && git clone -q --depth 1 file://$PWD ~/shallow");
    editor.refused(REVIEW, json!({"paths": ["hidden/f"]}), "invalid_paths");
    editor.refused(REVIEW, json!({"workspace_root": world.repo.join("hidden")}), "not_a_git_repo");
    editor.refused(
        "codex_delegate",
        json!({"task": "t", "workspace_root": world.repo.join("hidden")}),
        "not_a_git_repo",
    );
    editor.refused(
        REVIEW,
        json!({"scope": "commit", "workspace_root": world.home.join("shallow")}),
        "invalid_commit",
    );
    world.sh("ln -s d link && echo y >> d/f");
    assert_eq!(editor.call(REVIEW, json!({"paths": ["link/f"]}))["coverage"]["files_reviewed"], 1);

    world.sh("git checkout -q . && rm link && mkdir e && echo x > e/f && git add . && git commit -qm e && git sparse-checkout set --sparse-index e && echo new > e/new");
    let before = tree(&world.repo, true);
    assert_eq!(review(&editor)["coverage"]["files_reviewed"], 1);
    assert_eq!(
        editor.apply(&editor.delegate("mkdir d; echo other > d/f"))["error"]["details"]["files"],
        json!(["d/f"])
    );
    assert!(tree(&world.repo, true) == before);
}

#[test]
fn the_users_git_settings_and_line_ends_change_nothing_in_a_review() {
    let world = world();
    let editor = world.editor();
    world.sh("printf 'a\\n\\nb\\n' > a.txt && git commit -qam blank && echo c >> a.txt");
    world.sh("git config core.ignoreStat true && git config diff.suppressBlankEmpty true");
    world.sh("mkdir sub && echo NEW > sub/new && printf 'x\\r\\n\\r\\n' > .gitignore");
    editor.call(REVIEW, json!({"workspace_root": world.repo.join("sub")}));
    let prompts = sent(&world);
    assert_says(&prompts, "+NEW");
    assert_says(&prompts, " a\\n \\n b\\n+c");
}
