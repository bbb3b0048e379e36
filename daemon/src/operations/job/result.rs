use std::time::Duration;

use codexd_proto::PAGED;
use codexd_proto::replies::{Code, JobStatus};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{DEFAULT_WAIT, Which, settled, status};
use crate::access::callers::Viewer;
use crate::error::{Raise, Result};
use crate::jobs::outcome::Outcome;
use crate::jobs::page;
use crate::jobs::record::Job;
use crate::operations::{Call, Operation, Risk, Set};
use crate::{fault, time};

/// What is left free on a page for the members that are added after the cut.
const RESERVE_BYTES: usize = 300;

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Detail {
    Summary,
    Full,
}

/// A job's answer or its error, as often as you like. A long answer comes in pages: pass
/// meta.next_cursor as cursor, and join the texts and lists.
#[derive(Deserialize, JsonSchema)]
pub struct GetResult {
    #[serde(flatten)]
    which: Which,
    /// full adds the model's raw text.
    detail: Option<Detail>,
    cursor: Option<String>,
    /// How long to wait for the job to end.
    #[serde(default)]
    #[schemars(range(max = 3600))]
    wait_seconds: u64,
}

/// Like codex_job_result, and deletes the job if this reply carries all of it (meta.consumed).
#[derive(Deserialize, JsonSchema)]
pub struct Consume {
    #[serde(flatten)]
    which: Which,
    detail: Option<Detail>,
}

impl Operation for GetResult {
    const NAME: &str = "codex_job_result";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let id = self.which.load(call)?.id;
        call.wait_as_asked(self.wait_seconds, settled(call, &id)).await;
        deliver(call, &self.which.load(call)?, self.detail, self.cursor.as_deref())
    }
}

impl Operation for Consume {
    const NAME: &str = "codex_job_consume_result";
    const SET: Set = Set::Jobs;
    const RISK: Risk = Risk::Destructive;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let (store, receipt) = (&call.services().store, call.receipt());
        if let Some(reply) = receipt.find(store)? {
            return Ok(reply);
        }
        let job = self.which.load(call)?;
        let mut kept = render(call, &job, self.detail, None)?;
        kept["meta"]["consumed"] = false.into();
        let is_only_copy = job.has_unapplied_patch() && kept["meta"]["diff_exact"] != true;
        if job.state.status() != JobStatus::Done
            || kept["meta"]["truncated"] == true
            || is_only_copy
        {
            return Ok(kept);
        }
        let mut consumed = kept.clone();
        consumed["meta"]["consumed"] = true.into();
        let deleted = store.write(move |txn| {
            Job::load(txn, Viewer::Owner, &job.id)?.delete(txn)?;
            receipt.keep(txn, &consumed).map(|()| consumed)
        });
        let deleted = deleted.await;
        fault::point("consume committed").await;
        deleted.or_else(|error| if error.code == Code::JobNotFound { Err(error) } else { Ok(kept) })
    }
}

/// Renders a result for a caller. Once all of it has been read, the job is kept for less long.
pub fn deliver(
    call: &Call,
    job: &Job,
    detail: Option<Detail>,
    cursor: Option<&str>,
) -> Result<Value> {
    let reply = render(call, job, detail, cursor)?;
    if reply["meta"]["truncated"] != true {
        mark_read(call, job);
    }
    Ok(reply)
}

pub fn mark_read(call: &Call, job: &Job) {
    if !job.read && !job.has_unapplied_patch() && !call.abandoned.is_cancelled() {
        let (services, id) = (call.services().clone(), job.id.clone());
        call.services().activity.spawn(async move {
            let expires_at = time::now() + services.settings.keep_jobs;
            let mark = move |job: &mut Job| (job.read, job.expires_at) = (true, Some(expires_at));
            // If this fails, the job is only kept for longer.
            let _ = services.store.write(move |txn| Job::update(txn, &id, mark)).await;
        });
    }
}

pub fn require_ended(call: &Call, job: &Job) -> Result<()> {
    if job.state.ended().is_none() {
        let status = json!(status::of(call, job));
        let advice = "The job has not ended yet. Answer what is pending, if anything, and call again with wait_seconds.";
        let error = match status.get("messages") {
            Some(messages) => Code::JobRunning
                .error(format_args!(
                    "{advice} Codex has sent messages, which codex_job_reply can answer."
                ))
                .detail("messages", messages),
            None => Code::JobRunning.error(advice),
        };
        return Err(error
            .detail("status", &status["status"])
            .detail("pending", &status["pending"])
            .retry_after(Some(Duration::from_secs(1)))
            .repair(GetResult::NAME, json!({"job_id": job.id, "wait_seconds": DEFAULT_WAIT})));
    }
    Ok(())
}

fn render(call: &Call, job: &Job, detail: Option<Detail>, cursor: Option<&str>) -> Result<Value> {
    require_ended(call, job)?;
    let snapshot = call.services().store.read()?;
    // Another caller may have consumed it since it was loaded.
    Job::load(&snapshot, call.viewer(), &job.id)?;
    let Outcome { text, answer, review, diff, asides, meta, .. } =
        Outcome::load(&snapshot, &job.id)?;
    let mut reply = json!({"ok": answer.is_ok(), "tool": job.kind});
    let body = match answer {
        Ok(answer) => {
            let text = Some(text).filter(|_| detail == Some(Detail::Full));
            let mut body = json!(answer);
            body["raw_response"] =
                json!({"text": text, "session_id": meta.session_id, "model": meta.model});
            body
        }
        Err(error) if text.is_empty() => json!({"error": error}),
        Err(error) => json!({"error": error, "partial_output": text}),
    };
    for members in [json!(review), body, json!(diff)] {
        if let (Some(reply), Value::Object(members)) = (reply.as_object_mut(), members) {
            reply.extend(members);
        }
    }
    if !asides.is_empty() {
        reply["messages"] = json!(asides);
    }
    reply["meta"] = json!(meta);
    reply["meta"]["request_id"] = json!(call.request);
    if let Some(meta) = reply["meta"].as_object_mut() {
        meta.retain(|_, member| {
            !member.is_null() && member.as_array().is_none_or(|items| !items.is_empty())
        });
    }
    let budget = call.services().settings.result_page_bytes.get().saturating_sub(RESERVE_BYTES);
    if let Some(next) = page::cut(&mut reply, &PAGED, cursor, budget)? {
        (reply["meta"]["truncated"], reply["meta"]["next_cursor"]) = (true.into(), next.into());
    }
    Ok(reply)
}
