//! `setup`: registering `codexd-mcp` with an editor.

mod plugin;
mod settings;
mod variables;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use clap::{Args, ValueEnum};
use codexd_proto::Home;
use codexd_proto::program::output;
use serde::Serialize;
use serde_json::{Value, json};

use self::plugin::Host;
use self::settings::Settings;
use self::variables::Variables;
use crate::failure::{Failure, Result};
use crate::hook::Gate;
use crate::install::{chosen, lasting_path, sibling, user_home};
use crate::print;
use crate::untyped::{items, text};

const NAME: &str = "codexd";

/// The tools of the default list that change nothing.
const HARMLESS: [&str; 7] = [
    "codex_consult",
    "codex_review_changes",
    "codex_job_status",
    "codex_job_result",
    "codex_job_list",
    "codex_status",
    "codex_tools",
];

#[derive(Args)]
pub struct Setup {
    client: Client,
    /// Only show what would be registered, and where.
    #[arg(long)]
    print: bool,
    /// Take codexd out of the client's settings.
    #[arg(long, conflicts_with_all = ["print", "flags"])]
    remove: bool,
    /// Let Claude Code call the tools that change nothing without asking you.
    #[arg(long, conflicts_with_all = ["print", "remove"])]
    allow_read_only: bool,
    /// Switch on just these gates of Claude Code or Gemini CLI, as in stop,plan. Without this flag
    /// they stay as they are.
    #[arg(long, alias = "gate", value_delimiter = ',', conflicts_with_all = ["print", "remove"])]
    gates: Option<Vec<Gate>>,
    /// Switch all gates off.
    #[arg(long, conflicts_with_all = ["print", "remove", "gates"])]
    no_gates: bool,
    /// Flags for codexd-mcp, such as --tools jobs,app. Without any, those that are there stay.
    #[arg(last = true)]
    flags: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Client {
    #[value(alias = "claude")]
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    #[value(name = "vscode", alias = "vs-code", alias = "code")]
    VsCode,
    Zed,
    Windsurf,
    #[value(alias = "gemini-cli")]
    Gemini,
    Opencode,
}

/// What `setup --json` prints.
#[derive(Serialize)]
struct Registration {
    file: String,
    changed: bool,
    /// The entry for codexd in the editor's settings. Missing after `--remove`.
    entry: Option<Value>,
}

impl Setup {
    pub fn run(mut self, home: &Home, shim: fn() -> clap::Command, json: bool) -> Result<()> {
        self.flags = checked(shim(), &self.flags)?;
        if self.allow_read_only && self.client != Client::ClaudeCode {
            return Err(Failure::Usage("--allow-read-only is only for claude-code".to_owned()));
        }
        self.gates = self.gates.or(self.no_gates.then(Vec::new));
        if self.gates.is_some() && !matches!(self.client, Client::ClaudeCode | Client::Gemini) {
            return Err(Failure::Usage("gates are only for claude-code and gemini".to_owned()));
        }
        let (path, key) = self.client.place()?;
        let variables = Variables::of_this_shell();
        let read = || {
            Settings::read(&path, key).map_err(|why| {
                io::Error::other(format!("{} is left as it is: {why}", path.display()))
            })
        };
        let old = read()?.entry();
        let new =
            if self.remove { None } else { Some(self.entry(home, old.clone(), &variables)?) };
        let changed = !self.print && old != new;
        if changed {
            if let Some(mut command) = self.client.command(old.is_some(), new.as_ref()) {
                output(&mut command)?;
            }
            // The file is checked even after the client's command, which may do less than it says.
            let settings = read()?;
            if settings.entry() != new {
                settings.write(new.as_ref())?;
            }
        }
        let changed = self.set_up_plugin(home)? | self.set_up_permissions()? | changed;
        let registration = Registration { file: path.display().to_string(), changed, entry: new };
        if json {
            print::json(&registration)?;
        } else {
            self.show(&registration, key)?;
        }
        if !self.remove {
            self.name_variables(&variables);
        }
        if !self.remove && which::which("codex").is_err() {
            print::note(
                "`codex` is not in PATH. Install it with `npm install -g @openai/codex`, \
                 and run this again.",
            );
        }
        Ok(())
    }

    /// Returns whether anything has changed. The tools work without the plugin, so a failure is only told,
    /// unless it has kept the gates from being as asked.
    fn set_up_plugin(&self, home: &Home) -> io::Result<bool> {
        let host = match self.client {
            Client::ClaudeCode if !self.print => Host::ClaudeCode,
            Client::Gemini if !self.print => Host::Gemini,
            _ => return Ok(false),
        };
        let changed =
            if self.remove { host.remove(home) } else { host.install(home, self.gates.as_deref()) };
        changed.or_else(|error| {
            let done = if self.remove { "removed" } else { "installed" };
            let message = format!("The skills and the hooks could not be {done}. Mend this, and run setup again: {error}");
            if self.gates.is_some() {
                return Err(io::Error::other(message));
            }
            print::note(&message);
            Ok(false)
        })
    }

    /// Adds the allow-list if that is asked for, and otherwise offers it.
    fn set_up_permissions(&self) -> io::Result<bool> {
        if self.client != Client::ClaudeCode || self.print || self.remove {
            return Ok(false);
        }
        let path = chosen("CLAUDE_CONFIG_DIR")
            .unwrap_or(user_home()?.join(".claude"))
            .join("settings.json");
        let rules = HARMLESS.map(|tool| format!("mcp__{NAME}__{tool}"));
        let settings = Settings::read(&path, "permissions");
        if self.allow_read_only {
            let unchanged =
                |why| io::Error::other(format!("{} is left as it is: {why}", path.display()));
            return settings.map_err(unchanged)?.add_to_list("allow", &rules);
        }
        let allowed = settings.map(|settings| settings.list("allow")).unwrap_or_default();
        if !allowed.contains(&format!("mcp__{NAME}"))
            && !rules.iter().all(|it| allowed.contains(it))
        {
            print::note(&format!(
                "Claude Code asks you before each call. Run this again with --allow-read-only to allow the tools that change nothing: {}.",
                HARMLESS.join(", ")
            ));
        }
        Ok(false)
    }

    fn name_variables(&self, Variables { plain, secret }: &Variables) {
        let plain: Vec<_> = plain.iter().map(|(name, _)| *name).collect();
        let mut left: Vec<_> = secret.iter().map(String::as_str).collect();
        if self.client.starts_in_a_shell() {
            left.extend(plain);
        } else if !plain.is_empty() {
            print::note(&format!("Carried over from this shell: {}.", plain.join(", ")));
        }
        if !left.is_empty() {
            print::note(&format!(
                "Codex needs {} from this shell. Their values are not saved, so start the client from a shell that sets them.",
                left.join(", ")
            ));
        }
    }

    fn show(&self, registration: &Registration, key: &str) -> io::Result<()> {
        let Registration { file, changed, entry } = registration;
        if self.print {
            print::note(&format!("For {file}:"));
            return print::json(&json!({key: {NAME: entry}}));
        }
        print::line(&match (changed, self.remove) {
            (true, false) => format!("codexd is registered in {file}. Restart the client."),
            (true, true) => format!("codexd is taken out of {file}."),
            (false, _) => format!("{file} needs no change."),
        })
    }

    /// Makes the new entry, and keeps what the person has added to an earlier one.
    fn entry(&self, home: &Home, old: Option<Value>, variables: &Variables) -> io::Result<Value> {
        let object = |value: Option<Value>| value.filter(Value::is_object).unwrap_or(json!({}));
        let mut entry = object(old);
        let shim = sibling("codexd-mcp")?.to_string_lossy().into_owned();
        if self.client == Client::Opencode {
            let old_flags = items(&entry["command"]).iter().skip(1).map(text).collect();
            let flags = if self.flags.is_empty() { old_flags } else { self.flags.clone() };
            entry["type"] = "local".into();
            entry["command"] = [shim].into_iter().chain(flags).collect();
        } else {
            if matches!(self.client, Client::ClaudeCode | Client::VsCode) {
                entry["type"] = "stdio".into();
            }
            entry["command"] = shim.into();
            if !self.flags.is_empty() || entry["args"].is_null() {
                entry["args"] = json!(self.flags);
            }
        }
        let key = if self.client == Client::Opencode { "environment" } else { "env" };
        let mut environment = object(entry.get(key).cloned());
        // An editor that was started from a desktop has a bare PATH, with neither Codex nor Node.
        environment["PATH"] = lasting_path().to_string_lossy().into();
        let codex_home = env::var_os("CODEX_HOME").and_then(|path| std::path::absolute(path).ok());
        for (name, path) in [("CODEX_HOME", codex_home.as_deref()), ("CODEXD_HOME", home.chosen())]
        {
            if let Some(path) = path {
                environment[name] = path.to_string_lossy().into();
            }
        }
        for (name, value) in variables.plain.iter().filter(|_| !self.client.starts_in_a_shell()) {
            environment[name] = json!(value);
        }
        for name in &variables.secret {
            let stored = environment[name].as_str();
            if self.client == Client::Gemini && stored.is_none() {
                // Gemini CLI withholds a secret from a server whose entry doesn't refer to it.
                environment[name] = format!("${name}").into();
            } else if stored.is_some_and(|stored| Variables::is_plain(name, stored)) {
                // An older value would hide the shell's.
                environment.as_object_mut().and_then(|all| all.shift_remove(name));
            }
        }
        entry[key] = environment;
        Ok(entry)
    }
}

impl Client {
    /// Such a client has the shell's variables as they are then. A stored proxy would outlast its network.
    fn starts_in_a_shell(self) -> bool {
        matches!(self, Self::ClaudeCode | Self::Gemini | Self::Opencode)
    }

    /// The client's settings file, and the key of its servers there.
    fn place(self) -> io::Result<(PathBuf, &'static str)> {
        let home = user_home()?;
        let is_macos = env::consts::OS == "macos";
        let config =
            chosen("XDG_CONFIG_HOME").filter(|_| !is_macos).unwrap_or(home.join(".config"));
        let applications =
            if is_macos { home.join("Library/Application Support") } else { config.clone() };
        Ok(match self {
            Self::ClaudeCode => {
                (chosen("CLAUDE_CONFIG_DIR").unwrap_or(home).join(".claude.json"), "mcpServers")
            }
            Self::ClaudeDesktop => {
                (applications.join("Claude/claude_desktop_config.json"), "mcpServers")
            }
            Self::Cursor => (home.join(".cursor/mcp.json"), "mcpServers"),
            Self::VsCode => (applications.join("Code/User/mcp.json"), "servers"),
            Self::Zed => (config.join("zed/settings.json"), "context_servers"),
            Self::Windsurf => (home.join(".codeium/windsurf/mcp_config.json"), "mcpServers"),
            Self::Gemini => (gemini_home()?.join("settings.json"), "mcpServers"),
            Self::Opencode => {
                let directory =
                    chosen("XDG_CONFIG_HOME").unwrap_or(home.join(".config")).join("opencode");
                let with_comments = Some(directory.join("opencode.jsonc")).filter(|it| it.exists());
                (with_comments.unwrap_or(directory.join("opencode.json")), "mcp")
            }
        })
    }

    /// The client's own command for the change, if the client is installed. An existing entry is
    /// never changed this way: no client can do that in one step, and the entry may hold secrets
    /// that don't belong on a command line.
    fn command(self, is_there: bool, entry: Option<&Value>) -> Option<Command> {
        let command = |program, words: &str| {
            let mut command = Command::new(which::which(program).ok()?);
            command.args(words.split(' '));
            Some(command)
        };
        match (self, is_there, entry) {
            (Self::ClaudeCode, true, None) => command("claude", "mcp remove --scope user codexd"),
            (Self::ClaudeCode, false, Some(entry)) => {
                let mut add = command("claude", "mcp add-json --scope user codexd")?;
                add.arg(entry.to_string());
                Some(add)
            }
            (Self::VsCode, false, Some(entry)) => {
                let mut add = command("code", "--add-mcp")?;
                let mut named = entry.clone();
                named["name"] = NAME.into();
                add.arg(named.to_string());
                Some(add)
            }
            // Gemini's command cuts a value at an equals sign.
            (Self::Gemini, false, Some(entry)) if !entry["env"].to_string().contains('=') => {
                let mut add = command("gemini", "mcp add --scope user")?;
                for (name, value) in entry["env"].as_object()? {
                    add.arg("-e").arg(format!("{name}={}", text(value)));
                }
                add.args([NAME, &text(&entry["command"]), "--"])
                    .args(items(&entry["args"]).iter().map(text));
                Some(add)
            }
            _ => None,
        }
    }
}

fn gemini_home() -> io::Result<PathBuf> {
    Ok(chosen("GEMINI_CLI_HOME").unwrap_or(user_home()?).join(".gemini"))
}

/// Returns the flags, if the shim takes them. A workspace gets its whole path, since an editor
/// starts elsewhere. One that does not exist stays as given, as it may be an editor's variable.
fn checked(shim: clap::Command, flags: &[String]) -> Result<Vec<String>> {
    let matches = shim.no_binary_name(true).try_get_matches_from(flags).map_err(|error| {
        Failure::Usage(format!("codexd-mcp would not start with those flags: {error}"))
    })?;
    let roots: Vec<_> = matches.get_raw("workspace").into_iter().flatten().collect();
    let anchor = |flag: &String| {
        let value = flag.strip_prefix("--workspace=").unwrap_or(flag);
        let real = Path::new(value).canonicalize().ok().filter(|_| roots.contains(&value.as_ref()));
        real.map_or(flag.clone(), |real| {
            format!("{}{}", &flag[..flag.len() - value.len()], real.display())
        })
    };
    Ok(flags.iter().map(anchor).collect())
}
