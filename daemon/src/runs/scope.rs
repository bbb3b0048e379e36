//! Keeping a run's changes within its `accepted_scope`.

use std::path::{Path, PathBuf};

use codexd_proto::replies::AcceptedScope;
use ignore::gitignore::GitignoreBuilder;

use super::record::Run;
use crate::error::Result;
use crate::git::Repository;

impl Run {
    /// The files that commits since the run's start have changed outside its scope. Acceptance
    /// needs a clean tree in any case. Nothing if the scope is prose.
    pub async fn outside_scope(&self, repository: &Repository) -> Result<Vec<String>> {
        let Some(start) = &self.ledger.start else { return Ok(Vec::new()) };
        let changed = repository.changed_since(start.commit.as_ref()).await?;
        let below = self.workspace.strip_prefix(&repository.top).unwrap_or(Path::new(""));
        let Some(patterns) = patterns(&self.terms.accepted_scope, &self.workspace, below, &changed)
        else {
            return Ok(Vec::new());
        };
        let mut scope = GitignoreBuilder::new(".");
        for pattern in &patterns {
            let _ = scope.add_line(None, pattern);
        }
        let scope = scope.build().unwrap_or_else(|_| ignore::gitignore::Gitignore::empty());
        let is_outside =
            |path: &&PathBuf| !scope.matched_path_or_any_parents(path, false).is_ignore();
        Ok(changed.iter().filter(is_outside).map(|path| path.display().to_string()).collect())
    }
}

/// The scope's paths, as patterns from the top of the repository. A word is a path if it looks like
/// one, if there is such a file or directory, or if it is a whole entry of a list. `None` unless some entry is made only of paths.
fn patterns(
    scope: &AcceptedScope,
    workspace: &Path,
    below: &Path,
    changed: &[PathBuf],
) -> Option<Vec<String>> {
    let is_list = matches!(scope, AcceptedScope::Many(_));
    let entries = match scope {
        AcceptedScope::Many(entries) => &entries[..],
        AcceptedScope::One(entry) => std::slice::from_ref(entry),
    };
    let from_top = |word: &str| {
        let path = Path::new(word);
        crate::disk::redirect::normalized(&below.join(path.strip_prefix(workspace).unwrap_or(path)))
    };
    let exists = |word: &str| {
        workspace.join(word).exists() || changed.iter().any(|it| it.starts_with(from_top(word)))
    };
    let looks_like_one = |word: &str| {
        word.contains(['/', '*']) || Path::new(word).extension().is_some_and(|it| !it.is_empty())
    };
    let paths_of = |entry: &'_ String| -> Option<Vec<String>> {
        let is_word = !entry.contains([' ', ',']);
        if !entry.trim().is_empty() && (exists(entry) || is_list && is_word) {
            return Some(vec![entry.clone()]);
        }
        let words =
            entry.split(|c: char| c == ',' || c.is_whitespace()).filter(|it| !it.is_empty());
        let words: Vec<_> = words.map(str::to_owned).collect();
        (!words.is_empty() && words.iter().all(|it| looks_like_one(it) || exists(it)))
            .then_some(words)
    };
    let pattern = |word: String| match from_top(&word) {
        path if path.as_os_str().is_empty() => "*".to_owned(),
        // As in a `.gitignore`, `*.md` matches at any depth.
        _ if word.starts_with('*') && !word.contains('/') => {
            Path::new("/").join(below).join("**").join(word).display().to_string()
        }
        // A name such as `[id]` is no pattern.
        path if exists(&word) => {
            format!("/{}", path.display()).replace('[', "\\[").replace('{', "\\{")
        }
        path => format!("/{}", path.display()),
    };
    let patterns: Vec<_> = entries.iter().filter_map(paths_of).flatten().map(pattern).collect();
    (!patterns.is_empty()).then_some(patterns)
}
