//! Whom a call to the App Server acts for, and which threads it may use.

use std::path::{Path, PathBuf};

use codexd_proto::ids::{Subject, ThreadId};
use serde_json::{Value, json};

use super::setup;
use crate::access::Need;
use crate::codex::Program;
use crate::codex::methods::{self, Effect};
use crate::error::Result;
use crate::operations::Call;
use crate::threads::record::{Setup, Thread};
use crate::threads::{self, ThreadRequest};
use crate::turns::claims::Claimant;

/// The caller's Codex, and the subject that it acts for.
pub struct Scope {
    pub subject: Subject,
    pub program: Program,
    pub workspace: PathBuf,
}

/// A thread that the caller may use.
pub struct Known {
    /// Nothing, for a thread that codexd has not run.
    pub setup: Option<Setup>,
    /// Where it last ran.
    pub cwd: PathBuf,
}

impl Scope {
    /// The owner acts for whoever has claimed the thread.
    pub fn of(
        call: &Call,
        workspace_root: Option<&Path>,
        thread: Option<&ThreadId>,
    ) -> Result<Self> {
        let (services, workspace) = (call.services(), call.workspace(workspace_root)?.path);
        let program = Program::locate(&services.settings, &call.caller.environment, &workspace)?;
        let claimed = thread
            .filter(|_| call.caller.owner)
            .map(|id| Claimant::new(call.subject(), &program).owner_of(&services.store, id));
        let subject = claimed.transpose()?.flatten().unwrap_or_else(|| call.subject().clone());
        Ok(Self { subject, program, workspace })
    }

    /// For a call about one thread, which the caller must be allowed to use.
    pub async fn of_thread(
        call: &Call,
        workspace_root: Option<&Path>,
        id: &ThreadId,
    ) -> Result<Self> {
        let scope = Self::of(call, workspace_root, Some(id))?;
        scope.thread(call, id).await?;
        Ok(scope)
    }

    pub fn claimant(&self) -> Claimant {
        Claimant::new(&self.subject, &self.program)
    }

    /// Fails alike for a thread that doesn't exist and for another subject's. Claims nothing.
    pub async fn thread(&self, call: &Call, id: &ThreadId) -> Result<Known> {
        let store = &call.services().store;
        if !id.is_canonical() || !self.claimant().may_use(store, id)? {
            return Err(threads::not_found());
        }
        let record = Thread::find(store, &self.subject, id)?;
        let cwd = match &record {
            Some(record) => record.setup.cwd.clone(),
            None => {
                let read = self.request(call, None, "thread/read", json!({"threadId": id})).await;
                let read =
                    read.map_err(
                        |error| if error.is_rejection() { threads::not_found() } else { error },
                    )?;
                read["thread"]["cwd"].as_str().unwrap_or_default().into()
            }
        };
        let sealed = self.claimant().began_sealed(store, id)?.then(|| Setup::sealed(cwd.clone()));
        Ok(Known { setup: record.map(|record| record.setup).or(sealed), cwd })
    }

    /// On the thread's runtime if it is loaded, and otherwise on the caller's shared one.
    pub async fn request(
        &self,
        call: &Call,
        thread: Option<&ThreadId>,
        method: &str,
        params: Value,
    ) -> Result<Value> {
        match thread.and_then(|id| call.daemon.threads.peek(&self.subject, id)) {
            Some(loaded) => {
                if methods::risk(method) != Effect::ReadOnly {
                    loaded.doubt_setup();
                }
                loaded.process.request(method, params).await
            }
            None => {
                call.services()
                    .pool
                    .hold(&self.subject, &self.program)
                    .await?
                    .request(method, params)
                    .await
            }
        }
    }

    /// The setup that `params` give a thread, and what it needs.
    pub async fn setup(
        &self,
        call: &Call,
        thread: Option<Known>,
        params: &mut Value,
    ) -> Result<(Setup, Need)> {
        let mut members = params.as_object().cloned().unwrap_or_default();
        let (base, directory) = match thread {
            Some(Known { setup, cwd }) if params["cwd"].is_null() => (setup, cwd),
            thread => (thread.and_then(|thread| thread.setup), self.workspace.clone()),
        };
        let (setup, need) =
            setup::build(call, (&self.subject, &self.program), base, &directory, &mut members)
                .await?;
        *params = members.into();
        Ok((setup, need))
    }

    pub fn thread_request(&self, call: &Call, setup: Setup) -> ThreadRequest {
        let mut origin = call.caller.origin(&setup.cwd);
        origin.subject = self.subject.clone();
        ThreadRequest { origin, program: self.program.clone(), setup }
    }

    pub async fn own_runtime(
        &self,
        call: &Call,
    ) -> Result<threads::connection_runtimes::ConnectionRuntime> {
        call.daemon
            .connection_runtimes
            .of(call.caller.origin(&self.workspace), &self.program, &self.workspace)
            .await
    }
}
