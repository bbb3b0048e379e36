//! Runs one operation for a client, and relays its progress, its questions and its cancellation.

use std::sync::Arc;
use std::time::Duration;

use crate::jobs::status;
use codexd_proto::MAX_MESSAGE_BYTES;
use codexd_proto::api::{Form, Input, Output, Reply, Start, input, output};
use codexd_proto::ids::RequestId;
use codexd_proto::replies::Code;
use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

use crate::access::callers::Caller;
use crate::calls::{Call, Client, Question};
use crate::daemon::Daemon;
use crate::error::{Error, Raise, Result};
use crate::operations::{Response, Set, Tool};
use crate::store::Read;
use crate::turns::Activity;
use crate::{fault, text};

const PROGRESS_PAUSE: Duration = Duration::from_secs(1);
/// Some clients extend their timeout with each progress message, so one comes even without news.
const PROGRESS_REPEAT: Duration = Duration::from_secs(10);

const STORE_WARNING: &str = "A damaged record was passed over. `codexctl doctor` names it.";

type Outputs = mpsc::Sender<Result<Output, Status>>;

pub fn prepare(
    daemon: &Arc<Daemon>,
    caller: Arc<Caller>,
    start: &Start,
) -> (Call, mpsc::UnboundedReceiver<Question>) {
    let now = Instant::now();
    let (questions, asked) = mpsc::unbounded_channel();
    let call = Call {
        services: daemon.services.clone(),
        caller,
        request: RequestId(start.request.clone()),
        client: Client::of(start),
        task: Default::default(),
        at_stake: Default::default(),
        editor_roots: start.editor_roots.iter().map(Into::into).collect(),
        began: now.checked_sub(Duration::from_millis(start.elapsed_ms)).unwrap_or(now),
        cancelled: CancellationToken::new(),
        abandoned: CancellationToken::new(),
        progress: watch::Sender::default(),
        updates: watch::Sender::default(),
        questions: start.can_ask.then_some(questions),
        answers: watch::Sender::new(start.answers.iter().map(read).collect()),
    };
    if start.cancelled {
        call.cancelled.cancel();
        call.abandoned.cancel();
    }
    (call, asked)
}

pub async fn begin(
    daemon: &Arc<Daemon>,
    caller: Arc<Caller>,
    start: Start,
    mut inputs: Streaming<Input>,
) -> Result<mpsc::Receiver<Result<Output, Status>>, Status> {
    let (call, questions) = prepare(daemon, caller, &start);
    let unknown = || Status::not_found(format!("unknown tool: {}", text::preview(&start.name, 64)));
    let tool = if start.is_about_task {
        Tool::about_task(&start.name).map(Ok)
    } else {
        Tool::named(&call, &start.name).await.transpose()
    };
    let tool = tool.ok_or_else(unknown)?;
    let set = tool.as_ref().ok().map(Tool::set);
    let busy = (set != Some(Set::Owner)).then(|| daemon.services.driver.busy());
    if busy.is_some() && daemon.services.stopping.is_cancelled() {
        // The client sends the call again, to the next daemon.
        return Err(Status::unavailable("codexd is stopping"));
    }
    let (outputs, receiver) = mpsc::channel(4);
    let replies = daemon.replies.clone();
    let daemon = daemon.clone();
    let run = async move {
        let updates = call.updates.subscribe();
        let reply = tokio::select! {
            reply = invoke(&daemon, &call, tool, &start.arguments) => reply,
            never = listen(&call, &mut inputs) => never,
            never = stream(updates, &outputs) => never,
            never = ask(questions, &outputs) => never,
            never = report(&call, &outputs), if start.progress => never,
        };
        drop(busy);
        fault::point("reply").await;
        let _ = outputs.send(said(output::Output::Reply(reply))).await;
        drop(outputs);
        // The client closes its side when it has the reply, and until then the daemon stays.
        while let Ok(Some(_)) = inputs.message().await {}
    };
    // The call is counted before its first step, which may be what stops the daemon.
    let mut run = Box::pin(replies.track_future(run));
    // A reply that is ready at once goes in one write with the headers. The rest is a task of its
    // own: a client that goes away must not leave an operation half done.
    if run.as_mut().now_or_never().is_none() {
        tokio::spawn(run);
    }
    Ok(receiver)
}

async fn invoke(daemon: &Daemon, call: &Call, tool: Result<Tool>, arguments: &[u8]) -> Reply {
    let tool = match tool {
        Ok(tool) => tool,
        Err(error) => return encode(error.into()),
    };
    let failed_reads = || daemon.services.store.damage().failed_reads();
    let failed_before = failed_reads();
    let mut response = match serde_json::from_slice(arguments) {
        Ok(arguments) => tool.invoke(arguments, call, daemon).await,
        Err(cause) => tool.refuse(
            Code::InvalidArguments.error(format_args!("The arguments are not JSON: {cause}.")),
        ),
    };
    if failed_reads() > failed_before && response.error != Some(Code::StoreDamaged) {
        response.json.insert("store_warning".to_owned(), STORE_WARNING.into());
    }
    if let Some(task) = call.task.get() {
        return Reply { task: json!(task).to_string().into_bytes(), ..Reply::default() };
    }
    if tool.set() != Set::Tasks && !call.abandoned.is_cancelled() {
        response.add_notice(status::after_interruptions(call));
    }
    let reply = encode(response);
    let bytes = reply.json.len() + reply.texts.iter().map(String::len).sum::<usize>();
    if bytes > MAX_MESSAGE_BYTES - 1024 {
        let message = format!("The reply has {bytes} bytes, more than one message can carry.");
        return encode(tool.refuse(Error::internal(message)));
    }
    reply
}

fn encode(Response { json, error, texts }: Response) -> Reply {
    let json = Value::from(json).to_string().into_bytes();
    Reply { json, failed: error.is_some(), texts, task: Vec::new() }
}

async fn listen<T>(call: &Call, inputs: &mut Streaming<Input>) -> T {
    // The client keeps its side open for as long as it waits.
    while !call.cancelled.is_cancelled()
        && let Ok(Some(Input { input })) = inputs.message().await
    {
        match input {
            Some(input::Input::Answer(answer)) => {
                call.answers.send_modify(|answers| answers.extend([read(&answer)]))
            }
            Some(input::Input::Cancel(_)) => {
                call.cancelled.cancel();
                call.note_interruption();
            }
            Some(input::Input::Start(_)) | None => {}
        }
    }
    call.abandoned.cancel();
    if call.cancelled.is_cancelled() {
        fault::point("call cancelled").await;
    }
    std::future::pending().await
}

async fn ask<T>(mut questions: mpsc::UnboundedReceiver<Question>, outputs: &Outputs) -> T {
    while let Some(question) = questions.recv().await {
        let output = match question {
            Question::Asked { id, form } => {
                output::Output::Question(Form { id, json: form.to_string().into_bytes() })
            }
            Question::Withdrawn { id } => output::Output::Withdrawn(id),
        };
        let _ = outputs.send(said(output)).await;
    }
    std::future::pending().await
}

async fn stream<T>(mut updates: watch::Receiver<Value>, outputs: &Outputs) -> T {
    while updates.changed().await.is_ok() {
        let json = updates.borrow_and_update().to_string().into_bytes();
        let _ = outputs.send(said(output::Output::Update(json))).await;
    }
    std::future::pending().await
}

async fn report<T>(call: &Call, outputs: &Outputs) -> T {
    let mut progress = call.progress.subscribe();
    loop {
        sleep(PROGRESS_PAUSE).await;
        let Activity { text, is_outage } = progress.borrow_and_update().clone();
        // A client that reads slowly misses some progress messages.
        if !text.is_empty() {
            let _ = outputs.try_send(said(output::Output::Progress(text.clone())));
        }
        if is_outage {
            let _ = outputs.try_send(said(output::Output::Outage(text)));
        }
        let _ = timeout(PROGRESS_REPEAT, progress.changed()).await;
    }
}

fn read(answer: &Form) -> (String, Value) {
    (answer.id.clone(), serde_json::from_slice(&answer.json).unwrap_or_default())
}

fn said(output: output::Output) -> Result<Output, Status> {
    Ok(Output { output: Some(output) })
}
