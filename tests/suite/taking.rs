//! The ways to take a delegate's patch: some files, a branch, markers, a rebase, Codex's terminal.

use base64::prelude::{BASE64_STANDARD, Engine};
use codexd_harness::{Editor, World, stderr, stdout};
use serde_json::{Value, json};

use crate::{Steps, assert_says, ctl_json, pin_model, run, tree, with, world};

fn delegate(editor: &Editor, command: &str) -> Value {
    editor.checked(&run(command), "true", json!({}))["meta"]["job_id"].take()
}

fn take(editor: &Editor, job: &Value, how: Value) -> Value {
    editor.begin("codex_job_apply", with(json!({"job_id": job}), how)).result()
}

fn listed(world: &World) -> Value {
    let job = ctl_json(world, &["jobs"])["jobs"][0].take();
    json!([job["unread"], job["applied"]])
}

#[test]
fn some_files_can_be_taken_now_and_the_rest_or_a_follow_up_later() {
    let world = world();
    world.sh("seq 20 > old.txt");
    let editor = world.editor();
    let job = delegate(&editor, "echo first > a.txt; mkdir d; touch d/x d/y; mv old.txt new.txt");
    let unknown = take(&editor, &job, json!({"paths": ["a.txt", "d/z"]}));
    assert_says(&unknown["error"]["message"], "changes nothing at d/z");
    let taken = take(&editor, &job, json!({"paths": ["./a.txt", world.repo.join("old.txt")]}));
    assert_eq!(taken["files"], json!(["a.txt", "new.txt", "old.txt"]));
    assert_eq!(
        (&taken["check"]["speaks_for_tree"], listed(&world)),
        (&json!(false), json!([false, false]))
    );

    let next = editor
        .call("codex_job_reply", json!({"job_id": job, "message": "<<run echo second > a.txt>>"}));
    assert_eq!(editor.apply(&next)["check"], json!({"status": "passed", "speaks_for_tree": true}));
    assert_eq!(world.sh("cat a.txt; ls d"), "second\nx\ny\n");
    assert_eq!(editor.status(&job)["applied"], true);
}

#[test]
fn a_branch_gets_the_patch_as_the_user_and_none_of_their_uncommitted_work() {
    let world = world();
    let points = world.points();
    world.sh("git config core.autocrlf true; seq 30 | sed 's/$/\r/' > list; git add list 2>/dev/null; git commit -qm list");
    world.sh("sed -i 1s/1/mine/ list; echo private > notes; git add notes 2>/dev/null");
    let editor = world.editor();
    let job = delegate(
        &editor,
        "sed -i s/30/codex/ list; rm a.txt; mkdir a.txt; echo x > a.txt/run; chmod +x a.txt/run; ln -s list link",
    );
    let before = (tree(&world.repo, false), world.sh("cksum .git/index .git/HEAD"));
    let arguments = json!({"job_id": job, "branch": "side"});
    editor.call("codex_job_apply", with(arguments.clone(), json!({"check_only": true})));
    assert_eq!(world.sh("git branch --list side"), "");
    let trap = points.trap("branch committed");
    let (daemon, pending) = (world.daemon(), editor.begin("codex_job_apply", arguments.clone()));
    let _held = trap.sprung();
    daemon.kill();
    let taken = pending.ok();
    assert_eq!(world.sh("git rev-parse side").trim(), taken["commit"]);
    assert!((tree(&world.repo, false), world.sh("cksum .git/index .git/HEAD")) == before);
    assert_eq!(
        world.sh("git log --format=%ae main..side; git fsck --no-dangling 2>&1"),
        "test@example.invalid\n"
    );
    assert_eq!(
        world.sh("git ls-tree -r side | cut -c1-6,53-"),
        "100755\ta.txt/run\n120000\tlink\n100644\tlist\n"
    );
    assert_eq!(world.sh("git show side:list | sed -n '1p;$p'"), "1\ncodex\n");
    assert_eq!(
        (&taken["check"]["speaks_for_tree"], listed(&world)),
        (&json!(false), json!([false, true]))
    );

    editor.refused("codex_job_apply", arguments, "branch_exists");
    for (name, code) in [
        ("main", "branch_exists"),
        ("main/x", "branch_exists"),
        ("-f", "invalid_arguments"),
        ("a..b", "invalid_arguments"),
    ] {
        editor.refused("codex_job_apply", json!({"job_id": job, "branch": name}), code);
    }
    let job = delegate(&editor, "echo more >> notes");
    assert_says(
        &take(&editor, &job, json!({"branch": "other"}))["error"]["message"],
        "builds on uncommitted work",
    );
    world.sh("git commit -qam mine 2>/dev/null");
    assert_eq!(take(&editor, &job, json!({"branch": "other"}))["files"], json!(["notes"]));

    world.sh(
        "git config filter.crypt.clean 'tr a-z b-za'; echo '*.vault filter=crypt' > .gitattributes",
    );
    let job = delegate(&editor, "echo plain > new.vault");
    assert_says(
        &take(&editor, &job, json!({"branch": "leak"}))["error"]["message"],
        "runs no git filter",
    );
}

#[test]
fn markers_show_a_conflict_and_lose_neither_side() {
    let world = world();
    let editor = world.editor();
    let job = delegate(
        &editor,
        "echo codex >> a.txt; echo codex > both; echo new > b.txt; printf 'a\\0' > binary",
    );
    world.sh("echo mine >> a.txt; echo mine > both; printf 'b\\0' > binary");
    let before = tree(&world.repo, true);
    let refused = take(&editor, &job, json!({}));
    for way in ["paths", "branch", "on_conflict", "rebase"] {
        assert_says(&refused["error"]["message"], way);
    }
    assert_eq!(
        take(&editor, &job, json!({"on_conflict": "markers"}))["error"]["details"]["files"],
        json!(["binary"])
    );
    assert_says(&stderr(&world.ctl(&["apply"])), "write markers with `--on-conflict markers`");
    assert!(tree(&world.repo, true) == before);
    let output =
        world.ctl(&["apply", "--on-conflict", "markers", "--paths", "a.txt", "b.txt", "both"]);
    assert_eq!(output.status.code(), Some(1));
    assert_says(&stdout(&output), "a.txt (conflict markers)\n  b.txt\n  both (conflict markers)");
    assert_eq!(
        take(&editor, &job, json!({"on_conflict": "markers", "paths": ["binary"]}))["ok"],
        false
    );
    let marked = "<<<<<<< yours\nmine\n=======\ncodex\n>>>>>>> codex\n";
    assert_eq!(world.sh("cat a.txt both b.txt"), format!("one\ntwo\n{marked}{marked}new\n"));
}

#[test]
fn a_rebase_goes_on_from_the_present_tree_and_tells_codex_of_the_conflicts() {
    for isolation in ["inherit", "ignore-config"] {
        let world = world();
        pin_model(&world);
        world.sh("seq 9 > gone");
        let editor = world.editor();
        let task = run("echo codex >> a.txt; echo new > b.txt; echo 10 >> gone");
        let first = editor.checked(
            &task,
            "! grep -r '^=======' a.txt",
            json!({"isolation": isolation, "max_rounds": 1}),
        );
        let job = &first["meta"]["job_id"];
        world.sh("echo mine >> a.txt; rm gone; echo later > c.txt");
        let rebase = |message: &str| {
            editor
                .call("codex_job_reply", json!({"job_id": job, "rebase": true, "message": message}))
        };
        let idle = rebase("<<say nothing>>");
        assert_says(&idle["meta"]["compat_warnings"], "Conflict markers are left in a.txt");
        assert_eq!(idle["check"]["status"], "failed");
        let told = world.model.requests().pop().unwrap().to_string();
        assert!(
            told.contains(">\\na.txt\\n</conflicts") && told.contains(">\\ngone\\n</conflicts")
        );

        assert_eq!(
            take(&editor, &idle["meta"]["job_id"], json!({"check_only": true}))["conflicts"],
            json!(["a.txt"])
        );
        let message = run("cat c.txt > d.txt; sed -i '/^[<=>]/d' a.txt");
        let resolved = editor.call("codex_job_reply", json!({"job_id": job, "message": message}));
        assert_eq!(
            editor.apply(&resolved)["check"],
            json!({"status": "passed", "speaks_for_tree": true})
        );
        assert_eq!(
            world.sh("cat a.txt b.txt d.txt; ls gone 2>/dev/null; true"),
            "one\ntwo\nmine\ncodex\nnew\nlater\n"
        );
        assert_says(&idle["meta"]["compat_warnings"], "changes to gone could not be merged");
        assert_eq!(editor.status(job)["applied"], false);
        let consult = editor.ask("hi")["meta"]["job_id"].take();
        editor.refused(
            "codex_job_reply",
            json!({"job_id": consult, "rebase": true, "message": "m"}),
            "invalid_arguments",
        );
    }
}

#[test]
fn a_released_delegate_goes_on_where_its_files_are() {
    let world = world();
    world.sh("echo node_modules > .git/info/exclude; mkdir node_modules; echo dependency > node_modules/lib");
    let editor = world.editor();
    let result = editor.delegate("echo new > b.txt");
    editor.await_cleanup(&result["meta"]["job_id"]);
    let release =
        || stdout(&world.ctl(&["release", result["meta"]["session_id"].as_str().unwrap()]));
    let resume = release().trim().replace("codex resume", "codex exec").to_owned();
    let (thread, place) = resume
        .strip_prefix("codex exec ")
        .unwrap()
        .split_once(" --sandbox workspace-write --cd ")
        .unwrap();
    world.ctl(&["prune", "--all"]);
    world.sh(&format!("codex exec --cd {place} resume {thread} '<<run cat b.txt node_modules/lib; git status --short; git log --format=%s main>>' 2>&1"));
    assert_says(&world.model.tool_outputs().pop().unwrap(), "new\ndependency\n?? b.txt\nfirst\n");
    editor.apply(&result);
    assert!(release().ends_with(&format!("--cd {}\n", world.repo.display())));
}

#[test]
fn commands_default_to_this_working_trees_latest_job_and_wait_takes_several() {
    let world = world();
    assert_says(&stderr(&world.ctl(&["apply"])), "has no delegate");
    let start =
        |words: &[&str]| stdout(&world.ctl(&[words, &["--detach"]].concat())).trim().to_owned();
    let delegate =
        start(&["delegate", "--check", "false", "--max-rounds", "1", "<<run touch made>>"]);
    let question = start(&["ask", "<<say fine>>"]);
    world.editor().await_cleanup(&json!(question));
    assert_eq!(listed(&world), json!([true, null]));
    let both = world.ctl(&["wait", &delegate, &question]);
    assert_eq!((both.status.code(), listed(&world)), (Some(1), json!([false, null])));
    assert!(
        stdout(&both).starts_with(&format!("== {delegate}\n"))
            && stdout(&both).ends_with(&format!("== {question}\nfine\n"))
    );

    let ctl = world.programs.join("codexctl");
    world.sh(&format!("echo inner > .gitignore; mkdir sub; git worktree add -q inner; cd inner; {ctl:?} delegate '<<run touch other>>' 2>&1"));
    assert_eq!(world.sh(&format!("cd sub; {ctl:?} result")), "fine\n");
    assert_says(&world.sh(&format!("cd sub; {ctl:?} diff")), "b/made");
    assert_says(&stdout(&world.ctl(&["apply"])), "  made\nThis patch has not passed its check.");
    assert_eq!(stdout(&world.ctl(&["reply", "<<say more>>"])), "more\n");
}

#[test]
fn a_job_takes_images_and_refuses_a_file_that_is_none() {
    const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
    let world = world();
    pin_model(&world);
    std::fs::write(world.repo.join("a,b.png"), BASE64_STANDARD.decode(PNG).unwrap()).unwrap();
    world.sh("echo {} > package.json; cp a,b.png ~/plain.png");
    let images =
        || world.model.take_requests().pop().unwrap().to_string().matches("data:image/png").count();
    for (command, count) in [("ask", 1), ("delegate", 1), ("reply", 2)] {
        assert!(world.ctl(&[command, "--image", "a,b.png", "look here"]).status.success());
        assert_eq!(images(), count, "{command}");
    }
    world.editor().call("codex_consult", json!({"question": "q", "images": [world.home.join("plain.png")], "isolation": "ignore-config"}));
    assert_eq!(images(), 1);
    assert_says(&stderr(&world.ctl(&["ask", "--image", "a.txt", "q"])), "is no PNG");
}

#[test]
fn a_file_that_was_taken_is_the_users_when_the_rest_follows() {
    let world = world();
    let editor = world.editor();
    let job = delegate(&editor, "echo codex > a.txt; touch b.txt");
    take(&editor, &job, json!({"paths": ["a.txt"]}));
    world.sh("echo mine > a.txt");
    assert_eq!(take(&editor, &job, json!({"paths": ["b.txt"]}))["files"], json!(["b.txt"]));
    assert_eq!((&*world.sh("cat a.txt"), listed(&world)), ("mine\n", json!([false, true])));
}

#[test]
fn a_follow_ups_branch_has_all_the_work_and_no_branch_takes_the_place_of_an_unborn_one() {
    let world = world();
    let editor = world.editor();
    let first = delegate(&editor, "echo 1 > x");
    take(&editor, &first, json!({}));
    let reply = |command| {
        editor.call("codex_job_reply", json!({"job_id": first, "message": run(command)}))["meta"]["job_id"].take()
    };
    take(&editor, &reply("echo z > z"), json!({"branch": "whole"}));
    assert_eq!(world.sh("git show whole:x whole:z"), "1\nz\n");
    world.sh("git add x && git commit -qm x");
    take(&editor, &reply("echo 2 > x"), json!({"branch": "later"}));
    assert_eq!(world.sh("git show later:x later:z later~:x"), "2\nz\n1\n");

    world.sh("git checkout -q --orphan unborn");
    let job = delegate(&editor, "touch b");
    editor.refused("codex_job_apply", json!({"job_id": job, "branch": "unborn"}), "branch_exists");
}
