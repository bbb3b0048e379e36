//! Choosing the ignored files that a copy of a working tree needs in order to run.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use walkdir::WalkDir;

use super::Repository;
use super::command::{path, records};
use crate::disk::packages;
use crate::error::Result;
use crate::settings::{Keyed, Settings};
use crate::{blocking, text};

const INCLUDE_FILE: &str = ".worktreeinclude";
/// Each dependency is an argument of several git commands.
const MAX_PATHS: usize = 2000;

#[derive(Default)]
pub struct Dependencies {
    /// From the top of the tree. None lies below another.
    pub paths: Vec<PathBuf>,
    /// On the entries that could not be used.
    pub warnings: Vec<String>,
    /// The other ignored files and directories, but for caches.
    pub left_out: Vec<String>,
}

/// A line of `.worktreeinclude`, or an entry of `[dependencies]`.
struct Entry {
    /// As a warning names it.
    label: String,
    pattern: Gitignore,
    /// The steps of the pattern before its first wildcard. Empty if it matches at any depth.
    prefix: PathBuf,
    /// An entry for all repositories need not match in each.
    must_match: bool,
    has_matched: bool,
}

struct Search<'a> {
    top: &'a Path,
    entries: Vec<Entry>,
    found: BTreeSet<PathBuf>,
    warnings: Vec<String>,
}

impl Repository {
    /// What package managers have installed, and what the person has named. All of it is ignored.
    pub async fn dependencies(&self, settings: &Settings) -> Result<Dependencies> {
        let list = "ls-files -z --others --ignored --exclude-standard --directory";
        let ignored = self.git.command(list).paths().await?;
        let mut ignored: Vec<PathBuf> =
            ignored.iter().map(|it| it.components().collect()).collect();
        // Git may list a directory and also what is in it. The directory must come first.
        ignored.sort();
        Ok(blocking::run(|| {
            let mut search = Search::new(self, settings);
            for path in &ignored {
                search.look_at(path);
            }
            search.finish(&ignored)
        }))
    }

    /// Splits another tree's dependencies into those that this tree can take, and those that its git
    /// would see or has files at.
    pub async fn split_ignored(
        &self,
        from: &Path,
        paths: Vec<PathBuf>,
    ) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
        let tracked = self.list(&[]).await?.tracked;
        let taken: HashSet<_> = tracked.iter().flat_map(|file| file.ancestors()).collect();
        let (mut free, mut others): (Vec<_>, Vec<_>) =
            paths.into_iter().partition(|it| !taken.contains(&**it));
        // A pattern may be for directories only, and these are not there yet.
        let asked =
            free.iter().map(|it| if from.join(it).is_dir() { it.join("") } else { it.clone() });
        let check = self
            .git
            .clone()
            .variable("GIT_LITERAL_PATHSPECS", "0")
            .command("check-ignore -z --stdin");
        let ignored = check.records(asked).attempt().await?.unwrap_or_default();
        let ignored: HashSet<_> = records(&ignored).map(path).collect();
        // A Python environment may ignore itself.
        let ignores_itself = |it: &PathBuf| from.join(it).join(".gitignore").is_file();
        others.extend(free.extract_if(.., |it| !ignored.contains(it) && !ignores_itself(it)));
        Ok((free, others))
    }
}

impl<'a> Search<'a> {
    fn new(repository: &'a Repository, settings: &Settings) -> Self {
        let top = &*repository.top;
        let mut search =
            Self { top, entries: Vec::new(), found: BTreeSet::new(), warnings: Vec::new() };
        match fs::read(top.join(INCLUDE_FILE)) {
            Ok(bytes) if bytes.contains(&0) => {
                search.warnings.push(format!("{INCLUDE_FILE} was not used. Save it as UTF-8."));
            }
            Ok(bytes) => {
                let lines = String::from_utf8_lossy(&bytes);
                let lines = lines.trim_start_matches('\u{feff}').lines().map(str::trim_end);
                for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
                    search.add(format!("`{line}` in {INCLUDE_FILE}"), line, true);
                }
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => search.warnings.push(format!("{INCLUDE_FILE} was not used: {error}.")),
        }
        search.warnings.extend(settings.misplaced_keys(top).map(|key| {
            format!("The key {key:?} in config.toml was not used. A key is the whole path of a repository's top.")
        }));
        for Keyed { value: entries, is_for_all } in settings.dependencies.of(&repository.tops()) {
            for entry in entries {
                let label = format!("`{entry}` in [dependencies]");
                let path = Path::new(entry).strip_prefix(top).unwrap_or(entry.as_ref());
                if path.is_absolute() {
                    search.warnings.push(format!("{label} is outside the repository."));
                } else {
                    search.add(label, &format!("/{}", path.display()), !is_for_all);
                }
            }
        }
        search
    }

    fn add(&mut self, label: String, line: &str, must_match: bool) {
        let line = line.replace("/./", "/");
        let line = line.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(&line);
        let path = Path::new(line.trim_start_matches(['!', '/']));
        if path.components().any(|step| step == Component::ParentDir) {
            return self.warnings.push(format!("{label} is outside the repository."));
        }
        let is_anchored = line.trim_end_matches('/').contains('/');
        let is_literal = |step: &Component| {
            !step.as_os_str().to_string_lossy().contains(['*', '?', '[', '{', '\\'])
        };
        let prefix = path.components().take_while(|step| is_anchored && is_literal(step)).collect();
        match GitignoreBuilder::new(".").add_line(None, line).and_then(|it| it.build()) {
            Ok(pattern) => {
                self.entries.push(Entry { label, pattern, prefix, must_match, has_matched: false })
            }
            Err(error) => self.warnings.push(format!("{label} is no pattern: {error}.")),
        }
    }

    /// Takes what is wanted of one ignored file or directory.
    fn look_at(&mut self, ignored: &Path) {
        let top = self.top;
        let mut walk = WalkDir::new(top.join(ignored)).follow_root_links(false).into_iter();
        while let Some(next) = walk.next() {
            let Ok(found) = next else { continue };
            let Ok(path) = found.path().strip_prefix(top) else { continue };
            let is_directory = found.file_type().is_dir();
            let is_installed = || found.depth() == 0 && packages::is_installed(top, path);
            let is_named = self.is_named(path, is_directory || found.path().is_dir());
            let is_wanted =
                is_named.unwrap_or_else(is_installed) && !self.has_exception_below(path);
            if is_wanted && !path.ancestors().any(|above| self.found.contains(above)) {
                self.found.insert(path.to_owned());
            }
            let may_match = |entry: &Entry| entry.may_match_below(path);
            if is_directory
                && (is_wanted || found.file_name() == ".git" || !self.entries.iter().any(may_match))
            {
                walk.skip_current_dir();
            }
        }
    }

    /// The last entry that matches decides, as in a `.gitignore`. `None` if none does.
    fn is_named(&mut self, path: &Path, is_directory: bool) -> Option<bool> {
        let mut is_named = None;
        for entry in &mut self.entries {
            let matched = entry.pattern.matched_path_or_any_parents(path, is_directory);
            if !matched.is_none() {
                entry.has_matched = true;
                is_named = Some(matched.is_ignore());
            }
        }
        is_named
    }

    /// Whether an entry with `!` may take something out of this directory, which is then copied
    /// piece by piece. Packages are copied whole.
    fn has_exception_below(&self, path: &Path) -> bool {
        let is_exception = |it: &Entry| it.pattern.num_whitelists() > 0 && it.may_match_below(path);
        self.entries.iter().any(is_exception)
            && self.top.join(path).is_dir()
            && !packages::is_installed(self.top, path)
    }

    fn finish(mut self, ignored: &[PathBuf]) -> Dependencies {
        for entry in
            self.entries.iter().filter(|it| !it.has_matched && it.pattern.num_ignores() > 0)
        {
            let exists =
                entry.prefix.file_name().is_some() && self.top.join(&entry.prefix).exists();
            let is_copied = exists && self.found.iter().any(|path| entry.prefix.starts_with(path));
            if !is_copied && (entry.must_match || exists) {
                self.warnings.push(format!("{} matches nothing that git ignores.", entry.label));
            }
        }
        let is_cache = |path: &Path| path.to_string_lossy().contains("cache");
        let is_copied = |path: &Path| path.ancestors().any(|it| self.found.contains(it));
        let left_out = ignored.iter().filter(|it| !is_copied(it) && !is_cache(it));
        let left_out = left_out.map(|path| path.display().to_string()).collect();
        let mut paths = Vec::from_iter(self.found);
        if paths.len() > MAX_PATHS {
            paths.sort_by_cached_key(|path| !self.top.join(path).is_dir());
            let rest = Vec::from_iter(paths.drain(MAX_PATHS..).map(|it| it.display().to_string()));
            self.warnings.push(format!(
                "The copy gets at most {MAX_PATHS} dependencies, and lacks {}. Name their directories instead.",
                text::some_of(&rest)
            ));
        }
        Dependencies { paths, warnings: self.warnings, left_out }
    }
}

impl Entry {
    fn may_match_below(&self, directory: &Path) -> bool {
        self.prefix.starts_with(directory) || directory.starts_with(&self.prefix)
    }
}
