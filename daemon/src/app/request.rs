//! A caller's request to the App Server, typed or native. All get the same checks of profile and
//! owner, and only what was checked is sent.

use std::path::Path;
use std::sync::Arc;

use codexd_proto::ids::ThreadId;
use serde::Deserialize;
use serde_json::Value;

use super::client::{Client, KnownThread, facts_of};
use super::{App, paths};
use crate::calls::Call;
use crate::error::Result;
use crate::json::{self, entries, members};
use crate::policy::Need;
use crate::policy::methods::{Effect, Method, Trait};
use crate::policy::requests::{self, RequestFacts};
use crate::policy::setup::Setup;
use crate::real_path::RealPath;

pub struct Request {
    pub(super) method: Method,
    pub(super) params: Value,
    pub(super) client: Client,
    pub(super) thread: Option<ThreadId>,
    /// The thread's setup, if the method takes one.
    pub(super) setup: Option<Setup>,
}

impl Request {
    /// Checks the request, and returns it with its need. Sends nothing yet.
    pub async fn new(
        call: &Call,
        app: &Arc<App>,
        method: &str,
        mut params: Value,
        workspace_root: Option<&Path>,
    ) -> Result<(Self, Need)> {
        let method = Method::named(method);
        let id = ThreadId::deserialize(&params["threadId"]).ok();
        let client = app.client(call, workspace_root, id.as_ref())?;
        // A caller that may not use the method learns nothing about threads or paths from it.
        call.authorize(&requests::least_need(&method)).await?;
        let texts = members(&params["input"]).filter_map(|part| part["text"].as_str());
        call.services.check_prompt(&texts.collect::<String>())?;
        check_other_threads(call, &client, &params).await?;
        let paths = paths::resolve(&method, &mut params, &client.workspace)?;
        for (_, path) in &paths {
            call.granted(path.clone())?;
        }
        let known = match &id {
            Some(id) => Some(client.thread(call, id).await?),
            None => None,
        };
        if method.has(Trait::PerDirectory) && members(&params["cwds"]).next().is_none() {
            json::set(&mut params, "cwds", [&client.workspace]);
        }
        let mut facts = known.as_ref().map(KnownThread::facts);
        let mut setup = None;
        let mut need_of_setup = Need::none();
        if method.takes_setup() {
            // The parameters of a command or a tool call are not about the thread.
            let is_about_thread = method.effect == Effect::WorkspaceWrite;
            let about_thread = if is_about_thread { &params } else { &Value::Null };
            let amended = client.setup(call, known, about_thread).await?;
            if is_about_thread {
                params = amended.rest;
            }
            facts = Some(facts_of(&amended.setup));
            setup = Some(amended.setup);
            need_of_setup = amended.need;
        }
        let private = [
            RealPath::resolve(&client.program.codex_home, "CODEX_HOME")?,
            RealPath::resolve(&call.services.home.state, "codexd's state directory")?,
        ];
        let facts = RequestFacts {
            method: &method,
            params: &params,
            workspace: &client.workspace,
            paths: &paths,
            private: &private,
            thread: id.clone(),
            setup: facts,
        };
        let need = facts.need().with(need_of_setup);
        Ok((Self { method, params, client, thread: id, setup }, need))
    }
}

async fn check_other_threads(call: &Call, client: &Client, params: &Value) -> Result<()> {
    for (_, id) in entries(params).filter(|(name, _)| name.ends_with("ThreadId")) {
        if let Ok(other) = ThreadId::deserialize(id) {
            client.thread(call, &other).await?;
        }
    }
    Ok(())
}
