//! Delegates, and what becomes of their worktrees.

use std::fs;

use codexd_harness::{World, stdout, tools};
use serde_json::{Value, json};

use crate::{Steps, assert_says, pin_model, tree, world, world_with_codex};

fn output(world: &World) -> String {
    world.model.tool_outputs().pop().unwrap()
}

fn reply(result: &Value, command: &str) -> Value {
    json!({"job_id": result["meta"]["job_id"], "message": format!("<<run {command}>>")})
}

#[test]
fn codex_starts_from_the_users_present_state_and_the_patch_has_only_its_own_changes() {
    let world = world();
    world.sh("mkdir sub && printf '\\0a' > sub/bin && echo gone > gone && echo kept > kept.log && git add . && git commit -qm more");
    world.sh("echo '*.log' > .gitignore && echo x > other.log && printf '\\0b' > sub/bin && rm gone && echo staged > s && git add s && echo new > sub/new");
    let (editor, before) = (world.editor(), tree(&world.repo, true));
    let task = "<<run cat new bin ../s ../kept.log; ls ..; git status --short; git log --format=%s; echo mine > made; echo x > built.log>>";
    let result = editor
        .call("codex_delegate", json!({"task": task, "workspace_root": world.repo.join("sub")}));
    assert_says(
        &output(&world),
        "new\n\0bstaged\nkept\na.txt\nkept.log\ns\nsub\nThe working tree when the task began\nmore\nfirst\n",
    );
    assert_eq!(result["diffstat"], "sub/made | +1 -0\n1 file changed, +1 -0");
    let meta = &result["meta"];
    assert_eq!(
        json!([meta["tier"], meta["sandbox"], meta["diff_exact"]]),
        json!(["propose", "workspace-write", true])
    );
    assert_says(&meta["compat_warnings"], "sub/built.log");
    assert_eq!(tree(&world.repo, true), before);
    assert_eq!(editor.delegate("true").get("diff"), Some(&Value::Null));
    world.editor_with(&["--profile", "read-only"]).refused(
        "codex_job_reply",
        reply(&result, "true"),
        "permission_denied",
    );
    assert_eq!(editor.call("codex_delegate_dry_run", json!({"task": "t"}))["untracked_files"], 2);
}

#[test]
fn partial_work_is_kept_and_the_repository_has_no_trace_however_the_job_ends() {
    let world = world();
    world.sh("echo dirty >> a.txt && echo new > new");
    let (editor, before) = (world.editor(), tree(&world.repo, true));
    for (ending, code) in [
        ("fail", json!("codex_failed")),
        ("cancel", json!("job_cancelled")),
        ("timeout", json!("job_timeout")),
        ("codex", json!("job_failed")),
        ("crash", Value::Null),
    ] {
        world.model.take_requests();
        let then =
            if ending == "fail" { "<<fail 400>>".to_owned() } else { format!("<<hold {ending}>>") };
        let task = json!({"task": format!("<<run echo {ending} > made>> {then}"), "timeout_seconds": (ending == "timeout").then_some(8)});
        let job = editor.call("codex_delegate_async", task)["job_id"].take();
        codexd_harness::until("the command has run", || world.model.requests().len() == 2);
        match ending {
            "cancel" => drop(editor.call("codex_job_cancel", json!({"job_id": job}))),
            "codex" => world.keeper().kill(),
            "crash" => {
                world.daemon().kill();
                world.model.open(ending);
            }
            _ => {}
        }
        let result = editor.outcome(&job);
        assert_eq!(result["error"]["code"], code, "{result}");
        assert_says(&result["diff"], &format!("+{ending}"));
        editor.await_cleanup(&job);
        assert_eq!(tree(&world.repo, true), before, "{ending}");
    }
}

#[test]
fn a_worktree_is_used_again_with_nothing_of_the_last_job_in_it() {
    let world = world();
    world.sh("mkdir d e && echo 1 > d/f && echo 2 > e/g && echo 3 > still && echo '*.o' > .gitignore && git add . && git commit -qm more");
    let editor = world.editor();
    let look = "find . $TMPDIR -mindepth 1 \\( -name .git -path './*' -type f -o -name 'codex-bwrap*' \\) -prune -o ! -name .codex ! -name .agents ! -name .aws -printf '%P %y %m %n\\n' | sort; cat a.txt d/f e/g";
    let finished = |command: &str| {
        let result = editor.delegate(command);
        editor.await_cleanup(&result["meta"]["job_id"]);
        output(&world).split_once("Output:").unwrap().1.to_owned()
    };
    let fresh = finished(look);
    finished(
        "echo x > x.o; echo x > $TMPDIR/t; mkdir d/.git; echo x > d/.git/x; mkfifo d/pipe; chmod 600 a.txt; ln d/f d/h; chmod 500 d; mv e moved; git init -q nested",
    );
    assert_eq!(finished(look), fresh);
    assert_eq!(world.sh("ls -d ~/.local/state/codexd/repositories/*/slots/* | wc -l").trim(), "1");
}

#[test]
fn the_users_settings_widen_nothing_and_the_project_stays_untrusted() {
    for version in [tools::CODEX, tools::OLD_CODEX] {
        let world = world_with_codex(version);
        pin_model(&world);
        let extra = world.write("extra/keep", "").with_file_name("");
        world.codex_settings(&format!("sandbox_mode = \"danger-full-access\"\n[sandbox_workspace_write]\nnetwork_access = true\nwritable_roots = [{extra:?}]"));
        world.write(world.repo.join(".codex/config.toml"), "developer_instructions = \"PLANTED\"");
        world.write(world.repo.join("AGENTS.md"), "HOUSE RULES");
        let settings = fs::read(world.home.join(".codex/config.toml")).unwrap();
        let (editor, repo) = (world.editor(), world.repo.display());
        let port =
            world.model.settings(world.model_name)[0].split([':', '/']).nth(4).unwrap().to_owned();
        let probe = format!(
            "for d in . $TMPDIR {repo} ~/extra ~ /tmp ..; do test -w $d && printf W || printf -; done; (: < /dev/tcp/127.0.0.1/{port}) 2>/dev/null && echo NET; echo x > made"
        );
        for (isolation, with_rules) in
            [("inherit", false), ("inherit", true), ("ignore-config", true), ("ignore-rules", true)]
        {
            if with_rules {
                world.write(
                    ".codex/rules/default.rules",
                    "prefix_rule(pattern=[\"touch\"], decision=\"allow\")\n",
                );
            }
            let task = format!("<<run touch {repo}/escaped>> <<run {probe}>>");
            let first =
                editor.call("codex_delegate", json!({"task": task, "isolation": isolation}));
            let confined = || {
                assert!(
                    output(&world).ends_with("\nWW-----"),
                    "{version} {isolation}: {}",
                    output(&world)
                )
            };
            confined();
            assert_says(&first["diff"], "+x");
            editor.call(
                "codex_job_reply",
                json!({"job_id": first["meta"]["job_id"], "message": task}),
            );
            confined();
            let sent = json!(world.model.take_requests()).to_string();
            assert!(!sent.contains("PLANTED"), "{version} {isolation}");
            assert!(sent.contains("HOUSE RULES") || isolation != "inherit", "{version}");
        }
        assert!(!world.repo.join("escaped").exists());
        assert_eq!(fs::read(world.home.join(".codex/config.toml")).unwrap(), settings);
    }
}

#[test]
fn a_follow_up_goes_on_from_the_patch_whether_or_not_that_was_applied() {
    let world = world();
    let editor = world.editor();
    let first = editor.delegate("echo first > made; echo x > temporary");
    world.sh("echo later > users");
    world.ctl(&["stop"]);
    world.sh("rm -rf ~/.local/state/codexd/repositories/*/slots");
    let second = editor.call("codex_job_reply", reply(&first, "sed -i s/first/second/ made; ls"));
    assert_says(&output(&world), "a.txt\nmade\ntemporary\n");
    assert_eq!(second["diffstat"], "made | +1 -0\ntemporary | +1 -0\n2 files changed, +2 -0");
    editor.apply(&second);
    let third =
        editor.call("codex_job_reply", reply(&first, "sed -i s/second/third/ made; rm temporary"));
    assert_eq!(editor.apply(&third)["files"], json!(["made", "temporary"]));
    assert_eq!(editor.apply(&third)["files"], json!([]));
    assert_eq!(world.sh("cat made; ls"), "third\na.txt\nmade\nusers\n");
}

#[test]
fn consume_keeps_the_only_copy_of_a_patch() {
    let world = world();
    world.settings("keep_jobs = \"1h\"");
    let editor = world.editor();
    let consumed = |result: &Value| {
        editor.call("codex_job_consume_result", json!({"job_id": result["meta"]["job_id"]}))["meta"]
            ["consumed"]
            == true
    };
    assert!(consumed(&editor.delegate("echo plain > p")));
    assert!(!consumed(&editor.delegate("seq 20000 > paged")));
    for command in [
        "printf 'caf\\351' > latin",
        "echo A=b > .env",
        "echo ghp_$(echo mVx0aLw93KdpR7tYuBmVx0aLw9Zq81) > k",
        "head -c 20000 /dev/urandom > r",
    ] {
        let result = editor.delegate(command);
        assert!(result["meta"]["diff_exact"] == false && !consumed(&result), "{command}");
        assert!(!result.to_string().contains("Zq81") && !result.to_string().contains("A=b"));
        editor.apply(&result);
        assert!(consumed(&result));
    }
    assert_eq!(world.sh("cat k .env"), "ghp_mVx0aLw93KdpR7tYuBmVx0aLw9Zq81\nA=b\n");
}

#[test]
fn a_repository_that_has_lost_its_objects_still_serves_and_the_stored_patch_still_applies() {
    let world = world();
    let first =
        stdout(&world.ctl(&["delegate", "--detach", "<<run printf 'caf\\351\\r' > a.txt>>"]));
    let (editor, job) = (world.editor(), first.trim());
    assert_says(&stdout(&world.ctl(&["wait", &job[..6]])), "a.txt | +1 -2");
    editor.await_cleanup(&json!(job));
    world.sh("rm -rf .git ~/.local/state/codexd/repositories/*/slots && git init -q");
    assert_says(&editor.delegate("cp a.txt b")["diff"], "+two");
    world.sh(&format!("{}/codexctl diff {job} | git apply", world.programs.display()));
    assert_eq!(fs::read(world.repo.join("a.txt")).unwrap(), b"caf\xe9\r");
}

#[test]
fn objects_that_a_power_cut_has_emptied_are_made_again() {
    let world = world();
    let editor = world.editor();
    world.sh("echo uncommitted > new");
    editor.await_cleanup(&editor.delegate("true")["meta"]["job_id"]);
    world.sh("cd ~/.local/state/codexd/repositories/*/ && rm -r slots && for object in objects/??/*; do rm -f $object && : > $object && chmod 444 $object; done");
    assert_says(&editor.delegate("cp new copy")["diff"], "+uncommitted");
}

#[test]
fn a_repository_that_ignores_case_as_on_a_mac_keeps_its_ignored_files_out_of_the_copy() {
    let world = world();
    world.sh(
        "git config core.ignorecase true && echo secret.txt > .gitignore && echo x > SECRET.txt",
    );
    world.editor().call("codex_delegate", json!({"task": "<<run ls>>"}));
    let seen = world.model.requests().pop().unwrap().to_string();
    assert!(seen.contains("a.txt") && !seen.contains("SECRET.txt"));
}
