//! `wait`, `result` and `cancel`.

use std::process::ExitCode;
use std::sync::Once;
use std::time::Duration;

use codexd_proto::ids::{ThreadId, WorkId};
use codexd_proto::replies::{
    Code, Envelope, EventPage, IdKind, JobView, Overview, PendingApproval, SessionView,
    StillRunning, Wrapped,
};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::daemon::{Daemon, Progress};
use crate::failure::{Failure, Result};
use crate::latest::{self, Wanted};
use crate::{answer, pages, print, reply};

/// Waits for each job in turn, and fails if any of them does.
pub async fn wait_for_all(daemon: &Daemon, named: Vec<String>, json: bool) -> Result<ExitCode> {
    if named.len() < 2 {
        let job = latest::job(daemon, named.into_iter().next(), Wanted::AnyJob).await?;
        return wait(daemon, &job, json).await;
    }
    let mut jobs = Vec::new();
    for prefix in &named {
        jobs.push(daemon.job(prefix).await?);
    }
    let mut worst = ExitCode::SUCCESS;
    for (index, job) in jobs.iter().enumerate() {
        if !json {
            print::line(&format!("{}== {job}", if index == 0 { "" } else { "\n" }))?;
        }
        let status = match wait(daemon, job, json).await {
            Err(failure @ Failure::Operation(_)) => failure.report(json),
            status => status?,
        };
        if status != ExitCode::SUCCESS {
            worst = status;
        }
    }
    Ok(worst)
}

/// Waits for as long as the job takes. A terminal shows meanwhile what Codex is doing.
pub async fn wait(daemon: &Daemon, job: &WorkId, json: bool) -> Result<ExitCode> {
    let spinner = spinner();
    let first_outage = Once::new();
    let tell = |progress: Progress| match progress {
        Progress::Activity(activity) => spinner.set_message(print::one_line(activity)),
        Progress::Outage(activity) if spinner.is_hidden() => {
            let note = format!("Codex is {}", print::one_line(activity));
            first_outage.call_once(|| print::note(&note));
        }
        Progress::Outage(_) => {}
    };
    let mut shown = Vec::new();
    let first = loop {
        let arguments = json!({"job_id": job, "wait_seconds": 3600});
        let error = match daemon.call_with_progress("codex_job_result", arguments, tell).await {
            Err(Failure::Operation(reply)) if reply.body.code == Code::JobRunning => reply.body,
            outcome => break outcome,
        };
        let running: StillRunning = reply::decode(&Value::Object(error.details))?;
        for message in running.messages {
            if !shown.contains(&message) {
                let advice = format!("To answer: `codexctl reply {job} TEXT`");
                spinner.suspend(|| print::note(&format!("{}\n{advice}", answer::aside(&message))));
                shown.push(message);
            }
        }
        if let Some(request) = running.pending.first() {
            await_answer(daemon, job, request, &spinner).await?;
        }
    };
    drop(spinner);
    let mut first = pages::read(first)?;
    if !json {
        first.body.messages.retain(|message| !shown.contains(message));
    }
    answer::show(pages::join(daemon, job, first).await?, json)
}

pub async fn result(daemon: &Daemon, job: &WorkId, json: bool) -> Result<ExitCode> {
    let mut first = daemon.call("codex_job_result", json!({"job_id": job})).await;
    if let Err(Failure::Operation(reply)) = &mut first
        && reply.body.code == Code::JobRunning
    {
        reply.body.message = format!("It has not ended. Run `codexctl wait {job}`.");
        reply.amend_json(&Envelope { error: Some(reply.body.clone()), store_warning: None })?;
    }
    answer::show(pages::join(daemon, job, pages::read(first)?).await?, json)
}

pub async fn cancel(daemon: &Daemon, prefix: &str, json: bool) -> Result<()> {
    let mut work = daemon.complete(IdKind::Work, prefix).await?;
    if work.kind == IdKind::Thread {
        if let Some(turn) = turn_without_job(daemon, &work.id).await? {
            let arguments = json!({"thread_id": work.id, "turn_id": turn});
            let reply = daemon.call::<IgnoredAny>("codex.app.turn.interrupt", arguments).await?;
            return print::reply(&reply, json, |_| {
                print::line(&format!("{}: interrupted", work.id))
            });
        }
        work = daemon.complete(IdKind::Job, &work.id).await?;
    }
    let show = |state: String| print::line(&format!("{}: {state}", work.id));
    if work.kind == IdKind::Session {
        let arguments = json!({"session_id": work.id});
        let session = daemon.call::<Wrapped<SessionView>>("codex.exec.cancel", arguments).await?;
        print::reply(&session, json, |session| show(print::name(session.result.state)))
    } else {
        let job = daemon.call::<JobView>("codex_job_cancel", json!({"job_id": work.id})).await?;
        print::reply(&job, json, |job| show(print::name(job.status)))
    }
}

/// The turn that runs on a live thread, unless it is a job's.
async fn turn_without_job(daemon: &Daemon, thread: &str) -> Result<Option<String>> {
    let Overview { jobs, threads, .. } = daemon.status().await?.body;
    let is_it = |id: &ThreadId| id.0 == thread;
    let has_job = jobs
        .iter()
        .any(|job| job.result_ok.is_none() && job.session_id.as_ref().is_some_and(is_it));
    Ok(threads.into_iter().find(|it| is_it(&it.thread_id) && !has_job).and_then(|it| it.turn_id))
}

fn spinner() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}")
        .expect("the template is valid");
    let spinner =
        ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(120));
    }
    spinner
}

/// Waits on the thread's events until the request is answered. Waiting on the job would not do,
/// since a job that needs an answer ends every wait at once.
async fn await_answer(
    daemon: &Daemon,
    job: &WorkId,
    request: &PendingApproval,
    spinner: &ProgressBar,
) -> Result<()> {
    let advice =
        format!("The job is waiting: see `codexctl approvals`, then `{}`.", request.command);
    spinner.suspend(|| print::note(&advice));
    let mut cursor = 0;
    loop {
        let status: JobView = daemon.call("codex_job_status", json!({"job_id": job})).await?.body;
        if status.pending.first().is_none_or(|first| first.approval.id != request.approval.id) {
            return Ok(());
        }
        let arguments = json!({
            "thread_id": request.approval.thread_id,
            "after_cursor": cursor,
            "max_results": 1000,
            "wait_seconds": 50,
        });
        let events = daemon.call_wrapped::<EventPage>("codex.app.events.read", arguments).await?;
        cursor = events.body.next_cursor;
    }
}
