//! Managed worktrees.

use std::fs;
use std::path::Path;

use codexd_harness::{Editor, World, eventually, stdout};
use serde_json::{Value, json};

use crate::access::{editor_of, token};
use crate::leases::{acquire, expire, release};
use crate::{Steps, assert_says, tree, world};

pub const MAKING: [&str; 5] = [
    "worktree step begun",
    "branch made",
    "worktree registered",
    "worktree added",
    "worktree step done",
];

const PROVISION: &str = "codex.worktree.provision.perform";
const PLAN_REMOVAL: &str = "codex.worktree.remove.plan";
const REMOVE: &str = "codex.worktree.remove.perform";

fn plan(editor: &Editor, lease: &Value, branch: &str) -> Value {
    editor.result(
        "codex.worktree.provision.plan",
        json!({"agent_id": "child", "branch": branch, "parent_lease_id": lease}),
    )
}

fn provision(receipt: &Value) -> Value {
    json!({"plan_id": receipt["id"], "expected_revision": receipt["revision"], "confirm_provision": true})
}

fn which(receipt: &Value) -> Value {
    json!({"managed_worktree_id": receipt["id"]})
}

fn removal(receipt: &Value) -> Value {
    json!({"managed_worktree_id": receipt["id"], "expected_revision": receipt["revision"], "confirm_remove": true})
}

fn read(editor: &Editor, receipt: &Value) -> Value {
    editor.result("codex.worktree.managed.read", which(receipt))
}

fn path(receipt: &Value) -> &Path {
    Path::new(receipt["path"].as_str().unwrap())
}

#[test]
fn a_worktree_is_its_subjects_workspace_and_goes_only_when_nothing_would_be_lost() {
    let world = world();
    let editor = editor_of(
        &world,
        &token(&world, "kept", &["--workspace", world.repo.to_str().unwrap()]),
        &[],
    );
    let (lease, before) = (acquire(&editor, "lead"), tree(&world.repo, true));
    let planned = plan(&editor, &lease, "topic");
    assert!(tree(&world.repo, true) == before);
    world.sh("git commit -q --allow-empty -m later");
    let made = editor.result(PROVISION, provision(&planned));
    let there = |line: &str| world.sh(&format!("cd {} && {line}", made["path"]));
    assert_eq!(
        (&made["state"], there("git log --format=%s%d")),
        (&json!("active"), "first (HEAD -> topic)\n".to_owned())
    );
    editor.call("codex", json!({"prompt": "<<run touch made>>", "cwd": made["path"], "sandbox": "workspace-write", "worktree_lease_id": made["lease_id"]}));

    editor.refused(PLAN_REMOVAL, which(&made), "lease_conflict");
    editor.refused(
        "codex.worktree.leases.heartbeat",
        json!({"lease_id": made["lease_id"], "expected_revision": 1}),
        "invalid_workspace_root",
    );
    release(&editor, &made["lease_id"], &made["path"]);
    assert_says(&editor.refused(PLAN_REMOVAL, which(&made), "worktree_dirty"), "made");
    there("git switch -q --detach && git add . && git commit -qm work");
    assert_says(&editor.refused(PLAN_REMOVAL, which(&made), "worktree_dirty"), "on no branch");
    there("git switch -qC topic");
    for (hide, undo) in [
        (
            "git update-index --skip-worktree a.txt && echo x >> a.txt",
            "git update-index --no-skip-worktree a.txt && git checkout -q .",
        ),
        (
            "echo x >> a.txt && git rebase -q --autostash -x false HEAD~ || true",
            "git rebase --abort && git checkout -q .",
        ),
        ("git worktree lock .", "git worktree unlock ."),
        ("mkdir v && echo '*' > v/.gitignore && git init -q v/inner", "rm -rf v"),
    ] {
        there(hide);
        editor.refused(PLAN_REMOVAL, which(&made), "worktree_dirty");
        there(undo);
    }
    let outdated = editor.result(PLAN_REMOVAL, which(&made));
    there("git commit -q --allow-empty -m more");
    editor.refused(REMOVE, removal(&outdated), "plan_expired");
    let planned = editor.result(PLAN_REMOVAL, which(&made));
    let job = editor.call(
        "codex_consult_async",
        json!({"question": "<<hold never>>", "workspace_root": made["path"]}),
    )["job_id"]
        .take();
    editor.refused(REMOVE, removal(&planned), "worktree_busy");
    editor.call("codex_job_cancel", json!({"job_id": job}));
    assert_eq!(editor.result(REMOVE, removal(&planned))["state"], "removed");
    assert!(!path(&made).exists());
    assert_eq!(
        world.sh("git log --format=%s topic; git worktree list | wc -l"),
        "more\nwork\nfirst\n1\n"
    );
    assert_says(&stdout(&world.ctl(&["worktrees"])), "removed");
}

#[test]
fn a_plan_is_checked_again_and_a_failure_undoes_what_it_did() {
    let world = world();
    let editor = world.editor();
    let lease = acquire(&editor, "lead");
    for (branch, code) in [
        ("main", "branch_exists"),
        ("main/x", "branch_exists"),
        ("-f", "invalid_arguments"),
        ("a..b", "invalid_arguments"),
    ] {
        editor.refused(
            "codex.worktree.provision.plan",
            json!({"agent_id": "a", "branch": branch, "parent_lease_id": lease}),
            code,
        );
    }
    let [taken, late, blocked, orphaned] =
        ["taken", "late", "blocked", "orphaned"].map(|branch| plan(&editor, &lease, branch));
    world.sh("git branch taken");
    editor.refused(PROVISION, provision(&taken), "branch_exists");
    expire(&world, &["managed_worktrees"], &late["id"], "plan_expires_at");
    editor.refused(PROVISION, provision(&late), "plan_expired");
    let stranger = world.write(path(&blocked).join("theirs"), "theirs");
    let failed = editor.refused(PROVISION, provision(&blocked), "worktree_error");
    assert_eq!(failed["details"]["left"], json!([format!("path {}", path(&blocked).display())]));
    assert_eq!(
        editor.result("codex.diagnostics.snapshot", json!({}))["findings"][0]["code"],
        "worktree_failed"
    );
    editor.result(REMOVE, removal(&editor.result(PLAN_REMOVAL, which(&blocked))));
    assert!(stranger.exists());
    release(&editor, &lease, &Value::Null);
    editor.refused(PROVISION, provision(&orphaned), "lease_stale");

    world.settings("host_services = false");
    world.ctl(&["restart"]);
    let planned = plan(&editor, &acquire(&editor, "lead"), "off");
    editor.refused(PROVISION, provision(&planned), "host_services_unavailable");
    let snapshot = editor.result("codex.diagnostics.snapshot", json!({}));
    assert_eq!(
        (&snapshot["host_diagnostics_available"], &snapshot["recent_tool_audits"]),
        (&json!(false), &Value::Null)
    );
    assert_eq!(world.sh("git branch"), "* main\n  taken\n");
}

/// Kills the daemon at the point. Unless the call is to be `resent`, its editor dies first.
fn crash(
    world: &World,
    point: &str,
    tool: &str,
    arguments: Value,
    resent: bool,
    meanwhile: impl FnOnce(),
) {
    let (points, editor) = (world.points(), world.editor());
    let (trap, call) = (points.trap(point), editor.begin(tool, arguments));
    let _held = trap.sprung();
    meanwhile();
    if !resent {
        editor.kill();
    }
    world.daemon().kill();
    if resent {
        call.ok();
    }
}

fn settled(editor: &Editor, receipt: &Value) -> Value {
    eventually("the new daemon has finished the step", || {
        Some(read(editor, receipt))
            .filter(|it| it["state"] != "provisioning" && it["state"] != "removing")
    })
}

#[test]
fn the_next_daemon_finishes_a_provision_from_any_step() {
    let world = world();
    let editor = world.editor();
    let lease = acquire(&editor, "lead");
    for (index, point) in MAKING.into_iter().enumerate() {
        for resent in [true, false] {
            let branch = format!("{resent}-{index}");
            let planned = plan(&editor, &lease, &branch);
            crash(&world, point, PROVISION, provision(&planned), resent, || {
                // What a git leaves that is killed with the daemon.
                if point == "worktree registered" {
                    let entry =
                        format!(".git/worktrees/{}", path(&planned).file_name().unwrap().display());
                    world.sh(&format!(
                        "touch {entry}/index.lock .git/refs/heads/{branch}.lock; : > {}/a.txt",
                        planned["path"]
                    ));
                }
            });
            let made = settled(&editor, &planned);
            let status = world.sh(&format!("git -C {} status -sb", made["path"]));
            assert_eq!(status, format!("## {branch}\n"), "{point}");
            let lease = json!({"lease_id": made["lease_id"]});
            assert_eq!(editor.result("codex.worktree.leases.read", lease)["state"], "active");
        }
    }
    assert_eq!(world.sh("git worktree list | wc -l; find .git -name '*lock*'"), "11\n");
}

#[test]
fn the_next_daemon_finishes_a_removal_and_spares_new_work_and_a_strangers_files() {
    let world = world();
    let editor = world.editor();
    let lease = acquire(&editor, "lead");
    let steps = [
        ("worktree step begun", "resent"),
        ("worktree step begun", "work"),
        ("worktree step begun", "files"),
        ("worktree moved away", "nothing"),
        ("worktree moved away", "files"),
        ("worktree step done", "resent"),
        ("worktree step done", "files"),
        ("worktree step done", "worktree"),
    ];
    for (index, (point, then)) in steps.into_iter().enumerate() {
        let made =
            editor.result(PROVISION, provision(&plan(&editor, &lease, &format!("b{index}"))));
        let (place, mut theirs) = (&made["path"], None);
        world.sh(&format!("git -C {place} commit -q --allow-empty -m work"));
        release(&editor, &made["lease_id"], place);
        let planned = removal(&editor.result(PLAN_REMOVAL, which(&made)));
        crash(&world, point, REMOVE, planned, then == "resent", || {
            world.sh(&match then {
                "work" => format!("touch {place}/work"),
                "files" => {
                    format!("rm -rf {place} && mkdir {place} && echo theirs > {place}/a.txt")
                }
                "worktree" => format!("git worktree add -q {place} b{index}"),
                _ => String::new(),
            });
            theirs = matches!(then, "files" | "worktree").then(|| tree(path(&made), true));
        });
        if then == "work" {
            assert_eq!(settled(&editor, &made)["last_error"]["code"], "worktree_dirty");
            world.sh(&format!("rm {place}/work"));
            editor.result(REMOVE, removal(&editor.result(PLAN_REMOVAL, which(&made))));
        }
        assert_eq!(settled(&editor, &made)["state"], "removed");
        assert!(path(&made).exists().then(|| tree(path(&made), true)) == theirs, "{point}, {then}");
        assert_eq!(world.sh(&format!("git log -1 --format=%s b{index}")), "work\n");
    }
    assert_eq!(world.sh("git worktree list | wc -l; find ~ -name '*.removed'"), "2\n");
}

#[test]
fn the_guide_leads_to_two_accepted_branches() {
    let world = world();
    world.install("make", "#!/bin/sh\ntest -s src/done\n");
    let mut steps = crate::shell_blocks("docs/agents.md");
    for part in ["parser", "printer"] {
        steps = steps.replace(
            &format!("Write the {part}, with tests."),
            &format!("<<run mkdir src; echo {part} > src/done>>"),
        );
    }
    let printed = world.sh(&format!("set -e; PATH=$PATH:{}\n{steps}", world.programs.display()));
    let child = "ok\n{\"state\":\"completed\",\"blockers\":[]}\n";
    assert!(
        printed.ends_with(&format!("{child}{child}completed\nremoved\nremoved\n")),
        "{printed}"
    );
    assert_eq!(printed.matches("Check passed").count(), 2, "{printed}");
    assert_eq!(world.sh("git show new-parser:src/done new-printer:src/done"), "parser\nprinter\n");
    assert_eq!(
        world.sh("git show parser:src/done printer:src/done; git status -s"),
        "parser\nprinter\n"
    );
}

#[test]
fn no_filter_runs_that_only_the_new_branch_has() {
    let world = world();
    world.write("inner", "[filter \"t\"]\nsmudge = tee ~/ran\nclean = tee ~/ran\n");
    world.write("outer", "[includeIf \"onbranch:top*\"]\npath = inner\n");
    world.sh("echo '* filter=t' > .git/info/attributes && git config includeIf.onbranch:topic.path '~/outer'");
    let editor = world.editor();
    let made =
        editor.result(PROVISION, provision(&plan(&editor, &acquire(&editor, "lead"), "topic")));
    release(&editor, &made["lease_id"], &made["path"]);
    world.sh(&format!("touch -d tomorrow {}/a.txt", made["path"]));
    editor.result(REMOVE, removal(&editor.result(PLAN_REMOVAL, which(&made))));
    assert!(!world.home.join("ran").exists());
    world.sh("git worktree add -q ~/plain topic && ls ~/ran");
}

#[test]
fn a_removal_loses_no_cherry_pick_and_no_detached_commit() {
    let world = world();

    let editor = world.editor();
    let made =
        editor.result(PROVISION, provision(&plan(&editor, &acquire(&editor, "lead"), "topic")));
    release(&editor, &made["lease_id"], &made["path"]);
    let there = |line: &str| world.sh(&format!("cd {} && {line}", made["path"]));
    there("! git cherry-pick HEAD");
    assert_says(&editor.refused(PLAN_REMOVAL, which(&made), "worktree_dirty"), "under way");
    there(
        "git cherry-pick --abort && git switch -q --detach && git commit -q --allow-empty -m only",
    );
    fs::remove_dir_all(path(&made)).unwrap();
    editor.result(REMOVE, removal(&editor.result(PLAN_REMOVAL, which(&made))));
    assert_says(&world.sh("git log --all --format=%s"), "only");
}

#[test]
fn a_worktree_gets_the_dependencies_and_a_runs_check_there_tests_the_worktree() {
    let world = world();
    world.sh("echo node_modules/ > .gitignore; git add .; git commit -qm ignore; mkdir -p node_modules/.bin; ln -s $PWD/a.txt node_modules/own");
    world.sh("echo .env > .git/info/exclude; echo vendor/ >> .gitignore; mkdir vendor; touch .env vendor/x");
    let editor = world.editor();
    let made =
        editor.result(PROVISION, provision(&plan(&editor, &acquire(&editor, "lead"), "topic")));
    assert_says(&made["warnings"], "does not ignore vendor");
    let there = path(&made);
    assert_eq!(
        world.sh(&format!(
            "cd {there:?}; echo theirs > a.txt; cat node_modules/own; ls -A; git status -s"
        )),
        "theirs\n.git\n.gitignore\na.txt\nnode_modules\n M a.txt\n"
    );
    let listens = "node -e \"require('net').createServer().listen(0, () => process.exit())\"";
    let check = format!("grep theirs node_modules/own && ! cat ~/../repo/a.txt && {listens}");
    let terms = json!({"objective": "o", "accepted_scope": ["."], "acceptance_criteria": [{"description": "d", "check": check}], "workspace_root": there});
    let run = editor.result("codex.run.create", terms);
    let verify =
        json!({"run_id": run["id"], "expected_revision": 1, "worktree_lease_id": made["lease_id"]});
    let verified = editor.result("codex.run.verify", verify);
    assert_eq!(verified["acceptance_criteria"][0]["state"], "passed", "{verified}");
}
