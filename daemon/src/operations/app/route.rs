//! Takes a request that has been allowed to the runtime where it belongs.

use std::time::Duration;

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::Code;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::bridge::{Plan, STOPS, stops_goal};
use super::{release, reply};
use crate::codex::methods::{self, Effect};
use crate::error::{Error, Raise, Result};
use crate::operations::Call;
use crate::supervisor::Handle;
use crate::threads::record::Thread;
use crate::threads::{ThreadRequest, Threads};
use crate::turns::Turn;

/// Codex's answer to these is stored with the thread, so a crash neither loses nor repeats them.
const ONCE: [&str; 3] = ["turn/start", "turn/steer", "review/start"];
/// Codex unloads the thread for these.
const PUT_AWAY: [&str; 2] = ["thread/archive", "thread/delete"];
/// These change the runtime that gets them, so they go to the one that has the caller's threads.
const FOR_THREADS: [&str; 3] =
    ["skills/extraRoots/set", "config/mcpServer/reload", "experimentalFeature/enablement/set"];

impl Plan {
    pub async fn run(self, call: &Call) -> Result<Value> {
        let (method, params, claimant) =
            (self.method.clone(), self.params.clone(), self.scope.claimant());
        let is_repeatable = methods::risk(&method) == Effect::ReadOnly
            || ONCE.contains(&&*method)
            || STOPS.contains(&&*method)
            || method == "thread/resume";
        let mut reply = match is_repeatable {
            true => self.send(call).await?,
            // A thread that was started and never reported has left no trace.
            false => call.once(method == "thread/start", self.send(call)).await?,
        };
        if !call.caller.owner {
            reply::hide_foreign(call, &claimant, &mut reply);
        }
        reply::check_size(call, &method, &params, &reply).map(|()| reply)
    }

    async fn send(self, call: &Call) -> Result<Value> {
        let Self { method, params, scope, thread, setup } = self;
        let (threads, subject, method) = (&call.daemon.threads, &scope.subject, method.as_str());
        // Loading the thread would set its Goal going first.
        let ends_goal = stops_goal(method, &params)
            && thread.as_ref().is_some_and(|id| threads.peek(subject, id).is_none());
        match (method, thread, setup.filter(|_| !ends_goal)) {
            ("thread/start" | "thread/fork", _, Some(setup)) => {
                Ok(threads.start(scope.thread_request(call, setup), params).await?.1)
            }
            ("turn/start" | "thread/resume", Some(id), Some(setup)) => {
                let _starting = threads.starting.acquire(&id).await;
                let before = Thread::find(&call.services().store, subject, &id)?;
                let reply =
                    on_thread(call, &id, scope.thread_request(call, setup), method, params).await;
                if reply.is_err() {
                    threads.restore(subject, &id, before).await?;
                }
                reply
            }
            (_, Some(id), Some(setup)) => {
                on_thread(call, &id, scope.thread_request(call, setup), method, params).await
            }
            ("thread/loaded/list", ..) => Ok(list_loaded(call, &params)),
            ("thread/unsubscribe", Some(id), _) => {
                let was_loaded = release::unload(call, subject, &id, false).await?;
                Ok(json!({"status": if was_loaded { "unsubscribed" } else { "notLoaded" }}))
            }
            (_, None, _) if needs_own_runtime(method) => {
                patiently(call, &scope.own_runtime(call).await?.process, method, params).await
            }
            (_, id, _) => {
                if let Some(id) = id.as_ref().filter(|_| methods::risk(method) != Effect::ReadOnly)
                {
                    threads.claim(scope.claimant(), id.clone()).await?;
                    if PUT_AWAY.contains(&method) {
                        release::unload(call, subject, id, false).await?;
                    }
                }
                scope.request(call, id.as_ref(), method, params).await
            }
        }
    }
}

/// Loads the thread as requested, and makes the request there.
async fn on_thread(
    call: &Call,
    id: &ThreadId,
    request: ThreadRequest,
    method: &str,
    params: Value,
) -> Result<Value> {
    let (is_resume, setup) = (method == "thread/resume", request.setup.clone());
    let opening = if is_resume { params.clone() } else { json!({"excludeTurns": true}) };
    let (thread, response) = call.daemon.threads.open(id, request, opening).await?;
    if method != "turn/start" {
        thread.doubt_setup();
    }
    match response {
        Some(response) if is_resume => Ok(response),
        None if is_resume => {
            Threads::apply(&thread, &setup, thread.process.request(method, params).await?).await
        }
        _ if ONCE.contains(&method) => {
            let (key, mut turn) = (call.request.as_ref(), thread.turn.clone());
            match method {
                "turn/start" => thread.start_turn(&thread.work, key, &setup, params),
                _ => thread.process.request_once(&thread.work, key, method, params),
            }
            let _ =
                turn.wait_for(|turn| turn.reply(key).is_some() || turn.termination.is_some()).await;
            let turn = turn.borrow();
            let cause = turn
                .termination
                .as_ref()
                .map_or("The thread was released".to_owned(), ToString::to_string);
            turn.reply(key)
                .cloned()
                .map_or(Err(Code::CodexFailed.error(cause)), |reply| reply.map_err(Error::from))
        }
        _ => {
            thread
                .writes_too((methods::risk(method) != Effect::WorkspaceWrite).then_some(setup.cwd));
            let reply = patiently(call, &thread.process, method, params).await?;
            if method == "thread/goal/set" && reply["goal"]["status"] == "active" {
                // Codex announces the Goal after its reply, and only then does it count as work.
                let mut turn = thread.turn.clone();
                let _ = timeout(Duration::from_secs(2), turn.wait_for(Turn::is_working)).await;
            }
            Ok(reply)
        }
    }
}

/// For a request about no thread: whether it could leave something open.
fn needs_own_runtime(method: &str) -> bool {
    methods::risk(method) != Effect::ReadOnly && !FOR_THREADS.contains(&method)
        || matches!(method, "fs/watch" | "fs/unwatch")
}

/// For a request that may take as long as a command does.
async fn patiently(call: &Call, process: &Handle, method: &str, params: Value) -> Result<Value> {
    let answer = call.abandoned.run_until_cancelled(process.request_patiently(method, params));
    let answer =
        call.services().stopping.run_until_cancelled(answer).await.ok_or_else(Error::stopping)?;
    answer.unwrap_or_else(|| {
        Err(Code::OutcomeUnknown.error("The call was cancelled before Codex answered."))
    })
}

/// From codexd's own knowledge, since the subject's threads are on several runtimes.
fn list_loaded(call: &Call, params: &Value) -> Value {
    let loaded = call.daemon.threads.loaded();
    let visible =
        loaded.iter().filter(|thread| call.viewer().sees(&thread.record.borrow().origin.subject));
    let mut ids: Vec<_> = visible
        .map(|thread| &thread.id.0)
        .filter(|id| params["cursor"].as_str().is_none_or(|after| id.as_str() > after))
        .collect();
    ids.sort();
    let limit = params["limit"].as_u64().map_or(usize::MAX, |limit| limit.max(1) as usize);
    json!({"data": ids[..limit.min(ids.len())], "nextCursor": (ids.len() > limit).then(|| ids[limit - 1])})
}
