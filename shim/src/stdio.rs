//! rmcp's transport on standard input and output, with a reason for the refusal of a long message.

use std::io;

use rmcp::RoleServer;
use rmcp::model::{ErrorData, RequestId};
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::{AsyncRwTransport, DEFAULT_MAX_LINE_LENGTH};
use rmcp::transport::io::{StdioReader, StdioWriter, stdio_pipes};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader, DuplexStream, Empty, Lines, duplex, empty};

/// rmcp refuses what it can't read by itself, and says only "Invalid request". So its reading half
/// writes to us, and not to the client.
pub struct Stdio {
    reading: AsyncRwTransport<RoleServer, StdioReader, DuplexStream>,
    refusals: Lines<BufReader<DuplexStream>>,
    writing: AsyncRwTransport<RoleServer, Empty, StdioWriter>,
}

impl Stdio {
    pub fn open() -> Self {
        let (input, output) = stdio_pipes();
        let (theirs, ours) = duplex(1024);
        Self {
            reading: AsyncRwTransport::new(input, theirs),
            refusals: BufReader::new(ours).lines(),
            writing: AsyncRwTransport::new(empty(), output),
        }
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
                message = self.reading.receive() => return message,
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
