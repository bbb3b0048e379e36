//! Starting an exec session.

use std::path::PathBuf;

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::SessionView;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::calls::Call;
use crate::codex::exec::Options;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::exec::follow;
use crate::exec::start::{NewSession, SessionRequest};
use crate::operations::{Operation, Risk, Set};
use crate::policy::Need;

/// Start `codex exec` in the workspace, with the user's Codex settings unless options say otherwise.
/// Returns the session at once; codex_exec_result waits for it.
#[derive(Deserialize, JsonSchema)]
pub struct Start {
    #[schemars(length(min = 1))]
    prompt: String,
    #[serde(flatten)]
    arguments: SessionArguments,
}

/// Start a new exec session that continues a Codex thread.
#[derive(Deserialize, JsonSchema)]
pub struct Resume {
    /// The thread's id, a UUID.
    upstream_session_id: ThreadId,
    /// Default: "Continue."
    prompt: Option<String>,
    #[serde(flatten)]
    arguments: SessionArguments,
}

#[derive(Deserialize, JsonSchema)]
struct SessionArguments {
    #[schemars(regex(pattern = "^[!-~]{1,200}$"))]
    model: Option<String>,
    #[serde(default)]
    options: Options,
    /// Absolute path. Default: the editor's project.
    workspace_root: Option<PathBuf>,
    /// Missing if the call has started its session already.
    #[serde(skip)]
    checked: Option<NewSession>,
}

impl Operation for Start {
    const NAME: &str = "codex.exec.start";
    const SET: Set = Set::Exec;
    const RISK: Risk = Risk::FullShell;
    type Output = SessionView;

    async fn needs(&mut self, call: &Call, _: &Daemon) -> Result<Need> {
        self.arguments.check(call, None, Some(&self.prompt)).await
    }

    async fn run(self, call: &Call, _: &Daemon) -> Result<SessionView> {
        self.arguments.start(call).await
    }
}

impl Operation for Resume {
    const NAME: &str = "codex.exec.resume";
    const SET: Set = Set::Exec;
    const RISK: Risk = Risk::FullShell;
    type Output = SessionView;

    async fn needs(&mut self, call: &Call, _: &Daemon) -> Result<Need> {
        let thread = Some(self.upstream_session_id.clone());
        self.arguments.check(call, thread, self.prompt.as_deref()).await
    }

    async fn run(self, call: &Call, _: &Daemon) -> Result<SessionView> {
        self.arguments.start(call).await
    }
}

impl SessionArguments {
    async fn check(
        &mut self,
        call: &Call,
        resume: Option<ThreadId>,
        prompt: Option<&str>,
    ) -> Result<Need> {
        let request = SessionRequest {
            prompt,
            resume,
            model: self.model.take(),
            options: std::mem::take(&mut self.options),
            workspace_root: self.workspace_root.as_deref(),
        };
        let (session, need) = NewSession::check(call, request).await?.unzip();
        self.checked = session;
        Ok(need.unwrap_or_else(Need::none))
    }

    async fn start(self, call: &Call) -> Result<SessionView> {
        if let Some(session) = self.checked {
            session.start(call).await?;
        }
        follow::started(call).await
    }
}
