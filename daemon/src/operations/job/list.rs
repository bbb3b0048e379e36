use std::path::PathBuf;

use codexd_proto::replies::{JobStatus, WorkspaceSource};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::status::{self, JobView};
use crate::error::Result;
use crate::jobs::record::{Filter, Job};
use crate::operations::{Call, Operation, Risk, Set};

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

#[derive(Serialize)]
pub struct Listed {
    jobs: Vec<JobView>,
    next_cursor: Option<String>,
}

impl Operation for List {
    const NAME: &str = "codex_job_list";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::Inspect;
    type Output = Listed;

    async fn run(self, call: &Call) -> Result<Listed> {
        let workspace =
            (!self.all_workspaces).then(|| call.workspace(self.workspace_root.as_deref()));
        let workspace =
            workspace.transpose()?.filter(|workspace| workspace.source != WorkspaceSource::None);
        let workspace = workspace.as_ref().map(|workspace| workspace.path.as_path());
        let filter = Filter {
            viewer: call.viewer(),
            workspace,
            status: self.status,
            result_ok: self.result_ok,
            refine: &|id, status| status::refine(call, id, status),
        };
        let (snapshot, limit) = (call.services().store.read()?, self.limit.unwrap_or(20));
        let (jobs, next_cursor) = Job::list(&snapshot, filter, self.cursor, limit)?;
        Ok(Listed { jobs: jobs.iter().map(|job| status::brief(call, job)).collect(), next_cursor })
    }
}
