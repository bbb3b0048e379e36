//! The real programs, with the real Codex and a scripted model. Each test is named for a promise.

// Some tests need Linux, and elsewhere leave their imports and helpers behind.
#![cfg_attr(not(target_os = "linux"), allow(unused_imports, dead_code))]

mod access;
mod adapter;
mod answers;
mod apply;
mod approvals;
mod attach;
mod bounds;
mod campaign;
mod checks;
mod claude_code;
mod clients;
mod codex_in_claude;
mod command_line;
mod consult;
mod conversation;
mod copies;
mod daemon;
mod damage;
mod delegate;
mod diagnostics;
mod errors;
mod exec;
mod gates;
mod hangs;
mod helpers;
#[cfg(target_os = "linux")]
mod install;
mod jobs;
mod layers;
mod leaks;
mod leases;
mod limits;
mod logins;
mod managed;
mod native;
mod odd_input;
mod packages;
#[cfg(any(feature = "portable", not(target_os = "linux")))]
mod portable;
mod profiles;
mod protocol;
mod released;
mod review;
mod review_material;
mod review_rounds;
mod runs;
mod sandbox;
mod secrets;
mod service;
mod setup;
mod survival;
mod taking;
mod tasks;
mod terminal;
mod threads;
mod transaction;
mod versions;
mod worktrees;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use codexd_harness::rows::{record_of, row_of};
use codexd_harness::{Editor, World, eventually, tools};
use serde_json::{Value, json};
use walkdir::WalkDir;

fn programs() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_codexd")).parent().unwrap()
}

fn world() -> World {
    World::new(programs())
}

fn world_with_codex(version: &str) -> World {
    World::with(programs(), &tools::codex(version), "home")
}

fn editor_with_forms(world: &World) -> Editor {
    Editor::with_capabilities(
        world.program("codexd-mcp", &[]),
        json!({"elicitation": {"form": {}}}),
    )
}

/// Whether processes are tracked as on macOS, with no subreaper.
const IS_PORTABLE: bool = cfg!(any(feature = "portable", not(target_os = "linux")));
/// The `cleanup_method` of a keeper that has ended all its processes.
const KEEPER_METHOD: &str = if IS_PORTABLE { "mark" } else { "keeper" };

fn script(name: &str) -> String {
    format!("{}/tests/scripts/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// The shell examples of a page of the manual, one after another.
fn shell_blocks(page: &str) -> String {
    let page = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(page)).unwrap();
    page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect()
}

/// Codex settings for an MCP server `mine`, with the tools `read`, `write` and `add`.
fn mcp_server() -> String {
    format!(
        "[mcp_servers.mine]\nrequired = true\ncommand = \"node\"\nargs = [{:?}]",
        script("server.mjs")
    )
}

/// Makes `codex` find the scripted model even when it skips the user's settings.
fn pin_model(world: &World) {
    let flags: String = world
        .model
        .settings(world.model_name)
        .iter()
        .map(|setting| format!(" -c '{setting}'"))
        .collect();
    let codex = tools::codex(tools::CODEX).join("codex");
    let script =
        format!("#!/bin/sh\nmode=$1; shift\nexec '{}' \"$mode\"{flags} \"$@\"\n", codex.display());
    world.install("codex", &script);
}

/// What users do again and again.
trait Steps {
    fn ask(&self, question: &str) -> Value;
    /// Returns the job's id.
    fn start(&self, question: &str) -> Value;
    /// The result of a task that is one shell command.
    fn delegate(&self, command: &str) -> Value;
    /// The result or the error of a delegate with a check.
    fn checked(&self, task: &str, check: &str, more: Value) -> Value;
    fn apply(&self, result: &Value) -> Value;
    fn status(&self, job: &Value) -> Value;
    /// Waits for the job, and returns its result or error.
    fn outcome(&self, job: &Value) -> Value;
    fn await_cleanup(&self, job: &Value) -> Value;
    /// Returns the session's id.
    fn exec(&self, prompt: &str, options: Value) -> Value;
    fn exec_result(&self, session: &Value) -> Value;
    fn await_exec_cleanup(&self, session: &Value) -> Value;
    /// What a call has under `result`.
    fn result(&self, tool: &str, arguments: Value) -> Value;
    /// The result of `codex.app.NAME`.
    fn app(&self, name: &str, arguments: Value) -> Value;
    /// Returns the thread's id.
    fn thread(&self, arguments: Value) -> Value;
    /// Starts a turn, and waits until it ends or needs an answer.
    fn turn(&self, thread: &Value, prompt: &str) -> Value;
    fn wait(&self, thread: &Value) -> Value;
}

impl Steps for Editor {
    #[track_caller]
    fn delegate(&self, command: &str) -> Value {
        self.call("codex_delegate", json!({"task": format!("<<run {command}>>")}))
    }

    #[track_caller]
    fn checked(&self, task: &str, check: &str, more: Value) -> Value {
        self.begin("codex_delegate", with(json!({"task": task, "check": check}), more)).result()
    }

    #[track_caller]
    fn apply(&self, result: &Value) -> Value {
        self.begin("codex_job_apply", json!({"job_id": result["meta"]["job_id"]})).result()
    }

    #[track_caller]
    fn app(&self, name: &str, arguments: Value) -> Value {
        self.result(&format!("codex.app.{name}"), arguments)
    }

    #[track_caller]
    fn result(&self, tool: &str, arguments: Value) -> Value {
        self.call(tool, arguments)["result"].take()
    }

    #[track_caller]
    fn thread(&self, arguments: Value) -> Value {
        self.app("thread.start", arguments)["thread"]["id"].take()
    }

    #[track_caller]
    fn turn(&self, thread: &Value, prompt: &str) -> Value {
        self.app("turn.start", json!({"thread_id": thread, "prompt": prompt}));
        self.wait(thread)
    }

    #[track_caller]
    fn wait(&self, thread: &Value) -> Value {
        self.app("turn.wait", json!({"thread_id": thread}))
    }

    #[track_caller]
    fn ask(&self, question: &str) -> Value {
        self.call("codex_consult", json!({"question": question}))
    }

    #[track_caller]
    fn start(&self, question: &str) -> Value {
        self.call("codex_consult_async", json!({"question": question}))["job_id"].take()
    }

    #[track_caller]
    fn status(&self, job: &Value) -> Value {
        self.call("codex_job_status", json!({"job_id": job}))
    }

    #[track_caller]
    fn outcome(&self, job: &Value) -> Value {
        self.begin("codex_job_result", json!({"job_id": job, "wait_seconds": 50})).result()
    }

    #[track_caller]
    fn await_cleanup(&self, job: &Value) -> Value {
        eventually("cleanup is confirmed", || {
            Some(self.status(job)).filter(|job| job["cleanup_confirmed"] == true)
        })
    }

    #[track_caller]
    fn exec(&self, prompt: &str, options: Value) -> Value {
        self.call("codex_exec_start", json!({"prompt": prompt, "options": options}))["result"]["session_id"].take()
    }

    #[track_caller]
    fn exec_result(&self, session: &Value) -> Value {
        self.call("codex_exec_result", json!({"session_id": session, "wait_seconds": 50}))["result"]
            .take()
    }

    #[track_caller]
    fn await_exec_cleanup(&self, session: &Value) -> Value {
        eventually("cleanup is confirmed", || {
            Some(self.exec_result(session)).filter(|s| s["cleanup_confirmed"] == true)
        })
    }
}

/// Asserts that the text of `value` has `part` in it.
#[track_caller]
fn assert_says(value: &(impl ToString + ?Sized), part: &str) {
    let text = value.to_string();
    assert!(text.contains(part), "{part:?} is not in {text}");
}

/// Each file, link and directory below `top`, with its mode and its bytes.
fn tree(top: &Path, with_git: bool) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let all = WalkDir::new(top).min_depth(1).into_iter();
    let read = |entry: walkdir::DirEntry| {
        let target =
            || fs::read_link(entry.path()).map(|target| target.into_os_string().into_vec());
        let bytes = target().or_else(|_| fs::read(entry.path())).unwrap_or_default();
        (
            entry.path().strip_prefix(top).unwrap().to_owned(),
            (entry.path().symlink_metadata().unwrap().mode(), bytes),
        )
    };
    all.filter_entry(|entry| with_git || entry.file_name() != ".git")
        .map(Result::unwrap)
        .map(read)
        .collect()
}

/// A small disk at a directory. It needs root.
struct Mounted(PathBuf);

impl Mounted {
    fn new(world: &World, directory: &Path, size: &str) -> Self {
        let place = directory.display();
        world.sh(&format!("mkdir -p '{place}' && mount -t tmpfs -o size={size} small '{place}'"));
        Self(directory.to_owned())
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = std::process::Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

/// The step that has Codex run a command, which may hold `>>`.
fn run(command: &str) -> String {
    let escaped: String = command.bytes().map(|byte| format!("\\{byte:03o}")).collect();
    format!("<<run printf '{escaped}' | sh>>")
}

fn items(array: &Value) -> &[Value] {
    array.as_array().unwrap_or_else(|| panic!("not a list: {array}"))
}

fn open_store(world: &World) -> redb::Database {
    eventually("the daemon has let go of its store", || {
        redb::Database::open(world.state().join("store.redb")).ok()
    })
}

/// The records of one table, while no daemon runs.
fn stored(world: &World, table: &str) -> Vec<Value> {
    use redb::{ReadableDatabase, ReadableTable};
    let store = open_store(world);
    let table = store
        .begin_read()
        .unwrap()
        .open_table(redb::TableDefinition::<&str, &[u8]>::new(table))
        .unwrap();
    table.iter().unwrap().map(|row| record_of(row.unwrap().1.value())).collect()
}

/// What `codexctl --json` prints.
#[track_caller]
fn ctl_json(world: &World, arguments: &[&str]) -> Value {
    let output = world.ctl(&[&["--json"], arguments].concat());
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Rewrites a stored record while no daemon runs.
fn tamper(world: &World, table: &str, key: &str, change: impl FnOnce(Value) -> String) {
    use redb::ReadableTable;
    let store = open_store(world);
    let write = store.begin_write().unwrap();
    let mut rows = write.open_table(redb::TableDefinition::<&str, &[u8]>::new(table)).unwrap();
    let row = row_of(table, key, &change(record_of(rows.get(key).unwrap().unwrap().value())));
    rows.insert(key, &*row).unwrap();
    drop(rows);
    write.commit().unwrap();
}
