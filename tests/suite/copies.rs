//! What a delegate's copy has beside the user's files, and what its commands can reach.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use codexd_harness::{World, stdout, tools};
use serde_json::{Value, json};

use crate::{Mounted, Steps, assert_says, pin_model, run, tree, world, world_with_codex};

/// What a delegate's command prints, and the delegate's result.
#[track_caller]
fn seen(world: &World, command: &str) -> (String, Value) {
    let editor = world.editor();
    let result = editor.call("codex_delegate", json!({"task": run(command)}));
    editor.await_cleanup(&result["meta"]["job_id"]);
    let output = world.model.tool_outputs().pop().unwrap();
    (
        output.split_once("Exited with code").unwrap().1.split_once('\n').unwrap().1.to_owned(),
        result,
    )
}

fn make(world: &World, files: &str) {
    world.sh(&format!("for f in {files}; do mkdir -p $(dirname $f); echo $f > $f; done"));
}

const LIST: &str = "git ls-files --others --ignored --exclude-standard | LC_ALL=C sort | xargs";

#[test]
fn packages_and_lock_files_come_by_themselves_and_secrets_and_build_output_only_when_named() {
    let world = world();
    world.sh("printf 'node_modules/\nenv\n.env*\ndist\nvendor/*\n!vendor/keep\n*.lock\n*.db\n' > .gitignore");
    make(
        &world,
        "web/a/node_modules/p/i.js web/a/node_modules/p/.env web/a/node_modules/p/ca.pem env/pyvenv.cfg env/.env vendor/keep vendor/lib/x Cargo.lock .env .env.test dist/a dist/b.map dist/node_modules/x data/x.db",
    );
    let automatic = "Cargo.lock env/pyvenv.cfg vendor/lib/x web/a/node_modules/p/ca.pem web/a/node_modules/p/i.js\n";
    let (files, result) = seen(&world, LIST);
    assert_eq!((&*files, result["meta"].get("compat_warnings")), (automatic, None));

    let named =
        "\u{feff}# mine\r\n.env.test\r\n\r\ndist/\r\n!*.map\r\n!Cargo.lock\r\nmissing\r\n../up\r\n";
    world.write(world.repo.join(".worktreeinclude"), named);
    world.settings(&format!(
        "[dependencies]\n\"*\" = [\"absent\"]\n{:?} = [\"./data/*.db\", \"a.txt\", \"/etc\"]",
        world.repo
    ));
    world.ctl(&["restart"]);
    let (files, result) = seen(&world, &format!("{LIST}; find dist/a -newer a.txt"));
    assert!(files.starts_with(".env.test data/x.db dist/a dist/node_modules/x env/"), "{files}");
    assert!(files.ends_with("i.js\n"), "build output passes for fresh: {files}");
    let warnings = result["meta"]["compat_warnings"].to_string();
    for unused in ["`missing`", "`../up`", "`a.txt`", "`/etc`"] {
        assert_says(&warnings, unused);
    }
    assert!(!warnings.contains("absent"), "{warnings}");
}

#[test]
fn a_later_copy_follows_the_originals_and_keeps_nothing_of_the_last_job() {
    let world = world();
    world.sh("echo node_modules/ > .gitignore");
    make(
        &world,
        "node_modules/a/s/i node_modules/b/s/i node_modules/c/i node_modules/d/i node_modules/e/i node_modules/f/s/i node_modules/old",
    );
    world.sh("mkdir node_modules/empty");
    let before = tree(&world.repo, true);
    let spoil = "cd node_modules; mv a t; mv b a; mv t b; cp -p c/i t; echo node_modules/X/i > c/i; touch -r t c/i; rm -r d; ln -s / d; mkdir -p new/x; rmdir empty; mv f f.bak; ln -s f.bak f";
    assert_eq!(seen(&world, spoil).1["diff"], Value::Null);
    assert!(tree(&world.repo, true) == before);
    world.sh("cd node_modules; mv old renamed; cp -p e/i ../t; echo node_modules/E/i > e/i; touch -r ../t e/i; rm ../t");
    let list = "find node_modules | LC_ALL=C sort; grep -r . node_modules | LC_ALL=C sort";
    assert_eq!(seen(&world, list).0, world.sh(list));
}

#[test]
fn links_and_scripts_that_lead_into_the_users_tree_lead_into_the_copy() {
    let world = world();
    make(&world, "lib/who ../sibling/who");
    world.sh("echo node_modules > .gitignore; mkdir -p node_modules/.bin ~/global; ln -s $PWD/lib ~/global/lib");
    world.sh("cd node_modules; ln -s $OLDPWD/lib absolute; ln -s ../lib relative; ln -s ~/global/lib linked; ln -s ../../repo/lib around; ln -s ../../sibling outside");
    world.sh(
        "echo \"cat $PWD/lib/who\" > node_modules/.bin/script; chmod +x node_modules/.bin/script",
    );
    let probe = "echo copy > lib/who; cd node_modules; cat absolute/who relative/who linked/who around/who; .bin/script; cat outside/who; (echo x > outside/who) 2>/dev/null";
    // The second copy has another path.
    for _ in 0..2 {
        assert_eq!(seen(&world, probe).0, "copy\n".repeat(5) + "../sibling/who\n");
    }
    assert_eq!(world.sh("cat lib/who ../sibling/who"), "lib/who\n../sibling/who\n");
    let (output, _) = seen(&world, &format!("cat {0}/lib/who {0}/a.txt", world.repo.display()));
    assert_eq!(output.matches("Permission denied").count(), 2, "{output}");
}

#[test]
fn git_in_the_copy_knows_the_users_branches_and_tags() {
    let world = world();
    world.sh("git tag -am v v1 && git switch -qc topic && echo b > b.txt && git add . && git commit -qm b && echo {} > package.json");
    let (output, _) = seen(
        &world,
        "git diff --name-only main | xargs; git log --format=%s v1..topic; git status --short",
    );
    assert_eq!(output, "b.txt package.json\nb\n");
}

/// A service of the user's, on the machine's loopback.
fn service() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 4096]);
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 7\r\n\r\nREACHED");
        }
    });
    port
}

#[test]
fn commands_have_a_loopback_of_their_own_and_reach_only_the_hosts_that_the_person_lists() {
    let own = "node -e \"const s = require('net').createServer(c => c.end('OW' + 'N')).listen(0, () => require('net').connect(s.address().port).on('data', d => { console.log(''+d); process.exit() }))\"";
    let theirs = format!(
        "curl -s http://127.0.0.1:{0}; curl -s --noproxy '' http://127.0.0.1:{0}",
        service()
    );
    for (version, isolation) in
        [(tools::CODEX, "inherit"), (tools::CODEX, "ignore-config"), (tools::OLD_CODEX, "inherit")]
    {
        let world = world_with_codex(version);
        pin_model(&world);
        let reach = || {
            let task = format!("{} {}", run(own), run(&theirs));
            let check = format!("{own}; {theirs}; true");
            let result = world.editor().checked(&task, &check, json!({"isolation": isolation}));
            let outputs = world.model.tool_outputs();
            let commands = outputs[outputs.len() - 2..].concat();
            let found = [commands, result["check"]["output"].to_string()]
                .map(|it| (it.contains("OWN"), it.contains("REACHED")));
            assert_eq!(found[0], found[1], "{version} {isolation}: {result}");
            (found[0], result["meta"]["compat_warnings"].to_string())
        };
        assert_eq!(reach().0, (true, false), "{version} {isolation}");
        if version == tools::CODEX {
            world.codex_settings("features.network_proxy = { enabled = true, domains = { \"127.0.0.1\" = \"allow\" } }");
            let (reached, warnings) = reach();
            assert_eq!(reached, (false, false), "{isolation}");
            assert_says(&warnings, "could not listen on a port");
            world.codex_settings("");
        }
        world.settings(&format!("[network]\n{:?} = [\"127.0.0.1\"]", world.repo));
        world.ctl(&["restart"]);
        assert_eq!(reach().0, (true, true), "{version} {isolation}");
    }
}

#[test]
fn a_trusted_projects_settings_and_prohibitions_hold_and_none_widens_the_sandbox() {
    let world = world();
    world.codex_settings(&format!("[projects.{:?}]\ntrust_level = \"trusted\"", world.repo));
    let settings = "model = \"gpt-5.5\"\nmodel_reasoning_effort = \"high\"\ndeveloper_instructions = \"OF THE PROJECT\"\nsandbox_mode = \"danger-full-access\"\nshell_environment_policy.set.FLAVOUR = \"mint\"\n";
    world.write(world.repo.join(".codex/config.toml"), settings);
    let rules = "prefix_rule(pattern=[\"mkdir\"], decision=\"forbidden\")\nprefix_rule(pattern=[\"touch\"], decision=\"allow\")\n";
    world.write(world.repo.join(".codex/rules/own.rules"), rules);
    make(&world, "app/package.json docs/guide.txt");
    world.sh("echo .codex > .gitignore; ln -s docs/guide.txt AGENTS.md");
    let (editor, app) = (world.editor(), world.repo.join("app"));
    let task = format!(
        "<<run mkdir made>> <<run touch {}/escaped>> <<run echo $FLAVOUR > flavour>>",
        app.display()
    );
    let first = editor.checked(
        &task,
        "test ! -e made && test $FLAVOUR = mint",
        json!({"workspace_root": app}),
    );
    let second =
        editor.call("codex_job_reply", json!({"job_id": first["meta"]["job_id"], "message": task}));
    for result in [&first, &second] {
        assert_eq!(result["check"]["status"], "passed", "{result}");
        assert_says(
            &result["diff"],
            "b/app/flavour\n@@ -0,0 +1 @@\n+mint".replace('\n', "\\n").as_str(),
        );
    }
    let request = world.model.requests().pop().unwrap();
    assert_eq!(
        (&request["model"], &request["reasoning"]["effort"]),
        (&json!("gpt-5.5"), &json!("high"))
    );
    assert_says(&request, "OF THE PROJECT");
    assert!(!app.join("escaped").exists() && !app.join("flavour").exists());
    let logs = stdout(&world.ctl(&["logs"]));
    assert_says(&logs, "[denied (a rule forbids it): mkdir made]");
    assert_eq!(logs.matches("[denied").count(), 2, "{logs}");

    world.write(world.repo.join(".codex/config.toml"), "permissions.codexd-job.network.domains.\"example.com\" = \"allow\"\ndefault_permissions = \":read-only\"");
    editor.refused("codex_delegate", json!({"task": "hi"}), "user_config_rejected");
}

#[test]
#[ignore = "needs root"]
fn a_dependency_that_cannot_be_read_or_does_not_fit_is_named() {
    let world = world();
    let _disk = Mounted::new(&world, &world.state(), "60m");
    world.sh("echo node_modules > .gitignore");
    make(&world, "node_modules/open node_modules/shut node_modules/closed/i");
    world.sh("chmod 0 node_modules/shut node_modules/closed");
    // Without these capabilities, root can't read such files either.
    let mut start = world.command("setpriv");
    start
        .args(["--bounding-set", "-dac_override,-dac_read_search"])
        .arg(world.programs.join("codexd"));
    assert!(start.arg("start").status().unwrap().success());
    let (files, result) = seen(&world, LIST);
    assert_eq!(files, "node_modules/open\n");
    assert_says(
        &result["meta"]["compat_warnings"],
        "can't be read: node_modules/closed, node_modules/shut",
    );

    fs::write(world.repo.join("node_modules/large"), vec![1; 50 << 20]).unwrap();
    let error = world.editor().refused("codex_delegate", json!({"task": "hi"}), "disk_full");
    assert_says(&error, "node_modules");
    fs::remove_file(world.repo.join("node_modules/large")).unwrap();
    assert_eq!(seen(&world, LIST).0, "node_modules/open\n");
    world.ctl(&["stop"]);
}
