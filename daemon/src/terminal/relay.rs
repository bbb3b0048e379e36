//! The socket of an attached terminal, and the WebSocket connections on it.

use std::fs::{self, DirBuilder};
use std::future::pending;
use std::os::unix::fs::DirBuilderExt;
use std::time::Duration;

use codexd_proto::ids::{self, ApprovalId};
use codexd_proto::replies::TerminalLaunch;
use codexd_proto::{MAX_MESSAGE_BYTES, socket};
use futures_util::stream::{FuturesUnordered, SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

use super::interludes::{self, Interludes};
use super::{Attached, messages};
use crate::app::approvals;
use crate::calls::Call;
use crate::disk;
use crate::error::{Context, Error, Result};
use crate::process::peer;

/// A terminal that takes nothing for this long loses its connection. It makes a new one by itself.
const PATIENCE: Duration = Duration::from_secs(10);

type Socket = WebSocketStream<UnixStream>;

/// What a terminal has said.
pub enum Said {
    Request { method: String, params: Value },
    Answer { id: ApprovalId, response: Value },
}

/// Checks, audits and carries out what a terminal says. A refusal is in words for the person.
pub trait Gate: Sync {
    fn pass(&self, said: Said) -> impl Future<Output = Result<Value, String>> + Send;
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// The history that the terminal will read has all that happens now.
    Starting,
    /// Notifications wait until the terminal has its picture of the thread.
    Resuming,
    Following,
}

struct Connection<'a, G> {
    call: &'a Call,
    attached: &'a Attached,
    gate: &'a G,
    outbox: mpsc::UnboundedSender<Value>,
    stage: watch::Sender<Stage>,
    /// The requests of Codex's that the terminal has been told of, and that are still open.
    asked: Mutex<Vec<ApprovalId>>,
}

/// Serves the terminal that the caller starts, until the caller leaves. A call that is sent again
/// after a crash listens at the same path, where the terminal finds the new daemon.
pub async fn serve(call: &Call, attached: &Attached, gate: &impl Gate) -> Result<()> {
    let services = &call.services;
    let _busy = services.driver.busy();
    let directory = services.home.terminals();
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&directory)
        .context(directory.display())?;
    for other in disk::entries(&directory) {
        if socket::is_deaf(&other).await {
            let _ = fs::remove_file(other);
        }
    }
    let path = directory.join(&ids::digest([call.request.as_ref()])[..12]);
    let listener = socket::listen(&path).context(path.display())?;
    let client = &attached.client;
    let launch = TerminalLaunch {
        socket: path.clone(),
        codex: client.program.path.clone(),
        cwd: client.workspace.to_path_buf(),
    };
    call.updates.send_replace(json!(launch));
    let mut connections = FuturesUnordered::new();
    let outcome = loop {
        tokio::select! {
            accepted = listener.accept() => match accepted.context("accepting a terminal") {
                Ok((stream, _)) if peer::is_started_by(&services.home, stream.peer_cred().ok(), call.caller.pid) => {
                    connections.push(converse(call, attached, gate, stream));
                }
                Ok(_) => {}
                Err(error) => break Err(error),
            },
            Some(()) = connections.next() => {}
            () = call.abandoned.cancelled() => break Ok(()),
            () = services.stopping.cancelled() => break Err(Error::stopping()),
        }
    };
    let _ = fs::remove_file(path);
    call.abandoned.cancel();
    connections.collect::<()>().await;
    outcome
}

async fn converse(call: &Call, attached: &Attached, gate: &impl Gate, stream: UnixStream) {
    let limits = WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE_BYTES));
    let accepted =
        timeout(PATIENCE, tokio_tungstenite::accept_async_with_config(stream, Some(limits)));
    let Ok(Ok(socket)) = accepted.await else { return };
    let (sink, mut source) = socket.split();
    let (outbox, outgoing) = mpsc::unbounded_channel();
    let connection = Connection {
        call,
        attached,
        gate,
        outbox,
        stage: watch::Sender::new(Stage::Starting),
        asked: Mutex::default(),
    };
    let mut under_way = FuturesUnordered::new();
    {
        let mut writing = Box::pin(connection.write(sink, outgoing));
        let mut asking = Box::pin(connection.ask());
        let mut narrating = Box::pin(connection.narrate());
        loop {
            tokio::select! {
                message = read(&mut source) => match message {
                    Some(message) => under_way.push(connection.take(message)),
                    None => break,
                },
                Some(()) = under_way.next() => {}
                () = &mut writing => break,
                never = &mut asking => never,
                never = &mut narrating => never,
                () = call.abandoned.cancelled() => break,
            }
        }
    }
    drop(source);
    // A terminal that goes away must not leave an operation half done.
    under_way.collect::<()>().await;
}

/// `None` when the connection has ended, or the terminal has sent what is no JSON.
async fn read(source: &mut SplitStream<Socket>) -> Option<Value> {
    loop {
        if let Message::Text(text) = source.next().await?.ok()? {
            return serde_json::from_str(&text).ok();
        }
    }
}

impl<G: Gate> Connection<'_, G> {
    async fn take(&self, mut message: Value) {
        let Attached { thread, .. } = self.attached;
        match (message["method"].as_str().map(str::to_owned), message.get("id").cloned()) {
            (Some(method), Some(id)) => {
                let is_resume = method == "thread/resume";
                if is_resume {
                    self.stage.send_replace(Stage::Resuming);
                }
                let params = message["params"].take();
                match self.gate.pass(Said::Request { method, params }).await {
                    Ok(result) => {
                        self.send([json!({"id": id, "result": result})]);
                        if is_resume {
                            self.stage.send_replace(Stage::Following);
                        }
                    }
                    Err(why) => {
                        self.send(messages::refusal(&message, &why, thread, self.running_turn()))
                    }
                }
            }
            // An error in place of an answer leaves the request to others.
            (None, Some(Value::String(id))) if message["result"].is_object() => {
                let id = ApprovalId(id);
                let was_asked = self.asked.lock().contains(&id);
                let response = message["result"].take();
                if was_asked && let Err(why) = self.gate.pass(Said::Answer { id, response }).await {
                    self.send([messages::notice(
                        thread,
                        &self.running_turn().unwrap_or_default(),
                        &why,
                    )]);
                }
            }
            _ => {}
        }
    }

    /// Returns when the terminal has gone, or has fallen too far behind.
    async fn write(
        &self,
        mut sink: SplitSink<Socket, Message>,
        mut outgoing: mpsc::UnboundedReceiver<Value>,
    ) {
        let mut stage = self.stage.subscribe();
        let mut tap = self.call.services.supervisor.taps().open(&self.attached.thread);
        loop {
            let now = *stage.borrow_and_update();
            let text = tokio::select! {
                biased;
                Some(message) = outgoing.recv() => message.to_string(),
                _ = stage.changed() => continue,
                notification = tap.recv(), if now != Stage::Resuming => match notification {
                    Ok(it) if now == Stage::Following && messages::is_passed_on(&it) => it.to_string(),
                    Ok(_) => continue,
                    Err(_) => return,
                },
            };
            if !matches!(timeout(PATIENCE, sink.send(text.into())).await, Ok(Ok(()))) {
                return;
            }
        }
    }

    /// Keeps the terminal's open requests in step with the thread's.
    async fn ask<T>(&self) -> T {
        let Attached { thread, client } = self.attached;
        let mut news = self.call.services.supervisor.news();
        self.following().await;
        loop {
            let open = client
                .loaded(thread)
                .map(|it| it.turn.borrow().pending().to_vec())
                .unwrap_or_default();
            let ids = Vec::from_iter(open.iter().map(|request| request.id.clone()));
            let known = std::mem::replace(&mut *self.asked.lock(), ids.clone());
            self.send(
                known
                    .iter()
                    .filter(|id| !ids.contains(id))
                    .map(|id| messages::resolved(id, thread)),
            );
            for request in open.iter().filter(|request| !known.contains(&request.id)) {
                let params = approvals::unredacted(self.call, request).await;
                self.send(messages::asking(request, params, thread, self.running_turn()));
            }
            if news.changed().await.is_err() {
                return pending().await;
            }
        }
    }

    /// Says what a job does between its turns, when the terminal looks idle, and how its check ends.
    async fn narrate<T>(&self) -> T {
        let thread = &self.attached.thread;
        self.following().await;
        let mut interludes = Interludes::default();
        loop {
            if let Some(news) = interludes.news(self.call, thread) {
                self.send([messages::notice(thread, "", &news)]);
            }
            sleep(interludes::EVERY).await;
        }
    }

    async fn following(&self) {
        let _ = self.stage.subscribe().wait_for(|stage| *stage == Stage::Following).await.map(drop);
    }

    fn running_turn(&self) -> Option<String> {
        self.attached.running_turn(self.call)
    }

    fn send(&self, messages: impl IntoIterator<Item = Value>) {
        messages.into_iter().for_each(|message| _ = self.outbox.send(message));
    }
}
