//! Reading a job's result, which may come in several pages.

use std::io;

use codexd_proto::ids::WorkId;
use codexd_proto::replies::{Envelope, JobAnswer, JobKind, JobResult, ReviewReport};
use serde_json::json;

use crate::daemon::Daemon;
use crate::failure::{Failure, Result};
use crate::reply::{self, Reply};

/// Takes a page from the outcome of `codex_job_result`. A job's own error is a result too, and may
/// have partial work.
pub fn read(outcome: Result<Reply<JobResult>>) -> Result<Reply<JobResult>> {
    match outcome {
        Ok(page) => {
            check_parts(&page)?;
            Ok(page)
        }
        Err(Failure::Operation(failed)) => match reply::decode(&failed.json) {
            Ok(body) => Ok(Reply { json: failed.json, body }),
            Err(_) => Err(Failure::Operation(failed)),
        },
        Err(failure) => Err(failure),
    }
}

/// Serde reads a flattened part that it can't decode as absent. Without this check, a review with
/// an unreadable verdict would count as passed.
fn check_parts(page: &Reply<JobResult>) -> Result<()> {
    if page.body.answer.is_none() {
        reply::decode::<JobAnswer>(&page.json)?;
    }
    let was_reviewed = page.body.tool == JobKind::Review && page.body.meta.revisions.is_some();
    if was_reviewed && page.body.review.is_none() {
        reply::decode::<ReviewReport>(&page.json)?;
    }
    Ok(())
}

/// Fetches the pages that follow the first, and returns the whole result.
pub async fn join(
    daemon: &Daemon,
    job: &WorkId,
    first: Reply<JobResult>,
) -> Result<Reply<JobResult>> {
    if first.body.meta.reading.next_cursor.is_none() {
        return Ok(first);
    }
    let mut store_warning = reply::decode::<Envelope>(&first.json)?.store_warning;
    let mut whole = first.body;
    while let Some(cursor) = &whole.meta.reading.next_cursor {
        let arguments = json!({"job_id": job, "cursor": cursor});
        let next = read(daemon.call("codex_job_result", arguments).await)?;
        store_warning = store_warning.or(reply::decode::<Envelope>(&next.json)?.store_warning);
        whole.join(next.body);
    }
    let json = serde_json::to_value(&whole).map_err(io::Error::from)?;
    let mut joined = Reply { json, body: whole };
    joined.amend_json(&Envelope { error: None, store_warning })?;
    Ok(joined)
}
