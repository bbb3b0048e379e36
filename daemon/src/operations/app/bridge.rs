//! Every call to the App Server on a caller's behalf, typed or native, begins as a plan: the same
//! checks of profile and owner for all.

use std::path::{Path, PathBuf};

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::Profile::{Full, ReadOnly, Standard};
use serde::Deserialize;
use serde_json::{Value, json};

use super::paths;
use super::scope::{Known, Scope};
use crate::access::{Need, roots};
use crate::codex::methods::{self, Effect};
use crate::error::Result;
use crate::json::{self, entries, members};
use crate::operations::Call;
use crate::threads::record::Setup;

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
/// These only stop something.
pub const STOPS: [&str; 3] = ["turn/interrupt", "thread/unsubscribe", "thread/goal/clear"];
/// Without `cwds` these would describe the runtime's own, empty directory.
const PER_DIRECTORY: [&str; 2] = ["skills/list", "hooks/list"];

pub struct Plan {
    pub(super) method: String,
    pub(super) params: Value,
    pub(super) scope: Scope,
    pub(super) thread: Option<ThreadId>,
    pub(super) setup: Option<Setup>,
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
                Effect::ReadOnly => ReadOnly,
                Effect::WorkspaceWrite if STOPS.contains(&method) || takes_setup(method) => {
                    ReadOnly
                }
                Effect::WorkspaceWrite => Standard,
                Effect::ExternalWrite | Effect::Destructive | Effect::FullShell => Full,
            },
            method,
        );
        let mut setup = None;
        if !need.is_beyond(call.caller.profile) {
            let texts = members(&params["input"]).filter_map(|part| part["text"].as_str());
            call.services().check_prompt(&texts.collect::<String>())?;
            check_other_threads(call, &scope, &params).await?;
            let paths = paths::resolve(method, &mut params, &scope.workspace)?;
            check_paths(call, &scope, &paths, &mut need)?;
            let thread = match &id {
                Some(id) => Some(scope.thread(call, id).await?),
                None => None,
            };
            if method == "thread/goal/clear" {
                let floor = thread.as_ref().and_then(|thread| Some(thread.setup.as_ref()?.floor));
                need.and(floor.unwrap_or(Standard).min(Standard), "Clearing this thread's Goal");
            }
            if PER_DIRECTORY.contains(&method) && members(&params["cwds"]).next().is_none() {
                json::set(&mut params, "cwds", [&scope.workspace]);
            }
            if takes_setup(method) {
                let mut own = if methods::risk(method) == Effect::WorkspaceWrite {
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
                if matches!(methods::risk(method), Effect::FullShell | Effect::ExternalWrite) {
                    need = need.writing([built.cwd.clone()]);
                }
                setup = Some(built);
            } else if let Some(Known { setup, cwd }) =
                thread.filter(|_| methods::risk(method) == Effect::FullShell)
            {
                // It may set the thread to work.
                need = need
                    .writing(setup.iter().flat_map(Setup::writes).chain([cwd]))
                    .working_on(id.clone());
            } else {
                need = need.writing(native_writes(&scope, method, paths));
            }
        }
        Ok((Self { method: method.to_owned(), params, scope, thread: id, setup }, need))
    }
}

pub fn stops_goal(method: &str, params: &Value) -> bool {
    method == "thread/goal/set"
        && params["status"].as_str().is_some_and(|status| status != "active")
}

/// Each path that a method which can change files is given. One that runs commands, or that names
/// no path and could mean the project, counts as writing in the workspace too.
fn native_writes(scope: &Scope, method: &str, paths: Vec<(String, PathBuf)>) -> Vec<PathBuf> {
    let risk = methods::risk(method);
    if matches!(risk, Effect::ReadOnly | Effect::WorkspaceWrite) {
        return Vec::new();
    }
    let is_in_project = risk == Effect::FullShell && paths.iter().all(|(name, _)| name != "cwd")
        || method == "externalAgentConfig/import";
    let written = paths.into_iter().filter(|(name, _)| name != "sourcePath");
    written.map(|(_, path)| path).chain(is_in_project.then(|| scope.workspace.clone())).collect()
}

fn takes_setup(method: &str) -> bool {
    WORK.contains(&method) || matches!(method, "thread/start" | "thread/resume" | "thread/fork")
}

async fn check_other_threads(call: &Call, scope: &Scope, params: &Value) -> Result<()> {
    for (_, id) in entries(params).filter(|(name, _)| name.ends_with("ThreadId")) {
        if let Ok(other) = ThreadId::deserialize(id) {
            scope.thread(call, &other).await?;
        }
    }
    Ok(())
}

fn check_paths(
    call: &Call,
    scope: &Scope,
    paths: &[(String, PathBuf)],
    need: &mut Need,
) -> Result<()> {
    let state = roots::resolve(&call.services().home.state, "codexd's state directory")?;
    let codex_home = roots::resolve(&scope.program.codex_home, "CODEX_HOME")?;
    for (name, path) in paths {
        call.granted(path.clone())?;
        if name == "path" && [&codex_home, &state].iter().any(|private| path.starts_with(private)) {
            need.and(Full, "Reading the files of Codex or codexd");
        }
    }
    Ok(())
}
