//! Takes a request that has been allowed to the runtime where it belongs.

use std::sync::Arc;
use std::time::Duration;

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::Code;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::timeout;

use super::reply;
use super::request::Request;
use crate::calls::Call;
use crate::error::{Error, Raise, Result};
use crate::policy::methods::{Effect, Method, Trait};
use crate::policy::requests;
use crate::supervisor::Handle;
use crate::threads::record::Thread;
use crate::threads::{LoadedThread, ThreadRequest, Threads};
use crate::turns::Turn;

impl Request {
    pub async fn send(self, call: &Call) -> Result<Value> {
        let method = self.method.clone();
        let params = self.params.clone();
        let claimant = self.client.claimant();
        let mut reply = if method.is_repeatable() {
            self.route(call).await?
        } else {
            // A thread that was started and never reported has left no trace.
            call.once(method.name == "thread/start", self.route(call)).await?
        };
        if !call.caller.owner {
            reply::hide_foreign(call, &claimant, &mut reply);
        }
        reply::check_size(call, &method, &params, &reply).map(|()| reply)
    }

    async fn route(self, call: &Call) -> Result<Value> {
        let Self { method, params, client, thread, setup } = self;
        let threads = &client.app.threads;
        // Loading the thread would set its Goal going first.
        let ends_goal = requests::stops_goal(&method, &params)
            && thread.as_ref().is_some_and(|id| client.loaded(id).is_none());
        let wanted = setup.filter(|_| !ends_goal).map(|setup| client.thread_request(call, setup));
        match (method.name.as_str(), thread, wanted) {
            ("thread/start" | "thread/fork", _, Some(wanted)) => {
                Ok(threads.start(wanted, params).await?.1)
            }
            ("turn/start" | "thread/resume", Some(id), Some(wanted)) => {
                let _starting = threads.starting.acquire(&id).await;
                let before = Thread::find(&call.services.store, &client.subject, &id)?;
                let reply = on_thread(call, threads, &id, wanted, &method, params).await;
                if reply.is_err() {
                    threads.restore(&client.subject, &id, before).await?;
                }
                reply
            }
            (_, Some(id), Some(wanted)) => {
                on_thread(call, threads, &id, wanted, &method, params).await
            }
            ("thread/loaded/list", ..) => Ok(list_loaded(call, &params)),
            ("thread/unsubscribe", Some(id), _) => {
                let was_loaded = client.unload(call, &id, false).await?;
                Ok(json!({"status": if was_loaded { "unsubscribed" } else { "notLoaded" }}))
            }
            (name, None, _) if method.needs_own_runtime() => {
                patiently(call, &client.own_runtime(call).await?.process, name, params).await
            }
            (name, id, _) => {
                if let Some(id) = id.as_ref().filter(|_| !method.is_read_only()) {
                    threads.claim(client.claimant(), id.clone()).await?;
                    if method.has(Trait::Unloads) {
                        client.unload(call, id, false).await?;
                    }
                }
                client.request(call, id.as_ref(), name, params).await
            }
        }
    }
}

/// Loads the thread as `wanted` says, and makes the request there.
async fn on_thread(
    call: &Call,
    threads: &Arc<Threads>,
    id: &ThreadId,
    wanted: ThreadRequest,
    method: &Method,
    params: Value,
) -> Result<Value> {
    let name = method.name.as_str();
    let is_resume = name == "thread/resume";
    let setup = wanted.setup.clone();
    if let Some(thread) = threads.peek(&wanted.origin.subject, id) {
        thread.require_unreserved()?;
    }
    let opening = if is_resume { params.clone() } else { json!({"excludeTurns": true}) };
    let (thread, response) = threads.open(id, wanted, opening).await?;
    if name != "turn/start" {
        thread.doubt_setup();
    }
    match response {
        Some(response) if is_resume => Ok(response),
        None if is_resume => {
            Threads::apply(&thread, &setup, thread.process.request(name, params).await?).await
        }
        _ if method.has(Trait::SentOnce) => {
            let key = call.request.as_ref();
            match name {
                "turn/start" => thread.start_turn(&thread.work, key, &setup, params),
                _ => thread.process.request_once(&thread.work, key, name, params),
            }
            stored_reply(thread.turn.clone(), key).await
        }
        _ => {
            thread.writes_too((method.effect != Effect::WorkspaceWrite).then_some(setup.cwd));
            let reply = patiently(call, &thread.process, name, params).await?;
            if name == "thread/goal/set" && reply["goal"]["status"] == "active" {
                // Codex announces the Goal after its reply, and only then does it count as work.
                let mut turn = thread.turn.clone();
                let _ = timeout(Duration::from_secs(2), turn.wait_for(Turn::is_working)).await;
            }
            Ok(reply)
        }
    }
}

/// Waits for Codex's reply to the request with that key.
async fn stored_reply(mut turn: watch::Receiver<Turn>, key: &str) -> Result<Value> {
    let _ = turn.wait_for(|turn| turn.reply(key).is_some() || turn.termination.is_some()).await;
    let turn = turn.borrow();
    match (turn.reply(key), &turn.termination) {
        (Some(reply), _) => reply.clone().map_err(Error::from),
        (None, Some(termination)) => Err(Code::CodexFailed.error(termination)),
        (None, None) => Err(Code::CodexFailed.error("The thread was released")),
    }
}

/// Sends a request with no timeout, since it may take as long as a command does.
async fn patiently(call: &Call, process: &Handle, method: &str, params: Value) -> Result<Value> {
    let answer = call.abandoned.run_until_cancelled(process.request_patiently(method, params));
    let answer =
        call.services.stopping.run_until_cancelled(answer).await.ok_or_else(Error::stopping)?;
    answer.unwrap_or_else(|| {
        Err(Code::OutcomeUnknown.error("The call was cancelled before Codex answered."))
    })
}

/// Lists the loaded threads from the registry, since the subject's threads are on several runtimes.
fn list_loaded(call: &Call, params: &Value) -> Value {
    let loaded = call.services.driver.registry.all::<LoadedThread>();
    let visible =
        loaded.iter().filter(|thread| call.viewer().sees(&thread.record.borrow().origin.subject));
    let mut ids: Vec<_> = visible
        .map(|thread| &thread.id.0)
        .filter(|id| params["cursor"].as_str().is_none_or(|after| id.as_str() > after))
        .collect();
    ids.sort();
    let limit = params["limit"].as_u64().map_or(usize::MAX, |limit| limit.max(1) as usize);
    let next_cursor = (ids.len() > limit).then(|| ids[limit - 1]);
    json!({"data": ids[..limit.min(ids.len())], "nextCursor": next_cursor})
}
