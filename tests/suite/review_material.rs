//! Which commits and files a review is about, and which model gets them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, thread};

use codexd_harness::{Editor, World, stdout, tools};
use serde_json::{Value, json};

use crate::review::{REVIEW, omitted, review, sent};
use crate::{assert_says, ctl_json, items, world};

fn commit(world: &World, names: &str) {
    world.sh(&format!("for n in {names}; do echo $n > $n; git add $n; git commit -qm $n; done"));
}

/// The files that a review would send, in their order, and the preview.
fn preview(world: &World, flags: &[&str]) -> (String, Value) {
    let preview = ctl_json(world, &[&["review", "--dry-run"], flags].concat());
    let files = items(&preview["parts"]).iter().flat_map(|part| items(&part["files"]));
    let mut files = Vec::from_iter(files.map(|file| file.as_str().unwrap()));
    files.dedup();
    (files.join(" "), preview)
}

#[test]
fn a_branch_has_its_own_work_however_stale_or_far_ahead_each_copy_of_its_base_is() {
    let world = world();
    world.sh("git tag start; git remote add origin ../fork; git remote add upstream ../project");
    commit(&world, "theirs");
    world.sh("git tag forked");
    commit(&world, "later");
    world.sh("git tag ahead; git switch -qc topic forked");
    commit(&world, "mine");
    world.sh("git switch -q --detach ahead; git merge -q topic -m merge; git tag merged; git switch -q topic");
    let place = |tips: [&str; 3]| {
        for (copy, tip) in ["heads", "remotes/origin", "remotes/upstream"].into_iter().zip(tips) {
            world.sh(&format!("git update-ref refs/{copy}/main {tip}"));
        }
    };
    for (tips, from) in [
        (["start", "start", "ahead"], "upstream/main"),
        (["start", "forked", "start"], "origin/main"),
        (["ahead", "start", "start"], "main"),
        (["topic", "topic", "forked"], "upstream/main"),
        (["start", "start", "merged"], "upstream/main"),
    ] {
        place(tips);
        for flags in [&["--branch"][..], &["--base", "main"]] {
            let (files, preview) = preview(&world, flags);
            assert_eq!(
                (&*files, &preview["revisions"]["base_name"]),
                ("mine", &json!(from)),
                "{tips:?}"
            );
        }
    }
    let forked = world.sh("git rev-parse --short=12 forked");
    assert_says(
        &stdout(&world.ctl(&["review", "--branch"])),
        &format!("From: upstream/main at {forked}"),
    );

    place(["forked", "start", "start"]);
    world.sh("git update-ref refs/remotes/deploy/main topic");
    assert_says(&preview(&world, &["--branch"]).1["warnings"], "pass upstream/main as base");
    assert_eq!(preview(&world, &["--base", "origin/main"]).0, "mine theirs");
    world.sh("git switch -q main");
    assert_eq!(preview(&world, &["--base", "main"]).0, "theirs");
    world.sh("git switch -q --detach forked; git branch -qD main; git update-ref refs/remotes/upstream/main forked");
    assert_eq!(preview(&world, &["--base", "main"]).0, "");

    assert_eq!(preview(&world, &["--commit", "start..topic"]).0, "mine theirs");
    assert_eq!(preview(&world, &["--commit", "ahead...topic"]).0, "mine");
    for range in ["topic..start", "start..nowhere"] {
        world.editor().refused(REVIEW, json!({"commit": range}), "invalid_commit");
    }
}

#[test]
fn a_commit_hook_reviews_just_what_each_kind_of_commit_takes_on_one_runtime() {
    let world = world();
    commit(&world, "b c");
    world.install_review_hook();
    world.sh("echo A >> a.txt; git add a.txt; echo A2 >> a.txt; echo B >> b; echo C >> c; echo N > new; git add -N new");
    let reviewed = |flags: &str| {
        world.sh(&format!("git commit -qm m {flags} 2>&1"));
        let prompt = sent(&world);
        Vec::from_iter(
            ["A", "A2", "B", "C", "N"]
                .into_iter()
                .filter(|it| prompt.contains(&format!("+{it}\\n"))),
        )
    };
    assert_eq!(reviewed("b"), ["B"]);
    assert_eq!(reviewed(""), ["A"]);
    assert_eq!(reviewed("--all"), ["A2", "C", "N"]);
    world.sh("printf '\\211PNG\\0' > shot.png; git add .");
    assert!(reviewed("").is_empty());
    assert_eq!(items(&world.status()["runtimes"]).len(), 1);
}

#[test]
fn source_comes_first_and_what_nobody_reads_is_named_and_keeps_nothing_from_passing() {
    let world = world();
    world.sh(
        "echo 'gen/** linguist-generated' > .gitattributes; git add .; git commit -qm attributes",
    );
    world.sh("echo 'z.py linguist-generated' >> .gitattributes; echo hidden > z.py; mkdir gen vendor; seq 99999 > gen/table; echo mine > vendor/models.py");
    world.sh("seq 9999 > big.csv; echo words > README.md; echo locked > Cargo.lock; seq 99999 > yarn.lock; printf 'wOFF\\0' > f.WOFF2");
    world.sh("yes 'f(a);' | head -999 | tr -d '\\n' > app.min.js; mkdir -p web/node_modules/p; echo x > web/node_modules/p/i.js");
    world.sh(
        "python3 -m venv --without-pip env; mkdir __pycache__; printf '\\0' > __pycache__/z.pyc",
    );
    assert_eq!(
        preview(&world, &[]).0,
        ".gitattributes z.py README.md big.csv vendor/models.py Cargo.lock"
    );
    let editor = world.editor();
    let result = review(&editor);
    let expected = [
        ("__pycache__", "generated"),
        ("app.min.js", "generated"),
        ("env", "dependency"),
        ("f.WOFF2", "asset"),
        ("gen/table", "generated"),
        ("web/node_modules", "dependency"),
        ("yarn.lock", "lock_file"),
    ];
    assert_eq!((omitted(&result), &result["verdict"]), (expected.into(), &json!("pass")));
    assert_eq!(preview(&world, &["web/node_modules/p"]).0, "web/node_modules/p/i.js");
    world.sh("printf '\\0' > tool.so");
    assert_eq!(review(&editor)["verdict"], "unknown");
}

#[test]
fn a_notebook_goes_without_its_outputs_and_other_encodings_are_spelled_out() {
    let world = world();
    let editor = world.editor();
    let save = |source: &str, output: &str| {
        let cell = json!({"cell_type": "code", "source": ["import os\n", source], "outputs": [{"text": output.repeat(99_999)}]});
        world.write(world.repo.join("n.ipynb"), &format!("{:#}", json!({"cells": [cell]})))
    };
    save("first()", "OUT");
    world.sh("git add .; git commit -qm n; printf 'Gr\\366\\337e\\n' > old.c");
    save("second()", "PUT");
    let result = review(&editor);
    assert_eq!(
        (omitted(&result), &result["verdict"]),
        (vec![("n.ipynb", "generated")], &json!("pass"))
    );
    assert_says(
        &result["meta"]["compat_warnings"],
        "Not UTF-8, and sent with some bytes as \\\\xNN: old.c",
    );
    let prompt = sent(&world);
    assert!(
        prompt.contains("-first()\\n+second()")
            && prompt.contains("+Gr\\\\xF6\\\\xDFe")
            && !prompt.contains("PUTPUT")
    );
    save("second()", "RUN");
    assert_eq!(editor.call(REVIEW, json!({"since": "last"}))["verdict"], "pass");
    assert!(world.model.requests().is_empty());
}

#[test]
fn an_lfs_file_is_a_change_only_if_git_says_so_also_where_the_sandbox_cannot_run() {
    for can_run in [true, false] {
        let world = world();
        tools::find("git-lfs");
        world.sh("git lfs install --skip-repo; git lfs track '*.csv' '*.png'; seq -f row-%g 500 | tee d.csv > p.png; git add .; git commit -qm lfs");
        if !can_run {
            world.sh(
                "git config --global filter.lfs.process 'touch ~/ran && git-lfs filter-process'",
            );
        }
        world.sh("git worktree add -q ../side 2>&1; cd ../side; touch -d tomorrow d.csv p.png; echo two >> a.txt");
        let side = json!({"workspace_root": world.repo.with_file_name("side")});
        let editor = world.editor();
        let result = editor.call(REVIEW, side.clone());
        assert_eq!((omitted(&result), &result["verdict"]), (vec![], &json!("pass")));
        world.sh("cd ../side; sed -i s/row-1$/row-0/ d.csv p.png");
        assert_eq!(
            omitted(&editor.call(REVIEW, side)),
            [("d.csv", "filtered"), ("p.png", "asset")]
        );
        assert!(!sent(&world).contains("row-2"));
    }
}

#[test]
fn a_tree_that_a_watcher_is_writing_is_reviewed() {
    let world = world();
    let editor = world.editor();
    commit(&world, "rewritten");
    world.sh("echo steady >> a.txt");
    let is_over = AtomicBool::new(false);
    let previews = thread::scope(|scope| {
        scope.spawn(|| {
            let files = Vec::from_iter((0..20).map(|n| world.repo.join(format!("out/{n}.js"))));
            while !is_over.load(Relaxed) {
                fs::create_dir(world.repo.join("out")).unwrap();
                files.iter().for_each(|file| fs::write(file, "built\n".repeat(2000)).unwrap());
                fs::write(world.repo.join("rewritten"), "again\n".repeat(9000)).unwrap();
                fs::remove_dir_all(world.repo.join("out")).unwrap();
            }
        });
        let previews =
            Vec::from_iter((0..40).map(|_| editor.begin("codex_dry_run", json!({})).response()));
        is_over.store(true, Relaxed);
        previews
    });
    for preview in previews {
        let preview = &preview["result"]["structuredContent"];
        assert_eq!(preview["coverage"]["status"], "complete", "{preview}");
        assert_says(&preview["parts"], "a.txt");
    }
}

#[test]
fn the_review_model_gets_parts_that_fit_its_window() {
    let world = world();
    world.sh("for n in $(seq 9); do seq -f 'value_%g = compute(1, 2, 3, 4)' 200 > m$n.py; done");
    let catalog = world.sh("codex debug models --bundled | jq '.models |= [.[0] | .slug = \"careful\" | .context_window = 30000]'");
    let catalog = format!("model_catalog_json = {:?}", world.write("models.json", &catalog));
    let editor = world.editor();
    for window in ["model_context_window = 30000", &catalog] {
        world.codex_settings(&format!("review_model = \"careful\"\n{window}"));
        let (_, preview) = preview(&world, &[]);
        assert!(
            items(&preview["parts"])
                .iter()
                .all(|part| part["prompt_bytes"].as_u64() < Some(33_000))
        );
        assert_eq!(review(&editor)["coverage"]["files_reviewed"], 9);
        let models =
            Value::from_iter(world.model.take_requests().iter().map(|it| it["model"].clone()));
        assert_eq!(models, json!(["careful", "careful", "careful"]));
    }
    assert_eq!(editor.call(REVIEW, json!({"model": "named"}))["meta"]["model"], "named");
}

#[test]
#[ignore = "needs root"]
fn a_review_works_in_another_users_checkout_and_names_what_it_may_not_read() {
    let world = world();
    world.sh("mkdir shut half; echo x | tee shut/f half/f > sealed; git add .; git commit -qm more; echo two | tee -a a.txt >> sealed");
    world.sh("chmod 0 shut sealed; chmod 444 half; chown 4321 . .git");
    // Without these capabilities, root can't read such files either.
    let mut start = world.command("setpriv");
    start
        .args(["--bounding-set", "-dac_override,-dac_read_search"])
        .arg(world.programs.join("codexd"));
    assert!(start.arg("start").status().unwrap().success());
    assert_says(&world.editor().refused(REVIEW, json!({}), "not_a_git_repo"), "dubious ownership");
    let numbered = [
        ("GIT_CONFIG_COUNT", "1"),
        ("GIT_CONFIG_KEY_0", "safe.directory"),
        ("GIT_CONFIG_VALUE_0", "*"),
    ];
    for variables in [
        &numbered[..],
        &[("GIT_CONFIG_PARAMETERS", "'safe.directory'='*'")],
        &[("SUDO_UID", "4321")],
    ] {
        let mut shim = world.program("codexd-mcp", &[]);
        shim.envs(variables.iter().copied());
        let result = review(&Editor::open(shim));
        assert_eq!(
            omitted(&result),
            [("half/f", "unreadable"), ("sealed", "unreadable"), ("shut", "unreadable")]
        );
        assert!(result["verdict"] == "unknown" && sent(&world).contains("+two"));
    }
}

#[test]
fn a_glob_in_paths_means_what_it_does_to_git_and_a_name_that_exists_is_no_glob() {
    let world = world();
    world.sh("mkdir -p src/deep app && for f in src/a.rs src/deep/b.rs src/c.md 'app/[id].tsx' app/i.tsx; do echo \"in $f\" > \"$f\"; done");
    let editor = world.editor();
    let reviewed = |path: &str| {
        editor.call(REVIEW, json!({"paths": [path]}));
        let sent = sent(&world);
        let all = ["src/a.rs", "src/deep/b.rs", "src/c.md", "app/[id].tsx", "app/i.tsx"];
        Vec::from_iter(all.into_iter().filter(|file| sent.contains(&format!("+in {file}"))))
    };
    assert_eq!(reviewed("*.rs"), ["src/a.rs", "src/deep/b.rs"]);
    assert_eq!(reviewed("src/d*"), ["src/deep/b.rs"]);
    assert_eq!(reviewed("app/[id].tsx"), ["app/[id].tsx"]);
    editor.refused(REVIEW, json!({"paths": ["*.rs", "*.go"]}), "invalid_paths");

    world.sh("ln -s src link; mkdir -p web/node_modules/p; echo 'in a package' > web/node_modules/p/i.js");
    assert_eq!(reviewed("link/*.md"), ["src/c.md"]);
    assert_eq!(reviewed("src/{a.rs,c.md}"), ["src/a.rs", "src/c.md"]);
    editor.call(REVIEW, json!({"paths": ["*/node_modules/p/i.js", "src/a.rs"]}));
    assert_says(&sent(&world), "+in a package");
}
