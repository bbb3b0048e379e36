//! The results, patches and approvals that nobody has attended to.

use std::collections::{BTreeMap, BTreeSet};

use codexd_proto::ids::Subject;
use codexd_proto::replies::{JobStatus, Outstanding, OutstandingKind};
use serde_json::json;

use crate::error::{Context, Result};
use crate::jobs::listing::{self, Filter};
use crate::jobs::record::Job;
use crate::policy::callers::Viewer;
use crate::real_path::RealPath;
use crate::services::Services;
use crate::{blocking, disk, json, text};

/// Those of the local subject in a directory and below it, or everywhere. Approvals come first, and
/// then the jobs, newest first.
pub fn list(services: &Services, within: Option<RealPath>) -> Result<Vec<Outstanding>> {
    let local = Subject::local();
    let mut approvals = BTreeMap::new();
    for (_, turn) in services.supervisor.turns() {
        let is_here = within.as_ref().is_none_or(|top| turn.workspace.starts_with(top));
        for request in turn.pending().iter().filter(|it| is_here && it.subject == local) {
            let what = request.details["command"]
                .as_str()
                .map_or_else(|| json::word(request.kind), str::to_owned);
            let (id, cwd) = (request.id.to_string(), turn.workspace.to_path_buf());
            approvals.insert(
                id.clone(),
                Outstanding {
                    kind: OutstandingKind::Approval,
                    id,
                    cwd,
                    summary: text::preview(&what, 120),
                },
            );
        }
    }
    let filter = Filter { workspace: within, ..Filter::default() };
    let all = || {
        listing::newest(
            &services.store,
            Viewer::Subject(&local),
            filter,
            |_, it| it,
            None,
            usize::MAX - 1,
        )
    };
    let jobs = blocking::run(all)?.0.into_iter().filter_map(of_job);
    Ok(approvals.into_values().chain(jobs).collect())
}

/// For the hook, which would otherwise have to start a daemon in order to ask.
pub fn leave_note(services: &Services) -> Result<()> {
    let directories = BTreeSet::from_iter(
        list(services, None)?.into_iter().map(|it| it.cwd.to_string_lossy().into_owned()),
    );
    let file = services.home.outstanding();
    disk::put(&file, Some(json!(directories).to_string().as_bytes())).context(file.display())
}

fn of_job(job: Job) -> Option<Outstanding> {
    let status = job.state.status();
    // Whoever has cancelled a job knows of it.
    let is_unread = job.state.ended().is_some() && !job.read && status != JobStatus::Cancelled;
    let kind = match (job.has_unapplied_patch(), is_unread) {
        (true, _) => OutstandingKind::Patch,
        (false, true) => OutstandingKind::Result,
        (false, false) => return None,
    };
    let check =
        job.check_status.map(|it| format!(", check {}", json::word(it))).unwrap_or_default();
    let summary = format!("{}{check}: {}", json::word(status), job.preview);
    Some(Outstanding { kind, id: job.id.0, cwd: job.workspace.path.to_path_buf(), summary })
}
