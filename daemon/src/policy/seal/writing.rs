//! The part of a seal for work that writes: a delegate's commands, and checks.

use std::net::IpAddr;
use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::{PROFILE, Seal};
use crate::codex::managed::{self, WORKSPACE};
use crate::error::Result;
use crate::json::entries;

const PROXY: &str = "features.network_proxy";

/// Where the work may write, and what else its commands can reach.
#[derive(Clone, Default)]
pub struct Writable {
    pub tree: PathBuf,
    /// The work's `TMPDIR`.
    pub scratch: PathBuf,
    /// The user's own tree, in which a delegate must not write.
    pub source: PathBuf,
    /// The parts of the user's tree that can't be read, so that no test loads them by mistake.
    pub hidden: Vec<PathBuf>,
    /// Whether this system and this Codex can give commands a loopback of their own.
    pub has_private_loopback: bool,
    /// What commands may reach beside that loopback.
    pub hosts: Vec<String>,
    pub variables: Vec<(String, String)>,
}

impl Seal {
    /// Lets the work write in those places. The user's own writable roots would otherwise stay.
    pub fn writing(mut self, writable: Option<&Writable>) -> Result<Self> {
        let Some(writable) = writable else { return Ok(self) };
        self.policy.require_profile(WORKSPACE)?;
        let roots = "sandbox_workspace_write.writable_roots";
        if self.policy.overrules(roots, &json!([])) {
            return Err(managed::refusal(roots, "would let a delegate write outside its copy"));
        }
        let sandbox = json!({
            "writable_roots": [],
            "network_access": false,
            "exclude_slash_tmp": true,
            "exclude_tmpdir_env_var": true,
        });
        self.set("sandbox_workspace_write", sandbox);
        self.set("shell_environment_policy.set.TMPDIR", json!(writable.scratch));
        // Where zsh keeps its here-documents.
        self.set("shell_environment_policy.set.TMPPREFIX", json!(writable.scratch.join("zsh")));
        for (name, value) in &writable.variables {
            self.set(&format!("shell_environment_policy.set.{name}"), &**value);
        }
        self.writable = Some(writable.clone());
        if !self.policy.lists_profiles() && !self.policy.fixes_sandbox() {
            self.surround(writable)?;
        }
        Ok(self)
    }

    /// The arguments of a `codex sandbox` that confines a command as this seal does. It can also
    /// write in `more`.
    pub fn sandbox_arguments(mut self, more: &[PathBuf]) -> Vec<String> {
        let places = self.writable.iter().flat_map(|it| [it.tree.clone(), it.scratch.clone()]);
        let places: Vec<_> = places.chain(more.iter().cloned()).collect();
        let profile = if self.let_profile_write(&places) { PROFILE } else { WORKSPACE };
        let is_for_commands = |key: &str| {
            ["permissions.", "shell_environment_policy.", PROXY]
                .iter()
                .any(|it| key.starts_with(it))
        };
        self.config.retain(|key, _| is_for_commands(key));
        let mut arguments = vec!["sandbox".to_owned(), format!("--permission-profile={profile}")];
        arguments.extend(self.policy.exists().then(|| "--include-managed-config".to_owned()));
        arguments.extend(self.overrides().map(|entry| format!("--config={entry}")));
        arguments
    }

    /// False if the seal has no profile of its own.
    pub(super) fn let_profile_write(&mut self, places: &[PathBuf]) -> bool {
        let Some(profile) = self.profile() else { return false };
        for place in places {
            profile["filesystem"][&*place.to_string_lossy()] = "write".into();
        }
        true
    }

    /// Whether the network leads only to a private loopback and to the listed hosts.
    pub(super) fn is_proxied(&self) -> bool {
        self.config.contains_key(PROXY)
    }

    /// On what the work was to get, and can't.
    pub(super) fn writing_warnings(&self) -> Vec<String> {
        let Some(writable) = &self.writable else { return Vec::new() };
        let mut warnings = Vec::new();
        if let Some(why) = self.why_no_loopback(writable) {
            warnings.push(format!(
                "Commands could reach no host, and could not listen on a port: {why}."
            ));
        }
        if !writable.hidden.is_empty() && !self.has_profile() {
            warnings.push(
                "Under your managed Codex policy your own tree could not be hidden from commands. A test that is set up to load from there has not tested the patch.".to_owned(),
            );
        }
        warnings
    }

    /// Gives the seal a profile that hides the user's tree and opens a private loopback.
    fn surround(&mut self, writable: &Writable) -> Result<()> {
        if !self.has_profile() {
            self.use_profile(Map::new())?;
        }
        let network = self.why_no_loopback(writable).is_none().then(|| network(&writable.hosts));
        let Some(profile) = self.profile() else { return Ok(()) };
        for path in &writable.hidden {
            profile["filesystem"][&*path.to_string_lossy()] = "deny".into();
        }
        if let Some(network) = network {
            profile["network"] = network;
            self.set(PROXY, true);
        }
        Ok(())
    }

    /// Without Codex's proxy, a profile with a network has the whole of it.
    fn why_no_loopback(&self, writable: &Writable) -> Option<&'static str> {
        let policy = &self.policy;
        if !writable.has_private_loopback {
            Some("this system or this version of Codex can't give them a network of their own")
        } else if policy.lists_profiles()
            || policy.fixes_sandbox()
            || policy.has_network_rules()
            || policy.overrules(PROXY, &json!(true))
        {
            Some("your managed Codex policy decides on their network")
        } else if entries(&self.proxy_settings).any(|(key, it)| key != "enabled" && !it.is_null()) {
            Some("`features.network_proxy` in your Codex settings would widen their network")
        } else {
            None
        }
    }

    fn profile(&mut self) -> Option<&mut Value> {
        self.config.get_mut(&format!("permissions.{PROFILE}"))
    }
}

fn network(hosts: &[String]) -> Value {
    let is_local = |host: &String| match host.parse() {
        Ok(IpAddr::V4(address)) => address.is_loopback() || address.is_private(),
        Ok(IpAddr::V6(address)) => address.is_loopback(),
        Err(_) => host == "localhost",
    };
    let domains: Value = hosts.iter().map(|host| (host, "allow")).collect();
    // With this, programs pass the proxy by for local addresses, and so find their own servers.
    let allow_local_binding = !hosts.iter().any(is_local);
    json!({"enabled": true, "domains": domains, "allow_local_binding": allow_local_binding})
}
