//! Listing jobs.

use std::path::PathBuf;

use codexd_proto::replies::{JobList, JobStatus, Profile, WorkspaceSource};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::jobs::listing::Filter;
use crate::jobs::status;
use crate::operations::{Operation, Risk, Set};

/// The workspace's jobs, newest first, also those from before the editor was restarted.
#[derive(Deserialize, JsonSchema)]
pub struct List {
    status: Option<JobStatus>,
    /// Only those that ended with an answer, or without.
    result_ok: Option<bool>,
    /// Default 20.
    #[schemars(range(min = 1, max = 1000))]
    limit: Option<usize>,
    #[schemars(regex(pattern = "^[0-9]{17}-[0-9a-f]+$"))]
    cursor: Option<String>,
    #[serde(default)]
    all_workspaces: bool,
    workspace_root: Option<PathBuf>,
}

impl Operation for List {
    const NAME: &str = "codex_job_list";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = JobList;

    async fn run(self, call: &Call, _: &Daemon) -> Result<JobList> {
        let workspace = match call.workspace(self.workspace_root.as_deref()) {
            // The connection's directory may be gone.
            Err(_) if self.all_workspaces && self.workspace_root.is_none() => call.no_workspace(),
            found => found,
        }?;
        let is_narrowed = !self.all_workspaces && workspace.source != WorkspaceSource::None;
        let filter = Filter {
            workspace: is_narrowed.then(|| workspace.path.clone()),
            status: self.status,
            result_ok: self.result_ok,
        };
        status::await_marks(call).await;
        let (jobs, next_cursor) =
            status::newest(call, filter, self.cursor, self.limit.unwrap_or(20))?;
        Ok(JobList {
            jobs,
            workspace: workspace.view(),
            truncated: next_cursor.is_some(),
            next_cursor,
        })
    }
}
