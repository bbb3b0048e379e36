//! The sets of tools that an editor can ask to have listed.

use serde::Serialize;

use crate::access::callers::Caller;
use crate::settings::Provider;

/// When an operation is listed. Any but `Owner` and `Tasks` can be called without being listed.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Set {
    /// The default list.
    Jobs,
    /// Job tools that only `all` lists.
    MoreJobs,
    /// In the default list, with the results of Codex's former MCP server.
    Conversation,
    Exec,
    App,
    JobsAndApp,
    Native,
    Runs,
    Worktrees,
    Diagnostics,
    /// For `codexctl` alone.
    Owner,
    /// The methods of MCP's tasks extension. They come from the client itself, and no model can call them.
    Tasks,
}

impl Set {
    pub fn is_listed_for(self, caller: &Caller) -> bool {
        let names: &[_] = match self {
            Self::Jobs | Self::Conversation => &["jobs", "all"],
            Self::MoreJobs => &["all"],
            Self::Exec => &["exec", "all"],
            Self::App => &["app", "all"],
            Self::JobsAndApp => &["jobs", "app", "all"],
            Self::Native => &["native", "all"],
            Self::Runs => &["runs", "all"],
            Self::Worktrees => &["worktrees", "all"],
            Self::Diagnostics => &["app", "runs", "worktrees", "all"],
            Self::Owner | Self::Tasks => &[],
        };
        caller.tool_sets.iter().any(|set| names.contains(&set.as_str()))
    }

    /// Whether the set's replies are under `result`.
    pub fn wraps_results(self) -> bool {
        !matches!(
            self,
            Self::Jobs | Self::MoreJobs | Self::Conversation | Self::Owner | Self::Tasks
        )
    }

    /// Whether the set's errors come with a `meta`.
    pub fn has_meta(self) -> bool {
        matches!(self, Self::Jobs | Self::MoreJobs)
    }

    /// The setting that can switch the set off.
    pub fn provider(self) -> Option<Provider> {
        match self {
            Self::Exec => Some(Provider::Exec),
            Self::App | Self::JobsAndApp | Self::Native => Some(Provider::App),
            _ => None,
        }
    }
}
