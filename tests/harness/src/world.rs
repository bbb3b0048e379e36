use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::{env, fs, thread};

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::caller::API_KEY;
use crate::points::Points;
use crate::processes::{self, Process};
use crate::{Editor, MODEL, Model, eventually, tools, until};

/// One user, with a home, a repository and a Codex that talks to the scripted model.
///
/// Dropping it stops the daemon, and fails the test if any process is left.
pub struct World {
    root: TempDir,
    pub home: PathBuf,
    pub repo: PathBuf,
    /// The directory with `codexd`, `codexd-mcp` and `codexctl`.
    pub programs: PathBuf,
    pub path: OsString,
    pub model: Model,
    /// What Codex calls the model.
    pub model_name: &'static str,
}

impl World {
    pub fn new(programs: &Path) -> Self {
        Self::with(programs, &tools::codex(tools::CODEX), "home")
    }

    /// With the `codex` in the given directory, and a home of the given name.
    pub fn with(programs: &Path, codex: &Path, home: &str) -> Self {
        let root = tempfile::Builder::new().prefix("w").tempdir_in(tools::cache()).unwrap();
        let node = tools::find("node").parent().unwrap().to_owned();
        let mut path = vec![root.path().join("bin"), codex.to_owned(), node];
        path.extend(env::var_os("TEST_PATH").iter().flat_map(env::split_paths));
        path.extend(["/usr/bin".into(), "/bin".into()]);
        let world = Self {
            home: root.path().join(home),
            repo: root.path().join("repo"),
            programs: programs.to_owned(),
            path: env::join_paths(path).unwrap(),
            model: Model::start(),
            model_name: MODEL,
            root,
        };
        world.codex_settings("");
        world.write(world.repo.join("a.txt"), "one\ntwo\n");
        world.write(".gitconfig", "[user]\nname = test\nemail = test@example.invalid\n");
        world.sh("git init -q -b main && git add . && git commit -qm first");
        world
    }

    /// Writes a file, by a path from the home.
    pub fn write(&self, path: impl AsRef<Path>, text: &str) -> PathBuf {
        let path = self.home.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    /// Puts a program at the front of `PATH`.
    pub fn install(&self, name: &str, script: &str) -> PathBuf {
        let (draft, path) = (self.write("draft", script), self.root.path().join("bin").join(name));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        // Copied by another process: a file that we have open can't be run while any test forks.
        assert!(Command::new("install").arg(draft).arg(&path).status().unwrap().success());
        path
    }

    /// The user's Codex settings: the scripted model's, less those with a key in `more`, and `more`.
    pub fn codex_settings(&self, more: &str) {
        let mut settings = self.model.settings(self.model_name);
        settings.retain(|setting| !more.contains(&setting[..=setting.find('=').unwrap()]));
        self.write(".codex/config.toml", &format!("{}\n{more}\n", settings.join("\n")));
    }

    /// Also resets the user's Codex settings.
    pub fn use_model(&mut self, name: &'static str) {
        self.model_name = name;
        self.codex_settings("");
    }

    /// Installs a client from its npm package, past its first run, and sets codexd up in it.
    pub fn set_up_client(&mut self, package: &str, client: &str) {
        let programs = tools::npm(package).join(".bin");
        self.path = env::join_paths(env::split_paths(&self.path).chain([programs])).unwrap();
        let first_run = json!({
            "hasCompletedOnboarding": true,
            "customApiKeyResponses": {"approved": [API_KEY[API_KEY.len() - 20..]]},
            "projects": {self.repo.to_str().unwrap(): {"hasTrustDialogAccepted": true}},
        });
        self.write(".claude.json", &first_run.to_string());
        let done = self.ctl(&["setup", client]);
        assert!(done.status.success() && !stderr(&done).contains("could not be"), "{done:?}");
    }

    /// Writes a conversation of Claude Code's, whose messages are "WORDS of the ROLE".
    pub fn transcript(&self, name: &str, words: &str) -> PathBuf {
        let line = |role| {
            let message = json!({"role": role, "content": format!("{words} of the {role}")});
            json!({"type": role, "cwd": self.repo, "timestamp": "2027-01-01T00:00:00Z", "message": message})
        };
        let lines = format!("{}\n{}\n", line("user"), line("assistant"));
        self.write(format!(".claude/projects/p/{name}.jsonl"), &lines)
    }

    /// Has git run `codexctl review --staged` before each commit.
    pub fn install_review_hook(&self) {
        let hook =
            format!("#!/bin/sh\nexec '{}/codexctl' review --staged\n", self.programs.display());
        self.write(self.repo.join(".git/hooks/pre-commit"), &hook);
        self.sh("chmod +x .git/hooks/pre-commit");
    }

    /// codexd's own settings, for the next daemon.
    pub fn settings(&self, text: &str) {
        self.write(".config/codexd/config.toml", text);
    }

    pub fn state(&self) -> PathBuf {
        self.home.join(".local/state/codexd")
    }

    pub fn points(&self) -> Points {
        Points::listen(&self.state())
    }

    /// A program as this user runs it, in the repository.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("HOME", &self.home)
            .env("PATH", &self.path)
            .env("SHELL", "/bin/bash");
        // Whatever tries to leave the machine meets a closed port on it.
        command.env("HTTPS_PROXY", "http://127.0.0.1:1").env("NO_PROXY", "127.0.0.1");
        command.current_dir(&self.repo).stdin(Stdio::null());
        command
    }

    /// `codexd`, `codexd-mcp` or `codexctl`.
    pub fn program(&self, name: &str, arguments: &[&str]) -> Command {
        let mut command = self.command(self.programs.join(name));
        command.args(arguments);
        command
    }

    #[track_caller]
    pub fn sh(&self, line: &str) -> String {
        let output = self.command("sh").args(["-c", line]).output().unwrap();
        assert!(output.status.success(), "{line}: {}{}", stdout(&output), stderr(&output));
        stdout(&output)
    }

    pub fn editor(&self) -> Editor {
        self.editor_with(&[])
    }

    pub fn editor_with(&self, flags: &[&str]) -> Editor {
        Editor::open(self.program("codexd-mcp", flags))
    }

    pub fn ctl(&self, arguments: &[&str]) -> Output {
        self.program("codexctl", arguments).output().unwrap()
    }

    /// `codexctl status --json`, once a daemon answers.
    pub fn status(&self) -> Value {
        eventually("a daemon runs", || {
            serde_json::from_slice(&self.ctl(&["status", "--json"]).stdout).ok()
        })
    }

    pub fn daemon(&self) -> Process {
        eventually("a daemon runs", || Process::of(self.status()["daemon"]["pid"].as_u64()? as u32))
    }

    pub fn processes(&self) -> Vec<Process> {
        processes::within(self.root.path())
    }

    /// As a power cut does, so that no process sees another go.
    pub fn kill_all(&self) {
        self.processes().iter().for_each(|process| process.signal(Signal::STOP));
        until("the world is empty", || {
            self.processes().iter().inspect(|p| p.signal(Signal::KILL)).count() == 0
        });
    }

    /// Those whose command line has `text` in it.
    pub fn running(&self, text: &str) -> Vec<Process> {
        self.processes().into_iter().filter(|process| process.command.contains(text)).collect()
    }

    /// The process with exactly this command line, once there is one.
    #[track_caller]
    pub fn await_process(&self, command: &str) -> Process {
        eventually(&format!("`{command}` runs"), || {
            self.processes().into_iter().find(|p| p.command == command)
        })
    }

    /// The one keeper that there is.
    #[track_caller]
    pub fn keeper(&self) -> Process {
        eventually("one keeper runs", || {
            Some(self.running("codexd keeper")).filter(|all| all.len() == 1)?.pop()
        })
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let stopped = (!thread::panicking()).then(|| self.ctl(&["stop"]));
        let left = self.processes();
        self.kill_all();
        match stopped {
            Some(stopped) => {
                assert!(matches!(stopped.status.code(), Some(0 | 3)), "{stopped:?}");
                assert_eq!(left, [], "processes were left behind");
            }
            None => {
                let log = fs::read_to_string(self.state().join("codexd.log")).unwrap_or_default();
                let lines: Vec<_> = log.lines().collect();
                eprintln!("{}", lines[lines.len().saturating_sub(30)..].join("\n"));
            }
        }
    }
}

pub fn stdout(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}
