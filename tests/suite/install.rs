//! Installing outside the checkout, as another user, and with npm.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use codexd_harness::{Model, processes, stdout, tools};
use serde_json::json;

use crate::{Steps, assert_says, programs, script};

const NOBODY: u32 = 65534;

#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    stdout(&output)
}

#[test]
#[ignore = "needs root, to act as another user"]
fn the_archive_the_deb_and_a_git_url_each_give_programs_that_answer() {
    // That user can't enter root's home, and Codex does not take the temporary directory for one.
    let place = tempfile::tempdir_in("/var/tmp").unwrap();
    let (place, checkout) = (place.path(), Path::new(env!("CARGO_MANIFEST_DIR")));
    let sh = |line: &str| {
        run(Command::new("bash").args(["-ec", line]).env("PLACE", place).current_dir(checkout))
    };
    let path = format!("PATH={}:$PATH", tools::cargo("cargo-deb@3.8.0").display());
    sh(&format!("{path} packaging/release {}", programs().display()));
    sh(
        "mkdir $PLACE/archive && tar -xzf target/dist/*.tar.gz -C $PLACE/archive --strip-components 1; dpkg-deb -x target/dist/*.deb $PLACE/deb",
    );
    // Cargo would take our crates of an earlier commit for fresh.
    sh("rm -rf target/installed/debug/.fingerprint/codexd*");
    sh(
        "cargo install --quiet --locked --debug --target-dir target/installed --root $PLACE/git --git file://$PWD codexd",
    );
    sh(
        "cd $PLACE/deb/usr; ls lib/systemd/user/codexd.{service,socket} share/man/man1/{codexd,codexd-mcp,codexctl,codexctl-review}.1* share/zsh/vendor-completions/_codexctl; bash -n share/bash-completion/completions/codexctl",
    );

    let (codex, client) = (
        tools::npm(&format!("@openai/codex@{}", tools::CODEX)),
        tools::npm("@modelcontextprotocol/sdk@1.32.3"),
    );
    let (model, node) = (Model::start(), tools::find("node"));
    sh(&format!(
        "cd $PLACE; mkdir codex client; cp -a {codex:?} codex; cp -a {client:?} client; cp {node:?} {:?} .; mkdir -p home/.codex",
        script("typescript.mjs")
    ));
    fs::write(
        place.join("home/.codex/config.toml"),
        model.settings(codexd_harness::MODEL).join("\n"),
    )
    .unwrap();
    sh(&format!("chmod 755 $PLACE; chown -R {NOBODY} $PLACE/home"));
    for installed in
        ["archive/bin", "deb/usr/bin", "git/bin"].map(|directory| place.join(directory))
    {
        let user = |program: &Path| {
            let mut command = Command::new(program);
            let path = format!("{0}:{0}/codex/node_modules/.bin:/usr/bin:/bin", place.display());
            command
                .uid(NOBODY)
                .gid(NOBODY)
                .current_dir(place)
                .env_clear()
                .env("HOME", place.join("home"))
                .env("PATH", path);
            command.env("HTTPS_PROXY", "http://127.0.0.1:1");
            command
        };
        let asked = user(&place.join("node"))
            .arg("typescript.mjs")
            .arg(place.join("client/node_modules"))
            .arg("1")
            .arg(installed.join("codexd-mcp"))
            .output()
            .unwrap();
        run(user(&installed.join("codexctl")).arg("stop"));
        assert_says(&format!("{asked:?}"), r#"\"answer\":\"42\""#);
        assert_eq!(processes::within(place), []);
    }
}

#[test]
fn npm_installs_with_no_rust_and_an_upgrade_or_a_removal_during_a_job_loses_nothing() {
    let mut world = crate::world();
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR"));
    let home = world.home.display().to_string();
    world.sh(&format!(
        "mkdir -p ~/stage/bin ~/stage/share/doc/codexd && cd {checkout:?} && cp README.md LICENSE-* ~/stage/share/doc/codexd
        cp {:?}/codexd {0:?}/codexd-mcp {0:?}/codexctl ~/stage/bin
        for version in 1.0.0 1.0.1; do packaging/npm/pack ~/stage {}-unknown-linux-gnu $version ~; done",
        programs(),
        std::env::consts::ARCH,
    ));
    let npm = "npm --global --prefix ~/npm --offline --ignore-scripts";
    let claude = tools::npm(tools::CLAUDE_CODE).join(".bin/claude");
    world.install("claude", &format!("#!/bin/sh\nexec {claude:?} \"$@\"\n"));
    world.sh(&format!("! command -v cargo && {npm} install ~/codexd-*1.0.0.tgz"));
    world.programs = world.home.join("npm/bin");
    assert!(world.ctl(&["setup", "claude-code"]).status.success());
    assert_says(
        &world.sh("cat ~/.claude.json"),
        &format!("{home}/npm/lib/node_modules/codexd-linux-"),
    );
    assert_eq!(world.ctl(&["ask", "hi"]).stdout, b"ok\n");

    let editor = world.editor();
    let job = editor.start("<<hold upgraded>> <<say kept>>");
    world.model.await_asked("hold upgraded");
    assert!(world.running("codexd-mcp").iter().all(|shim| shim.command.contains("codexd-linux-")));
    let with_new_keeper =
        || editor.exec_result(&editor.exec("hi", json!({})))["final_message"].take();
    world.sh(&format!("{npm} install ~/codexd-*1.0.1.tgz"));
    assert_eq!(with_new_keeper(), "ok");
    world.daemon().kill();
    assert_eq!(editor.status(&job)["status"], "running");
    world.sh(&format!(
        "{npm} uninstall codexd codexd-linux-x64 codexd-linux-arm64 && ! test -e ~/npm/bin/codexd"
    ));
    assert_eq!(with_new_keeper(), "ok");
    world.model.open("upgraded");
    assert_eq!(editor.outcome(&job)["summary"], "kept");
    world.programs = programs().to_owned();
}
