//! Installing the skills and the hooks: a plugin to Claude Code, and an extension to Gemini CLI.
//!
//! The plugin has no MCP server. That is registered by itself, so that its tools keep their names.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use clap::ValueEnum;
use codexd_proto::Home;
use codexd_proto::program::output;
use serde_json::json;

use crate::hook::{Gate, TIME_LIMIT};
use crate::install::{save, sibling};

macro_rules! files {
    ($($path:literal),* $(,)?) => {
        [$(($path, include_str!(concat!("../../../", $path)))),*]
    };
}

const FILES: [(&str, &str); 11] = files![
    ".claude-plugin/marketplace.json",
    "plugin/.claude-plugin/plugin.json",
    "plugin/gemini-extension.json",
    "plugin/skills/adversarial-review/SKILL.md",
    "plugin/skills/ask/SKILL.md",
    "plugin/skills/cancel/SKILL.md",
    "plugin/skills/delegate/SKILL.md",
    "plugin/skills/result/SKILL.md",
    "plugin/skills/review/SKILL.md",
    "plugin/skills/status/SKILL.md",
    "plugin/skills/transfer/SKILL.md",
];

const HOOKS: &str = "plugin/hooks/hooks.json";
const PLUGIN: &str = "codexd@codexd";

#[derive(Clone, Copy)]
pub enum Host {
    ClaudeCode,
    Gemini,
}

impl Host {
    /// Returns whether anything has changed. Each host copies the files, so new ones are installed anew.
    /// Without `gates`, those that are on stay on.
    pub fn install(self, home: &Home, gates: Option<&[Gate]>) -> io::Result<bool> {
        let directory = self.directory(home);
        let installed = fs::read_to_string(directory.join(HOOKS)).unwrap_or_default();
        let is_on = |gate: &&Gate| match gates {
            Some(gates) => gates.contains(gate),
            None => installed.contains(&format!(" hook {}\"", gate.name())),
        };
        let hooks = self.hooks(Gate::value_variants().iter().filter(is_on), &hook_command(home)?);
        let files =
            FILES.map(|(path, text)| (path, text.to_owned())).into_iter().chain([(HOOKS, hooks)]);
        let files = Vec::from_iter(files.map(|(path, text)| (directory.join(path), text)));
        let is_current =
            files.iter().all(|(path, text)| fs::read_to_string(path).is_ok_and(|it| it == *text));
        if is_current && self.has_it()? {
            return Ok(false);
        }
        self.remove(home)?;
        files.iter().try_for_each(|(path, text)| save(path, text))?;
        match self {
            Self::ClaudeCode => {
                output(self.command("plugin marketplace add")?.arg(&directory))?;
                output(self.command("plugin install --scope user")?.arg(PLUGIN))?;
            }
            Self::Gemini => {
                let mut install = self.command("extensions install --consent")?;
                // It would ask whether to trust the directory that the files come from.
                output(
                    install.arg(directory.join("plugin")).env("GEMINI_CLI_TRUST_WORKSPACE", "true"),
                )?;
            }
        }
        Ok(true)
    }

    /// Returns whether it was there.
    pub fn remove(self, home: &Home) -> io::Result<bool> {
        let was_there = self.has_it()?;
        match self {
            Self::ClaudeCode => {
                if was_there {
                    output(self.command("plugin uninstall")?.arg(PLUGIN))?;
                }
                // It fails if there is no such marketplace.
                let _ = output(&mut self.command("plugin marketplace remove codexd")?);
            }
            Self::Gemini if was_there => {
                drop(output(&mut self.command("extensions uninstall codexd")?)?)
            }
            Self::Gemini => {}
        }
        let _ = fs::remove_dir_all(self.directory(home));
        Ok(was_there)
    }

    /// The file of hooks. `command` lacks only the event.
    fn hooks<'a>(self, gates: impl Iterator<Item = &'a Gate>, command: &str) -> String {
        let hook =
            |event: &str| json!({"type": "command", "command": format!("{command} {event}")});
        let mut hooks = json!({"SessionStart": [{"hooks": [hook("session-start")]}]});
        for gate in gates {
            let (event, tool) = match (self, gate) {
                (Self::ClaudeCode, Gate::Stop) => ("Stop", None),
                (Self::ClaudeCode, Gate::Plan) => ("PreToolUse", Some("ExitPlanMode")),
                (Self::Gemini, Gate::Stop) => ("AfterAgent", None),
                (Self::Gemini, Gate::Plan) => ("BeforeTool", Some("exit_plan_mode")),
            };
            let mut hook = hook(gate.name());
            hook["timeout"] = match self {
                Self::ClaudeCode => json!(TIME_LIMIT.as_secs()),
                Self::Gemini => json!(TIME_LIMIT.as_millis()),
            };
            hooks[event] = match tool {
                Some(tool) => json!([{"matcher": tool, "hooks": [hook]}]),
                None => json!([{"hooks": [hook]}]),
            };
        }
        format!("{:#}\n", json!({"hooks": hooks}))
    }

    fn has_it(self) -> io::Result<bool> {
        match self {
            Self::ClaudeCode => {
                let listed = self.command("plugin list --json")?.output()?;
                Ok(String::from_utf8_lossy(&listed.stdout).contains(&json!(PLUGIN).to_string()))
            }
            Self::Gemini => Ok(super::gemini_home()?.join("extensions/codexd").exists()),
        }
    }

    fn program(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude",
            Self::Gemini => "gemini",
        }
    }

    fn directory(self, home: &Home) -> PathBuf {
        home.worktrees.with_file_name("plugins").join(self.program())
    }

    fn command(self, words: &str) -> io::Result<Command> {
        let missing = || {
            io::Error::new(io::ErrorKind::NotFound, format!("`{}` is not in PATH", self.program()))
        };
        let mut command = Command::new(which::which(self.program()).map_err(|_| missing())?);
        command.args(words.split(' '));
        Ok(command)
    }
}

/// The command of a hook, without its event. A client's `PATH` may lack codexctl.
fn hook_command(home: &Home) -> io::Result<String> {
    let quoted = |path: &Path| {
        shlex::try_quote(&path.to_string_lossy()).map(String::from).map_err(io::Error::other)
    };
    let chosen = home.chosen().map(quoted).transpose()?.map(|it| format!("CODEXD_HOME={it} "));
    Ok(format!("{}{} hook", chosen.unwrap_or_default(), quoted(&sibling("codexctl")?)?))
}
