//! The user's Codex settings for one directory, as Codex itself reads them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use codexd_proto::ids;
use serde_json::{Map, Value};

use super::managed::ManagedPolicy;
use crate::json::{self, entries, members};

#[derive(Clone)]
pub struct UserSettings {
    pub config: Value,
    pub cwd: PathBuf,
    /// The directory of each layer of settings. Any of them may hold rules.
    layers: Vec<PathBuf>,
    pub has_rules: bool,
    has_hooks_file: bool,
    /// The directory is in a trusted project that has settings or rules of its own.
    pub has_project_settings: bool,
    /// What holds for a Codex that skips the user's own file.
    pub system_config: Value,
    pub policy: ManagedPolicy,
    /// The names of the secret variables in the runtime's environment.
    pub secret_variables: Vec<String>,
    /// The settings were read from an empty Codex home, so they lack the policy of a business
    /// login.
    pub is_stand_in: bool,
}

impl UserSettings {
    /// Builds the settings from Codex's replies to `config/read` and `configRequirements/read`.
    pub fn new(
        mut read: Value,
        requirements: Value,
        cwd: &Path,
        codex_home: PathBuf,
        secret_variables: Vec<String>,
    ) -> Self {
        let policy = ManagedPolicy::new(requirements, &read["layers"]);
        let system = members(&read["layers"]).find(|layer| layer["name"]["type"] == "system");
        let system_config = system.map(|layer| layer["config"].clone()).unwrap_or_default();
        let directory = |layer: &Value| {
            let file = layer["name"]["file"].as_str().and_then(|file| Path::new(file).parent());
            file.or(layer["name"]["dotCodexFolder"].as_str().map(Path::new)).map(Path::to_owned)
        };
        let mut layers: Vec<_> = members(&read["layers"]).filter_map(directory).collect();
        layers.push(codex_home);
        let is_of_project =
            |it: &Value| it["name"]["type"] == "project" && it["disabledReason"].is_null();
        let has_project_settings = members(&read["layers"]).any(is_of_project);
        let mut user = Self {
            has_project_settings,
            config: json::take(&mut read, "config"),
            cwd: cwd.to_owned(),
            has_rules: false,
            has_hooks_file: layers.iter().any(|layer| layer.join("hooks.json").exists()),
            layers,
            system_config,
            policy,
            secret_variables,
            is_stand_in: false,
        };
        user.look_for_rules();
        let key = user.provider()["env_key"].as_str().map(str::to_owned);
        user.secret_variables.extend(key.filter(|key| !user.secret_variables.contains(key)));
        user
    }

    /// The settings of the chosen model provider. Null for a provider that is built into Codex.
    pub fn provider(&self) -> &Value {
        &self.config["model_providers"][self.config["model_provider"].as_str().unwrap_or_default()]
    }

    /// Whether the user has said if they trust this very directory, so that Codex won't.
    pub fn has_judged_project(&self) -> bool {
        self.config["projects"][&*self.cwd.to_string_lossy()]["trust_level"].is_string()
    }

    /// Brings `has_rules` up to date.
    pub fn look_for_rules(&mut self) {
        let has_rules = self.rules().next().is_some();
        self.has_rules = has_rules;
    }

    /// A trusted project's choice of model, effort and instructions, each as the value of a `--config`.
    pub fn guidance(&self) -> impl Iterator<Item = String> {
        let keys = [
            "model",
            "model_reasoning_effort",
            "developer_instructions",
            "model_instructions_file",
        ];
        let entry = |key| Some(format!("{key}={}", toml::Value::from(self.config[key].as_str()?)));
        keys.into_iter().filter(|_| self.has_project_settings).filter_map(entry)
    }

    /// What a trusted project's settings put into the environment of commands, but for secrets.
    pub fn projects_variables(&self) -> Vec<(String, String)> {
        let set = entries(&self.config["shell_environment_policy"]["set"]);
        let set = set.filter(|(name, _)| self.has_project_settings && !name.contains('.'));
        let mut set: Vec<_> =
            set.filter_map(|(name, it)| Some((name.clone(), it.as_str()?.to_owned()))).collect();
        let secrets = crate::redact::secret_variables(
            set.iter().map(|(name, it)| (name.as_ref(), it.as_ref())),
        );
        set.retain(|(name, _)| !secrets.contains(name));
        set
    }

    /// The user's own developer instructions, which an override would replace, and then `more`.
    pub fn instructions_with(&self, more: &str) -> String {
        match self.config["developer_instructions"].as_str() {
            Some(own) => format!("{own}\n\n{more}"),
            None => more.to_owned(),
        }
    }

    /// The names of the files from which Codex reads a project's instructions.
    pub fn instruction_files(&self) -> Vec<&str> {
        let fallbacks =
            members(&self.config["project_doc_fallback_filenames"]).filter_map(Value::as_str);
        ["AGENTS.md", "AGENTS.override.md"].into_iter().chain(fallbacks).collect()
    }

    /// Changes with anything that Codex reads once, when it opens a thread.
    pub fn fingerprint(&self) -> String {
        let names = self.instruction_files();
        let directories = self.cwd.ancestors().chain(self.layers.iter().map(PathBuf::as_path));
        let instructions =
            directories.flat_map(|directory| names.iter().map(|name| directory.join(name)));
        let named = entries(&self.config)
            .filter(|(key, _)| key.ends_with("_file") || key.ends_with("_json"));
        let named = named.filter_map(|(_, path)| Some(self.cwd.join(path.as_str()?)));
        let files = instructions.chain(named).chain(self.rules()).filter_map(|path| {
            let file = fs::metadata(&path).ok()?;
            Some(format!(
                "{path:?} {:?}",
                (file.ino(), file.size(), file.ctime(), file.ctime_nsec())
            ))
        });
        // The inodes identify the directories, and `.git` shows where the project begins.
        let places = self.cwd.ancestors().map(|directory| {
            format!(
                "{:?}",
                (fs::metadata(directory).map(|d| d.ino()).ok(), directory.join(".git").exists())
            )
        });
        let mut config = self.config.clone();
        config.sort_all_objects();
        let rest = format!("{:?}", (&self.policy, &self.secret_variables));
        ids::digest(files.chain(places).chain([config.to_string(), rest]))
    }

    /// What the user's own profile keeps Codex from reading, which a plain read-only would allow.
    pub fn denied_paths(&self) -> Map<String, Value> {
        let profile = |name: &Value| self.config["permissions"].get(name.as_str()?);
        let chain = std::iter::successors(profile(&self.config["default_permissions"]), |child| {
            profile(&child["extends"])
        });
        let mut denied = Map::new();
        for (path, access) in chain.take(32).flat_map(|profile| entries(&profile["filesystem"])) {
            if let Some(denial) = denials(access) {
                denied.entry(path).or_insert(denial);
            }
        }
        denied
    }

    /// Each thing that the user has set up and that acts outside any sandbox, as the key that
    /// switches it off and its name.
    pub fn unconfined(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let config = &self.config;
        let hooks = entries(&config["hooks"]).any(|(_, hooks)| members(hooks).next().is_some())
            || self.has_hooks_file;
        let extras = [
            (hooks, ("features.hooks", "hooks")),
            (members(&config["notify"]).next().is_some(), ("notify", "notify program")),
            (entries(&config["plugins"]).next().is_some(), ("features.plugins", "plugins")),
            (entries(&config["apps"]).any(|(_, app)| !app.is_null()), ("features.apps", "apps")),
        ];
        extras.into_iter().filter_map(|(configured, name)| configured.then_some(name))
    }

    fn rules(&self) -> impl Iterator<Item = PathBuf> {
        let directories =
            self.layers.iter().filter_map(|layer| fs::read_dir(layer.join("rules")).ok());
        directories.flatten().flatten().map(|file| file.path())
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
