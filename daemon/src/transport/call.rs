//! Runs one operation for a client, and relays its progress and its cancellation.

use std::sync::Arc;
use std::time::Duration;

use codexd_proto::MAX_MESSAGE_BYTES;
use codexd_proto::api::{Input, Output, Reply, Start, input, output};
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

use crate::error::Error;
use crate::ids::RequestId;
use crate::operations::{self, Call};
use crate::work::callers::Caller;
use crate::{Daemon, fault, text};

const PROGRESS_PAUSE: Duration = Duration::from_secs(1);
/// Some clients extend their timeout with each progress message, so one comes even without news.
const PROGRESS_REPEAT: Duration = Duration::from_secs(10);

type Outputs = mpsc::Sender<Result<Output, Status>>;

pub fn begin(
    daemon: &Arc<Daemon>,
    caller: Arc<Caller>,
    start: Start,
    inputs: Streaming<Input>,
) -> Result<mpsc::Receiver<Result<Output, Status>>, Status> {
    let entry = operations::find(&caller, &start.name).ok_or_else(|| {
        Status::not_found(format!("unknown tool: {}", text::preview(&start.name, 64)))
    })?;
    let busy = (!entry.is_for_owner()).then(|| daemon.core.activity.begin());
    if busy.is_some() && daemon.core.stopping.is_cancelled() {
        // The client sends the call again, to the next daemon.
        return Err(Status::unavailable("codexd is stopping"));
    }
    let now = Instant::now();
    let call = Call {
        daemon: daemon.clone(),
        caller,
        request: RequestId(start.request),
        editor_roots: start.editor_roots.into_iter().map(Into::into).collect(),
        began: now.checked_sub(Duration::from_millis(start.elapsed_ms)).unwrap_or(now),
        cancelled: CancellationToken::new(),
        abandoned: CancellationToken::new(),
        progress: watch::Sender::default(),
    };
    let (outputs, receiver) = mpsc::channel(4);
    // A task of its own: a client that goes away must not leave an operation half done.
    daemon.replies.spawn(async move {
        let reply = tokio::select! {
            reply = entry.reply(&start.arguments, &call) => reply,
            never = listen(&call, inputs) => never,
            never = report(&call, &outputs), if start.progress => never,
        };
        drop(busy);
        fault::point("reply").await;
        let _ =
            outputs.send(Ok(Output { output: Some(output::Output::Reply(encode(reply))) })).await;
        // The client closes the stream when it has the reply, and until then the daemon stays.
        outputs.closed().await;
    });
    Ok(receiver)
}

fn encode(reply: serde_json::Map<String, Value>) -> Reply {
    let failed = reply["ok"] != true;
    let json = Value::from(reply).to_string().into_bytes();
    if json.len() > MAX_MESSAGE_BYTES - 1024 {
        let message =
            format!("The reply has {} bytes, more than one message can carry.", json.len());
        return encode(operations::envelope(Err(Error::internal(message))));
    }
    Reply { json, failed }
}

async fn listen<T>(call: &Call, mut inputs: Streaming<Input>) -> T {
    // The client keeps its side open for as long as it waits.
    while let Ok(Some(Input { input })) = inputs.message().await {
        if matches!(input, Some(input::Input::Cancel(_))) {
            call.cancelled.cancel();
            break;
        }
    }
    call.abandoned.cancel();
    std::future::pending().await
}

async fn report<T>(call: &Call, outputs: &Outputs) -> T {
    let mut progress = call.progress.subscribe();
    loop {
        sleep(PROGRESS_PAUSE).await;
        let activity = progress.borrow_and_update().clone();
        if !activity.is_empty() {
            // A client that reads slowly misses some.
            let _ =
                outputs.try_send(Ok(Output { output: Some(output::Output::Progress(activity)) }));
        }
        let _ = timeout(PROGRESS_REPEAT, progress.changed()).await;
    }
}
