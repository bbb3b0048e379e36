//! Switching off the programs that a repository's settings would have git run.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::command::{path, records, split_once};
use super::{Git, Repository};
use crate::error::Result;

/// Switches off each filter and hook that the settings define.
pub fn disarm(git: Git, config: &[u8]) -> Git {
    records(config).map(|entry| split_once(entry, b'\n').0).fold(git, |git, key| {
        let stem = &key[..key.iter().rposition(|byte| *byte == b'.').unwrap_or(0)];
        let off = |git: Git, (name, value): (&str, &str)| {
            git.setting(OsStr::from_bytes(&[stem, b".", name.as_bytes()].concat()), value)
        };
        if stem.starts_with(b"filter.") {
            [("clean", ""), ("smudge", ""), ("process", ""), ("required", "false")]
                .into_iter()
                .fold(git, off)
        } else if stem.starts_with(b"hook.") {
            off(git, ("enabled", "false"))
        } else {
            git
        }
    })
}

impl Repository {
    /// A git that is also disarmed against every conditionally included file of settings. A
    /// checkout in another place or on another branch needs this, since other `includeIf`s hold
    /// there.
    pub(super) async fn disarmed_everywhere(&self) -> Result<Git> {
        let mut git = self.git.clone();
        let mut files = self.conditional_includes(None, &self.config).await?;
        let mut seen = HashSet::new();
        while let Some(file) = files.pop() {
            if let Some(file) = file.canonicalize().ok().filter(|file| seen.insert(file.clone())) {
                let list = self.git.command("config --includes --list -z --file").arg(&file);
                let config = list.run().await?;
                git = disarm(git, &config);
                files.extend(self.conditional_includes(Some(&file), &config).await?);
            }
        }
        Ok(git)
    }

    /// The files that the `includeIf`s in `config` name. `config` lists the settings of `file`, or
    /// those of the repository if `file` is `None`.
    async fn conditional_includes(
        &self,
        file: Option<&Path>,
        config: &[u8],
    ) -> Result<Vec<PathBuf>> {
        let is_one = |key: &[u8]| key.starts_with(b"includeif.") && key.ends_with(b".path");
        if !records(config).any(|entry| is_one(split_once(entry, b'\n').0)) {
            return Ok(Vec::new());
        }
        let find = self.git.command("config --includes -z --show-origin --type=path");
        let find = find.args(file.iter().flat_map(|file| [Path::new("--file"), file]));
        let found = find.args(["--get-regexp", r"^includeif\..*\.path$"]).run().await?;
        let target = |[origin, entry]: &[&[u8]; 2]| {
            let origin = self.top.join(path(split_once(origin, b':').1));
            origin.with_file_name("").join(path(split_once(entry, b'\n').1))
        };
        Ok(Vec::from_iter(records(&found)).as_chunks().0.iter().map(target).collect())
    }
}
