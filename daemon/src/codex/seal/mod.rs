//! A sandbox that nothing in the user's Codex settings can widen.
//!
//! Codex runs a command that an `allow` rule matches outside its sandbox, and the App Server can't
//! be told to skip rules. But Codex never leaves a sandbox that denies reading something, since
//! that would lift the denial. So where there are rules, the thread gets a permission profile that
//! hides one directory of ours. `forbidden` and `prompt` rules, the login and the history are all
//! still the user's own.

use std::path::PathBuf;

use codexd_proto::Home;
use serde_json::{Map, Value, json};

use super::exec::{Options, Sandbox};
use super::rpc;
use super::runtime::Runtime;
use super::user::UserSettings;
use crate::error::{Code, Result};
use crate::ids::ThreadId;
use crate::json::{self, entries};

const PROFILE: &str = "codexd-job";

/// Features that act outside the sandbox, or start turns and threads by themselves.
const OFF: [&str; 7] =
    ["hooks", "plugins", "apps", "goals", "multi_agent", "multi_agent_v2", "use_legacy_landlock"];

/// Overrides of Codex's settings.
pub struct Seal {
    config: Map<String, Value>,
    hides: bool,
}

/// The only places where a delegate may write.
pub struct Writable {
    pub tree: PathBuf,
    /// Its `TMPDIR`.
    pub scratch: PathBuf,
}

#[derive(Clone)]
pub struct Thread {
    pub id: ThreadId,
    pub model: Option<String>,
    /// Codex has said that it has just what `confine_turn` would give a consult.
    pub is_plain: bool,
}

impl Seal {
    pub fn over(user: &UserSettings, home: &Home) -> Self {
        let denied = user.denied_paths();
        // The profile slows each turn by half, so it is used only where it is needed.
        let mut seal = Self::new(home, (user.has_rules() || !denied.is_empty()).then_some(denied));
        seal.config.insert("mcp_servers".to_owned(), read_only_mcp_servers(&user.config));
        seal
    }

    /// For a Codex that skips the user's settings, and perhaps also their rules.
    pub fn without_settings(home: &Home, with_rules: bool) -> Self {
        Self::new(home, with_rules.then(Map::new))
    }

    fn new(home: &Home, denied: Option<Map<String, Value>>) -> Self {
        let mut config: Map<_, _> =
            OFF.iter().map(|feature| (format!("features.{feature}"), false.into())).collect();
        config.insert("notify".to_owned(), json!([]));
        config.insert("approval_policy".to_owned(), "never".into());
        let hides = denied.is_some();
        if let Some(mut filesystem) = denied {
            filesystem.entry(":root").or_insert("read".into());
            filesystem.insert(home.keepers().to_string_lossy().into_owned(), "deny".into());
            config.insert(format!("permissions.{PROFILE}"), json!({"filesystem": filesystem}));
            config.insert("default_permissions".to_owned(), PROFILE.into());
        }
        Self { config, hides }
    }

    pub fn overrides(self) -> Value {
        self.config.into()
    }

    /// Takes away the user's own writable roots, which would otherwise stay under a turn's policy.
    fn confine(&mut self, writable: &Writable) {
        let sandbox = json!({"writable_roots": [], "network_access": false, "exclude_slash_tmp": true, "exclude_tmpdir_env_var": true});
        self.config.insert("sandbox_workspace_write".to_owned(), sandbox);
        self.config
            .insert("shell_environment_policy.set.TMPDIR".to_owned(), json!(writable.scratch));
    }

    /// Seals a `codex exec` that may write in those places.
    pub fn apply_writable(mut self, options: &mut Options, writable: &Writable) {
        self.confine(writable);
        let places = [writable.tree.clone(), writable.scratch.clone()];
        if let Some(profile) = self.config.get_mut(&format!("permissions.{PROFILE}")) {
            places.iter().for_each(|place| {
                profile["filesystem"][&*place.to_string_lossy()] = "write".into()
            });
        }
        // An old Codex trusts a project in which it may write, unless there is a word on it already.
        let projects = json!({writable.tree.to_string_lossy(): {"trust_level": "untrusted"}});
        self.config.insert("projects".to_owned(), projects);
        self.apply(options);
        if options.sandbox.is_some() {
            (options.sandbox, options.add_dirs) = (Some(Sandbox::WorkspaceWrite), places.into());
        }
    }

    /// Seals a `codex exec`, in place of whatever the options said about its sandbox.
    pub fn apply(self, options: &mut Options) {
        let entry = |(key, value)| Some(format!("{key}={}", toml::Value::try_from(value).ok()?));
        options.config.extend(self.config.into_iter().filter_map(entry));
        (options.sandbox, options.approval_policy) =
            ((!self.hides).then_some(Sandbox::ReadOnly), None);
    }

    /// Seals the parameters that open a thread.
    pub fn impose(&self, params: &mut Value) {
        for (key, value) in &self.config {
            json::set(json::member_mut(params, "config"), key, value);
        }
        json::set(params, "approvalPolicy", "never");
        json::set(params, "sandbox", (!self.hides).then_some("read-only"));
        json::set(params, "permissions", Value::Null);
    }

    /// Starts or resumes a thread. A writable start would mark its project as trusted.
    async fn open(self, runtime: &Runtime, mut params: Value) -> Result<Thread> {
        let resuming = !params["threadId"].is_null();
        self.impose(&mut params);
        let opened = runtime
            .request(if resuming { "thread/resume" } else { "thread/start" }, params)
            .await?;
        let id = rpc::opened_thread(&opened)?;
        // A thread that was still loaded has kept its sandbox, and also the rules that it had then.
        let hidden = opened["activePermissionProfile"]["id"] == PROFILE || resuming;
        if opened["sandbox"]["type"] != "readOnly" || self.hides && !hidden {
            runtime.unload(&id).await;
            let message = "Codex did not give the job a read-only sandbox, so it was not started.";
            return Err(Code::CliContractChanged.error(message));
        }
        let is_plain = opened["sandbox"] == turn_policy(None)
            && opened["approvalPolicy"] == "never"
            && opened["activePermissionProfile"].is_null()
            && !self.hides;
        Ok(Thread { id, model: opened["model"].as_str().map(str::to_owned), is_plain })
    }
}

/// Opens a sealed thread, and returns it with the fingerprint of the settings that it has read.
pub async fn open(
    runtime: &Runtime,
    home: &Home,
    user: &UserSettings,
    model: Option<&str>,
    resume: Option<&ThreadId>,
    writable: Option<&Writable>,
) -> Result<(Thread, String)> {
    let mut params = json!({"cwd": user.cwd, "model": model});
    if let Some(thread) = resume {
        (params["threadId"], params["excludeTurns"]) = (json!(thread), true.into());
    }
    loop {
        let (fingerprint, mut seal) = (user.fingerprint(), Seal::over(user, home));
        writable.into_iter().for_each(|writable| seal.confine(writable));
        let hides = seal.hides;
        let thread = seal.open(runtime, params.clone()).await?;
        if hides || !user.has_rules() {
            return Ok((thread, fingerprint));
        }
        // The user's first rule appeared while the thread was opening.
        runtime.unload(&thread.id).await;
    }
}

/// Gives the parameters of a turn its permissions.
pub fn confine_turn(params: &mut Value, writable: Option<&Writable>) {
    (params["sandboxPolicy"], params["approvalPolicy"]) = (turn_policy(writable), "never".into());
}

/// Sent with a turn, it keeps the profile's denials and drops its name, which Codex would
/// otherwise store with the thread and then miss when the person resumes it in a terminal.
fn turn_policy(writable: Option<&Writable>) -> Value {
    match writable {
        None => json!({"type": "readOnly", "networkAccess": false}),
        Some(Writable { tree, scratch }) => json!({
            "type": "workspaceWrite", "writableRoots": [tree, scratch], "networkAccess": false,
            "excludeTmpdirEnvVar": true, "excludeSlashTmp": true,
        }),
    }
}

/// A tool that is not marked read-only then needs an approval, and so is refused.
fn read_only_mcp_servers(config: &Value) -> Value {
    let strict = |mode: &Value| if mode == "prompt" { "prompt" } else { "writes" };
    let server = |(name, server): (&String, &Value)| {
        let tools = entries(&server["tools"]).filter(|(_, tool)| !tool["approval_mode"].is_null());
        let tools: Value = tools
            .map(|(name, tool)| (name, json!({"approval_mode": strict(&tool["approval_mode"])})))
            .collect();
        let default = strict(&server["default_tools_approval_mode"]);
        (name.clone(), json!({"default_tools_approval_mode": default, "tools": tools}))
    };
    entries(&config["mcp_servers"]).map(server).collect()
}
