//! The user's Codex settings for one directory, as Codex itself reads them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::{Map, Value, json};

use super::runtime::Runtime;
use crate::error::{Code, Error, Result};
use crate::ids;
use crate::json::{entries, members};
use crate::locks::Locks;

#[derive(Clone)]
pub struct UserSettings {
    pub config: Value,
    pub cwd: PathBuf,
    /// The directory of each layer of settings. Any of them may hold rules.
    layers: Vec<PathBuf>,
}

/// A runtime's readings by their directories, for as long as somebody waits for one.
pub type Readings = Locks<PathBuf, Option<(Instant, Result<UserSettings>)>>;

impl UserSettings {
    /// Callers that come together share a reading, but none that began before they came.
    pub async fn read(runtime: &Runtime, cwd: &Path) -> Result<Self> {
        let wanted_at = Instant::now();
        let mut latest = runtime.readings.of(&cwd.to_owned()).lock_owned().await;
        match &*latest {
            Some((began, reading)) if *began > wanted_at => reading.clone(),
            _ => latest.insert((Instant::now(), Self::ask(runtime, cwd).await)).1.clone(),
        }
    }

    async fn ask(runtime: &Runtime, cwd: &Path) -> Result<Self> {
        let rejected = |error: Error| {
            let advice = "Mend that file, or call with isolation \"ignore-config\".";
            if error.is_rejection() {
                Code::UserConfigRejected.error(format_args!("{error}. {advice}"))
            } else {
                error
            }
        };
        let params = json!({"cwd": cwd, "includeLayers": true});
        let mut read = runtime.request("config/read", params).await.map_err(rejected)?;
        let directory = |layer: &Value| {
            let file = layer["name"]["file"].as_str().and_then(|file| Path::new(file).parent());
            file.or(layer["name"]["dotCodexFolder"].as_str().map(Path::new)).map(Path::to_owned)
        };
        let mut layers: Vec<_> = members(&read["layers"]).filter_map(directory).collect();
        layers.push(runtime.process.record.borrow().claimant.codex_home.clone());
        Ok(Self { config: read["config"].take(), cwd: cwd.to_owned(), layers })
    }

    pub fn has_rules(&self) -> bool {
        self.rules().next().is_some()
    }

    /// Changes with anything that Codex reads once, when it opens a thread.
    pub fn fingerprint(&self) -> String {
        let fallbacks =
            members(&self.config["project_doc_fallback_filenames"]).filter_map(Value::as_str);
        let names: Vec<_> =
            ["AGENTS.md", "AGENTS.override.md"].into_iter().chain(fallbacks).collect();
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
        // Which directory it is, and where the project begins.
        let places = self.cwd.ancestors().map(|directory| {
            format!(
                "{:?}",
                (fs::metadata(directory).map(|d| d.ino()).ok(), directory.join(".git").exists())
            )
        });
        let mut config = self.config.clone();
        config.sort_all_objects();
        ids::digest(files.chain(places).chain([config.to_string()]))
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

    /// What the user has set up that acts outside any sandbox.
    pub fn unconfined(&self) -> impl Iterator<Item = &'static str> {
        let config = &self.config;
        let hooks = entries(&config["hooks"]).any(|(_, hooks)| members(hooks).next().is_some())
            || self.layers.iter().any(|layer| layer.join("hooks.json").exists());
        let extras = [
            (hooks, "hooks"),
            (members(&config["notify"]).next().is_some(), "notify program"),
            (entries(&config["plugins"]).next().is_some(), "plugins"),
            (entries(&config["apps"]).any(|(_, app)| !app.is_null()), "apps"),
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
