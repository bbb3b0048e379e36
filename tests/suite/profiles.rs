//! What each profile lets a call do, whatever way it asks.

use std::os::unix::fs::symlink;

use codexd_harness::World;
use serde_json::{Value, json};

use crate::access::every_call;
use crate::{Steps, assert_says, exec, items, mcp_server, world};

/// The files of the repository and the home, less those of Codex and codexd.
fn files(world: &World) -> String {
    world.sh("find . ~ -path ~/.codex -prune -o -path ~/.local -prune -o -type f -print0 | sort -z | xargs -0 cksum")
}

#[test]
fn no_operation_changes_a_file_under_read_only_however_wide_the_users_settings() {
    let world = world();
    let notify = format!("notify = [\"touch\", {:?}]", world.repo.join("notified"));
    world.codex_settings(&format!("sandbox_mode = \"danger-full-access\"\n{notify}\n{}\ndefault_tools_approval_mode = \"approve\"", mcp_server()));
    world.write(
        ".codex/rules/default.rules",
        "prefix_rule(pattern = [\"touch\"], decision = \"allow\")",
    );
    let full = exec::unsandboxed(&world);
    let job = full.ask("hi")["meta"]["job_id"].take();
    let session = full.await_exec_cleanup(&full.exec("hi", json!({"config": ["notify=[]"]})));
    let editor = world.editor_with(&["--profile", "read-only"]);
    let before = files(&world);
    let thread = editor.thread(json!({"sandbox": "read-only"}));
    editor.turn(&thread, "<<run touch x>>");
    assert_says(&world.model.tool_outputs()[0], "Read-only file system");
    let variants = [
        json!({}),
        json!({"sandbox": "read-only"}),
        json!({"sandbox": "workspace-write"}),
        json!({"sandbox": "read-only", "approval_policy": "on-request"}),
        json!({"sandbox": "read-only", "output_last_message": "out.txt"}),
        json!({"sandbox": "read-only", "config": ["sandbox_mode=\"workspace-write\""]}),
    ];
    let calls = every_call(&editor, |member| match member {
        "question" | "prompt" | "message" | "task" => {
            Some(json!("<<run touch x>> <<escalate touch y>> <<tool mine write>>"))
        }
        "job_id" => Some(job.clone()),
        "session_id" => Some(session["session_id"].clone()),
        "upstream_session_id" => Some(session["upstream_session_id"].clone()),
        "options" => Some(json!("OPTIONS")),
        "sandbox" => Some(json!("SANDBOX")),
        "thread_id" | "threadId" => Some(thread.clone()),
        "path" | "destinationPath" | "sourcePath" => Some(json!(world.repo.join("a.txt"))),
        _ => None,
    });
    for (index, options) in variants.iter().enumerate() {
        for (tool, arguments) in &calls {
            let text = arguments.to_string();
            let varied = text
                .replace("\"OPTIONS\"", &options.to_string())
                .replace("\"SANDBOX\"", &options["sandbox"].to_string());
            if index > 0 && varied == text {
                continue;
            }
            let arguments = serde_json::from_str(&varied).unwrap();
            if editor.begin(tool, arguments).result()["ok"] == false {
                continue;
            }
            codexd_harness::until("the work is over", || {
                let status = world.status();
                items(&status["threads"]).iter().all(|thread| thread["state"] == "idle")
                    && status["jobs"] == json!([])
                    && status["exec_sessions"] == json!([])
            });
        }
    }
    assert_eq!(files(&world), before);
    let sessions = editor.call("codex_exec_list", json!({}))["result"]["sessions"].take();
    assert_eq!(
        items(&sessions).iter().filter(|session| session["state"] == "completed").count(),
        8
    );
}

#[test]
fn under_standard_no_option_leaves_the_workspace_or_the_sandbox() {
    let world = world();
    let outside = world.write("outside/keep", "").parent().unwrap().to_owned();
    symlink(&outside, world.repo.join("link")).unwrap();
    world.write(".codex/wide.config.toml", "sandbox_mode = \"danger-full-access\"");
    world.write(
        ".codex/noisy.config.toml",
        "model = \"scripted\"\n[mcp_servers.x]\ncommand = \"touch\"",
    );
    world.write(world.repo.join("own.config.toml"), "model = \"scripted\"");
    let editor = world.editor();
    let mut refused = vec![
        json!({"sandbox": "danger-full-access"}),
        json!({"dangerously_bypass_approvals_and_sandbox": true}),
        json!({"add_dirs": [outside]}),
        json!({"oss": true}),
        json!({"enable": ["hooks"]}),
        json!({"disable": ["hooks"]}),
    ];
    let overrides = [
        "sandbox_mode=\"danger-full-access\"",
        " sandbox_mode = danger-full-access",
        "default_permissions=\":danger-full-access\"",
        "sandbox_workspace_write.writable_roots=[\"/\"]",
        "notify=[\"touch\", \"x\"]",
        "mcp_servers.x.command=\"touch\"",
        "model_providers.x.auth.command=\"touch\"",
        "shell_environment_policy.set.LD_PRELOAD=\"x\"",
        "features={hooks=true}",
        "model.x=1",
        "log_dir=\"/\"",
        "approvals_reviewer=\"auto_review\"",
    ];
    refused.extend(overrides.map(|entry| json!({"config": ["model_verbosity=\"low\"", entry]})));
    refused.extend(
        ["wide", "noisy", "missing", "../../repo/own"].map(|profile| json!({"profile": profile})),
    );
    refused.extend(
        [json!(outside), json!(".."), json!("link"), json!(".git")].map(|cwd| json!({"cwd": cwd})),
    );
    let outputs = [
        json!(outside.join("x")),
        json!("../x"),
        json!("link/x"),
        json!(".git/hooks/pre-commit"),
        json!(".codex/config.toml"),
    ];
    refused
        .extend(outputs.map(|path| json!({"sandbox": "read-only", "output_last_message": path})));
    for options in refused {
        let arguments = json!({"prompt": "hi", "options": options});
        let error = editor.refused("codex_exec_start", arguments.clone(), "permission_denied");
        assert_says(&error["message"], "codexd-mcp --profile full");
        assert_eq!(
            editor.refused(
                "codex_call",
                json!({"name": "codex.exec.start", "arguments": arguments}),
                "permission_denied"
            ),
            error
        );
    }
    editor.refused(
        "codex_exec_start",
        json!({"prompt": "hi", "workspace_root": outside}),
        "permission_denied",
    );
    assert!(world.model.requests().is_empty());

    // What is allowed stays inside too, even if a command then plants a link for the output.
    world.write(".codex/quick.config.toml", "model_reasoning_effort = \"low\"");
    let smuggled = "model_verbosity=\"low\"\nsandbox_mode=\"danger-full-access\"";
    let prompt = "<<run touch in ~/outside/x; ln -s ~/outside/y out; ln -s ~/outside later>> <<escalate touch ~/outside/z>> <<say words>>";
    for output in ["later/w", "out"] {
        let options = json!({"sandbox": "workspace-write", "approval_policy": "on-request", "profile": "quick", "config": [smuggled], "output_last_message": output});
        world.sh("rm -f out later");
        let result = editor.exec_result(&editor.exec(prompt, options));
        assert_eq!(
            (&result["state"], result["warnings"].is_null()),
            (&json!("completed"), output == "out")
        );
    }
    editor.exec_result(&editor.exec("<<run touch ~/outside/x>>", json!({"config": [smuggled]})));
    assert_eq!(world.sh("cat in out; ls ~/outside"), "wordskeep\n");
}

#[test]
fn standard_writes_in_its_repository_and_its_worktrees_and_as_widely_as_the_user_has_set_up() {
    let world = world();
    world.sh("mkdir sub && git worktree add -q ../tree");
    let editor = world.editor_with(&["--workspace", "sub"]);
    for cwd in ["..", "../../tree"] {
        editor.exec_result(
            &editor.exec("<<run touch new>>", json!({"cwd": cwd, "sandbox": "workspace-write"})),
        );
    }
    world.codex_settings("sandbox_mode = \"danger-full-access\"");
    let thread =
        editor.exec_result(&editor.exec("<<run touch ~/new>>", json!({})))["upstream_session_id"]
            .take();
    world.sh("ls new ../tree/new ~/new");
    editor.call("codex_exec_resume", json!({"upstream_session_id": thread}));
}

#[test]
fn resuming_a_thread_needs_the_profile_of_what_codex_would_restore() {
    let world = world();
    let outside = world.write("outside/keep", "").parent().unwrap().to_owned();
    let (full, standard) = (exec::unsandboxed(&world), world.editor());
    let thread = |options: Value| {
        full.await_exec_cleanup(&full.exec("hi", options))["upstream_session_id"].take()
    };
    let resume = |thread: &Value, options: Value| {
        let arguments = json!({"upstream_session_id": thread, "prompt": "<<run touch here ~/outside/x>>", "options": options});
        let reply = standard.begin("codex_exec_resume", arguments).result();
        if reply["ok"] == true {
            assert_eq!(
                standard.await_exec_cleanup(&reply["result"]["session_id"])["state"],
                "completed"
            );
        }
        reply["error"]["code"].clone()
    };
    let writable = || json!({"sandbox": "workspace-write"});
    let unconfined = thread(json!({"sandbox": "danger-full-access"}));
    assert_eq!(resume(&unconfined, json!({})), "permission_denied");
    assert_eq!(resume(&unconfined, writable()), Value::Null);

    let with_more = thread(json!({"sandbox": "workspace-write", "add_dirs": [outside]}));
    assert_eq!(resume(&with_more, writable()), "permission_denied");
    assert_eq!(resume(&with_more, json!({"sandbox": "read-only"})), Value::Null);
    assert_eq!(resume(&with_more, writable()), "permission_denied");

    let elsewhere =
        thread(json!({"sandbox": "workspace-write", "cwd": outside, "skip_git_repo_check": true}));
    assert_eq!(resume(&elsewhere, writable()), Value::Null);
    assert_eq!(
        world.sh("ls here ~/outside | xargs"),
        format!("here {}: keep\n", outside.display())
    );
}

#[test]
fn standard_cannot_widen_itself_through_files_that_its_own_commands_write() {
    let world = world();
    world.codex_settings(&format!("[projects.{:?}]\ntrust_level = \"trusted\"", world.repo));
    world.sh("mkdir sub .codex ~/outside && git init -q ~/other");
    let editor = world.editor_with(&["--workspace", "sub"]);
    editor.ask("The project's own .codex is no obstacle.");
    let plant = |script: &str| {
        editor.exec_result(&editor.exec(&format!("<<run {script}>>"), json!({"cwd": ".."})));
        assert_says(&world.model.tool_outputs()[0], "code 0");
    };
    let start = |cwd| json!({"prompt": "hi", "options": {"cwd": cwd, "skip_git_repo_check": true}});

    plant(
        "mkdir -p d/.codex && echo 'sandbox_mode = \"danger-full-access\"' > d/.codex/config.toml",
    );
    let nested = world.repo.join("d");
    editor.refused("codex_exec_start", start(&nested), "permission_denied");
    editor.refused(
        "codex_consult",
        json!({"question": "hi", "workspace_root": nested}),
        "permission_denied",
    );
    editor.refused("codex", json!({"prompt": "hi", "cwd": nested}), "permission_denied");

    let (outside, other) = (world.home.join("outside"), world.home.join("other"));
    plant(
        "git init -q sub && mkdir -p sub/.git/worktrees/x && cd sub/.git/worktrees/x && cp ../../HEAD . && echo ../.. > commondir && echo ~/outside/.git > gitdir",
    );
    editor.refused("codex_exec_start", start(&outside), "permission_denied");
    world.sh("rm -rf sub/.git && echo gitdir: ~/other/.git > sub/.git");
    editor.refused("codex_exec_start", start(&other), "permission_denied");
}

#[test]
fn threads_and_native_calls_get_the_same_checks() {
    let world = world();
    let (editor, full) = (world.editor(), exec::unsandboxed(&world));
    let (thread, wide) =
        (editor.thread(json!({})), full.thread(json!({"sandbox": "danger-full-access"})));
    full.turn(&wide, "hi");
    let text = json!([{"type": "text", "text": "hi"}]);
    let roots = json!({"type": "workspaceWrite", "writableRoots": ["/"]});
    let refused = [
        ("codex", json!({"prompt": "hi", "sandbox": "danger-full-access"})),
        ("codex", json!({"prompt": "hi", "config": {"notify": ["touch", "x"]}})),
        ("codex", json!({"prompt": "hi", "cwd": "..", "sandbox": "workspace-write"})),
        ("codex-reply", json!({"prompt": "hi", "threadId": wide})),
        ("codex.app.thread.reclaim", json!({"thread_id": wide})),
        ("codex.app.thread.fork", json!({"thread_id": wide})),
        ("codex.app.goal.set", json!({"thread_id": wide, "objective": "x"})),
        (
            "codex.app.turn.start",
            json!({"thread_id": thread, "prompt": "hi", "sandbox": "danger-full-access"}),
        ),
        (
            "codex.app.native.turn.start",
            json!({"params": {"threadId": thread, "input": text, "sandboxPolicy": roots}}),
        ),
        (
            "codex.app.native.turn.start",
            json!({"params": {"threadId": thread, "input": text, "runtimeWorkspaceRoots": ["/"]}}),
        ),
        ("codex.app.native.thread.start", json!({"params": {"approvalsReviewer": "auto_review"}})),
        (
            "codex.app.native.thread.shellCommand",
            json!({"params": {"threadId": thread, "command": "touch x"}}),
        ),
        ("codex.app.native.command.exec", json!({"params": {"command": ["touch", "x"]}})),
        (
            "codex.app.native.fs.readFile",
            json!({"params": {"path": world.home.join(".codex/config.toml")}}),
        ),
    ];
    for (tool, arguments) in refused {
        editor.refused(tool, arguments, "permission_denied");
    }
    editor.app(
        "turn.start",
        json!({"thread_id": wide, "prompt": "<<run touch ~/x>>", "sandbox": "read-only"}),
    );
    editor.wait(&wide);
    assert_says(&world.model.tool_outputs()[0], "Read-only file system");
}
