//! How the work behind an MCP task stands.

use std::collections::BTreeMap;

use codexd_proto::ids::{ApprovalId, WorkId};
use codexd_proto::replies::{Code, JobStatus};
use jiff::Timestamp;
use serde_json::Value;

use crate::app::person;
use crate::calls::tasks::Awaited;
use crate::calls::{self, Call};
use crate::error::{Error, Raise, Result};
use crate::jobs::{live, status};
use crate::threads::record::Thread;
use crate::turns::Turn;
use crate::{exec, runs};

pub struct Standing {
    pub stage: Stage,
    pub message: String,
    /// When the work began, where that is known.
    pub since: Option<Timestamp>,
}

#[derive(PartialEq)]
pub enum Stage {
    Working,
    /// Forms for the person, by the ids of their requests.
    Asking(BTreeMap<String, Value>),
    /// The work goes on, and only the calling model can tell the person or Codex what it needs.
    /// It has the request, unless the need is an answer to an aside.
    NeedsCaller(Option<ApprovalId>),
    Ended,
    Cancelled,
}

/// Another subject's work is reported as missing.
pub async fn standing(call: &Call, awaited: &Awaited) -> Result<Standing> {
    let plain = |has_ended, message: &str| {
        let stage = if has_ended { Stage::Ended } else { Stage::Working };
        Standing { stage, message: message.to_owned(), since: None }
    };
    match awaited {
        Awaited::Result(job) | Awaited::FullResult(job) | Awaited::Answer(job) => {
            of_job(call, awaited, job).await
        }
        Awaited::Status(jobs) => {
            let mut all = Vec::new();
            for job in jobs {
                all.push(of_job(call, awaited, job).await?);
            }
            let first = all.iter().position(|it| it.stage != Stage::Working).unwrap_or(0);
            let mut first = all.swap_remove(first);
            if first.stage == Stage::Cancelled && jobs.len() > 1 {
                first.stage = Stage::Ended;
            }
            Ok(first)
        }
        Awaited::Turn(_, wanted) => {
            let Some(turn) = turns(call, awaited)?.pop() else { return Ok(plain(true, "")) };
            let has_ended = match &**wanted {
                "" => !turn.has_turns_to_go(),
                id => turn.id() != Some(id) || turn.end.is_some(),
            };
            let stage = if has_ended { Stage::Ended } else { stage_of(call, awaited, &turn).await };
            Ok(Standing { stage, message: turn.activity.text, since: None })
        }
        Awaited::Session(id) => {
            let (_, turn) = exec::follow::load(call, id).map_err(|_| unknown())?;
            Ok(plain(turn.end.is_some(), &turn.activity.text))
        }
        Awaited::Checks(id) => {
            let run = runs::calls::load(call, id).map_err(|_| unknown())?;
            Ok(plain(run.ledger.verification.is_none(), "running the checks"))
        }
    }
}

/// Passes on the person's answers to the task's own forms.
pub async fn answer(
    call: &Call,
    awaited: &Awaited,
    answers: &BTreeMap<String, Value>,
) -> Result<()> {
    for turn in turns(call, awaited)? {
        for request in turn.pending() {
            if let Some(answer) = answers.get(request.id.as_ref())
                && person::form_for(call, request).await.is_some()
                && !person::take_answer(call, request, answer).await
            {
                call.caller.dismissed.lock().push(request.id.clone());
            }
        }
    }
    Ok(())
}

/// Notes that the task's result has told the model of the request.
pub fn note_told(call: &Call, awaited: &Awaited, request: ApprovalId) {
    call.caller.told_of.lock().insert(request, Some(awaited.to_string()));
}

pub fn unknown() -> Error {
    Code::TaskNotFound.error("There is no such task.")
}

async fn of_job(call: &Call, awaited: &Awaited, id: &WorkId) -> Result<Standing> {
    let job = status::load(call, id).map_err(|_| unknown())?;
    let (stage, doing) = match (job.state.status(), call.services.supervisor.current_turn(id)) {
        (JobStatus::Cancelled, _) => (Stage::Cancelled, "cancelled".to_owned()),
        (JobStatus::Done | JobStatus::Failed | JobStatus::Timeout, _) => {
            (Stage::Ended, "ended".to_owned())
        }
        (JobStatus::Queued | JobStatus::Running | JobStatus::Waiting, turn) => {
            let stage = match turn {
                Some(turn) => stage_of(call, awaited, &turn).await,
                None => Stage::Working,
            };
            (stage, live::progress(&call.services, id).borrow().activity.text.clone())
        }
    };
    Ok(Standing { stage, message: format!("Job {id}: {doing}"), since: Some(job.created_at) })
}

async fn stage_of(call: &Call, awaited: &Awaited, turn: &Turn) -> Stage {
    let mut forms = BTreeMap::new();
    for request in turn.pending() {
        let is_dismissed = call.caller.dismissed.lock().contains(&request.id);
        if !is_dismissed && let Some(form) = person::form_for(call, request).await {
            forms.insert(request.id.to_string(), calls::form(form.message, form.schema));
            continue;
        }
        let teller = call.caller.told_of.lock().get(&request.id).cloned();
        if teller.is_none_or(|teller| teller == Some(awaited.to_string())) {
            return Stage::NeedsCaller(Some(request.id.clone()));
        }
    }
    let has_asked = turn.messages.asides.last().is_some_and(|aside| aside.is_question);
    if !forms.is_empty() {
        Stage::Asking(forms)
    } else if has_asked
        && turn.end.is_none()
        && turn.kind.exchange().is_some()
        && call.has_unheard_aside(turn)
    {
        Stage::NeedsCaller(None)
    } else {
        Stage::Working
    }
}

/// The turns whose requests the task shows.
fn turns(call: &Call, awaited: &Awaited) -> Result<Vec<Turn>> {
    let own = |job: &WorkId| status::load(call, job).map(|job| job.id).map_err(|_| unknown());
    let works = match awaited {
        Awaited::Result(job) | Awaited::FullResult(job) | Awaited::Answer(job) => vec![own(job)?],
        Awaited::Status(jobs) => jobs.iter().map(own).collect::<Result<_>>()?,
        Awaited::Turn(thread, _) => {
            let thread = Thread::find(&call.services.store, call.subject(), thread)?;
            vec![thread.ok_or_else(unknown)?.work()]
        }
        Awaited::Session(_) | Awaited::Checks(_) => Vec::new(),
    };
    Ok(works.iter().filter_map(|work| call.services.supervisor.current_turn(work)).collect())
}
