//! Registering with editors, and `doctor`.

use std::os::unix::fs::symlink;
use std::{env, fs};

use codexd_harness::{Editor, World, stderr, stdout, tools};
use serde_json::{Value, json};

use crate::{Steps, assert_says, ctl_json, items, world};

/// Starts the registered server as an editor from a desktop does, and asks it a question.
fn assert_works(world: &World, entry: &Value) {
    let mut server = world.command(entry["command"].as_str().unwrap());
    server
        .args(items(&entry["args"]).iter().filter_map(Value::as_str))
        .current_dir("/")
        .env("PATH", "/nowhere");
    server.envs(
        entry["env"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, value)| (name, value.as_str().unwrap())),
    );
    assert_eq!(Editor::open(server).ask("<<say works>>")["summary"], "works");
}

fn read(world: &World, file: &str) -> Value {
    serde_json::from_slice(&fs::read(world.home.join(file)).unwrap()).unwrap()
}

#[test]
fn each_client_gets_an_entry_that_works_and_twice_is_the_same_as_once() {
    let world = world();
    for (client, file, key) in [
        ("claude-code", ".claude.json", "mcpServers"),
        ("claude-desktop", ".config/Claude/claude_desktop_config.json", "mcpServers"),
        ("cursor", ".cursor/mcp.json", "mcpServers"),
        ("vscode", ".config/Code/User/mcp.json", "servers"),
        ("zed", ".config/zed/settings.json", "context_servers"),
        ("windsurf", ".codeium/windsurf/mcp_config.json", "mcpServers"),
        ("gemini", ".gemini/settings.json", "mcpServers"),
    ] {
        let shown: Value =
            serde_json::from_slice(&world.ctl(&["setup", client, "--print"]).stdout).unwrap();
        assert!(!world.home.join(file).exists());
        assert_eq!(
            [(); 2].map(|()| ctl_json(&world, &["setup", client])["changed"].take()),
            [true, false]
        );
        assert_eq!(read(&world, file), shown);
        assert_works(&world, &shown[key]["codexd"]);
    }
}

#[test]
fn a_file_keeps_its_comments_its_other_entries_and_its_link() {
    let world = world();
    let before = "\u{feff}// mine\r\n{\r\n\t\"theme\": \"dark\", /* yes */\r\n\t\"context_servers\": {\r\n\t\t\"other\": {\"command\": \"x\"},\r\n\t},\r\n}\r\n";
    let (real, link) = (
        world.write("dotfiles/zed.json", before),
        world.write(".config/zed/keep", "").with_file_name("settings.json"),
    );
    symlink(&real, &link).unwrap();
    assert!(world.ctl(&["setup", "zed", "--", "--tools", "all"]).status.success());
    let after = fs::read_to_string(&real).unwrap();
    assert!(
        after.starts_with(&before[..before.find("\t},").unwrap()])
            && after.contains(r#"["--tools", "all"]"#),
        "{after}"
    );
    assert!(link.is_symlink() && !after.replace("\r\n", "").contains('\n'));

    fs::write(
        &real,
        after.replace("\"PATH\": \"", "\"CODEXD_TOKEN\": \"t\", // theirs\r\n\"PATH\": \"/old:"),
    )
    .unwrap();
    assert_eq!(ctl_json(&world, &["setup", "zed"])["entry"]["args"], json!(["--tools", "all"]));
    let updated = fs::read_to_string(&real).unwrap();
    assert!(updated.contains("\"t\", // theirs") && !updated.contains("/old"));
    assert!(world.ctl(&["setup", "zed", "--remove"]).status.success());
    assert_eq!(fs::read_to_string(&real).unwrap(), before);

    for (broken, cause) in [
        ("{\n\"a\": 1\n\"b\": 2}", "line 2"),
        ("[]", "not a JSON object"),
        ("{\"context_servers\": {}, \"context_servers\": {}}", "context_servers twice"),
        ("{\"context_servers\": 1}", "not an object"),
    ] {
        fs::write(&real, broken).unwrap();
        assert_says(&stderr(&world.ctl(&["setup", "zed"])), cause);
        assert_eq!(fs::read_to_string(&real).unwrap(), broken);
    }
}

#[test]
fn only_an_entry_that_can_work_is_registered_and_no_secret_goes_on_a_command_line() {
    let world = world();
    assert_says(&stderr(&world.ctl(&["setup", "cursor", "--", "--tool", "app"])), "--tools");
    assert!(!world.home.join(".cursor").exists());
    let flags = ["setup", "cursor", "--", "--workspace", ".", "--workspace=${workspaceFolder}"];
    let entry = ctl_json(&world, &flags)["entry"].take();
    assert_eq!(entry["args"], json!(["--workspace", world.repo, flags[5]]));

    world.install("claude", "#!/bin/sh\necho \"$*\" >> ~/asked\n");
    world.sh("ln -s dotfile ~/.claude.json");
    assert!(world.ctl(&["setup", "claude-code"]).status.success());
    let mut settings = read(&world, "dotfile");
    settings["mcpServers"]["codexd"]["env"]["OPENAI_API_KEY"] = "SECRET".into();
    world.write("dotfile", &settings.to_string());
    assert!(world.ctl(&["setup", "claude-code", "--", "--tools", "all"]).status.success());
    assert_eq!(world.sh("cd; grep -l SECRET asked dotfile; chmod 444 dotfile"), "dotfile\n");
    assert_says(&stderr(&world.ctl(&["setup", "claude-code", "--remove"])), "read-only");
}

#[test]
fn claude_code_and_gemini_are_set_up_by_their_own_commands() {
    let mut world = world();
    let clients = ["@anthropic-ai/claude-code@2.1.358", "@google/gemini-cli@0.72.0"]
        .map(|package| tools::npm(package).join(".bin"));
    world.path = env::join_paths(env::split_paths(&world.path).chain(clients)).unwrap();
    for (client, file) in [("claude-code", ".claude.json"), ("gemini", ".gemini/settings.json")] {
        for flags in [["--tools", "exec"], ["--tools", "jobs"], ["--tools", "jobs"]] {
            let done = world.ctl(&[&["setup", client, "--"], &flags[..]].concat());
            assert!(done.status.success(), "{done:?}");
            assert_eq!(read(&world, file)["mcpServers"]["codexd"]["args"], json!(flags));
        }
        assert_eq!(ctl_json(&world, &["setup", client])["changed"], false);
        assert_works(&world, &read(&world, file)["mcpServers"]["codexd"]);
    }
    assert_says(&world.sh("claude mcp list"), "codexd-mcp --tools jobs");
}

#[test]
fn the_doctor_names_each_fault_with_its_fix() {
    let mut world = world();
    let healthy = world.ctl(&["doctor"]);
    assert!(healthy.status.success(), "{healthy:?}");
    assert_says(&stdout(&healthy), "ok    sandbox");
    let faults = |world: &World| {
        let examined = world.ctl(&["doctor"]);
        assert_eq!(examined.status.code(), Some(1));
        stdout(&examined)
    };
    world.write(".codex/config.toml", "");
    world.install("git", "#!/bin/sh\necho git version 2.9.5\n");
    world.settings(r#"notify = ["notify-sned"]"#);
    world.ctl(&["stop"]);
    let report = faults(&world);
    ["FAIL  login", "codex login", "FAIL  git", "2.36", "FAIL  notify"]
        .iter()
        .for_each(|part| assert_says(&report, part));
    world.settings("max_jobs = 1");
    assert_says(&faults(&world), "FAIL  settings");
    world.path = "/nowhere".into();
    assert_says(&faults(&world), "npm install -g @openai/codex");
    world.ctl(&["stop"]);
    assert_says(&faults(&world), "FAIL  daemon");
}

#[test]
fn the_commands_of_the_getting_started_page_work() {
    let world = world();
    let steps = crate::shell_blocks("docs/getting-started.md");
    let steps = steps
        .split_once("codex login\n")
        .unwrap()
        .1
        .replace("Add a .editorconfig that fits this code", "<<run touch .editorconfig>>");
    world.sh(&format!(
        "set -e; PATH=$PATH:{}\n{steps}\nls .editorconfig ~/.cursor/mcp.json",
        world.programs.display()
    ));
}
