//! Makes sense of one process's output, and says what to write back. It does no I/O.

mod asking;
mod window;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use bstr::ByteSlice;
use bytes::Bytes;
use codexd_proto::ids::{self, ApprovalId, ThreadId, WorkId};
use codexd_proto::keeper::order::Order;
use codexd_proto::keeper::{Oversized, Write};
use codexd_proto::replies::{CleanupMethod, Code, Exit, RateLimit};
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};

use self::window::Window;
use super::record::{ProcessRecord, Role};
use super::taps::Taps;
use crate::codex::{Failure, quota, rpc};
use crate::error::{Raise, Result};
use crate::text;
use crate::turns::track::{NOTIFICATION, Track};
use crate::turns::{End, Halt, Kind, Turn, tokens};

pub struct Listener {
    pub record: ProcessRecord,
    pub tracks: HashMap<WorkId, Track>,
    /// Orders that must reach the keeper before the next commit. After that commit, the output that
    /// caused them is not read again.
    urgent: Vec<Order>,
    window: Window,
    /// The requests that wait for an answer, as Codex sent them.
    pub(super) unredacted: HashMap<ApprovalId, Value>,
    answer_time: Duration,
    /// The keys of the writes that `enforce` has made already.
    enforced: HashSet<String>,
    pub quota: Option<RateLimit>,
    pub taps: Arc<Taps>,
    requests: HashMap<String, oneshot::Sender<Result<Value>>>,
    unloading: HashMap<ThreadId, oneshot::Sender<()>>,
    /// The tokens of each loaded thread so far. Codex repeats its last count when a turn fails.
    totals: HashMap<ThreadId, u64>,
    /// The turn that each thread is in. A sub-agent's can begin before its parent has named it.
    running: HashMap<String, String>,
}

impl Listener {
    pub fn new(record: ProcessRecord, turns: Vec<(WorkId, Turn)>, answer_time: Duration) -> Self {
        let tracks = turns.into_iter().map(|(work, turn)| (work, Track::new(turn))).collect();
        Self {
            record,
            tracks,
            urgent: Vec::new(),
            window: Window::default(),
            unredacted: HashMap::new(),
            answer_time,
            enforced: HashSet::new(),
            quota: None,
            taps: Arc::default(),
            requests: HashMap::new(),
            unloading: HashMap::new(),
            totals: HashMap::new(),
            running: HashMap::new(),
        }
    }

    /// Call this after each new connection to the keeper.
    pub fn attached(&mut self) {
        if self.record.version.is_some() {
            self.window.close();
        }
    }

    /// What the keeper is to be told now.
    pub fn orders(&mut self) -> impl Iterator<Item = Order> {
        self.urgent.drain(..).chain(self.window.by_ref().map(Order::Write))
    }

    pub fn request(&mut self, method: &str, params: Value, reply: oneshot::Sender<Result<Value>>) {
        // Random, because answers to an earlier daemon's requests may still be on their way.
        let id = ids::random();
        self.send(String::new(), rpc::request(&id, method, params));
        self.requests.retain(|_, reply| !reply.is_closed());
        self.requests.insert(id, reply);
    }

    pub fn request_once(&mut self, work: &WorkId, key: &str, method: &str, params: Value) {
        if self.tracks.get(work).is_some_and(|track| track.turn.reply(key).is_none()) {
            let id = format!("{work} {key}");
            self.send(id.clone(), rpc::request(&id, method, params));
        }
    }

    pub fn follow(&mut self, work: WorkId, mut turn: Turn) -> watch::Receiver<Turn> {
        // A job may join a turn that its thread is already in.
        let thread = self
            .tracks
            .values()
            .find(|track| track.turn.kind.is_thread() && track.turn.thread == turn.thread);
        let running = thread.map(|track| &track.turn).filter(|thread| thread.end.is_none());
        if let Some(exchange) = turn.kind.exchange_mut() {
            exchange.running_id = running.and_then(Turn::running_id).map(str::to_owned);
        }
        turn.tokens.thread_total =
            turn.thread.as_ref().and_then(|id| self.totals.get(id)).copied().unwrap_or(0);
        let mut track = Track::new(turn);
        // Those who watch a job go on doing so in its next round.
        if let Some(earlier) = self.tracks.remove(&work) {
            track.stored = earlier.stored;
        }
        track.record("session.started", json!({"thread_id": track.turn.thread}));
        let stored = track.stored.subscribe();
        self.record.works.insert(work.clone());
        self.tracks.insert(work, track);
        stored
    }

    pub fn await_unload(&mut self, thread: ThreadId, reply: oneshot::Sender<()>) {
        self.unloading.retain(|_, reply| !reply.is_closed());
        self.unloading.insert(thread, reply);
    }

    pub fn halt(&mut self, work: &WorkId, why: Halt) {
        if let Some(track) = self.tracks.get_mut(work)
            && track.turn.can_be_halted()
            && track.turn.halt.is_none()
        {
            track.turn.halt = Some(why);
            // At a deadline, halt the jobs in the same turn too, so that each can report the
            // reason.
            let thread = track.turn.thread.clone().filter(|_| why == Halt::Deadline);
            let turns = self.tracks.values_mut().map(|track| &mut track.turn);
            for job in
                turns.filter(|it| thread.is_some() && it.thread == thread && it.end.is_none())
            {
                job.halt.get_or_insert(why);
            }
            self.announce("session.cancellation_requested", json!({"reason": why}));
        }
    }

    /// Acts on what has been committed: sends answers, and interrupts the turns that are to stop.
    /// Returns whether the process itself is to stop.
    pub fn enforce(&mut self) -> bool {
        let mut due = Vec::new();
        let mut stop = false;
        for (work, track) in &self.tracks {
            let turn = track.stored.borrow();
            if let Kind::Thread { answers, .. } = &turn.kind {
                due.extend(answers.iter().map(|(id, line)| (format!("answer {id}"), line.clone())));
            }
            let interrupt = |thread: Option<&str>, id: &str| {
                let key = format!("{work} interrupt {id}");
                let params = json!({"threadId": thread, "turnId": id});
                (key.clone(), rpc::request(&key, "turn/interrupt", params))
            };
            if turn.halt.is_some() && turn.end.is_none() {
                stop |= self.record.role == Role::Exec;
                let thread = turn.thread.as_ref().map(AsRef::as_ref);
                due.extend(turn.running_id().map(|id| interrupt(thread, id)));
            }
            due.extend(
                turn.sub_agents_to_interrupt().map(|(thread, id)| interrupt(Some(thread), id)),
            );
        }
        let before =
            std::mem::replace(&mut self.enforced, due.iter().map(|(key, _)| key.clone()).collect());
        for (key, line) in due {
            if !before.contains(&key) {
                self.send(key, line);
            }
        }
        stop
    }

    pub fn lines(&mut self, lines: &[u8]) {
        for line in ByteSlice::lines(lines).filter(|line| !line.trim_ascii().is_empty()) {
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
                turn.end.get_or_insert(End::Failed(Failure::of(&message)));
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
        if let Some(termination) = self.record.termination() {
            for track in self.tracks.values_mut() {
                track.turn.terminated(termination.clone());
            }
        }
        self.withdraw(|_, _| true);
        self.requests.clear();
        self.unloading.clear();
    }

    pub fn cleaned(&mut self, method: CleanupMethod) {
        self.record.cleanup = Some(method);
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
            (Some(id), Some(method)) => self.asked(id, method, message.params),
            (Some(Value::String(id)), None) => self.response(&id, message.result, message.error),
            _ => {}
        }
    }

    fn response(&mut self, id: &str, result: Value, error: Option<rpc::Rejection>) {
        self.window.answered(id);
        if id == rpc::HANDSHAKE {
            self.record.version = Some(rpc::version(&result));
        } else if let Some(reply) = self.requests.remove(id) {
            let _ = reply.send(error.map_or(Ok(result), |error| Err(error.into())));
        } else if let Some((work, key)) = id.split_once(' ')
            && let Some(track) = self.tracks.get_mut(&WorkId(work.to_owned()))
        {
            track.turn.replied(key, error.map_or(Ok(result), |error| Err(error.redacted())));
        }
    }

    /// Codex does not say which turn has heard of it, so it counts for all that run.
    fn note_quota(&mut self, quota: RateLimit) {
        if let Some(reset) = quota::spent_until(&quota) {
            let turns = self.tracks.values_mut().map(|track| &mut track.turn);
            turns
                .filter(|turn| turn.end.is_none())
                .for_each(|turn| turn.limit_resets_at = Some(reset));
        }
        self.quota = Some(quota);
    }

    fn notification(&mut self, method: String, params: Value) {
        let thread = params["threadId"].as_str().unwrap_or_default().to_owned();
        match method.as_str() {
            "account/rateLimits/updated" => {
                if let Some(quota) = quota::read(&params["rateLimits"]) {
                    self.note_quota(quota);
                }
            }
            "thread/tokenUsage/updated" => {
                self.totals.insert(ThreadId(thread.clone()), tokens::total(&params["tokenUsage"]));
            }
            "thread/closed" => {
                let thread = ThreadId(thread.clone());
                self.totals.remove(&thread);
                self.running.remove(&thread.0);
                if let Some(reply) = self.unloading.remove(&thread) {
                    let _ = reply.send(());
                }
            }
            "thread/started" => {
                let parent = params["thread"]["parentThreadId"].as_str().unwrap_or_default();
                let parents = self.tracks.values_mut().filter(|track| track.turn.concerns(parent));
                parents.for_each(|track| track.turn.add_sub_agent(&params["thread"]["id"]));
            }
            "serverRequest/resolved" => self.withdraw(|id, _| *id == params["requestId"]),
            "turn/started" => {
                let turn = params["turn"]["id"].as_str().unwrap_or_default();
                self.running.insert(thread.clone(), turn.to_owned());
            }
            "turn/completed" => {
                self.running.remove(&thread);
                self.withdraw(|_, approval| {
                    approval.is_some_and(|a| {
                        a.thread_id.0 == thread && params["turn"]["id"] == json!(a.turn_id)
                    })
                })
            }
            _ => {}
        }
        // A record without a thread takes the notifications that name no thread.
        let follows = |turn: &Turn| {
            (turn.kind.outlives_turns() || turn.end.is_none())
                && turn.thread.as_ref().map_or("", |id| &id.0) == thread
        };
        let mut event: Value =
            [("method", Value::from(&*method)), ("params", params)].into_iter().collect();
        self.taps.feed(&thread, &event);
        for track in self.tracks.values_mut() {
            if track.turn.sub_agents.threads.iter().any(|id| id.0 == thread) {
                track.turn.sub_agent_notified(&thread, &method, &event["params"]);
                track.note_changes(&event);
            }
        }
        let mut tracks = self.tracks.values_mut().filter(|track| follows(&track.turn)).peekable();
        while let Some(track) = tracks.next() {
            track.turn.notified(&method, &event["params"]);
            track.record(
                NOTIFICATION,
                if tracks.peek().is_some() { event.clone() } else { event.take() },
            );
        }
        for agents in self.tracks.values_mut().map(|track| &mut track.turn.sub_agents) {
            let running = agents.threads.iter().filter_map(|id| self.running.get_key_value(&id.0));
            agents.running.extend(running.map(|(thread, id)| (thread.clone(), id.clone())));
        }
    }

    fn send(&mut self, key: String, line: String) {
        self.window.push(Write { data: Bytes::from(line), key });
    }
}

#[cfg(test)]
mod tests;
