//! MCP requests as calls to the daemon.

use std::collections::HashMap;
use std::sync::Mutex;

use codexd_proto::api::output::Output;
use codexd_proto::api::{Reply, RootSource, Start};
use codexd_proto::client::{self, Client};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, CancelledNotificationParam,
    Implementation, ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, RequestId,
    ServerCapabilities, ServerConfig,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::roots;

const INSTRUCTIONS: &str = "\
Hands work to the OpenAI Codex CLI. Work runs in a daemon, so it goes on when this session ends, and \
its result can be fetched later. A call that outlasts its wait returns a status with `follow_up`: \
make that call instead of starting the work again. An error has a `code`, and often a `repair` call.";

pub struct Server {
    client: Client,
    root_source: RootSource,
    /// Asked for once, and again after the client has said that they changed.
    editor_roots: tokio::sync::Mutex<Option<Vec<String>>>,
    /// For each call under way, the way to tell it why it was cancelled.
    calls: Mutex<HashMap<RequestId, oneshot::Sender<Option<String>>>>,
}

impl Server {
    pub fn new(client: Client, root_source: RootSource) -> Self {
        Self { client, root_source, editor_roots: Default::default(), calls: Mutex::default() }
    }

    async fn editor_roots(&self, context: &RequestContext<RoleServer>) -> Vec<String> {
        let mut known = self.editor_roots.lock().await;
        if known.is_none() && self.root_source == RootSource::Directory {
            *known = Some(roots::of_client(context).await.unwrap_or_default());
        }
        known.clone().unwrap_or_default()
    }

    /// Nothing if the client gave up waiting.
    async fn forward(
        &self,
        request: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
        mut cancellation: oneshot::Receiver<Option<String>>,
    ) -> Result<Option<Reply>, client::Error> {
        let token = context.meta.get_progress_token();
        let mut call = self.client.call(Start {
            name: request.name.into_owned(),
            arguments: Value::from(request.arguments.unwrap_or_default()).to_string().into_bytes(),
            progress: token.is_some(),
            editor_roots: self.editor_roots(context).await,
            ..Start::default()
        });
        let mut count = 0.0;
        loop {
            let output = tokio::select! {
                output = call.next() => output?,
                reason = &mut cancellation => {
                    // A client's timeout says nothing about whether the work is still wanted.
                    let reason = reason.ok().flatten().unwrap_or_default().to_lowercase();
                    if reason.contains("timeout") || reason.contains("timed out") {
                        return Ok(None);
                    }
                    call.cancel();
                    return call.reply().await.map(Some);
                }
            };
            match (output, &token) {
                (Output::Reply(reply), _) => return Ok(Some(reply)),
                (Output::Progress(activity), Some(token)) => {
                    count += 1.0;
                    let progress = ProgressNotificationParam::new(token.clone(), count);
                    let _ = context.peer.notify_progress(progress.with_message(activity)).await;
                }
                (Output::Progress(_), None) => {}
            }
        }
    }

    fn calls(
        &self,
    ) -> std::sync::MutexGuard<'_, HashMap<RequestId, oneshot::Sender<Option<String>>>> {
        self.calls.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("codexd", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = self.client.tools().await.map_err(internal)?;
        Ok(ListToolsResult::with_all_items(serde_json::from_slice(&tools).map_err(internal)?))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (cancel, cancellation) = oneshot::channel();
        self.calls().insert(context.id.clone(), cancel);
        let reply = self.forward(request, &context, cancellation).await;
        self.calls().remove(&context.id);
        let result = match reply {
            Ok(Some(Reply { json, failed })) => {
                let value = serde_json::from_slice(&json).map_err(internal)?;
                if failed {
                    CallToolResult::structured_error(value)
                } else {
                    CallToolResult::structured(value)
                }
            }
            Ok(None) => return Err(internal("cancelled")),
            Err(client::Error::UnknownTool(message)) => {
                return Err(ErrorData::invalid_params(message, None));
            }
            Err(error) => CallToolResult::structured_error(json!({"ok": false, "error": {
                "code": "daemon_unavailable",
                "message": error.to_string(),
                "temporary": matches!(error, client::Error::Broken(_)),
                "retry_after_ms": null,
            }})),
        };
        Ok(result.into())
    }

    async fn on_cancelled(
        &self,
        cancelled: CancelledNotificationParam,
        _: NotificationContext<RoleServer>,
    ) {
        if let Some(call) = cancelled.request_id.and_then(|id| self.calls().remove(&id)) {
            let _ = call.send(cancelled.reason);
        }
    }

    async fn on_roots_list_changed(&self, _: NotificationContext<RoleServer>) {
        *self.editor_roots.lock().await = None;
    }
}

fn internal(error: impl ToString) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}
