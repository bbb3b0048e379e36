//! Having Codex review changes.

use std::path::{Path, PathBuf};

use codexd_proto::replies::{Code, JobKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::job::start::{self, Async, JobArguments, Starter};
use super::{Call, Entry, Operation, Risk, Set, entry};
use crate::access::{Need, roots};
use crate::error::{Context, Raise, Result};
use crate::git::Repository;
use crate::git::changes::Revisions;
use crate::jobs::Offer;
use crate::jobs::record::Job;
use crate::jobs::review::Brief;

pub fn entries() -> Vec<Entry> {
    vec![entry::<Review>(), entry::<Async<Review>>(), entry::<DryRun>()]
}

/// Have OpenAI Codex review git changes: uncommitted ones, a branch or a commit, of any size. It
/// can change nothing. Returns a verdict, findings with file and line, and any files left out.
#[derive(Deserialize, JsonSchema)]
struct Review {
    #[serde(flatten)]
    selection: Selection,
    #[serde(flatten)]
    run: JobArguments,
}

/// What codex_review_changes would send, with its size and coverage. No model call. With detail
/// full, the prompts themselves.
#[derive(Deserialize, JsonSchema)]
struct DryRun {
    #[serde(flatten)]
    review: Review,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Selection {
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

impl Operation for Review {
    const NAME: &str = "codex_review_changes";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::ReadOnly;
    type Output = Value;

    async fn needs(&mut self, call: &Call) -> Result<Need> {
        self.run.needs(call).await
    }

    async fn run(self, call: &Call) -> Result<Value> {
        let Self { selection, run } = self;
        let job =
            run.job(call, JobKind::Review, &selection.title(), &json!(selection).to_string())?;
        let offer = async |job: Job| {
            let (brief, prompts) = selection.gather(call, &job.workspace.path).await?;
            Ok(Offer::review(job, brief.material, prompts))
        };
        start::submit(call, job, offer, run.wait()).await
    }
}

impl Starter for Review {
    const ASYNC_NAME: &str = "codex_review_changes_async";

    fn options(&mut self) -> &mut JobArguments {
        &mut self.run
    }
}

impl Operation for DryRun {
    const NAME: &str = "codex_dry_run";
    const SET: Set = Set::MoreJobs;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let Review { selection, run } = self.review;
        let workspace = run.workspace(call)?.path;
        let (Brief { material, .. }, prompts) = selection.gather(call, &workspace).await?;
        let part = |(files, prompt): (_, &String)| json!({"files": files, "prompt_bytes": prompt.len(), "prompt": run.is_full().then_some(prompt)});
        Ok(json!({
            "tool": Self::NAME,
            "cwd": workspace,
            "sandbox": "read-only",
            "would_call_model": !prompts.is_empty(),
            "prompt_bytes": prompts.iter().map(String::len).sum::<usize>(),
            "revisions": material.revisions,
            "context_summary": material.summary,
            "coverage": material.coverage(),
            "redacted_paths": material.redacted_paths,
            "parts": material.parts.iter().zip(&prompts).map(part).collect::<Value>(),
        }))
    }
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

    fn title(&self) -> String {
        match self.scope() {
            Ok(Scope::Branch) => {
                format!("review since {}", self.base.as_deref().unwrap_or("the default branch"))
            }
            Ok(Scope::Commit) => format!("review of {}", self.commit.as_deref().unwrap_or("HEAD")),
            _ => "review of the working tree".to_owned(),
        }
    }

    async fn gather(&self, call: &Call, workspace: &Path) -> Result<(Brief, Vec<String>)> {
        let (services, scope) = (call.services(), self.scope()?);
        let (focus, context) = (self.focus.as_deref(), self.extra_context.as_deref());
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
        let whole = call.granted(repository.top.clone()).is_err().then(|| PathBuf::from("."));
        let named = if self.paths.is_empty() { whole.as_slice() } else { &self.paths };
        let located = named.iter().map(|path| locate(call, &repository, &workspace.join(path)));
        let located = located.collect::<Result<Vec<_>>>()?;
        let paths: Vec<_> = located.iter().flatten().cloned().collect();
        let seen = revisions.seen_among(&repository, &paths).await?;
        let is_unseen = |path: &Option<PathBuf>| path.as_ref().is_none_or(|it| !seen.contains(it));
        if let Some(index) = located.iter().position(is_unseen) {
            let message = format!(
                "paths[{index}], {:?}, is nothing that git sees in this repository: it is missing, \
                 ignored, or in a submodule. Patterns are not expanded, and a revision goes in base \
                 or commit.",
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

/// The path from the top of the repository. Nothing if it is outside.
fn locate(call: &Call, repository: &Repository, path: &Path) -> Result<Option<PathBuf>> {
    // The last step may be a link that is itself under review.
    let real = if !path.is_dir() || path.starts_with(&repository.top) && path.is_symlink() {
        roots::resolve_but_last(path, "paths")
    } else {
        roots::resolve(path, "paths")
    };
    let Some(inner) = real.iter().find_map(|real| real.strip_prefix(&repository.top).ok()) else {
        return Ok(None);
    };
    call.granted(repository.top.join(inner))?;
    Ok(Some(Path::new(".").join(inner)))
}
