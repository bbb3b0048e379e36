//! The events of any piece of work, for the person.

use codexd_proto::ids::WorkId;
use codexd_proto::replies::{Denial, WorkEvents};

use crate::blocking;
use crate::calls::Call;
use crate::codex::Program;
use crate::error::Result;
use crate::jobs::record::{JOBS, Job};
use crate::store::Read;
use crate::turns::{TURNS, denials, events, rollout};

const PAGE_EVENTS: usize = 1000;

/// With `wait`, returns only when there is an event after that cursor, or the work is over.
pub async fn page(call: &Call, id: &WorkId, after: u64, wait: bool) -> Result<WorkEvents> {
    let store = &call.services.store;
    let mut commits = store.commits();
    loop {
        let snapshot = store.read()?;
        let is_over = match (snapshot.get(JOBS, id)?, snapshot.get(TURNS, id)?) {
            (None, Some(turn)) => {
                turn.cleanup.is_some() || turn.kind.outlives_turns() && !turn.is_working()
            }
            _ => Job::load(&snapshot, call.viewer(), id)?.state.ended().is_some(),
        };
        let page = events::page(&snapshot, id, after, PAGE_EVENTS)?;
        drop(snapshot);
        let is_ready = is_over || !wait || !page.events.is_empty();
        if is_ready || call.allow(3600, commits.changed()).await.is_none() {
            let is_last = is_over && page.remaining_events == 0;
            let denials = is_last.then(|| blocking::run(|| denials_of(call, id))).flatten();
            return Ok(WorkEvents { is_over, page, denials: denials.unwrap_or_default() });
        }
    }
}

fn denials_of(call: &Call, id: &WorkId) -> Option<Vec<Denial>> {
    let job = Job::load(&call.services.store, call.viewer(), id).ok()?;
    let program =
        Program::locate(&call.services.settings, &call.caller.environment, &job.workspace.path);
    let history =
        rollout::file_of(&rollout::files(&program.ok()?.codex_home), job.thread?.as_ref())?
            .to_owned();
    Some(denials::read(&history, job.state.started_at()?..=job.state.ended()?.0))
}
