//! rmcp's transport on standard input and output, with errors for what rmcp would pass over.

use std::io;

use crate::clients;
use rmcp::RoleServer;
use rmcp::model::{
    ClientRequest, ErrorData, GetMeta, JsonRpcMessage, PingRequestMethod, RequestId,
};
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::{AsyncRwTransport, DEFAULT_MAX_LINE_LENGTH};
use rmcp::transport::io::{StdioReader, StdioWriter, stdio_pipes};
use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader, DuplexStream, Empty, Lines, duplex, empty};
use tokio::sync::mpsc;
use tokio_util::io::InspectReader;

/// rmcp refuses what it can't read by itself, and says only "Invalid request". So its reading half
/// writes to us, and not to the client.
pub struct Stdio {
    reading: AsyncRwTransport<RoleServer, Watched, DuplexStream>,
    /// One for each line that is not JSON.
    garbage: mpsc::UnboundedReceiver<()>,
    refusals: Lines<BufReader<DuplexStream>>,
    writing: AsyncRwTransport<RoleServer, Empty, StdioWriter>,
}

type Watched = InspectReader<StdioReader, Box<dyn FnMut(&[u8]) + Send>>;

impl Stdio {
    pub fn open() -> Self {
        let (input, output) = stdio_pipes();
        let (theirs, ours) = duplex(1024);
        let (report, garbage) = mpsc::unbounded_channel();
        let input: Watched = InspectReader::new(input, Box::new(watch_lines(report)));
        Self {
            garbage,
            reading: AsyncRwTransport::new(input, theirs),
            refusals: BufReader::new(ours).lines(),
            writing: AsyncRwTransport::new(empty(), output),
        }
    }

    fn refuse(&mut self, error: ErrorData, id: Option<RequestId>) {
        tokio::spawn(self.writing.send(TxJsonRpcMessage::<RoleServer>::error(error, id)));
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.writing.send(message)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        loop {
            tokio::select! {
                biased;
                Ok(Some(refusal)) = self.refusals.next_line() => {
                    tokio::spawn(self.writing.send(explain(&refusal)));
                }
                Some(()) = self.garbage.recv() => {
                    self.refuse(ErrorData::parse_error("The line is not JSON.", None), None);
                }
                message = self.reading.receive() => match message.as_ref().and_then(stateless_ping) {
                    Some(id) => self.refuse(ErrorData::method_not_found::<PingRequestMethod>(), Some(id)),
                    None => return message,
                },
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.writing.close().await
    }
}

/// Only the refusal of a message that is too long has an id.
fn explain(refusal: &str) -> TxJsonRpcMessage<RoleServer> {
    let mut refusal: Value = serde_json::from_str(refusal).unwrap_or_default();
    let id: Option<RequestId> = serde_json::from_value(refusal["id"].take()).ok();
    let reason = match id {
        Some(_) => format!(
            "The message has more than {} MiB. Put the text in a file, and ask Codex to read that.",
            DEFAULT_MAX_LINE_LENGTH >> 20
        ),
        None => "The message is JSON, but not one of MCP's.".to_owned(),
    };
    TxJsonRpcMessage::<RoleServer>::error(ErrorData::invalid_request(reason, None), id)
}

/// Reports each line that is not JSON. One that is too long is rmcp's to refuse.
fn watch_lines(report: mpsc::UnboundedSender<()>) -> impl FnMut(&[u8]) + Send {
    let mut line = Vec::new();
    move |bytes| {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            if line.len() <= DEFAULT_MAX_LINE_LENGTH {
                line.extend_from_slice(piece);
            }
            if !piece.ends_with(b"\n") {
                continue;
            }
            let line = std::mem::take(&mut line);
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            let is_message =
                || text.is_empty() || serde_json::from_slice::<IgnoredAny>(text).is_ok();
            if line.len() <= DEFAULT_MAX_LINE_LENGTH && !is_message() {
                let _ = report.send(());
            }
        }
    }
}

/// The id of a `ping` on a revision that has none. rmcp would answer one that comes first.
fn stateless_ping(message: &RxJsonRpcMessage<RoleServer>) -> Option<RequestId> {
    let JsonRpcMessage::Request(request) = message else { return None };
    let ClientRequest::PingRequest(_) = request.request else { return None };
    let version = request.request.get_meta().protocol_version()?;
    clients::is_stateless(&version).then(|| request.id.clone())
}
