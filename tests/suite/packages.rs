//! Projects as real package managers lay them out. In each, Codex breaks the code and the check
//! fails, and then it mends the code and the check passes.

use std::env;
use std::path::PathBuf;

use codexd_harness::{World, tools};
use serde_json::{Value, json};

use crate::{Steps, assert_says, tree, world};

fn world_with(programs: &[PathBuf]) -> World {
    let mut world = world();
    world.path =
        env::join_paths(programs.iter().cloned().chain(env::split_paths(&world.path))).unwrap();
    world
}

fn write(world: &World, files: &[(&str, &str)]) {
    for (path, text) in files {
        world.write(world.repo.join(path), text);
    }
}

/// `file` has the expression `a + b`, on which the tests depend.
#[track_caller]
fn break_and_mend(world: &World, file: &str, check: &str) {
    world.sh("git add . && git commit -qm project");
    let before = tree(&world.repo, true);
    let editor = world.editor();
    let task =
        format!("<<run sed -i 's/a + b/a - b/' {file}>> <<run {check} && echo GREEN || echo RED>>");
    let broken = editor.checked(&task, check, json!({"max_rounds": 1}));
    let seen = world.model.tool_outputs().pop().unwrap();
    assert!(seen.ends_with("RED\n"), "{seen}");
    let report = &broken["check"];
    assert_eq!(
        (&report["status"], &report["passed_before"]),
        (&json!("failed"), &json!(true)),
        "{report}"
    );

    let message =
        format!("<<run sed -i 's/a - b/b + a/' {file}>> <<run {check} && echo GREEN || echo RED>>");
    let mended = editor
        .call("codex_job_reply", json!({"job_id": broken["meta"]["job_id"], "message": message}));
    let seen = world.model.tool_outputs().pop().unwrap();
    assert!(seen.ends_with("GREEN\n"), "{seen}");
    assert_eq!(mended["check"]["status"], "passed", "{}", mended["check"]);
    assert_eq!(mended["meta"]["context_summary"]["files_changed"], 1, "{mended}");
    assert!(tree(&world.repo, true) == before, "the user's tree has changed");
    assert_eq!(editor.apply(&mended)["check"]["speaks_for_tree"], true);
}

const ADD_JS: &str =
    "const isNumber = require('is-number');\nmodule.exports = (a, b) => isNumber(a) && a + b;\n";

/// Asks a server of its own for the sum.
const TEST_JS: &str = "const add = require('add');
const server = require('http').createServer((_, reply) => reply.end(`${add(2, 3)}`));
server.listen(0, '127.0.0.1', async () => {
  const sum = await (await fetch(`http://127.0.0.1:${server.address().port}`)).text();
  process.exit(sum === '5' ? 0 : 1);
});
";

fn node_workspace(world: &World, sibling: &str) {
    let number = format!("file:{}", tools::npm_tarball("is-number@7.0.0").display());
    let package = |name: &str, more: Value| {
        crate::with(json!({"name": name, "version": "1.0.0"}), more).to_string()
    };
    let root =
        json!({"workspaces": ["packages/*"], "scripts": {"test": "node packages/app/test.js"}});
    write(
        world,
        &[
            (".gitignore", "node_modules/\n*lock*\n"),
            ("package.json", &package("root", root)),
            (
                "packages/add/package.json",
                &package("add", json!({"dependencies": {"is-number": number}, "bin": "bin.js"})),
            ),
            ("packages/add/index.js", ADD_JS),
            (
                "packages/add/bin.js",
                "#!/usr/bin/env node\nprocess.exit(require('.')(2, 3) === 5 ? 0 : 1)\n",
            ),
            (
                "packages/app/package.json",
                &package(
                    "app",
                    json!({"dependencies": {"add": sibling}, "scripts": {"test": "add && node test.js"}}),
                ),
            ),
            ("packages/app/test.js", TEST_JS),
        ],
    );
}

#[test]
fn an_npm_workspace_is_tested_in_the_copy() {
    let world = world();
    node_workspace(&world, "*");
    world.sh("npm install --offline --silent");
    break_and_mend(&world, "packages/add/index.js", "npm test");
}

#[test]
fn a_pnpm_workspace_is_tested_in_the_copy() {
    let world = world_with(&[tools::npm("pnpm@10.18.0").join(".bin")]);
    node_workspace(&world, "workspace:*");
    write(&world, &[("pnpm-workspace.yaml", "packages: ['packages/*']\n")]);
    world.sh("pnpm install --offline --silent");
    break_and_mend(&world, "packages/add/index.js", "pnpm --filter app test");
}

#[test]
fn a_local_package_that_is_installed_as_a_copy_is_tested_in_its_new_form() {
    for install in [
        "npm install --offline --silent --install-links ./libs/add_two",
        "pnpm add --offline --silent file:./libs/add_two",
    ] {
        let world = world_with(&[tools::npm("pnpm@10.18.0").join(".bin")]);
        write(
            &world,
            &[
                (".gitignore", "node_modules/\n"),
                ("package.json", r#"{"name": "app"}"#),
                ("libs/add_two/package.json", r#"{"name": "@own/add", "version": "1.0.0"}"#),
                ("libs/add_two/index.js", "module.exports = (a, b) => a + b;\n"),
                ("test.js", "process.exit(require('@own/add')(2, 3) === 5 ? 0 : 1);\n"),
            ],
        );
        world.sh(&format!("{install} && test $(find node_modules -name index.js | wc -l) = 1"));
        break_and_mend(&world, "libs/add_two/index.js", "node test.js");
    }
}

const WHEELS: [&str; 5] = [
    "pytest==8.4.2",
    "setuptools==80.9.0",
    "hatchling==1.27.0",
    "editables==0.5",
    "colorama==0.4.6",
];

/// Returns a world whose `python3` is the one that the wheels are for.
fn python_project(backend: &str) -> World {
    let python = tools::pip("uv==0.9.0").canonicalize().unwrap().with_file_name("");
    let world = world_with(&[python]);
    let needs = backend.split('.').next().unwrap();
    let project = format!(
        "[build-system]\nrequires = ['{needs}']\nbuild-backend = '{backend}'\n[project]\nname = 'adder'\nversion = '1'\ndependencies = ['pytest']\n"
    );
    write(
        &world,
        &[
            (".gitignore", ".venv\n*.egg-info\n__pycache__\n.pytest_cache\nuv.lock\nbuild\n"),
            ("pyproject.toml", &project),
            ("src/adder/__init__.py", "def add(a, b):\n    return a + b\n"),
            (
                "tests/test_add.py",
                "from adder import add\n\ndef test_add():\n    assert add(2, 3) == 5\n",
            ),
        ],
    );
    world
}

fn pip_install(world: &World, environment: &str, what: &str) {
    let wheels = tools::wheels(&WHEELS);
    world.sh(&format!("python3 -m venv {environment} && {environment}/bin/pip install -q --no-index -f {wheels:?} {what}"));
}

fn activate(world: &mut World, environment: PathBuf) {
    world.path =
        env::join_paths([environment.join("bin")].into_iter().chain(env::split_paths(&world.path)))
            .unwrap();
}

#[test]
fn an_editable_install_of_pip_is_tested_in_the_copy_with_its_environment_active() {
    let mut world = python_project("setuptools.build_meta");
    pip_install(&world, ".venv", "-e .");
    let environment = world.repo.join(".venv");
    activate(&mut world, environment);
    break_and_mend(&world, "src/adder/__init__.py", "pytest -q");
}

#[test]
fn an_editable_install_of_uv_is_tested_in_the_copy() {
    let world = python_project("hatchling.build");
    let uv = tools::pip("uv==0.9.0").with_file_name("uv");
    world.install("uv", &format!("#!/bin/sh\nexec {uv:?} \"$@\"\n"));
    world.sh(&format!("uv sync -q --offline --no-index -f {:?}", tools::wheels(&WHEELS)));
    break_and_mend(&world, "src/adder/__init__.py", "uv run pytest -q");
}

#[test]
fn an_install_that_cannot_be_redirected_fails_and_never_passes_on_broken_code() {
    let task =
        "<<run sed -i 's/a + b/a - b/' src/adder/__init__.py>> <<run pytest -q || echo RED>>";
    for (environment, what) in [("../outside", "-e ."), ("../outside", "."), (".venv", ".")] {
        let mut world = python_project("setuptools.build_meta");
        pip_install(&world, environment, what);
        let active = world.repo.join(environment).canonicalize().unwrap();
        activate(&mut world, active);
        world.sh("pytest -q");
        let result = world.editor().checked(task, "pytest -q", json!({"max_rounds": 1}));
        assert!(world.model.tool_outputs().pop().unwrap().ends_with("RED\n"));
        assert_eq!(result["check"]["status"], "failed", "{result}");
        if environment == ".venv" {
            assert_says(&result["meta"]["compat_warnings"], "pip install -e");
        }
    }
}

#[test]
fn a_cargo_project_is_built_anew_even_with_its_build_output_named() {
    let world = world_with(&[tools::rust()]);
    let sources =
        "[source.crates-io]\nreplace-with = 'here'\n[source.here]\ndirectory = 'vendor'\n";
    let code = "pub fn add(a: i32, b: i32) -> String { itoa::Buffer::new().format(a + b).into() }
                #[test] fn adds() { assert_eq!(add(2, 3), \"5\"); }\n";
    write(
        &world,
        &[
            (".gitignore", "/target\n/vendor\nCargo.lock\n"),
            (".worktreeinclude", "target\n"),
            (".cargo/config.toml", sources),
            (
                "Cargo.toml",
                "[package]\nname = 'adder'\nedition = '2021'\n[lib]\ndoctest = false\n[workspace]\n[dependencies]\nitoa = '1'\n",
            ),
            ("src/lib.rs", code),
        ],
    );
    world.sh(&format!("cp -r {:?} vendor && cargo test -q", tools::vendored("itoa", "1.0.15")));
    break_and_mend(&world, "src/lib.rs", "cargo test -q");
}
