//! The files, directories and patterns that a review is narrowed to.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use codexd_proto::replies::Code;
use globset::{Glob, GlobMatcher};

use crate::calls::Call;
use crate::error::{Raise, Result};
use crate::git::changes::Changes;
use crate::git::{Repository, patch};
use crate::real_path::RealPath;

/// None stands for the whole repository.
pub struct Paths(Vec<Named>);

/// One of the caller's `paths`.
struct Named {
    given: PathBuf,
    /// The part before any pattern, from the top of the repository and beginning with `./`.
    /// `None` if it is outside.
    root: Option<PathBuf>,
    /// The rest as it was written, and as a pattern. As in git, `*` also matches `/`.
    pattern: Option<(PathBuf, GlobMatcher)>,
}

impl Paths {
    pub fn locate(
        call: &Call,
        repository: &Repository,
        workspace: &Path,
        given: &[PathBuf],
    ) -> Result<Self> {
        let named = |given: &PathBuf| {
            let (literal, pattern) = split(&workspace.join(given));
            Ok(Named { given: given.clone(), root: locate(call, repository, &literal)?, pattern })
        };
        given.iter().map(named).collect::<Result<_>>().map(Self)
    }

    /// The paths for git to look at, which hold every file that is meant.
    pub fn roots(&self) -> Vec<PathBuf> {
        self.0.iter().filter_map(|named| named.root.clone()).collect()
    }

    pub fn steps_of_patterns(&self) -> Vec<&OsStr> {
        self.0.iter().flat_map(|named| &named.pattern).flat_map(|(written, _)| written).collect()
    }

    /// Whether a file is meant, by its path from the top of the repository.
    pub fn cover(&self, file: &str) -> bool {
        let file = Path::new(".").join(file);
        self.0.is_empty() || self.0.iter().any(|named| named.covers(&file))
    }

    /// Fails for the first that names none of the paths that git has `seen` below the roots.
    pub fn require_seen(&self, seen: &HashSet<PathBuf>) -> Result<()> {
        let is_seen = |named: &Named| match (&named.root, &named.pattern) {
            (None, _) => false,
            (Some(root), None) => seen.contains(root),
            (Some(_), Some(_)) => seen.iter().any(|path| named.covers(path)),
        };
        let Some(index) = self.0.iter().position(|named| !is_seen(named)) else { return Ok(()) };
        let message = format!(
            "paths[{index}], {:?}, matches nothing that git sees in this repository: it is missing, \
             ignored, or in a submodule. A revision goes in base or commit.",
            self.0[index].given
        );
        Err(Code::InvalidPaths.error(message).detail("field", "paths"))
    }

    /// Drops the changes below the roots that no pattern matches.
    pub fn narrow(&self, changes: &mut Changes, top: &Path) {
        if self.0.iter().all(|named| named.pattern.is_none()) {
            return;
        }
        for patch in [&mut changes.patch, &mut changes.staged] {
            *patch = patch::only(patch, |section| section.paths().any(|path| self.cover(path)));
        }
        // A directory that is left out may hold files that match.
        changes.omitted.retain(|it| self.cover(&it.path) || top.join(&it.path).is_dir());
    }
}

impl Named {
    fn covers(&self, file: &Path) -> bool {
        let Some(rest) = self.root.as_ref().and_then(|root| file.strip_prefix(root).ok()) else {
            return false;
        };
        self.pattern.as_ref().is_none_or(|(written, pattern)| {
            // A deleted file can have a name such as `[id].tsx`.
            rest.starts_with(written) || rest.ancestors().any(|path| pattern.is_match(path))
        })
    }
}

/// Splits a path before its first step that is a pattern. A name that exists is none.
fn split(path: &Path) -> (PathBuf, Option<(PathBuf, GlobMatcher)>) {
    let is_pattern = |step: &&Path| {
        step.file_name().is_some_and(|name| name.to_string_lossy().contains(['*', '?', '[', '{']))
            && step.symlink_metadata().is_err()
    };
    let first_pattern = path.ancestors().filter(is_pattern).last();
    let parts = first_pattern.and_then(Path::parent).and_then(|literal| {
        let rest = path.strip_prefix(literal).ok()?;
        let pattern = Glob::new(rest.to_str()?).ok()?.compile_matcher();
        // The dot has a link to a directory followed.
        Some((literal.join("."), Some((rest.to_owned(), pattern))))
    });
    parts.unwrap_or_else(|| (path.to_owned(), None))
}

/// The path from the top of the repository. `None` if it is outside.
fn locate(call: &Call, repository: &Repository, path: &Path) -> Result<Option<PathBuf>> {
    // The last step may be a link that is itself under review.
    let real = if !path.is_dir() || path.starts_with(&repository.top) && path.is_symlink() {
        RealPath::resolve_but_last(path, "paths")
    } else {
        RealPath::resolve(path, "paths")
    };
    let Ok(real) = real else { return Ok(None) };
    let Ok(inner) = real.strip_prefix(&repository.top) else { return Ok(None) };
    call.granted(real.clone())?;
    Ok(Some(Path::new(".").join(inner)))
}
