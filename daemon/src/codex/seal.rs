//! A job's sandbox, which nothing in the user's Codex settings can widen.
//!
//! Codex runs a command that an `allow` rule matches outside its sandbox, and the App Server can't
//! be told to skip rules. But Codex never leaves a sandbox that denies reading something, since
//! that would lift the denial. So where there are rules, the thread gets a permission profile that
//! hides one directory of ours. `forbidden` and `prompt` rules, the login and the history are all
//! still the user's own.

use std::fs;
use std::path::{Path, PathBuf};

use codexd_proto::Home;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::pool::Runtime;
use crate::error::{Code, Result};
use crate::ids::ThreadId;

const PROFILE: &str = "codexd-job";

/// Features that act outside the sandbox, or start turns and threads by themselves.
const OFF: [&str; 7] =
    ["hooks", "plugins", "apps", "goals", "multi_agent", "multi_agent_v2", "use_legacy_landlock"];

pub struct Thread {
    pub id: ThreadId,
    pub model: Option<String>,
    pub warnings: Vec<String>,
}

/// Starts or resumes a thread, read-only: a writable start would mark its project as trusted.
pub async fn open(
    runtime: &Runtime,
    home: &Home,
    cwd: &Path,
    model: Option<&str>,
    resume: Option<&ThreadId>,
) -> Result<Thread> {
    let user = UserSettings::read(runtime, cwd).await?;
    runtime.require_login().await?;
    let denied = user.denied_paths();
    let mut hide = user.has_rules() || !denied.is_empty();
    loop {
        let mut config = base_config();
        config.insert("mcp_servers".to_owned(), user.read_only_mcp_servers());
        let mut params = json!({"cwd": cwd, "model": model, "approvalPolicy": "never"});
        match hide {
            true => config.extend(hiding_profile(home, denied.clone())),
            // The profile slows each turn by a third, so it is used only where it is needed.
            false => params["sandbox"] = "read-only".into(),
        }
        params["config"] = config.into();
        if let Some(thread) = resume {
            (params["threadId"], params["excludeTurns"]) = (json!(thread), true.into());
        }
        let method = if resume.is_some() { "thread/resume" } else { "thread/start" };
        let opened = runtime.process.request(method, params).await?;
        let Ok(id) = ThreadId::deserialize(&opened["thread"]["id"]) else {
            return Err(Code::CliContractChanged.error("Codex opened a thread and gave no id."));
        };
        let hidden = opened["activePermissionProfile"]["id"] == PROFILE;
        // A thread that was still loaded has kept its sandbox, and also the rules it had then.
        let as_asked =
            opened["sandbox"]["type"] == "readOnly" && (hidden || !hide || resume.is_some());
        if as_asked && (hide || !user.has_rules()) {
            let model = opened["model"].as_str().map(str::to_owned);
            return Ok(Thread { id, model, warnings: user.warnings() });
        }
        runtime.unload(&id).await;
        if !as_asked {
            return Err(Code::CliContractChanged
                .error("Codex did not give the job a read-only sandbox, so it was not started."));
        }
        // The user's first rule appeared while the thread was opening.
        hide = true;
    }
}

/// Fails if Codex can't read the user's settings.
pub async fn check_settings(runtime: &Runtime, cwd: &Path) -> Result<()> {
    UserSettings::read(runtime, cwd).await.map(drop)
}

/// To be sent with each turn. It keeps the profile's denials and drops its name, which Codex would
/// otherwise store with the thread and then miss when the person resumes it in a terminal.
pub fn turn_policy() -> Value {
    json!({"type": "readOnly", "networkAccess": false})
}

/// The same seal as `codex exec` overrides, for a job that skips the user's settings.
pub fn overrides(home: &Home, with_rules: bool) -> Vec<String> {
    let mut config = base_config();
    config.insert("approval_policy".to_owned(), "never".into());
    match with_rules {
        true => config.extend(hiding_profile(home, Map::new())),
        false => _ = config.insert("sandbox_mode".to_owned(), "read-only".into()),
    }
    let entry = |(key, value)| Some(format!("{key}={}", toml::Value::try_from(value).ok()?));
    config.into_iter().filter_map(entry).collect()
}

fn base_config() -> Map<String, Value> {
    let features = OFF.iter().map(|feature| (format!("features.{feature}"), false.into()));
    features.chain([("notify".to_owned(), json!([]))]).collect()
}

fn hiding_profile(home: &Home, mut filesystem: Map<String, Value>) -> [(String, Value); 2] {
    filesystem.entry(":root").or_insert("read".into());
    filesystem.insert(home.keepers().to_string_lossy().into_owned(), "deny".into());
    [
        ("default_permissions".to_owned(), PROFILE.into()),
        (format!("permissions.{PROFILE}"), json!({"filesystem": filesystem})),
    ]
}

/// The user's Codex settings for one directory, as Codex itself reads them.
struct UserSettings {
    config: Value,
    /// The directory of each layer of settings. Any of them may hold rules.
    layers: Vec<PathBuf>,
}

impl UserSettings {
    async fn read(runtime: &Runtime, cwd: &Path) -> Result<Self> {
        let params = json!({"cwd": cwd, "includeLayers": true});
        let mut read = runtime.process.request("config/read", params).await.map_err(|error| {
            match error.is_rejection() {
                false => error,
                true => Code::UserConfigRejected.error(format_args!(
                    "{error}. Mend that file, or call with isolation \"ignore-config\"."
                )),
            }
        })?;
        let directory = |layer: &Value| {
            let file = layer["name"]["file"].as_str().and_then(|file| Path::new(file).parent());
            file.or(layer["name"]["dotCodexFolder"].as_str().map(Path::new)).map(Path::to_owned)
        };
        let mut layers: Vec<_> = members(&read["layers"]).filter_map(directory).collect();
        layers.push(runtime.process.record.borrow().claimant.codex_home.clone());
        Ok(Self { config: read["config"].take(), layers })
    }

    fn has_rules(&self) -> bool {
        let filled =
            |rules: PathBuf| fs::read_dir(rules).is_ok_and(|mut files| files.next().is_some());
        self.layers.iter().any(|layer| filled(layer.join("rules")))
    }

    /// What the user's own profile keeps Codex from reading, which a plain read-only would allow.
    fn denied_paths(&self) -> Map<String, Value> {
        let profile = |name: &Value| self.config["permissions"].get(name.as_str()?);
        let chain = std::iter::successors(profile(&self.config["default_permissions"]), |child| {
            profile(&child["extends"])
        });
        let mut denied = Map::new();
        for profile in chain.take(32) {
            for (path, access) in entries(&profile["filesystem"]) {
                if let Some(denial) = denials(access) {
                    denied.entry(path).or_insert(denial);
                }
            }
        }
        denied
    }

    /// A tool that is not marked read-only then needs an approval, and so is refused.
    fn read_only_mcp_servers(&self) -> Value {
        let strict = |mode: &Value| if mode == "prompt" { "prompt" } else { "writes" };
        let server = |(name, server): (&String, &Value)| {
            let tools =
                entries(&server["tools"]).filter(|(_, tool)| !tool["approval_mode"].is_null());
            let tools: Value = tools
                .map(|(name, tool)| {
                    (name, json!({"approval_mode": strict(&tool["approval_mode"])}))
                })
                .collect();
            let default = strict(&server["default_tools_approval_mode"]);
            (name.clone(), json!({"default_tools_approval_mode": default, "tools": tools}))
        };
        entries(&self.config["mcp_servers"]).map(server).collect()
    }

    fn warnings(&self) -> Vec<String> {
        let config = &self.config;
        let hooks = entries(&config["hooks"]).any(|(_, hooks)| members(hooks).next().is_some())
            || self.layers.iter().any(|layer| layer.join("hooks.json").exists());
        let skipped = [
            (hooks, "hooks"),
            (members(&config["notify"]).next().is_some(), "notify program"),
            (entries(&config["plugins"]).next().is_some(), "plugins"),
            (entries(&config["apps"]).any(|(_, app)| !app.is_null()), "apps"),
        ];
        let skipped = skipped.into_iter().filter(|(configured, _)| *configured);
        skipped
            .map(|(_, what)| format!("Your Codex {what} would act outside the sandbox: not used."))
            .collect()
    }
}

/// The part of a profile's entry, or of its table of subpaths, that denies.
fn denials(access: &Value) -> Option<Value> {
    if access == "deny" || access == "none" {
        return Some(access.clone());
    }
    let nested =
        entries(access).filter_map(|(path, access)| Some((path.clone(), denials(access)?)));
    Some(nested.collect::<Map<_, _>>()).filter(|nested| !nested.is_empty()).map(Value::from)
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn members(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
