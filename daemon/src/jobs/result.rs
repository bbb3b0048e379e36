//! Giving a finished job's result to a caller.

use std::time::Duration;

use codexd_proto::ids::WorkId;
use codexd_proto::replies::{
    Code, JobAnswer, JobInBrief, JobKind, JobResult, JobStatus, JobView, Pages, RawResponse,
    StillRunning,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::outcome::Outcome;
use super::record::Job;
use super::{status, wait};
use crate::access::callers::OpenResult;
use crate::calls::Call;
use crate::calls::tasks::Awaited;
use crate::error::{Raise, Result};
use crate::policy::callers::Viewer;
use crate::store::Txn;
use crate::{fault, time};

/// What is left free on a page for the members that are added after the cut.
const RESERVE_BYTES: usize = 400;

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Detail {
    Summary,
    Full,
}

/// Waits for up to `seconds`, and returns the page at `cursor`.
pub async fn read(
    call: &Call,
    id: &WorkId,
    seconds: u64,
    detail: Option<Detail>,
    cursor: Option<&str>,
) -> Result<JobResult> {
    status::load(call, id)?;
    wait::as_asked(call, std::slice::from_ref(id), seconds, awaited(id, detail)).await;
    deliver(call, &status::load(call, id)?, detail, cursor)
}

/// What a task waits for that stands for a wait for the job's result.
pub(super) fn awaited(id: &WorkId, detail: Option<Detail>) -> Awaited {
    if detail == Some(Detail::Full) {
        Awaited::FullResult(id.clone())
    } else {
        Awaited::Result(id.clone())
    }
}

/// Returns the page at `cursor`. Deletes the job with its last page, unless that would lose a patch.
pub async fn consume(
    call: &Call,
    id: &WorkId,
    detail: Option<Detail>,
    cursor: Option<&str>,
) -> Result<JobResult> {
    if let Some(reply) = call.earlier_reply()? {
        return Ok(reply);
    }
    let job = status::load(call, id)?;
    let mut kept = page(call, &job, detail, cursor)?;
    kept.meta.reading.consumed = Some(false);
    let is_only_copy = job.has_unapplied_patch() && kept.meta.diff_exact != Some(true);
    if job.state.status() != JobStatus::Done || kept.meta.reading.truncated || is_only_copy {
        return Ok(kept);
    }
    let mut consumed = kept.clone();
    consumed.meta.reading.consumed = Some(true);
    let delete = move |txn: &Txn| Job::load(txn, Viewer::Owner, &job.id)?.delete(txn);
    let deleted = call.transact(move |txn| delete(txn).map(|()| consumed)).await;
    fault::point("consume committed").await;
    deleted.or_else(|error| if error.code == Code::JobNotFound { Err(error) } else { Ok(kept) })
}

/// Deletes a job that has ended, whatever its result. A patch that was never taken needs `force`.
pub async fn remove(call: &Call, id: &WorkId, force: bool) -> Result<JobInBrief> {
    let id = id.clone();
    let removed = call.transact(move |txn| {
        let job = Job::load(txn, Viewer::Owner, &id)?;
        if job.state.ended().is_none() {
            return Err(Code::JobRunning.error(format_args!(
                "Job {id} has not ended. Wait for it, or stop it with `codexctl cancel {id}`."
            )));
        }
        if job.has_unapplied_patch() && !force {
            return Err(Code::InvalidArguments.error(format_args!(
                "Job {id} has a patch that was never applied. Apply it, or pass --force to lose it."
            )));
        }
        job.delete(txn).map(|()| JobInBrief { job_id: id, status: job.state.status() })
    });
    removed.await
}

/// A page of the result. Once the last page has been read, the job is kept for less long.
pub(super) fn deliver(
    call: &Call,
    job: &Job,
    detail: Option<Detail>,
    cursor: Option<&str>,
) -> Result<JobResult> {
    let page = page(call, job, detail, cursor)?;
    if !page.meta.reading.truncated {
        mark_read(call, job);
    }
    Ok(page)
}

pub(super) fn mark_read(call: &Call, job: &Job) {
    if job.read || call.abandoned.is_cancelled() || call.task.get().is_some() {
        return;
    }
    let store = call.services.store.clone();
    let id = job.id.clone();
    let expires_at = time::now() + call.services.settings.keep_jobs;
    let mark = move |job: &mut Job| {
        job.read = true;
        if !job.has_unapplied_patch() {
            job.expires_at = Some(expires_at);
        }
    };
    call.services.driver.start(Box::pin(async move {
        // If this fails, the job is only kept for longer.
        let _ = store.write(move |txn| Job::update(txn, &id, mark)).await;
    }));
}

pub(super) fn require_ended(call: &Call, job: &Job) -> Result<()> {
    if job.state.ended().is_some() {
        return Ok(());
    }
    let JobView { messages, status, pending, .. } = status::view(call, job);
    let mut message = format!(
        "The job has not ended yet. Answer what is pending, if anything. Then wait for it: \
         codex_job_result with wait_seconds, or `codexctl wait {}`.",
        job.id
    );
    if !messages.is_empty() {
        message += " Codex has sent messages, which codex_job_reply can answer.";
    }
    Err(Code::JobRunning
        .error(message)
        .with_details(StillRunning { messages, status, pending })
        .retry_after(Some(Duration::from_secs(1)))
        .repair(
            "codex_job_result",
            json!({"job_id": job.id, "wait_seconds": call.client.default_wait}),
        ))
}

fn page(call: &Call, job: &Job, detail: Option<Detail>, cursor: Option<&str>) -> Result<JobResult> {
    require_ended(call, job)?;
    let snapshot = call.services.store.read()?;
    // Another caller may have consumed the job since it was loaded.
    Job::load(&snapshot, call.viewer(), &job.id)?;
    let has_raw_text = detail == Some(Detail::Full);
    let open = call.caller.open_result.lock().take_if(|open| {
        cursor.is_some() && open.job == job.id && open.has_raw_text == has_raw_text
    });
    let mut pages = match open {
        Some(open) => open.pages,
        None => Pages::new(whole(job.kind, Outcome::load(&snapshot, &job.id)?, detail)),
    };
    let budget = call.services.settings.result_page_bytes.get().saturating_sub(RESERVE_BYTES);
    let mut page = pages.at(cursor, budget).map_err(|_| {
        Code::InvalidArguments
            .error("cursor: pass the next_cursor of the page before, with the same detail.")
    })?;
    page.meta.reading.request_id = Some(call.request.clone());
    // Many callers read only the first page, and nothing is held in memory for those.
    if cursor.is_some() && page.meta.reading.truncated {
        let open = OpenResult { job: job.id.clone(), has_raw_text, pages };
        *call.caller.open_result.lock() = Some(open);
    }
    Ok(page)
}

fn whole(tool: JobKind, outcome: Outcome, detail: Option<Detail>) -> JobResult {
    let Outcome { text, answer, review, diff, check, asides, meta, .. } = outcome;
    let mut result = JobResult {
        ok: answer.is_ok(),
        tool,
        review,
        answer: None,
        error: None,
        partial_output: None,
        check,
        patch: diff,
        messages: asides,
        meta,
    };
    match answer {
        Ok(answer) => {
            result.answer = Some(JobAnswer {
                summary: answer.summary,
                findings: answer.findings,
                questions: answer.questions,
                assumptions: answer.assumptions,
                next_steps: answer.next_steps,
                raw_response: RawResponse {
                    text: (detail == Some(Detail::Full)).then_some(text),
                    session_id: result.meta.session_id.clone(),
                    model: result.meta.model.clone(),
                },
            })
        }
        Err(error) => {
            result.error = Some(error.into());
            result.partial_output = (!text.is_empty()).then_some(text);
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn result(summary: &str, questions: &[String], raw: &str) -> JobResult {
        let meta = json!({
            "job_id": "j", "cwd": "/", "workspace_source": "cwd", "tier": "", "sandbox": "",
            "isolation": "inherit", "timeout_seconds": 1, "elapsed_ms": 1,
        });
        let result = json!({
            "ok": true, "tool": "codex_consult", "summary": summary, "findings": [],
            "questions": questions, "assumptions": [], "next_steps": [],
            "raw_response": {"text": raw}, "meta": meta,
        });
        serde_json::from_value(result).unwrap()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn pages_keep_to_their_size_and_rejoin_exactly(
            summary in "[a\"\n\u{1}語\u{2028}🦀]{0,300}", questions in vec("[a語]{0,9}", 0..30),
            raw in "\\PC{0,200}", budget in 400..700usize,
        ) {
            let whole = result(&summary, &questions, &raw);
            let mut pages = Pages::new(whole.clone());
            let mut page_at = |cursor: Option<&str>| {
                let page = pages.at(cursor, budget).unwrap();
                let mut bare = page.clone();
                bare.meta.reading = Default::default();
                assert!(json!(bare).to_string().len() <= budget);
                page
            };
            let mut joined = page_at(None);
            while let Some(cursor) = joined.meta.reading.next_cursor.clone() {
                joined.join(page_at(Some(&cursor)));
            }
            prop_assert_eq!(json!(joined), json!(whole));
        }

        #[test]
        fn a_made_up_cursor_gives_a_page_or_an_error(cursor in "[0-9:x-]{0,5}") {
            let mut pages = Pages::new(result("語語", &["q".to_owned()], ""));
            if let Ok(page) = pages.at(Some(&cursor), 1000) {
                prop_assert!("語語".ends_with(&page.answer.unwrap().summary));
            }
        }
    }
}
