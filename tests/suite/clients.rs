//! The official MCP clients, on the old handshake and on the newest revision.

use std::process::Command;

use codexd_harness::{World, stderr, tools};
use serde_json::{Value, json};

use crate::{items, script, world};

const OLD: &str = "2025-11-25";
const NEWEST: &str = "2026-07-28";

#[track_caller]
fn printed(client: &mut Command) -> Value {
    let output = client.output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn tool_count(world: &World) -> usize {
    world.editor_with(&["--tools", "all"]).tools().len()
}

#[test]
fn the_typescript_clients_get_an_answer() {
    let world = world();
    for (package, major, revision) in [("sdk@1.32.3", "1", OLD), ("client@2.6.0", "2", NEWEST)] {
        let modules = tools::npm(&format!("@modelcontextprotocol/{package}"));
        let mut node = world.command("node");
        node.arg(script("typescript.mjs"))
            .arg(modules)
            .arg(major)
            .arg(world.programs.join("codexd-mcp"));
        assert_eq!(
            printed(&mut node),
            json!({"revision": revision, "tools": tool_count(&world), "answer": "42"})
        );
    }
}

#[test]
fn the_python_client_gets_an_answer_in_the_root_that_it_offers() {
    let world = world();
    let root = world.write("my project/file", "").parent().unwrap().to_owned();
    for (mode, revision) in [("legacy", OLD), ("auto", NEWEST)] {
        let mut python = world.command(tools::pip("mcp==2.4.1"));
        python.args([&script("python.py"), mode]).arg(world.programs.join("codexd-mcp")).arg(&root);
        let expected = json!({"revision": revision, "tools": tool_count(&world), "answer": "42", "cwd": root, "asked": 2});
        assert_eq!(printed(&mut python), expected);
        world.sh(&format!("ls ~/{mode}-1 ~/{mode}-2"));
    }
}

#[test]
fn the_strict_inspector_accepts_the_tools_and_gets_an_answer() {
    let world = world();
    let inspector = tools::npm("@modelcontextprotocol/inspector@2.19.0").join(".bin/mcp-inspector");
    let shim = world.programs.join("codexd-mcp");
    let server =
        world.install("server", &format!("#!/bin/sh\nexec '{}' --tools all\n", shim.display()));
    for era in ["legacy", "modern"] {
        let inspect = |arguments: &[&str]| {
            printed(
                world
                    .command(&inspector)
                    .arg("--cli")
                    .arg(&server)
                    .args(["--protocol-era", era])
                    .args(arguments),
            )
        };
        let listed = inspect(&["--method", "tools/list", "--strict"]);
        assert_eq!(items(&listed["tools"]).len(), tool_count(&world));
        let call = [
            "--method",
            "tools/call",
            "--tool-name",
            "codex_consult",
            "--tool-arg",
            // Long enough to become a task.
            "question=<<sleep 4>> <<say yes>>",
        ];
        assert_eq!(inspect(&call)["structuredContent"]["summary"], "yes");
    }
}
