//! Makes sense of one process's output, and says what to write back. It does no I/O.

use std::collections::HashMap;

use bytes::Bytes;
use codexd_proto::keeper::{Oversized, Write};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::quota::Quota;
use super::supervisor::{Record, Role};
use super::termination::Exit;
use super::track::{NOTIFICATION, Track};
use super::turn::{End, Halt, Turn};
use super::{Failure, rpc};
use crate::error::{Code, Result};
use crate::ids::{self, ThreadId, WorkId};
use crate::process::sweep::Method;
use crate::text;

pub struct Listener {
    pub record: Record,
    pub tracks: HashMap<WorkId, Track>,
    /// Lines for Codex.
    pub outbox: Vec<Write>,
    pub quota: Option<Quota>,
    requests: HashMap<String, oneshot::Sender<Result<Value>>>,
    unloading: HashMap<ThreadId, oneshot::Sender<()>>,
}

impl Listener {
    pub fn new(record: Record, turns: Vec<(WorkId, Turn)>) -> Self {
        let tracks = turns.into_iter().map(|(work, turn)| (work, Track::new(turn))).collect();
        let (requests, unloading) = (HashMap::new(), HashMap::new());
        Self { record, tracks, outbox: Vec::new(), quota: None, requests, unloading }
    }

    pub fn request(&mut self, method: &str, params: Value, reply: oneshot::Sender<Result<Value>>) {
        // Random, because answers to an earlier daemon's requests may still be on their way.
        let id = ids::random();
        self.send(String::new(), rpc::request(&id, method, params));
        self.requests.retain(|_, reply| !reply.is_closed());
        self.requests.insert(id, reply);
    }

    pub fn request_once(&mut self, work: &WorkId, key: &str, method: &str, params: Value) {
        if self.tracks.get(work).is_some_and(|track| !track.turn.replies.contains_key(key)) {
            let id = format!("{work} {key}");
            self.send(id.clone(), rpc::request(&id, method, params));
        }
    }

    pub fn await_unload(&mut self, thread: ThreadId, reply: oneshot::Sender<()>) {
        self.unloading.retain(|_, reply| !reply.is_closed());
        self.unloading.insert(thread, reply);
    }

    pub fn halt(&mut self, work: &WorkId, why: Halt) {
        if let Some(track) = self.tracks.get_mut(work)
            && track.turn.end.is_none()
            && track.turn.halt.is_none()
        {
            track.turn.halt = Some(why);
            self.announce("session.cancellation_requested", json!({"reason": why}));
        }
    }

    /// Interrupts the turns that are to stop. Returns whether that takes stopping the process.
    pub fn enforce_halts(&mut self) -> bool {
        let halted = |(work, track): (&WorkId, &Track)| {
            let turn = &track.turn;
            let params = turn.id.as_ref().map(|id| json!({"threadId": turn.thread, "turnId": id}));
            (turn.halt.is_some() && turn.end.is_none()).then(|| (work.clone(), params))
        };
        let halted: Vec<_> = self.tracks.iter().filter_map(halted).collect();
        for (work, params) in &halted {
            if let Some(params) = params {
                self.request_once(work, "interrupt", "turn/interrupt", params.clone());
            }
        }
        self.record.role == Role::Exec && !halted.is_empty()
    }

    pub fn lines(&mut self, lines: &[u8]) {
        for line in lines.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty())
        {
            let understood = match self.record.role {
                Role::Exec => rpc::parse(line).map(|event| self.event(event)),
                Role::Runtime { .. } => rpc::parse(line).map(|message| self.message(message)),
            };
            if understood.is_none() {
                tracing::warn!(process = %self.record.id, bytes = line.len(), "passed over a line");
                let start = String::from_utf8_lossy(&line[..line.len().min(4000)]);
                let line = json!({"bytes": line.len(), "text": text::preview(&start, 1000)});
                self.announce("jsonl.malformed", line);
            }
        }
    }

    /// Fails whatever was waiting for a line that was too long to keep.
    pub fn oversized(&mut self, Oversized { length, head }: Oversized) {
        tracing::warn!(process = %self.record.id, length, "dropped a line over the limit");
        self.record.capture.stdout_dropped_bytes += length;
        self.announce("session.output_dropped", json!({"bytes": length}));
        let head = String::from_utf8_lossy(&head);
        let message = format!("Codex sent a line of {length} bytes, over `max_line_bytes`");
        for (_, reply) in self.requests.extract_if(|id, _| head.contains(id)) {
            let _ = reply.send(Err(Code::CodexFailed.error(&message)));
        }
        for turn in self.tracks.values_mut().map(|track| &mut track.turn) {
            let about_it = turn.thread.as_ref().is_some_and(|id| head.contains(id.as_ref()));
            if about_it && head.contains("\"turn/completed\"") {
                let failure = Failure { message: message.clone(), ..Failure::default() };
                turn.end.get_or_insert(End::Failed(failure));
            }
        }
    }

    pub fn exited(&mut self, exit: Exit) {
        if self.record.exit.is_some() {
            return;
        }
        tracing::info!(process = %self.record.id, ?exit, "Codex ended");
        self.announce("session.exited", json!({"exit": exit}));
        self.record.exit = Some(exit);
        for track in self.tracks.values_mut() {
            self.record.termination().into_iter().for_each(|end| track.turn.terminated(end));
        }
        self.requests.clear();
        self.unloading.clear();
    }

    pub fn cleaned(&mut self, method: Method) {
        self.announce("session.cleaned_up", json!({"method": method}));
        self.tracks.values_mut().for_each(|track| track.turn.cleanup = Some(method));
    }

    /// Records an event about the process itself, where the process is the work's own.
    pub fn announce(&mut self, kind: &str, payload: Value) {
        if self.record.role == Role::Exec {
            self.tracks.values_mut().for_each(|track| track.record(kind, payload.clone()));
        }
    }

    fn event(&mut self, event: Value) {
        if let Some(track) = self.tracks.values_mut().next() {
            track.turn.printed(&event);
            let kind = event["type"].as_str().unwrap_or("jsonl.malformed").to_owned();
            track.record(&kind, event);
        }
    }

    fn message(&mut self, message: rpc::Message) {
        match (message.id, message.method) {
            (None, Some(method)) => self.notification(method, message.params),
            (Some(id), Some(_)) => self.send(format!("answer {id}"), rpc::refusal(&id)),
            (Some(Value::String(id)), None) => self.response(&id, message.result, message.error),
            _ => {}
        }
    }

    fn response(&mut self, id: &str, result: Value, error: Option<rpc::Rejection>) {
        if id == rpc::HANDSHAKE {
            self.record.version = Some(rpc::version(&result));
        } else if let Some(reply) = self.requests.remove(id) {
            let _ = reply.send(error.map_or(Ok(result), |error| Err(error.into())));
        } else if let Some((work, key)) = id.split_once(' ')
            && let Some(track) = self.tracks.get_mut(&WorkId(work.to_owned()))
        {
            track.turn.replied(key, error.map(rpc::Rejection::redacted));
        }
    }

    fn notification(&mut self, method: String, params: Value) {
        if method == "account/rateLimits/updated" {
            self.quota = Quota::read(&params["rateLimits"]).or(self.quota.take());
        }
        let Some(thread) = params["threadId"].as_str() else { return };
        if method == "thread/closed"
            && let Some(reply) = self.unloading.remove(&ThreadId(thread.to_owned()))
        {
            let _ = reply.send(());
        }
        let follows = |track: &&mut Track| {
            track.turn.end.is_none() && track.turn.thread.as_ref().is_some_and(|id| id.0 == thread)
        };
        if let Some(track) = self.tracks.values_mut().find(follows) {
            track.turn.notified(&method, &params);
            let members = [("method", Value::from(method)), ("params", params)];
            track.record(NOTIFICATION, members.into_iter().collect());
        }
    }

    fn send(&mut self, key: String, line: String) {
        self.outbox.push(Write { data: Bytes::from(line), key });
    }
}
