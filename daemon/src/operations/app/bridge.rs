//! Every call to the App Server on a caller's behalf, typed or native, goes through here: the same
//! checks of profile and owner, then the right runtime, then the same limits on the reply.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::scope::{Known, Scope};
use super::{release, reply};
use crate::access::Profile::{Full, ReadOnly, Standard};
use crate::access::{Need, roots};
use crate::codex::Handle;
use crate::codex::methods::{self, Risk};
use crate::codex::turn::Turn;
use crate::codex::user::{entries, members};
use crate::error::{Code, Error, Result};
use crate::ids::ThreadId;
use crate::operations::Call;
use crate::threads::record::{Setup, Thread};
use crate::threads::{Threads, Wish};

/// These set the model to work, or add to what it reads, under the thread's own sandbox.
const WORK: [&str; 8] = [
    "turn/start",
    "turn/steer",
    "review/start",
    "thread/goal/set",
    "thread/compact/start",
    "thread/inject_items",
    "thread/shellCommand",
    "mcpServer/tool/call",
];
/// Codex's answer to these is stored with the thread, so a crash neither loses nor repeats them.
const ONCE: [&str; 3] = ["turn/start", "turn/steer", "review/start"];
/// These only stop something.
const STOPS: [&str; 3] = ["turn/interrupt", "thread/unsubscribe", "thread/goal/clear"];
/// Codex unloads the thread for these.
const PUT_AWAY: [&str; 2] = ["thread/archive", "thread/delete"];
/// These change the runtime that gets them, so they go to the one that has the caller's threads.
const FOR_THREADS: [&str; 3] =
    ["skills/extraRoots/set", "config/mcpServer/reload", "experimentalFeature/enablement/set"];
/// Without `cwds` these would describe the runtime's own, empty directory.
const PER_DIRECTORY: [&str; 2] = ["skills/list", "hooks/list"];

pub struct Plan {
    method: String,
    params: Value,
    scope: Scope,
    thread: Option<ThreadId>,
    setup: Option<Setup>,
}

impl Plan {
    pub async fn new(
        call: &Call,
        method: &str,
        mut params: Value,
        workspace_root: Option<&Path>,
    ) -> Result<(Self, Need)> {
        let id = ThreadId::deserialize(&params["threadId"]).ok();
        let scope = Scope::of(call, workspace_root, id.as_ref())?;
        let mut need = Need::new(
            match methods::risk(method) {
                Risk::ReadOnly => ReadOnly,
                Risk::WorkspaceWrite if STOPS.contains(&method) || takes_setup(method) => ReadOnly,
                Risk::WorkspaceWrite => Standard,
                Risk::ExternalWrite | Risk::Destructive | Risk::FullShell => Full,
            },
            method,
        );
        let mut setup = None;
        if !need.is_beyond(call.caller.profile) {
            let texts = members(&params["input"]).filter_map(|part| part["text"].as_str());
            call.core().check_prompt(&texts.collect::<String>())?;
            check_references(call, &scope, &params, &mut need).await?;
            let thread = match &id {
                Some(id) => Some(scope.thread(call, id).await?),
                None => None,
            };
            if method == "thread/goal/clear" {
                let floor = thread.as_ref().and_then(|thread| Some(thread.setup.as_ref()?.floor));
                need.and(floor.unwrap_or(Standard).min(Standard), "Clearing this thread's Goal");
            }
            if PER_DIRECTORY.contains(&method) && members(&params["cwds"]).next().is_none() {
                params["cwds"] = json!([scope.workspace]);
            }
            if takes_setup(method) {
                let mut own = if methods::risk(method) == Risk::WorkspaceWrite {
                    params.take()
                } else {
                    json!({})
                };
                let (built, more) = scope.setup(call, thread, &mut own).await?;
                (params, need) = (if params.is_null() { own } else { params }, need.max(more));
                // A resume counts, since it sets an active Goal going.
                if (WORK.contains(&method) || method == "thread/resume")
                    && !stops_goal(method, &params)
                {
                    need = need.writing(built.writes()).working_on(id.clone());
                }
                if matches!(methods::risk(method), Risk::FullShell | Risk::ExternalWrite) {
                    need = need.writing([built.cwd.clone()]);
                }
                setup = Some(built);
            } else if let Some(Known { setup, cwd }) =
                thread.filter(|_| methods::risk(method) == Risk::FullShell)
            {
                // It may set the thread to work.
                need = need
                    .writing(setup.iter().flat_map(Setup::writes).chain([cwd]))
                    .working_on(id.clone());
            } else {
                need = need.writing(native_writes(&scope, method, &params));
            }
        }
        Ok((Self { method: method.to_owned(), params, scope, thread: id, setup }, need))
    }

    pub async fn run(self, call: &Call) -> Result<Value> {
        let (method, params, claimant) =
            (self.method.clone(), self.params.clone(), self.scope.claimant());
        let is_repeatable = methods::risk(&method) == Risk::ReadOnly
            || ONCE.contains(&&*method)
            || STOPS.contains(&&*method)
            || method == "thread/resume";
        let is_about_all = self.thread.is_none() && !call.caller.owner;
        let mut reply = match is_repeatable {
            true => self.send(call).await?,
            // A thread that was started and never reported has left no trace.
            false => call.once(method == "thread/start", self.send(call)).await?,
        };
        if is_about_all {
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
                Ok(threads.start(scope.wish(call, setup), params).await?.1)
            }
            ("turn/start" | "thread/resume", Some(id), Some(setup)) => {
                let _starting = threads.starting.acquire(&id).await;
                let before = Thread::find(&call.core().store, subject, &id)?;
                let reply = on_thread(call, &id, scope.wish(call, setup), method, params).await;
                if reply.is_err() {
                    threads.restore(subject, &id, before).await?;
                }
                reply
            }
            (_, Some(id), Some(setup)) => {
                on_thread(call, &id, scope.wish(call, setup), method, params).await
            }
            ("thread/loaded/list", ..) => Ok(list_loaded(call, &params)),
            ("thread/unsubscribe", Some(id), _) => {
                let was_loaded = release::unload(call, subject, &id, false).await?;
                Ok(json!({"status": if was_loaded { "unsubscribed" } else { "notLoaded" }}))
            }
            (_, None, _) if needs_desk(method) => {
                patiently(call, &scope.desk(call).await?.process, method, params).await
            }
            (_, id, _) => {
                if let Some(id) = id.as_ref().filter(|_| methods::risk(method) != Risk::ReadOnly) {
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

/// Loads the thread as wished, and makes the request there.
async fn on_thread(
    call: &Call,
    id: &ThreadId,
    wish: Wish,
    method: &str,
    mut params: Value,
) -> Result<Value> {
    let (is_resume, setup) = (method == "thread/resume", wish.setup.clone());
    let opening = if is_resume { params.clone() } else { json!({"excludeTurns": true}) };
    let (thread, response) = call.daemon.threads.open(id, wish, opening).await?;
    match response {
        Some(response) if is_resume => Ok(response),
        None if is_resume => {
            Threads::apply(&thread, &setup, thread.process.request(method, params).await?).await
        }
        _ if ONCE.contains(&method) => {
            if method == "turn/start" {
                setup.impose(&mut params);
            }
            let (key, mut turn) = (call.request.as_ref(), thread.turn.clone());
            thread.process.request_once(&thread.work, key, method, params);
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
            thread.writes_too((methods::risk(method) != Risk::WorkspaceWrite).then_some(setup.cwd));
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
fn needs_desk(method: &str) -> bool {
    methods::risk(method) != Risk::ReadOnly && !FOR_THREADS.contains(&method)
        || matches!(method, "fs/watch" | "fs/unwatch")
}

fn stops_goal(method: &str, params: &Value) -> bool {
    method == "thread/goal/set"
        && params["status"].as_str().is_some_and(|status| status != "active")
}

/// Each path that a method which can change files is given. One that runs commands, or that names
/// no path and could mean the project, counts as writing in the workspace too.
fn native_writes(scope: &Scope, method: &str, params: &Value) -> Vec<PathBuf> {
    let risk = methods::risk(method);
    if matches!(risk, Risk::ReadOnly | Risk::WorkspaceWrite) {
        return Vec::new();
    }
    let is_path = |name: &str| {
        name != "sourcePath" && (name.ends_with("Path") || matches!(name, "path" | "cwd"))
    };
    let named = entries(params)
        .filter(|(name, _)| is_path(name) && *name != "keyPath")
        .map(|(_, path)| path);
    let named =
        named.chain(members(&params["sandboxPolicy"]["writableRoots"])).filter_map(Value::as_str);
    let is_in_project = risk == Risk::FullShell && params["cwd"].is_null()
        || method == "externalAgentConfig/import";
    named
        .chain(is_in_project.then_some(""))
        .filter_map(|path| roots::resolve(&scope.workspace.join(path)))
        .collect()
}

fn takes_setup(method: &str) -> bool {
    WORK.contains(&method) || matches!(method, "thread/start" | "thread/resume" | "thread/fork")
}

/// For a request that may take as long as a command does.
async fn patiently(call: &Call, process: &Handle, method: &str, params: Value) -> Result<Value> {
    let answer = call.abandoned.run_until_cancelled(process.request_patiently(method, params));
    let answer =
        call.core().stopping.run_until_cancelled(answer).await.ok_or_else(Error::stopping)?;
    answer.unwrap_or_else(|| {
        Err(Code::OutcomeUnknown.error("The call was cancelled before Codex answered."))
    })
}

/// Checks the other threads and the paths that parameters name.
async fn check_references(
    call: &Call,
    scope: &Scope,
    params: &Value,
    need: &mut Need,
) -> Result<()> {
    for (name, value) in entries(params) {
        if let Some(other) =
            ThreadId::deserialize(value).ok().filter(|_| name.ends_with("ThreadId"))
        {
            scope.thread(call, &other).await?;
        }
        let paths = members(value).chain([value]).filter_map(Value::as_str);
        for path in paths.filter(|_| matches!(name.as_str(), "path" | "cwd" | "cwds" | "roots")) {
            let real =
                call.granted(roots::resolve(&scope.workspace.join(path)).unwrap_or_default())?;
            let state = call.core().home.state.canonicalize().unwrap_or_default();
            if name == "path"
                && [&scope.program.codex_home, &state]
                    .iter()
                    .any(|private| real.starts_with(private))
            {
                need.and(Full, "Reading the files of Codex or codexd");
            }
        }
    }
    Ok(())
}

/// From codexd's own knowledge, since the subject's threads are on several runtimes.
fn list_loaded(call: &Call, params: &Value) -> Value {
    let loaded = call.daemon.threads.loaded();
    let visible =
        loaded.iter().filter(|thread| call.viewer().sees(&thread.record.borrow().tether.subject));
    let mut ids: Vec<_> = visible
        .map(|thread| &thread.id.0)
        .filter(|id| params["cursor"].as_str().is_none_or(|after| id.as_str() > after))
        .collect();
    ids.sort();
    let limit = params["limit"].as_u64().map_or(usize::MAX, |limit| limit.max(1) as usize);
    json!({"data": ids[..limit.min(ids.len())], "nextCursor": (ids.len() > limit).then(|| ids[limit - 1])})
}
