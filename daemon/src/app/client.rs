//! Whom a call to the App Server acts for, and which threads it may use.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use codexd_proto::ids::{Subject, ThreadId};
use codexd_proto::replies::Profile;
use serde_json::{Value, json};

use super::App;
use super::own_runtime::OwnRuntime;
use crate::calls::Call;
use crate::codex::Program;
use crate::error::Result;
use crate::git::Repository;
use crate::policy::Need;
use crate::policy::methods::Method;
use crate::policy::requests::SetupFacts;
use crate::policy::setup::{Amended, Setup, ThreadParams};
use crate::real_path::RealPath;
use crate::threads::record::{self, Thread};
use crate::threads::{self, LoadedThread, ThreadRequest};
use crate::turns::claims::Claimant;

/// The caller's Codex, and the subject that the call acts for.
pub struct Client {
    pub(super) app: Arc<App>,
    pub subject: Subject,
    pub program: Program,
    pub workspace: RealPath,
}

/// A thread that the caller may use.
pub struct KnownThread {
    /// `None` for a thread that has never been loaded as a live thread.
    setup: Option<Setup>,
    /// A sealed job started the thread.
    began_sealed: bool,
    /// Where the thread last ran.
    cwd: PathBuf,
}

impl App {
    /// Makes the client for a call. The owner acts for the subject that has claimed `thread`.
    pub fn client(
        self: &Arc<Self>,
        call: &Call,
        workspace_root: Option<&Path>,
        thread: Option<&ThreadId>,
    ) -> Result<Client> {
        let workspace = call.workspace(workspace_root)?.path;
        let program = call.program(&workspace)?;
        let mut subject = call.subject().clone();
        if let Some(id) = thread.filter(|_| call.caller.owner) {
            let owner = Claimant::new(&subject, &program).owner_of(&call.services.store, id)?;
            subject = owner.unwrap_or(subject);
        }
        Ok(Client { app: self.clone(), subject, program, workspace })
    }

    /// Makes the client for a call about one thread. Fails if the caller may not use the thread.
    pub async fn client_for(
        self: &Arc<Self>,
        call: &Call,
        workspace_root: Option<&Path>,
        thread: &ThreadId,
    ) -> Result<Client> {
        let client = self.client(call, workspace_root, Some(thread))?;
        client.thread(call, thread).await?;
        Ok(client)
    }

    /// The setup with which a thread takes another turn, and what that needs.
    pub async fn continuation(
        self: &Arc<Self>,
        call: &Call,
        thread: &ThreadId,
    ) -> Result<(Setup, Need)> {
        let client = self.client(call, None, None)?;
        let known = client.thread(call, thread).await?;
        let Amended { setup, need, .. } = client.setup(call, Some(known), &Value::Null).await?;
        let need = need.writing(record::writes(&setup)).working_on(Some(thread.clone()));
        Ok((setup, need))
    }
}

impl Client {
    pub fn claimant(&self) -> Claimant {
        Claimant::new(&self.subject, &self.program)
    }

    /// Fails alike for a thread that doesn't exist and for another subject's. Claims nothing.
    pub async fn thread(&self, call: &Call, id: &ThreadId) -> Result<KnownThread> {
        let store = &call.services.store;
        if !id.is_canonical() || !self.claimant().may_use(store, id)? {
            return Err(threads::not_found());
        }
        let setup = Thread::find(store, &self.subject, id)?.map(|record| record.setup);
        let cwd = match &setup {
            Some(setup) => setup.cwd.to_path_buf(),
            None => match self.request(call, None, "thread/read", json!({"threadId": id})).await {
                Ok(read) => read["thread"]["cwd"].as_str().unwrap_or_default().into(),
                Err(error) if error.is_rejection() => return Err(threads::not_found()),
                Err(error) => return Err(error),
            },
        };
        Ok(KnownThread { setup, began_sealed: self.claimant().began_sealed(store, id)?, cwd })
    }

    pub fn loaded(&self, thread: &ThreadId) -> Option<Arc<LoadedThread>> {
        self.app.threads.peek(&self.subject, thread)
    }

    /// Asks the thread's runtime if the thread is loaded, and otherwise the caller's shared one.
    pub async fn request(
        &self,
        call: &Call,
        thread: Option<&ThreadId>,
        method: &str,
        params: Value,
    ) -> Result<Value> {
        let Some(loaded) = thread.and_then(|id| self.loaded(id)) else {
            let runtime = call.services.pool.hold(&self.subject, &self.program).await?;
            return runtime.request(method, params).await;
        };
        if !Method::named(method).is_read_only() {
            loaded.doubt_setup();
        }
        loaded.process.request(method, params).await
    }

    /// What `params` make of a thread. A thread with no setup yet starts from the user's settings.
    pub async fn setup(
        &self,
        call: &Call,
        thread: Option<KnownThread>,
        params: &Value,
    ) -> Result<Amended> {
        let params = ThreadParams::new(params)?;
        let cwd = match (params.cwd(), &thread) {
            (Some(cwd), _) => self.workspace.join(cwd),
            (None, Some(thread)) => thread.cwd.clone(),
            (None, None) => self.workspace.to_path_buf(),
        };
        let cwd = call.granted(RealPath::directory(&cwd, "The thread's cwd")?)?;
        let user = async || {
            let runtime = call.services.pool.hold(&self.subject, &self.program).await?;
            runtime.user_settings(&cwd).await
        };
        let held = call.caller.profile;
        let base = match thread {
            Some(KnownThread { setup: Some(setup), .. }) => Setup { cwd: cwd.clone(), ..setup },
            Some(KnownThread { began_sealed: true, .. }) => Setup::sealed(cwd.clone()),
            _ => {
                let main_tree = Repository::main_tree(&call.caller.environment, &cwd);
                let (user, main_tree) = tokio::join!(user(), main_tree);
                Setup::inherited(&user?, cwd.clone(), main_tree.as_deref(), held)
            }
        };
        let config = if params.need_user_config() { user().await?.config } else { Value::Null };
        Ok(params.amend(base, held, &config))
    }

    pub(super) fn thread_request(&self, call: &Call, setup: Setup) -> ThreadRequest {
        let mut origin = call.caller.origin(&setup.cwd);
        origin.subject = self.subject.clone();
        ThreadRequest { origin, program: self.program.clone(), setup }
    }

    pub(super) async fn own_runtime(&self, call: &Call) -> Result<Arc<OwnRuntime>> {
        let origin = call.caller.origin(&self.workspace);
        self.app.own_runtimes.of(origin, &self.program, &self.workspace).await
    }
}

impl KnownThread {
    pub(super) fn facts(&self) -> SetupFacts {
        match &self.setup {
            Some(setup) => facts_of(setup),
            None => SetupFacts {
                floor: if self.began_sealed { Profile::ReadOnly } else { Profile::Standard },
                cwd: RealPath::resolve_or_root(&self.cwd),
                writes: Vec::new(),
            },
        }
    }
}

pub(super) fn facts_of(setup: &Setup) -> SetupFacts {
    SetupFacts { floor: setup.floor, cwd: setup.cwd.clone(), writes: record::writes(setup) }
}
