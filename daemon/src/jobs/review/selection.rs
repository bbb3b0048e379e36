//! Which changes a caller wants reviewed, and gathering them from git.

use std::path::{Path, PathBuf};

use codexd_proto::replies::Code;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::brief::Brief;
use crate::calls::Call;
use crate::error::{Context, Raise, Result};
use crate::git::Repository;
use crate::git::changes::Revisions;
use crate::real_path::RealPath;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Selection {
    /// Default working_tree: all that is not committed.
    scope: Option<Scope>,
    /// For branch: what HEAD is compared with. Default: the default branch.
    #[schemars(regex(pattern = "^[^\\x00-\\x1f]{1,1000}$"))]
    base: Option<String>,
    /// For commit: any revision. Default HEAD.
    #[schemars(regex(pattern = "^[^\\x00-\\x1f]{1,1000}$"))]
    commit: Option<String>,
    /// Only these files or directories.
    #[serde(default)]
    #[schemars(length(max = 10_000))]
    paths: Vec<PathBuf>,
    /// Default include. explicit_only takes those under paths.
    untracked: Option<Untracked>,
    /// What to look at most, such as security.
    focus: Option<String>,
    /// Material to consider, such as the purpose of the change.
    extra_context: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Scope {
    WorkingTree,
    Branch,
    Commit,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Untracked {
    Include,
    ExplicitOnly,
    Exclude,
}

impl Selection {
    fn scope(&self) -> Result<Scope> {
        match (self.scope, &self.base, &self.commit) {
            (None | Some(Scope::WorkingTree), None, None) => Ok(Scope::WorkingTree),
            (None | Some(Scope::Branch), _, None) => Ok(Scope::Branch),
            (None | Some(Scope::Commit), None, _) => Ok(Scope::Commit),
            _ => Err(Code::InvalidArguments
                .error("base goes with the scope branch, and commit with the scope commit.")
                .detail("field", "scope")),
        }
    }

    pub fn title(&self) -> String {
        match self.scope() {
            Ok(Scope::Branch) => {
                format!("review since {}", self.base.as_deref().unwrap_or("the default branch"))
            }
            Ok(Scope::Commit) => format!("review of {}", self.commit.as_deref().unwrap_or("HEAD")),
            _ => "review of the working tree".to_owned(),
        }
    }

    /// What the model is to review, and the prompt for each part of that.
    pub async fn gather(&self, call: &Call, workspace: &Path) -> Result<(Brief, Vec<String>)> {
        let services = &call.services;
        let scope = self.scope()?;
        let focus = self.focus.as_deref();
        let context = self.extra_context.as_deref();
        services.check_prompt(&[focus, context].map(Option::unwrap_or_default).concat())?;
        let repository = Repository::open_for_work(&call.caller.environment, workspace).await?;
        let revisions = match scope {
            Scope::WorkingTree => Revisions::working_tree(&repository),
            Scope::Branch => Revisions::branch(&repository, self.base.as_deref()).await?,
            Scope::Commit => {
                Revisions::commit(&repository, self.commit.as_deref().unwrap_or("HEAD")).await?
            }
        };
        // A subject that is kept to a part of the repository gets that part reviewed.
        let whole = call
            .granted(RealPath::resolve(&repository.top, "The repository")?)
            .is_err()
            .then(|| PathBuf::from("."));
        let named = if self.paths.is_empty() { whole.as_slice() } else { &self.paths };
        let located = named.iter().map(|path| locate(call, &repository, &workspace.join(path)));
        let located = located.collect::<Result<Vec<_>>>()?;
        let paths: Vec<_> = located.iter().flatten().cloned().collect();
        let seen = revisions.seen_among(&repository, &paths).await?;
        let is_unseen = |path: &Option<PathBuf>| path.as_ref().is_none_or(|it| !seen.contains(it));
        if let Some(index) = located.iter().position(is_unseen) {
            let message = format!(
                "paths[{index}], {:?}, is nothing that git sees in this repository: it is missing, \
                 ignored, or in a submodule. Patterns are not expanded, and a revision goes in \
                 base or commit.",
                named[index]
            );
            return Err(Code::InvalidPaths.error(message).detail("field", "paths"));
        }
        let untracked = match self.untracked {
            None | Some(Untracked::Include) => true,
            Some(Untracked::ExplicitOnly) => !self.paths.is_empty(),
            Some(Untracked::Exclude) => false,
        };
        let sandboxed = || services.sandboxed_git(&call.caller.environment, &repository);
        let scratch = services.home.scratch();
        let changes =
            revisions.changes(&repository, &paths, untracked, &scratch, sandboxed).await?;
        let settings = services.settings.clone();
        let brief = tokio::task::spawn_blocking(move || {
            Brief::new(repository.top, revisions, changes, &settings)
        });
        let brief = brief.await.context("preparing the review")?;
        let prompts = brief.prompts(focus, context);
        prompts.iter().try_for_each(|prompt| services.check_prompt(prompt))?;
        Ok((brief, prompts))
    }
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
