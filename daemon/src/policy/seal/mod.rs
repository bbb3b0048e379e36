//! A sandbox that nothing in the user's Codex settings can widen.
//!
//! Codex runs a command that an `allow` rule matches outside its sandbox, and the App Server can't
//! be told to skip rules. But Codex never leaves a sandbox that denies reading something, since
//! that would lift the denial. So where there are rules, the thread gets a permission profile that
//! hides one directory of ours. `forbidden` and `prompt` rules, the login and the history are all
//! still the user's own. Where a managed policy allows no such profile, only `codex exec` can be
//! sealed, by skipping the rules.

mod exec;
mod thread;
mod writing;

use std::path::PathBuf;

use codexd_proto::Home;
use codexd_proto::replies::Code;
use serde_json::{Map, Value, json};

pub use self::thread::confine_turn;
pub use self::writing::Writable;
use crate::codex::managed::{self, ManagedPolicy, READ_ONLY};
use crate::codex::settings::UserSettings;
use crate::error::{Raise, Result};
use crate::json::{entries, members};

const PROFILE: &str = "codexd-job";

/// Features that act outside the sandbox, or start turns and threads by themselves.
const OFF: [&str; 7] =
    ["hooks", "plugins", "apps", "goals", "multi_agent", "multi_agent_v2", "use_legacy_landlock"];

/// Overrides of Codex's settings.
pub struct Seal {
    config: Map<String, Value>,
    rules: Rules,
    /// Codex's approval policy. Any request is refused.
    approvals: &'static str,
    policy: ManagedPolicy,
    writable: Option<Writable>,
    /// A directory of ours, which a profile denies in order to contain `allow` rules.
    keepers: PathBuf,
    /// The user's `features.network_proxy`. Codex merges it with ours.
    proxy_settings: Value,
    /// The user's or the project's settings have a profile named `PROFILE`, which Codex would merge too.
    is_profile_taken: bool,
    /// What the user has set up that acts outside any sandbox, each with its key and its name.
    unconfined: Vec<(&'static str, &'static str)>,
}

/// How `allow` rules are kept from letting a command out.
#[derive(Clone, Copy, PartialEq)]
enum Rules {
    Absent,
    /// The permission profile `PROFILE` keeps the commands in the sandbox.
    Contained,
    Skipped,
}

impl Seal {
    /// Fails if the managed policy rules a seal out.
    pub fn over(user: &UserSettings, home: &Home) -> Result<Self> {
        let policy = &user.policy;
        let mut denied = user.denied_paths();
        if policy.lists_profiles() {
            let own = user.config["default_permissions"].as_str().unwrap_or_default();
            if !denied.is_empty() && policy.allows_profile(own) {
                let why = format!("has no read-only profile that denies what `{own}` does");
                return Err(managed::refusal("allowed_permission_profiles", why));
            }
            denied.clear();
        }
        // The profile slows each turn by half, so it is used only where it is needed.
        let needs_profile = user.has_rules || !denied.is_empty();
        let mut seal = Self::new(user, home, needs_profile.then_some(denied))?;
        seal.set("mcp_servers", read_only_mcp_servers(&user.config));
        seal.withhold(&user.secret_variables, &user.config["shell_environment_policy"]);
        seal.unconfined = user.unconfined().collect();
        Ok(seal)
    }

    /// The seal for a Codex that skips the user's settings, and perhaps also their rules.
    fn without_settings(user: &UserSettings, home: &Home, with_rules: bool) -> Result<Self> {
        let mut seal = Self::new(user, home, with_rules.then(Map::new))?;
        let mut servers = read_only_mcp_servers(&user.config);
        let stays = |name: &str| {
            user.system_config["mcp_servers"].get(name).is_some()
                || user.policy.fixed(&format!("mcp_servers.{name}")).is_some()
        };
        if let Some(all) = servers.as_object_mut() {
            all.retain(|name, _| stays(name));
        }
        seal.set("mcp_servers", servers);
        seal.withhold(&user.secret_variables, &user.system_config["shell_environment_policy"]);
        Ok(seal)
    }

    /// What every seal sets.
    pub fn basics() -> Map<String, Value> {
        let features = OFF.iter().map(|feature| (format!("features.{feature}"), json!(false)));
        // A model from Codex's catalog gets sub-agents whatever those features say.
        let rest = [("agents.enabled", json!(false)), ("notify", json!([]))];
        features.chain(rest.map(|(key, value)| (key.to_owned(), value))).collect()
    }

    fn new(user: &UserSettings, home: &Home, denied: Option<Map<String, Value>>) -> Result<Self> {
        let policy = user.policy.clone();
        policy.require_profile(READ_ONLY)?;
        let mut seal = Self {
            config: Self::basics(),
            rules: Rules::Absent,
            approvals: policy.unattended_approvals()?,
            policy,
            writable: None,
            keepers: home.keepers(),
            proxy_settings: user.config["features"]["network_proxy"].clone(),
            is_profile_taken: user.config["permissions"].get(PROFILE).is_some(),
            unconfined: Vec::new(),
        };
        seal.set("approval_policy", seal.approvals);
        if seal.must_ask() {
            seal.set("approvals_reviewer", "user");
        }
        match denied {
            Some(_) if seal.policy.lists_profiles() => seal.rules = Rules::Skipped,
            Some(denied) => seal.contain_rules(denied)?,
            None => {}
        }
        Ok(seal)
    }

    fn contain_rules(&mut self, mut denied: Map<String, Value>) -> Result<()> {
        denied.insert(self.keepers.to_string_lossy().into_owned(), "deny".into());
        self.rules = Rules::Contained;
        self.use_profile(denied)
    }

    /// Has Codex use a profile of ours, which can read all but what is `denied`.
    fn use_profile(&mut self, denied: Map<String, Value>) -> Result<()> {
        if self.is_profile_taken {
            return Err(Code::UserConfigRejected.error(format_args!(
                "Your Codex settings or the project's define `permissions.{PROFILE}`, which would widen the job's sandbox. Rename that profile."
            )));
        }
        let mut filesystem = denied;
        filesystem.entry(":root").or_insert("read".into());
        self.set(&format!("permissions.{PROFILE}"), json!({"filesystem": filesystem}));
        self.set("default_permissions", PROFILE);
        Ok(())
    }

    fn has_profile(&self) -> bool {
        self.config.contains_key(&format!("permissions.{PROFILE}"))
    }

    /// Each override as the value of a `--config`.
    fn overrides(&self) -> impl Iterator<Item = String> {
        let entry = |(key, value): (&String, &Value)| {
            Some(format!("{key}={}", toml::Value::try_from(value).ok()?))
        };
        self.config.iter().filter_map(entry)
    }

    pub fn needs_exec(&self) -> bool {
        self.rules == Rules::Skipped
    }

    pub fn must_ask(&self) -> bool {
        self.approvals != "never"
    }

    /// Warnings for the caller: what is off that they might expect, and what is on that they might
    /// not.
    pub fn warnings(&self) -> Vec<String> {
        let is_overruled = |key: &str| self.policy.overrules(key, &self.config[key]);
        let is_verified =
            |key: &str| ["approval", "sandbox", "default_"].iter().any(|it| key.starts_with(it));
        let skipped = self.unconfined.iter().filter(|(key, _)| !is_overruled(key));
        let skipped = skipped
            .map(|(_, what)| format!("Your Codex {what} would act outside the sandbox: not used."));
        let kept = self.config.keys().filter(|key| is_overruled(key) && !is_verified(key));
        let kept = kept.map(|key| {
            format!(
                "Your managed Codex policy fixes `{key}`, so the seal could not change \
                 it. What it starts may act outside the sandbox."
            )
        });
        let rules = self.needs_exec().then(|| {
            "Under your managed Codex policy an `allow` rule would leave the \
                 sandbox, so your Codex rules were not used."
                .to_owned()
        });
        skipped.chain(kept).chain(rules).chain(self.writing_warnings()).collect()
    }

    /// Keeps those variables from commands, but for any that the settings in `policy` name.
    fn withhold(&mut self, secrets: &[String], policy: &Value) {
        let is_named = |name: &&String| {
            members(&policy["include_only"]).any(|it| it == *name)
                || policy["filters"][name] == "include"
        };
        let secrets: Vec<_> = secrets.iter().filter(|name| !is_named(name)).collect();
        if secrets.is_empty() {
            return;
        }
        // Codex takes only one of the two forms. Tables are merged, and a list is replaced.
        if policy["filters"].is_object() {
            let filters: Value = secrets.into_iter().map(|name| (name, "exclude")).collect();
            self.set("shell_environment_policy.filters", filters);
        } else {
            let all =
                members(&policy["exclude"]).cloned().chain(secrets.iter().map(|it| json!(it)));
            self.set("shell_environment_policy.exclude", all.collect::<Value>());
        }
        // An old Codex brings the variables back from its snapshot of a login shell.
        self.set("features.shell_snapshot", false);
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.config.insert(key.to_owned(), value.into());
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
