//! The methods of MCP's tasks extension.

use std::collections::BTreeMap;

use codexd_proto::replies::{Code, Profile, TaskState, TaskView};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::schema::any_object;
use super::{Entry, Operation, Response, Risk, Set, Tool, conversation, entry};
use crate::calls::Call;
use crate::calls::tasks::Awaited;
use crate::daemon::Daemon;
use crate::error::{Raise, Result};
use crate::jobs::status;
use crate::reports::tasks::{self, Stage, Standing};

pub fn entries() -> Vec<Entry> {
    vec![entry::<Get>(), entry::<Update>(), entry::<Cancel>()]
}

/// How a task stands, with its result once it has one.
#[derive(Deserialize, JsonSchema)]
struct Get {
    task_id: String,
}

/// The person's answers to a task's forms.
#[derive(Deserialize, JsonSchema)]
struct Update {
    task_id: String,
    #[schemars(schema_with = "any_object")]
    answers: BTreeMap<String, Value>,
}

/// Stop the work behind a task.
#[derive(Deserialize, JsonSchema)]
struct Cancel {
    task_id: String,
}

#[derive(Serialize, JsonSchema)]
struct Done {}

impl Operation for Get {
    const NAME: &str = "tasks/get";
    const SET: Set = Set::Tasks;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    const IS_AUDITED: bool = false;
    type Output = TaskView;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<TaskView> {
        let awaited = parse(&self.task_id)?;
        let Standing { stage, message, since } = tasks::standing(call, &awaited).await?;
        let state = match stage {
            Stage::Working => TaskState::Working,
            Stage::Asking(forms) => TaskState::InputRequired(forms),
            Stage::Cancelled => TaskState::Cancelled,
            Stage::Ended => completed(call, result(call, daemon, &awaited, true).await?),
            Stage::NeedsCaller(request) => {
                let response = result(call, daemon, &awaited, false).await?;
                request.into_iter().for_each(|request| tasks::note_told(call, &awaited, request));
                completed(call, response)
            }
        };
        let view = awaited.view(message, state);
        Ok(TaskView { created_at: since.unwrap_or(view.created_at), ..view })
    }
}

impl Operation for Update {
    const NAME: &str = "tasks/update";
    const SET: Set = Set::Tasks;
    const RISK: Risk = Risk::Destructive;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = Done;

    async fn run(self, call: &Call, _: &Daemon) -> Result<Done> {
        tasks::answer(call, &parse(&self.task_id)?, &self.answers).await.map(|()| Done {})
    }
}

impl Operation for Cancel {
    const NAME: &str = "tasks/cancel";
    const SET: Set = Set::Tasks;
    const RISK: Risk = Risk::Destructive;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = Done;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<Done> {
        let awaited = parse(&self.task_id)?;
        if is_over(call, &awaited).await? {
            return Ok(Done {});
        }
        let (tool, arguments) = match &awaited {
            Awaited::Result(job) | Awaited::FullResult(job) | Awaited::Answer(job) => {
                ("codex_job_cancel", json!({"job_id": job}))
            }
            Awaited::Status(jobs) if jobs.len() == 1 => {
                ("codex_job_cancel", json!({"job_id": jobs[0]}))
            }
            Awaited::Turn(thread, turn) => {
                ("codex.app.turn.interrupt", json!({"thread_id": thread, "turn_id": turn}))
            }
            Awaited::Session(session) => ("codex.exec.cancel", json!({"session_id": session})),
            // A wait for the first of several jobs is no order to stop them all. A run's checks end with the run.
            Awaited::Status(_) | Awaited::Checks(_) => return Ok(Done {}),
        };
        let refusal = invoke(call, daemon, tool, arguments).await?.error;
        // Work that has ended meanwhile refuses too.
        match refusal {
            Some(code) if !is_over(call, &awaited).await? => {
                Err(code.error(format_args!("The work goes on: {tool} has refused to stop it.")))
            }
            _ => Ok(Done {}),
        }
    }
}

async fn is_over(call: &Call, awaited: &Awaited) -> Result<bool> {
    Ok(matches!(tasks::standing(call, awaited).await?.stage, Stage::Ended | Stage::Cancelled))
}

fn completed(call: &Call, mut response: Response) -> TaskState {
    response.add_notice(status::after_interruptions(call));
    let Response { json, error, texts } = response;
    TaskState::Completed { json: json.into(), failed: error.is_some(), texts }
}

fn parse(id: &str) -> Result<Awaited> {
    id.parse().map_err(|()| tasks::unknown())
}

/// What the call that the task stands for would reply now.
async fn result(
    call: &Call,
    daemon: &Daemon,
    awaited: &Awaited,
    has_ended: bool,
) -> Result<Response> {
    let (tool, arguments) = match awaited {
        Awaited::Answer(job) => return Ok(conversation::answer_of(call, job)),
        Awaited::Result(job) if has_ended => ("codex_job_result", json!({"job_id": job})),
        Awaited::FullResult(job) if has_ended => {
            ("codex_job_result", json!({"job_id": job, "detail": "full"}))
        }
        Awaited::Result(job) | Awaited::FullResult(job) => {
            ("codex_job_status", json!({"job_id": job}))
        }
        Awaited::Status(jobs) if jobs.len() == 1 => {
            ("codex_job_status", json!({"job_id": jobs[0]}))
        }
        Awaited::Status(jobs) => ("codex_job_status", json!({"job_ids": jobs})),
        Awaited::Turn(thread, turn) => {
            let turn = Some(turn).filter(|turn| !turn.is_empty());
            (
                "codex.app.turn.wait",
                json!({"thread_id": thread, "turn_id": turn, "wait_seconds": 0}),
            )
        }
        Awaited::Session(session) => ("codex.exec.result", json!({"session_id": session})),
        Awaited::Checks(run) => ("codex.run.read", json!({"run_id": run})),
    };
    let response = invoke(call, daemon, tool, arguments).await?;
    match response.error {
        Some(Code::ThreadNotFound | Code::InvalidArguments) => Err(tasks::unknown()),
        _ => Ok(response),
    }
}

async fn invoke(call: &Call, daemon: &Daemon, tool: &str, arguments: Value) -> Result<Response> {
    let tool = Tool::named(call, tool).await?.ok_or_else(tasks::unknown)?;
    Ok(tool.invoke(arguments, call, daemon).await)
}
