//! MCP's tasks extension. The daemon answers for every task, so one outlives this shim.

use codexd_proto::api::{Form, Reply, Start};
use codexd_proto::client::Client;
use codexd_proto::replies::{Code, Envelope, TaskState, TaskView};
use rmcp::model::{DetailedTask, Task, TaskPayload, TaskStatus};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use serde_json::{Value, json};

use crate::server::{internal, tool_result};
use crate::{clients, forms};

const POLL_MILLIS: u64 = 1000;

/// Passes a method of the extension on to the daemon, and returns its reply.
pub async fn forward(
    client: &Client,
    context: &RequestContext<RoleServer>,
    method: &str,
    arguments: Value,
) -> Result<Vec<u8>, ErrorData> {
    let start = Start {
        name: method.to_owned(),
        arguments: arguments.to_string().into_bytes(),
        is_about_task: true,
        ..clients::start(context)
    };
    let reply = client.call(start).reply().await.map_err(internal)?;
    if !reply.failed {
        return Ok(reply.json);
    }
    let error = serde_json::from_slice::<Envelope>(&reply.json).map_err(internal)?.error;
    Err(match error {
        Some(error) if error.code == Code::TaskNotFound => {
            ErrorData::invalid_params(error.message, None)
        }
        error => internal(error.map(|error| error.message).unwrap_or_default()),
    })
}

/// From the JSON of a `TaskView`.
pub fn read(json: &[u8]) -> serde_json::Result<DetailedTask> {
    let TaskView { task_id, created_at, updated_at, message, state } =
        serde_json::from_slice(json)?;
    let mut task =
        Task::new(task_id, TaskStatus::Working, created_at.to_string(), updated_at.to_string());
    task.status_message = Some(message).filter(|message| !message.is_empty());
    let payload = match state {
        TaskState::Working => TaskPayload::Working,
        TaskState::Cancelled => TaskPayload::Cancelled,
        TaskState::InputRequired(all) => {
            let all =
                all.into_iter().map(|(id, form)| Form { id, json: form.to_string().into_bytes() });
            TaskPayload::InputRequired {
                input_requests: all.filter_map(|form| forms::as_request(&form)).collect(),
            }
        }
        TaskState::Completed { json, failed, texts } => {
            let reply =
                Reply { json: json.to_string().into_bytes(), failed, texts, task: Vec::new() };
            TaskPayload::Completed { result: serde_json::from_value(json!(tool_result(reply)))? }
        }
    };
    Ok(DetailedTask::new(task.with_poll_interval_ms(POLL_MILLIS), payload))
}
