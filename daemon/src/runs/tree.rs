//! Telling whether a working tree has changed since a check ran on it.

use std::path::Path;

use codexd_proto::ids::{self, Subject};

use crate::environment::Environment;
use crate::error::Result;
use crate::git::Repository;
use crate::services::Services;

/// A digest of the content of a working tree and its submodules, so a commit does not change it.
pub async fn digest(
    services: &Services,
    subject: &Subject,
    environment: &Environment,
    workspace: &Path,
) -> Result<String> {
    let mut pending = vec![Repository::open(environment, workspace).await?];
    let mut trees = Vec::new();
    while let Some(repository) = pending.pop() {
        let shadow = services.shadows.of(subject, &repository).await?;
        let snapshot = shadow.snapshot(&repository, services.shadows.room()).await?;
        trees.push(snapshot.tree.0);
        for (path, commit) in snapshot.submodules {
            match repository.inner(&path).await {
                Some(inner) => pending.push(inner),
                None => trees.push(commit.0),
            }
        }
    }
    Ok(ids::digest(trees))
}
