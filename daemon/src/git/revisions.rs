//! The two states of a repository that a review compares.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use codexd_proto::ids::Oid;
use codexd_proto::replies::{Code, ReviewedRange};
use serde::{Deserialize, Serialize};

use super::Repository;
use super::history::ForkPoint;
use super::repository::Listing;
use crate::error::{Error, Raise, Result};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Revisions {
    /// `None` if the changes start from an empty tree.
    pub base: Option<Oid>,
    /// The branch that the work has left at `base`.
    #[serde(default)]
    pub base_name: Option<String>,
    /// `None` stands for the working tree or the index.
    pub head: Option<Oid>,
    /// The changes lead to the index.
    #[serde(default)]
    pub is_staged: bool,
}

impl From<Revisions> for ReviewedRange {
    fn from(Revisions { base, base_name, head, is_staged }: Revisions) -> Self {
        Self { base, base_name, head, staged: is_staged }
    }
}

impl Revisions {
    /// What `HEAD` has added since it left `base`, and a warning if that may be too little.
    pub async fn branch(
        repository: &Repository,
        base: Option<&str>,
    ) -> Result<(Self, Option<String>)> {
        let invalid = |why| Code::InvalidBase.error(why).detail("field", "base");
        let copies = repository.copies_of(base).await?;
        if copies.is_empty() {
            return Err(invalid(match base {
                Some(_) => "base names no commit here.",
                None => "No default branch was found. Pass base.",
            }));
        }
        let head = repository.head.clone().ok_or_else(|| invalid("HEAD has no commit yet."))?;
        let unrelated = "base and HEAD have no common ancestor. In a shallow clone, fetch more.";
        let fork = repository.fork_point(&copies, &head).await?;
        let ForkPoint { commit, from, ahead_of } = fork.ok_or_else(|| invalid(unrelated))?;
        let warning = ahead_of.map(|other| {
            format!("The review starts on {from}, after commits that {other} lacks. To review those too, pass {other} as base.")
        });
        Ok((
            Self { base: Some(commit), base_name: Some(from), head: Some(head), is_staged: false },
            warning,
        ))
    }

    /// One commit, or a range such as `A..B`. A merge is compared with its first parent.
    pub async fn commits(repository: &Repository, revision: &str) -> Result<Self> {
        let Some(head) = repository.commit(revision).await? else {
            return Self::range(repository, revision).await;
        };
        let base = repository.commit(&format!("{head}^")).await?;
        let object = repository.git.command("cat-file commit").arg(&head).run().await?;
        if base.is_none() && object.lines().nth(1).is_some_and(|line| line.starts_with(b"parent "))
        {
            return Err(invalid_commit(
                "That commit's parent is not in this shallow clone. Run `git fetch --deepen=1`.",
            ));
        }
        Ok(Self { base, head: Some(head), ..Self::default() })
    }

    /// What the range's end has added since it left the range's start.
    async fn range(repository: &Repository, range: &str) -> Result<Self> {
        let unknown = || invalid_commit("commit names no commit here, and no range such as A..B.");
        let (start, end) =
            range.split_once("...").or(range.split_once("..")).ok_or_else(unknown)?;
        let [start, end] = [start, end].map(|name| if name.is_empty() { "HEAD" } else { name });
        let (start, end) = tokio::try_join!(repository.commit(start), repository.commit(end))?;
        let (start, end) = start.zip(end).ok_or_else(unknown)?;
        match repository.merge_base(&start, &end).await? {
            Some(base) if base == end && start != end => {
                Err(invalid_commit("That range has no commit. The older end comes first."))
            }
            Some(base) => Ok(Self { base: Some(base), head: Some(end), ..Self::default() }),
            None => Err(invalid_commit(
                "The range's ends have no common ancestor. In a shallow clone, fetch more.",
            )),
        }
    }

    /// Returns a set that contains each of `paths` that is in the working tree or in either commit.
    /// Every path in the set begins with `./`.
    pub async fn seen_among(
        &self,
        repository: &Repository,
        paths: &[PathBuf],
    ) -> Result<HashSet<PathBuf>> {
        let mut files = Vec::new();
        if !paths.is_empty() {
            let Listing { tracked, untracked, submodules, .. } = repository.list(paths).await?;
            files.extend(tracked.into_iter().chain(untracked));
            files.extend(submodules.into_iter().map(|(path, _)| path));
            for commit in [&self.base, &self.head].into_iter().flatten() {
                let list = repository.git.command("ls-tree -r -z --name-only").arg(commit);
                files.extend(list.arg("--").args(paths).paths().await?);
            }
        }
        let steps = files.iter().flat_map(|file| file.ancestors());
        Ok(steps.map(|path| Path::new(".").join(path)).collect())
    }
}

fn invalid_commit(why: &str) -> Error {
    Code::InvalidCommit.error(why).detail("field", "commit")
}
