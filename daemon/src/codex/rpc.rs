//! The App Server's framing: JSON-RPC, one message a line, with no `jsonrpc` member.

use std::path::PathBuf;

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::Code;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use crate::error::{Error, Raise, Result};
use crate::redact;

/// The id of the handshake's request.
pub const HANDSHAKE: &str = "initialize";

#[derive(Deserialize)]
pub struct Message {
    pub id: Option<Value>,
    pub method: Option<String>,
    #[serde(default, deserialize_with = "object")]
    pub params: Value,
    #[serde(default, deserialize_with = "object")]
    pub result: Value,
    pub error: Option<Rejection>,
}

/// Reads anything but an object as null, so that `params` and `result` can be indexed in any way.
fn object<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    Ok(Some(Value::deserialize(deserializer)?).filter(Value::is_object).unwrap_or_default())
}

/// Codex's refusal of a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejection {
    pub code: i64,
    pub message: String,
    #[serde(default)]
    pub data: Value,
}

impl Rejection {
    pub fn redacted(mut self) -> Self {
        redact::json(&mut self.data);
        Self { message: redact::text(&self.message).into_owned(), ..self }
    }
}

impl From<Rejection> for Error {
    fn from(Rejection { code, message, data }: Rejection) -> Self {
        let error = if data["input_error_code"] == "input_too_large" {
            Code::InputTooLarge.error(&message)
        } else if code == -32601 || message.contains("expected one of `initialize`") {
            let message = message.split(", expected").next().unwrap_or_default();
            let advice = "This version of Codex may be too old or too new for codexd.";
            Code::CliContractChanged.error(format_args!("Codex refused: {message}. {advice}"))
        } else if message.contains("requirements") || message.contains("not in the allowed set") {
            Code::CodexPolicyRefused
                .error(format_args!("Your managed Codex policy does not allow this: {message}"))
        } else if is_writer_conflict(&message) {
            // Codex gives this refusal no code of its own.
            let advice = "Close the other Codex that has it open, and call again.";
            Code::ThreadBusy.error(format_args!("Codex says: {message}. {advice}"))
        } else {
            Code::CodexFailed.error(format_args!("Codex refused: {message}"))
        };
        error.detail("rpc_code", code).rejected_with(&message)
    }
}

pub fn request(id: &str, method: &str, params: Value) -> String {
    format!("{}\n", json!({"id": id, "method": method, "params": params}))
}

pub fn answer(id: &Value, result: &Value) -> String {
    format!("{}\n", json!({"id": id, "result": result}))
}

pub fn refusal(id: &Value) -> String {
    let error = json!({"code": -32601, "message": "nobody is there to answer this request"});
    format!("{}\n", json!({"id": id, "error": error}))
}

/// The first lines that an App Server reads.
pub fn handshake() -> String {
    let client = json!({"name": "codexd", "title": "codexd", "version": env!("CARGO_PKG_VERSION")});
    request(
        HANDSHAKE,
        "initialize",
        json!({"clientInfo": client, "capabilities": {"experimentalApi": true}}),
    ) + "{\"method\":\"initialized\"}\n"
}

/// What the user says in a turn.
pub fn input(text: &str) -> Value {
    input_with(text, &[])
}

pub fn input_with(text: &str, images: &[PathBuf]) -> Value {
    let images = images.iter().map(|path| json!({"type": "localImage", "path": path}));
    [json!({"type": "text", "text": text})].into_iter().chain(images).collect()
}

/// The thread's id in the response to a start, a resume or a fork.
pub fn opened_thread(response: &Value) -> Result<ThreadId> {
    ThreadId::deserialize(&response["thread"]["id"])
        .map_err(|_| Code::CliContractChanged.error("Codex opened a thread and gave no id."))
}

/// Reads Codex's version from a user agent such as `codexd/0.177.4 (Debian 12; x86_64) …`.
pub fn version(handshake: &Value) -> String {
    let agent = handshake["userAgent"].as_str().unwrap_or_default();
    agent.split(['/', ' ']).nth(1).unwrap_or("unknown").to_owned()
}

/// Parses a line, passing over terminal escapes or other noise in front of it.
pub fn parse<'a, T: Deserialize<'a>>(line: &'a [u8]) -> Option<T> {
    serde_json::from_slice(&line[line.iter().position(|byte| *byte == b'{')?..]).ok()
}

/// Codex's own description of a turn, less what was said and done in it.
pub fn without_items(turn: &Value) -> Value {
    let members =
        turn.as_object().into_iter().flatten().filter(|(name, _)| !name.starts_with("items"));
    members.map(|(name, member)| (name.clone(), member.clone())).collect()
}

/// Whether the words are Codex's refusal of a thread that another Codex has open.
pub fn is_writer_conflict(words: &str) -> bool {
    words.contains("already has an active writer")
}
