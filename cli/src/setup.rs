//! `setup`: registering `codexd-mcp` with an editor.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use clap::{Args, ValueEnum};
use codexd_proto::Home;
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::{Map, Value, json};

use crate::Result;
use crate::install::{lasting_path, save, sibling};
use crate::print::{self, items, text};

const NAME: &str = "codexd";

#[derive(Args)]
pub struct Setup {
    client: Client,
    /// Only show what would be registered, and where.
    #[arg(long)]
    print: bool,
    /// Take codexd out of the client's settings.
    #[arg(long, conflicts_with_all = ["print", "flags"])]
    remove: bool,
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
}

/// A client's settings, with their comments and their layout.
struct Settings {
    path: PathBuf,
    byte_order_mark: &'static str,
    root: CstRootNode,
    servers: CstObject,
}

impl Setup {
    pub fn run(self, home: &Home, json: bool) -> Result<()> {
        let (path, key) = self.client.place()?;
        let settings = Settings::read(&path, key).map_err(|why| {
            io::Error::other(format!("{} is left as it is: {why}", path.display()))
        })?;
        let old = settings.servers.get(NAME).and_then(|entry| entry.value()?.to_serde_value());
        let new = if self.remove { None } else { Some(self.entry(home, old.clone())?) };
        let changed = !self.print && old != new;
        if changed {
            match self.client.commands(old.is_some(), new.as_ref()) {
                Some(commands) => commands.into_iter().try_for_each(run)?,
                None => settings.write(new.as_ref())?,
            }
        }
        let (shown, snippet) = (path.display(), json!({key: {NAME: new}}));
        print::reply(
            &json!({"file": path.to_string_lossy(), "changed": changed, "entry": new}),
            json,
            |_| match (changed, self.remove) {
                _ if self.print => {
                    print::note(&format!("For {shown}:"));
                    print::json(&snippet)
                }
                (true, false) => {
                    print::line(&format!("codexd is registered in {shown}. Restart the client."))
                }
                (true, true) => print::line(&format!("codexd is taken out of {shown}.")),
                (false, _) => print::line(&format!("{shown} needs no change.")),
            },
        )?;
        if !self.remove && which::which("codex").is_err() {
            print::note(
                "`codex` is not in PATH. Install it with `npm install -g @openai/codex`, and run this again.",
            );
        }
        Ok(())
    }

    /// What the person has added to an earlier entry stays.
    fn entry(&self, home: &Home, old: Option<Value>) -> io::Result<Value> {
        let object = |value: Option<Value>| value.filter(Value::is_object).unwrap_or(json!({}));
        let mut entry = object(old);
        if matches!(self.client, Client::ClaudeCode | Client::VsCode) {
            entry["type"] = "stdio".into();
        }
        entry["command"] = sibling("codexd-mcp")?.to_string_lossy().into();
        if !self.flags.is_empty() || entry["args"].is_null() {
            entry["args"] = json!(self.flags);
        }
        // An editor that was started from a desktop has a bare PATH, with neither Codex nor Node.
        entry["env"] = object(entry.get("env").cloned());
        entry["env"]["PATH"] = lasting_path().to_string_lossy().into();
        let codex_home = env::var_os("CODEX_HOME").and_then(|path| std::path::absolute(path).ok());
        for (name, path) in [("CODEX_HOME", codex_home.as_deref()), ("CODEXD_HOME", home.chosen())]
        {
            path.into_iter().for_each(|path| entry["env"][name] = path.to_string_lossy().into());
        }
        Ok(entry)
    }
}

impl Client {
    /// Its file, and the key of its servers there.
    fn place(self) -> io::Result<(PathBuf, &'static str)> {
        let home =
            env::home_dir().ok_or_else(|| io::Error::other("no home directory: set HOME"))?;
        let chosen = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let (config, applications) =
            match (chosen("XDG_CONFIG_HOME").unwrap_or(home.join(".config")), env::consts::OS) {
                (_, "macos") => (home.join(".config"), home.join("Library/Application Support")),
                (config, _) => (config.clone(), config),
            };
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
            Self::Gemini => (
                chosen("GEMINI_CLI_HOME").unwrap_or(home).join(".gemini/settings.json"),
                "mcpServers",
            ),
        })
    }

    /// The client's own commands for the change, if it is installed and they can say all of it.
    fn commands(self, is_there: bool, entry: Option<&Value>) -> Option<Vec<Command>> {
        let command = |program, words: &str| {
            let mut command = Command::new(which::which(program).ok()?);
            command.args(words.split(' '));
            Some(command)
        };
        match (self, is_there, entry) {
            (Self::ClaudeCode, ..) => {
                let (mut remove, mut add) = (
                    command("claude", "mcp remove --scope user")?,
                    command("claude", "mcp add-json --scope user")?,
                );
                remove.arg(NAME);
                add.arg(NAME).args(entry.map(Value::to_string));
                Some(is_there.then_some(remove).into_iter().chain(entry.map(|_| add)).collect())
            }
            (Self::VsCode, false, Some(entry)) => {
                let (mut add, mut named) = (command("code", "--add-mcp")?, entry.clone());
                named["name"] = NAME.into();
                add.arg(named.to_string());
                Some(vec![add])
            }
            // Its command cuts a value at an equals sign.
            (Self::Gemini, false, Some(entry)) if !entry["env"].to_string().contains('=') => {
                let mut add = command("gemini", "mcp add --scope user")?;
                for (name, value) in entry["env"].as_object()? {
                    add.arg("-e").arg(format!("{name}={}", text(value)));
                }
                add.args([NAME, &text(&entry["command"]), "--"])
                    .args(items(&entry["args"]).iter().map(text));
                Some(vec![add])
            }
            _ => None,
        }
    }
}

impl Settings {
    fn read(path: &Path, key: &str) -> std::result::Result<Self, String> {
        let whole = match fs::read_to_string(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            read => read.map_err(|error| error.to_string())?,
        };
        let byte_order_mark = if whole.starts_with('\u{feff}') { "\u{feff}" } else { "" };
        let options = ParseOptions {
            allow_loose_object_property_names: false,
            allow_missing_commas: false,
            allow_single_quoted_strings: false,
            ..ParseOptions::default()
        };
        let root = CstRootNode::parse(&whole[byte_order_mark.len()..], &options)
            .map_err(|error| error.to_string())?;
        let servers = root
            .object_value_or_create()
            .ok_or("it is not a JSON object")?
            .object_value_or_create(key);
        Ok(Self {
            path: path.to_owned(),
            byte_order_mark,
            servers: servers.ok_or(format!("its {key} is not an object"))?,
            root,
        })
    }

    fn write(self, entry: Option<&Value>) -> io::Result<()> {
        match (entry.and_then(Value::as_object), self.servers.get(NAME)) {
            (Some(entry), _) => merge(&self.servers.object_value_or_set(NAME), entry),
            (None, old) => old.into_iter().for_each(|old| old.remove()),
        }
        save(&self.path, &format!("{}{}", self.byte_order_mark, self.root))
    }
}

/// Touches only what differs, so that comments inside the entry stay too.
fn merge(object: &CstObject, members: &Map<String, Value>) {
    for (name, value) in members {
        match (object.get(name), value) {
            (Some(old), _)
                if old.value().and_then(|old| old.to_serde_value()).as_ref() == Some(value) => {}
            (_, Value::Object(inner)) => merge(&object.object_value_or_set(name), inner),
            (Some(old), _) => old.set_value(input(value)),
            (None, _) => drop(object.append(name, input(value))),
        }
    }
}

/// All that an entry of ours has is text, or a list of it.
fn input(value: &Value) -> CstInputValue {
    value
        .as_array()
        .map_or_else(|| text(value).into(), |all| all.iter().map(text).collect::<Vec<_>>().into())
}

fn run(mut command: Command) -> io::Result<()> {
    let output = command.stdin(Stdio::null()).output()?;
    if output.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).trim().to_owned();
    Err(io::Error::other(format!("{} failed: {said}", command.get_program().display())))
}
