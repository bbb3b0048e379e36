//! What a caller asks of a review.

use std::path::PathBuf;

use codexd_proto::replies::{Code, Severity};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::findings::Dismissal;
use super::prompt::Remarks;
use crate::error::{Raise, Result};

/// A repeated call is known by this type's JSON, so a member that is added must be left out of it
/// while it is unset.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Selection {
    #[serde(flatten)]
    pub(super) target: Target,
    /// What to look at most, such as security.
    focus: Option<String>,
    /// Material to consider, such as the purpose of the change.
    extra_context: Option<String>,
    /// An earlier review's job id, or last. Sends only what has changed since, and its open findings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^[0-9a-z]{1,64}$"))]
    pub(super) since: Option<String>,
    /// With since: findings to close unfixed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 200))]
    pub(super) dismiss: Vec<Dismissal>,
    /// The least severity that keeps it from passing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) fail_on: Option<Severity>,
    /// The person's commits before this time are no part of the review.
    #[serde(skip)]
    pub(super) commits_after: Option<Timestamp>,
}

/// Which changes are meant.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Target {
    /// Default working_tree: all that is not committed.
    scope: Option<Scope>,
    /// For branch: what HEAD is compared with. Default: the default branch.
    #[schemars(regex(pattern = "^[^\\x00-\\x1f]{1,1000}$"))]
    pub base: Option<String>,
    /// For commit: a revision, or a range A..B. Default HEAD.
    #[schemars(regex(pattern = "^[^\\x00-\\x1f]{1,1000}$"))]
    pub commit: Option<String>,
    /// Only these files, directories or globs.
    #[serde(default)]
    #[schemars(length(max = 10_000))]
    pub paths: Vec<PathBuf>,
    /// Default include. explicit_only takes those under paths.
    untracked: Option<Untracked>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    WorkingTree,
    Staged,
    Branch,
    Commit,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Untracked {
    Include,
    ExplicitOnly,
    Exclude,
}

impl Selection {
    /// What a gate reviews at the end of an agent's turn, in a conversation that began then.
    pub fn for_gate(began_at: Option<Timestamp>) -> Self {
        let target = Target { scope: Some(Scope::WorkingTree), ..Target::default() };
        Self { target, since: Some("last".to_owned()), commits_after: began_at, ..Self::default() }
    }

    pub fn title(&self) -> String {
        let Target { base, commit, .. } = &self.target;
        match self.target.scope() {
            _ if self.since.is_some() && !self.target.names_a_scope() => {
                "next round of a review".to_owned()
            }
            Ok(Scope::Branch) => {
                format!("review since {}", base.as_deref().unwrap_or("the default branch"))
            }
            Ok(Scope::Commit) => format!("review of {}", commit.as_deref().unwrap_or("HEAD")),
            Ok(Scope::Staged) => "review of what is staged".to_owned(),
            Ok(Scope::WorkingTree) | Err(_) => "review of the working tree".to_owned(),
        }
    }

    pub(super) fn remarks(&self) -> Remarks<'_> {
        Remarks { focus: self.focus.as_deref(), context: self.extra_context.as_deref() }
    }
}

impl Target {
    pub fn scope(&self) -> Result<Scope> {
        match (self.scope, &self.base, &self.commit) {
            (None | Some(Scope::WorkingTree), None, None) => Ok(Scope::WorkingTree),
            (Some(Scope::Staged), None, None) => Ok(Scope::Staged),
            (None | Some(Scope::Branch), _, None) => Ok(Scope::Branch),
            (None | Some(Scope::Commit), None, _) => Ok(Scope::Commit),
            _ => Err(Code::InvalidArguments
                .error("base goes with the scope branch, and commit with the scope commit.")
                .detail("field", "scope")),
        }
    }

    pub fn takes_untracked(&self) -> bool {
        match self.untracked {
            None | Some(Untracked::Include) => true,
            Some(Untracked::ExplicitOnly) => !self.paths.is_empty(),
            Some(Untracked::Exclude) => false,
        }
    }

    /// Whether a round with this target can follow one with the earlier target.
    pub fn can_follow(&self, earlier: &Self) -> bool {
        !self.names_a_scope() || self.scope().ok() == earlier.scope().ok()
    }

    /// A round that names no scope is about the same changes as the one before it.
    pub fn after(self, earlier: &Self) -> Self {
        if self.names_a_scope() {
            return self;
        }
        let paths = if self.paths.is_empty() { earlier.paths.clone() } else { self.paths };
        Self { paths, untracked: self.untracked.or(earlier.untracked), ..earlier.clone() }
    }

    pub fn names_a_scope(&self) -> bool {
        self.scope.is_some() || self.base.is_some() || self.commit.is_some()
    }
}
