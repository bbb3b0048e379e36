//! Making a patch of what Codex has left in its copy.

use std::collections::HashSet;

use codexd_proto::ids::{Oid, WorkId};
use codexd_proto::replies::Code;
use serde::{Deserialize, Serialize};

use super::Delegation;
use super::lineage::Lineage;
use crate::environment::Environment;
use crate::error::{Error, Raise, Result};
use crate::git::{Repository, Shadow, patch};
use crate::services::Services;
use crate::text;

const AFTER_APPLIED: &str =
    "The earlier job's patch was applied, so this one has only what has changed since then.";
const UNDOES_UNAPPLIED: &str = "This follow-up undoes the earlier job's patch, which was not \
applied. If you apply that one after all, apply this one too.";

/// The copy's files after a turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub tree: Oid,
    /// On what the tree leaves out, and on what its check has done.
    pub warnings: Vec<String>,
}

/// What a job has made.
pub struct Product {
    pub candidate: Candidate,
    /// The change from the last tree that the user has applied, or else from the base.
    pub(super) patch: Vec<u8>,
    /// How the patch stands to those of the earlier jobs, where it could mislead by itself.
    pub(super) note: Option<&'static str>,
    /// The patch's files that a git filter encrypts or replaces.
    pub(super) filtered: HashSet<String>,
    /// Keeps the tree from being pruned until the lineage records it.
    _shadow: Shadow,
}

impl Delegation {
    /// The work so far. If no patch can be made, the copy itself is kept, and the error says where.
    pub async fn collect(
        &self,
        services: &Services,
        job: &WorkId,
        environment: &Environment,
    ) -> Result<Product> {
        let collect = async {
            let shadow = self.shadow(services, environment).await?;
            let attempt = async || {
                let found = self.slot.collect(&shadow).await?;
                let ignored = found.ignored.iter().map(|path| path.to_string_lossy().into_owned());
                let unreadable = found.omitted.into_iter().map(|omitted| omitted.path);
                let lists: [(_, Vec<_>); 2] = [
                    ("what git ignores", ignored.collect()),
                    ("what git can't read", unreadable.collect()),
                ];
                let lists = lists.into_iter().filter(|(_, paths)| !paths.is_empty());
                let warnings = lists.map(|(what, paths)| {
                    format!("The patch leaves out {what}: {}.", text::some_of(&paths))
                });
                let mut candidate = Candidate { tree: found.tree, warnings: warnings.collect() };
                candidate.warnings.extend(self.dropped_in_rebase(&shadow, &candidate.tree).await?);
                self.product(services, environment, candidate).await
            };
            match attempt().await {
                Err(_) if self.restore_objects(&shadow, environment).await.is_ok() => {
                    attempt().await
                }
                made => made,
            }
        };
        collect.await.map_err(|error: Error| {
            let place = services.home.kept().join(job.as_ref());
            let _ = self.slot.set_aside(&place);
            let kept = if place.exists() {
                format!(" Codex's files are kept in {}.", place.display())
            } else {
                String::new()
            };
            Code::WorktreeError.error(format_args!("No patch could be made: {error}{kept}"))
        })
    }

    /// Words on the earlier work that a rebase could not merge, and that Codex has not done again.
    async fn dropped_in_rebase(&self, shadow: &Shadow, tree: &Oid) -> Result<Option<String>> {
        let Some(rebased) = self.rebased.as_ref().filter(|it| !it.unmerged.is_empty()) else {
            return Ok(None);
        };
        let changed = shadow.differing(&self.base, tree).await?;
        let dropped =
            super::take::names(rebased.unmerged.iter().filter(|it| !changed.contains(it)));
        Ok((!dropped.is_empty()).then(|| {
            format!("The earlier changes to {} could not be merged, and only the patch of job {} has them.", text::some_of(&dropped), rebased.job)
        }))
    }

    pub async fn product(
        &self,
        services: &Services,
        environment: &Environment,
        candidate: Candidate,
    ) -> Result<Product> {
        let shadow = self.shadow(services, environment).await?;
        let lineage = Lineage::load(&services.store, &self.id)?;
        let start = lineage.start_of(lineage.trees.len());
        let patch = shadow.patch(start, &candidate.tree).await?;
        let note = match (patch.is_empty(), *start == self.base) {
            (true, _) if candidate.tree != *lineage.latest() => Some(UNDOES_UNAPPLIED),
            (false, false) => Some(AFTER_APPLIED),
            _ => None,
        };
        let filtered = async {
            let source = Repository::open(environment, &self.slot.source).await?;
            source.filtered_in(&[&patch], || services.sandboxed_git(environment, &source)).await
        };
        let filtered = filtered.await.unwrap_or_default();
        Ok(Product { candidate, patch, note, filtered, _shadow: shadow })
    }
}

impl Product {
    /// The files that the patch touches, under their old names and their new ones.
    pub fn paths(&self) -> Vec<String> {
        let sections = patch::sections(&self.patch);
        sections.iter().flat_map(|section| section.paths().cloned()).collect()
    }
}
