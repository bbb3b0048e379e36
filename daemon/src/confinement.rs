//! Gathering what the seal of a delegate or a check must know about the tree that it works in.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::codex::Program;
use crate::codex::settings::UserSettings;
use crate::disk::redirect::Redirect;
use crate::disk::{self, packages};
use crate::json::entries;
use crate::policy::seal::Writable;
use crate::pool::runtime::Runtime;
use crate::process::PRIVATE_LOOPBACK;
use crate::services::Services;
use crate::{blocking, redact};

/// Each hidden path is a mount for every command, and a line that the model reads.
const MAX_HIDDEN: usize = 150;

/// A tree that commands can write in.
pub struct Site {
    pub tree: PathBuf,
    pub scratch: PathBuf,
    /// The tops of the user's working trees that the settings may be keyed by, the nearest first.
    pub tops: Vec<PathBuf>,
    /// Those of them that the tree is a copy of.
    pub originals: Vec<PathBuf>,
    /// Whether commands are kept from reading the originals.
    pub hides_originals: bool,
    /// The files in which the tree differs from them. These are hidden whatever else is.
    pub changed: Vec<PathBuf>,
}

impl Site {
    pub async fn writable(
        &self,
        services: &Services,
        runtime: &Runtime,
        user: &UserSettings,
        program: &Program,
    ) -> Writable {
        let tops: Vec<_> = self.tops.iter().map(PathBuf::as_path).collect();
        let hosts = services.settings.hosts(&tops);
        let mut variables = self.tool_settings(program, hosts.is_empty());
        variables.extend(self.redirected_variables(user, program));
        Writable {
            tree: self.tree.clone(),
            scratch: self.scratch.clone(),
            source: self.originals.first().cloned().unwrap_or_default(),
            hidden: blocking::run(|| self.hidden(services, user, program)),
            has_private_loopback: PRIVATE_LOOPBACK && runtime.has_proxy().await,
            hosts,
            variables,
        }
    }

    /// `None` if the text names none of the originals.
    pub fn redirect(&self, text: &str) -> Option<String> {
        self.originals.iter().find_map(|from| Redirect { from, to: &self.tree }.string(text))
    }

    /// Package managers can't write their caches in the home, and must not look for the network.
    fn tool_settings(&self, program: &Program, is_offline: bool) -> Vec<(String, String)> {
        let mut caches = vec!["UV_CACHE_DIR", "GOCACHE"];
        let mut switches =
            vec![("npm_config_update_notifier", "false"), ("PIP_DISABLE_PIP_VERSION_CHECK", "1")];
        if program.environment.get("CARGO_TARGET_DIR").is_some() {
            caches.push("CARGO_TARGET_DIR");
        }
        if is_offline {
            switches.extend([
                ("CARGO_NET_OFFLINE", "true"),
                ("UV_NO_SYNC", "1"),
                ("UV_OFFLINE", "1"),
            ]);
        } else {
            caches.extend(["npm_config_cache", "PIP_CACHE_DIR"]);
        }
        let cache = |name: &str| (name.to_owned(), self.scratch.join(name).display().to_string());
        let switch = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        caches.into_iter().map(cache).chain(switches.into_iter().map(switch)).collect()
    }

    /// The variables that lead into an original, such as those of an active Python environment.
    fn redirected_variables(
        &self,
        user: &UserSettings,
        program: &Program,
    ) -> Vec<(String, String)> {
        const ENDINGS: [&str; 8] =
            ["PATH", "_ENV", "_ENVIRONMENT", "_PREFIX", "_HOME", "_DIR", "_ROOT", "LIB"];
        let callers =
            program.environment.variables().filter_map(|(name, it)| name.to_str().zip(it.to_str()));
        let callers = callers.filter(|(name, _)| ENDINGS.iter().any(|it| name.ends_with(it)));
        let set = entries(&user.config["shell_environment_policy"]["set"]);
        let set = set.filter_map(|(name, value)| Some((&**name, value.as_str()?)));
        let is_plain = |name: &str, value: &str| {
            name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
                && !name.starts_with("CODEX")
                && !name.starts_with("CLAUDE")
                && redact::text(value) == value
        };
        let plain = callers.chain(set).filter(|(name, value)| is_plain(name, value));
        plain.filter_map(|(name, value)| Some((name.to_owned(), self.redirect(value)?))).collect()
    }

    /// A sandbox can't hide a directory and still show the `.git` in it, from which the copy borrows
    /// its history. So the entries are hidden one by one, directories first.
    fn hidden(&self, services: &Services, user: &UserSettings, program: &Program) -> Vec<PathBuf> {
        if !self.hides_originals {
            return Vec::new();
        }
        let needed = [&services.home.state, &program.codex_home, &program.path, &self.tree];
        let mut search = Hiding {
            site: self,
            home: program
                .environment
                .get("HOME")
                .and_then(|home| Path::new(home).canonicalize().ok()),
            needed: needed.iter().filter_map(|path| path.canonicalize().ok()).collect(),
            passed: self.originals.clone(),
            instructions: user.instruction_files(),
            hidden: Vec::new(),
        };
        if user.has_project_settings {
            // Codex starts there, and reads the instructions of each directory on the way.
            let directories = user.cwd.ancestors();
            let files =
                directories.flat_map(|it| search.instructions.iter().map(|name| it.join(name)));
            let files: Vec<_> = files.filter_map(|file| file.canonicalize().ok()).collect();
            search.passed.extend(files);
            search.passed.push(user.cwd.clone());
        }
        for original in &self.originals {
            search.look_in(original, original);
        }
        let mut hidden = search.hidden;
        hidden.sort_by_cached_key(|path| (!path.is_dir(), path.clone()));
        hidden.dedup();
        hidden.truncate(MAX_HIDDEN);
        let changed =
            self.originals.iter().flat_map(|top| self.changed.iter().map(|it| top.join(it)));
        let is_open = |file: &PathBuf| !hidden.iter().any(|it| file.starts_with(it));
        let changed: Vec<_> =
            changed.filter(|it| is_open(it) && it.is_file() && can_be_hidden(it)).collect();
        [hidden, changed, self.frozen_installs(program)].concat()
    }

    /// The packages that were installed as copies of an original, in the Pythons of the caller's `PATH`.
    fn frozen_installs(&self, program: &Program) -> Vec<PathBuf> {
        let is_project = |path: &Path| self.originals.iter().any(|top| path.starts_with(top));
        let programs = std::env::split_paths(program.environment.get("PATH").unwrap_or_default());
        let programs =
            programs.filter_map(|it| it.canonicalize().ok()).filter(|it| !is_project(it));
        let libraries: BTreeSet<_> = programs.map(|it| it.with_file_name("lib")).collect();
        let sites =
            libraries.iter().flat_map(|it| disk::entries(it)).map(|it| it.join("site-packages"));
        let parts_in = |site: PathBuf| {
            let records = disk::entries(&site).into_iter();
            let parts = records.filter_map(|record| packages::frozen_install(&record, is_project));
            parts.flatten().filter(|name| name != "..").map(move |name| site.join(name))
        };
        BTreeSet::from_iter(sites.flat_map(parts_in)).into_iter().collect()
    }
}

struct Hiding<'a> {
    site: &'a Site,
    home: Option<PathBuf>,
    /// Codex can't run without these, so whatever holds one is not hidden.
    needed: Vec<PathBuf>,
    /// The way to these stays open, and what lies beside that way is hidden.
    passed: Vec<PathBuf>,
    instructions: Vec<&'a str>,
    hidden: Vec<PathBuf>,
}

impl Hiding<'_> {
    fn look_in(&mut self, directory: &Path, original: &Path) {
        let is_in_home = self.home.as_ref().is_some_and(|home| home.starts_with(original));
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let path = entry.path();
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_inert = [".git", ".codex", ".agents"].contains(&&*name)
                || self.instructions.contains(&&*name)
                || name.ends_with(".md")
                || name.starts_with('.') && !path.is_dir();
            let is_copied =
                path.strip_prefix(original).is_ok_and(|it| self.site.tree.join(it).exists());
            // Tools that the copy has not got are still needed where they are.
            let may_be_tools = !is_copied && (is_in_home || name.starts_with('.'));
            if is_inert
                || !can_be_hidden(&path)
                || may_be_tools
                || self.site.originals.contains(&path)
            {
                continue;
            }
            if self.passed.iter().any(|passed| passed.starts_with(&path)) {
                self.look_in(&path, original);
            } else if !self.needed.iter().any(|needed| needed.starts_with(&path)) {
                self.hidden.push(path);
            }
        }
    }
}

/// Codex would take a link for its target, and a path with a wildcard for a pattern.
fn can_be_hidden(path: &Path) -> bool {
    !path.is_symlink() && !path.to_string_lossy().contains(['*', '?', '[', ']'])
}
