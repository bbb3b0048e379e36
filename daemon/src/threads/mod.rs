//! Live threads: loaded on a runtime while they are in use, and released when they are idle.

mod loaded;
pub mod record;
mod task;

use std::sync::Arc;

use codexd_proto::ids::{self, Subject, ThreadId};
use codexd_proto::replies::Code;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

pub use self::loaded::{LoadedThread, Reservation, ThreadInUse};
use self::record::{THREADS, Thread, work_id};
use crate::access::callers::Origin;
use crate::codex::{Program, rpc};
use crate::driver::writers::{Writer, Writers};
use crate::driver::{Recover, Task};
use crate::error::{Error, Raise, Result};
use crate::policy::setup::{SandboxPolicy, Setup};
use crate::pool::runtime::Hold;
use crate::services::Services;
use crate::settings::MAX_DEADLINE;
use crate::store::Read;
use crate::supervisor::Handle;
use crate::turns::claims::Claimant;
use crate::turns::{Exchange, Kind, TURNS, Turn};
use crate::{pool, time};

pub struct Threads {
    services: Arc<Services>,
    /// Released threads that an old Codex keeps loaded, and until when.
    lingering: Mutex<Vec<(ThreadId, Handle, Timestamp)>>,
    /// One call at a time loads a thread.
    loading: Writers,
    /// One call at a time gives a thread a setup and starts a turn with it.
    pub starting: Writers,
    /// One job at a time has a turn on a loaded thread.
    pub job_turns: Writers,
}

/// What a call wants of a thread.
pub struct ThreadRequest {
    pub origin: Origin,
    pub program: Program,
    pub setup: Setup,
}

pub fn not_found() -> Error {
    Code::ThreadNotFound.error("Codex has no such thread, or it belongs to another subject.")
}

impl Recover for Threads {
    fn unfinished(self: Arc<Self>) -> Result<Vec<Task>> {
        let services = &self.services;
        let mut tasks = Vec::new();
        for (work, turn) in services.supervisor.turns() {
            if let Ok(Some(thread)) = services.store.get(THREADS, &work)
                && let Some(hold) = services.pool.hold_of(&turn.process)
                && let Ok(Some(turn)) = services.supervisor.turn(&work)
            {
                let writer = services.writers.take(&thread.id);
                let loaded = LoadedThread::found(thread, hold.process.clone(), turn);
                tasks.push(task::new(self.clone(), loaded, hold, writer));
            }
        }
        Ok(tasks)
    }
}

impl Threads {
    pub fn new(services: Arc<Services>) -> Arc<Self> {
        Arc::new(Self {
            services,
            lingering: Mutex::default(),
            loading: Writers::default(),
            starting: Writers::default(),
            job_turns: Writers::default(),
        })
    }

    pub fn find(&self, subject: &Subject, id: &ThreadId) -> Option<ThreadInUse> {
        self.peek(subject, id).map(ThreadInUse::new)
    }

    /// Like `find`, but does not keep the thread loaded.
    pub fn peek(&self, subject: &Subject, id: &ThreadId) -> Option<Arc<LoadedThread>> {
        self.services.driver.registry.find(&work_id(subject, id))
    }

    /// The runtime that holds the thread, even if only because its Codex is slow to let go.
    pub fn runtime_of(&self, subject: &Subject, id: &ThreadId) -> Option<Handle> {
        let mut lingering = self.lingering.lock();
        lingering.retain(|(_, process, until)| {
            *until > time::now() && process.record.borrow().exit.is_none()
        });
        let late =
            lingering.iter().find(|(other, ..)| other == id).map(|(_, process, _)| process.clone());
        self.peek(subject, id).map(|thread| thread.process.clone()).or(late)
    }

    pub async fn claim(&self, claimant: Claimant, id: ThreadId) -> Result<()> {
        let is_ours = self.services.store.write(move |txn| claimant.claim(txn, &id, false)).await?;
        if is_ours { Ok(()) } else { Err(not_found()) }
    }

    /// Starts a thread, or forks one if `params` name it. Returns Codex's response too.
    pub async fn start(
        self: &Arc<Self>,
        request: ThreadRequest,
        mut params: Value,
    ) -> Result<(ThreadInUse, Value)> {
        let forking = !params["threadId"].is_null();
        let hold = self.hold(&request, None).await?;
        self.complete(&hold, &request.setup, &mut params, forking).await?;
        // Until we follow the new thread, an inherited Goal must not start a turn on it.
        // Codex refuses the flag for the forks that inherit none.
        let is_apart = params["ephemeral"] != true && params["attachToSource"] != true;
        params["deferGoalContinuation"] = (forking && is_apart).into();
        let response =
            hold.request(if forking { "thread/fork" } else { "thread/start" }, params).await?;
        let id = rpc::opened_thread(&response)?;
        let writer = self.services.writers.take(&id);
        let thread = self.adopt(id, &request, hold, writer, response["model"].as_str()).await?;
        match Self::apply(&thread, &request.setup, response).await {
            Ok(response) => Ok((thread, response)),
            Err(error) => {
                thread.release().await;
                Err(error)
            }
        }
    }

    /// Claims the thread, and loads it with the requested setup unless it is loaded. Returns
    /// Codex's response to the resume, if there was one.
    pub async fn open(
        self: &Arc<Self>,
        id: &ThreadId,
        request: ThreadRequest,
        mut params: Value,
    ) -> Result<(ThreadInUse, Option<Value>)> {
        let services = &self.services;
        let subject = &request.origin.subject;
        let _loading = self.loading.acquire(id).await;
        services.supervisor.cleanup().admit(&request.setup.cwd, Some(id))?;
        if let Some(thread) = self.find(subject, id) {
            let outdated = !pool::suits(&thread.process, &request.program)
                || thread.turn.borrow().was_refused_its_login()
                || request.setup.policy.is_unconfined() && !thread.private;
            if thread.is_usable().await && !(outdated && thread.can_be_reloaded()) {
                self.update(&thread, request).await?;
                return Ok((thread, None));
            }
            thread.release().await;
        }
        self.claim(Claimant::new(subject, &request.program), id.clone()).await?;
        let writer = services.writers.acquire_soon(id).await?;
        let lingering = self.runtime_of(subject, id).filter(|process| {
            let is_plain = !request.setup.is_sealed() && !request.setup.policy.is_unconfined();
            is_plain && pool::suits(process, &request.program)
        });
        let hold = match lingering.and_then(|process| services.pool.hold_of(&process.id())) {
            Some(hold) => hold,
            None => self.hold(&request, Some(id)).await?,
        };
        self.complete(&hold, &request.setup, &mut params, true).await?;
        params["threadId"] = json!(id);
        // Follow the thread before resuming it, because an active Goal starts a turn as soon as its
        // thread is loaded.
        let thread = self.adopt(id.clone(), &request, hold, Some(writer), None).await?;
        let resumed = async {
            Self::apply(
                &thread,
                &request.setup,
                thread.process.request("thread/resume", params).await?,
            )
            .await
        };
        match resumed.await {
            Ok(response) => Ok((thread, Some(response))),
            Err(error) => {
                thread.release().await;
                Err(error)
            }
        }
    }

    /// Gives the loaded thread the setup's permissions, which a Goal's turns need as well, and
    /// shows them in the response.
    pub async fn apply(thread: &LoadedThread, setup: &Setup, mut response: Value) -> Result<Value> {
        thread.only_setup.lock().take_if(|only| only != setup);
        let mut params = json!({"threadId": thread.id});
        setup.impose(&mut params);
        thread.process.request("thread/settings/update", params).await?;
        match &setup.policy {
            SandboxPolicy::Sandbox(policy) => response["sandbox"] = policy.clone(),
            SandboxPolicy::Named(name) => {
                response["sandbox"] = Value::Null;
                response["activePermissionProfile"] = json!({"id": name});
            }
        }
        Ok(response)
    }

    async fn hold(&self, request: &ThreadRequest, id: Option<&ThreadId>) -> Result<Hold> {
        let services = &self.services;
        services.supervisor.cleanup().admit(&request.setup.cwd, id)?;
        // A thread without a sandbox gets a runtime to itself. Only the end of that runtime's
        // keeper can show that none of the thread's processes is left.
        let name = ids::random();
        let directory = services.home.empty();
        let private =
            request.setup.policy.is_unconfined().then_some((name.as_str(), directory.as_path()));
        let hold =
            services.pool.hold_for(&request.origin.subject, &request.program, private).await?;
        if private.is_some() {
            hold.drain();
        }
        hold.require_login().await.map(|()| hold)
    }

    /// Fills in the parameters that open a thread.
    async fn complete(
        &self,
        hold: &Hold,
        setup: &Setup,
        params: &mut Value,
        has_history: bool,
    ) -> Result<()> {
        let user = hold.user_settings(&setup.cwd).await?;
        setup.impose_on_opening(params, has_history, &user, &self.services.home)
    }

    async fn adopt(
        self: &Arc<Self>,
        id: ThreadId,
        request: &ThreadRequest,
        hold: Hold,
        writer: Option<Writer>,
        model: Option<&str>,
    ) -> Result<ThreadInUse> {
        let thread = self.record(id, request);
        let saving = thread.clone();
        let earlier = self.services.store.write(move |txn| {
            saving.save(txn)?;
            txn.get(TURNS, saving.work())
        });
        let earlier = earlier.await?;
        // The earlier record is carried over, so that a resent call finds its reply and its turn.
        let exchange = earlier.as_ref().and_then(|turn| turn.kind.exchange()).cloned();
        let exchange = Exchange { running_id: None, ..exchange.unwrap_or_default() };
        let claimant = Claimant::new(&request.origin.subject, &request.program);
        let cwd = request.setup.cwd.clone();
        let mut turn = Turn::new(Kind::thread(exchange), hold.process.id(), claimant, cwd);
        turn.thread = Some(thread.id.clone());
        turn.model = model.map(str::to_owned);
        if let Some(earlier) = earlier {
            turn.messages.answer = earlier.messages.answer;
            turn.end = earlier.end.or(turn.end);
            turn.model = earlier.model;
        }
        let turn = hold.process.follow(&thread.work(), turn).await?;
        let loaded = LoadedThread::opened(thread, hold.process.clone(), turn);
        let first_use = ThreadInUse::new(loaded.clone());
        self.services.driver.start(task::new(self.clone(), loaded, hold, writer));
        Ok(first_use)
    }

    /// Gives a loaded thread the request's setup and origin. Work under way keeps its permissions,
    /// and the connection that it is tied to.
    async fn update(&self, thread: &LoadedThread, mut request: ThreadRequest) -> Result<()> {
        let current = thread.record.borrow().clone();
        if thread.turn.borrow().is_working() {
            if !current.setup.permits_the_same(&request.setup) {
                return Err(Code::TurnActive
                    .error(
                        "A turn or a Goal is running, and its sandbox, cwd and approvals \
                         can't change. Wait for it, or interrupt it.",
                    )
                    .repair("codex_app_turn_wait", json!({"thread_id": thread.id})));
            }
            request.origin = current.origin.clone();
        }
        thread.carry_writes_over(&request.setup);
        if (&current.origin, &current.setup) != (&request.origin, &request.setup) {
            self.save(self.record(thread.id.clone(), &request)).await?;
        }
        Ok(())
    }

    /// Gives a thread back the record that it had before a call that failed.
    pub async fn restore(
        &self,
        subject: &Subject,
        id: &ThreadId,
        before: Option<Thread>,
    ) -> Result<()> {
        let now = Thread::find(&self.services.store, subject, id)?;
        let Some(now) =
            now.filter(|now| before.as_ref().is_none_or(|before| before.setup != now.setup))
        else {
            return Ok(());
        };
        let loaded = self.peek(subject, id);
        let Some(before) = before else {
            if let Some(thread) = loaded {
                thread.release().await;
            }
            return self.services.store.write(move |txn| now.remove(txn)).await;
        };
        self.save(before.clone()).await?;
        match loaded {
            Some(thread) => Self::apply(&thread, &before.setup, json!({})).await.map(drop),
            None => Ok(()),
        }
    }

    async fn save(&self, record: Thread) -> Result<()> {
        let saving = record.clone();
        self.services.store.write(move |txn| saving.save(txn)).await?;
        if let Some(thread) = self.peek(&record.origin.subject, &record.id) {
            thread.record.send_replace(record);
        }
        Ok(())
    }

    fn record(&self, id: ThreadId, request: &ThreadRequest) -> Thread {
        let keep = self.services.settings.keep_unread_jobs + MAX_DEADLINE;
        Thread {
            id,
            origin: request.origin.clone(),
            setup: request.setup.clone(),
            expires_at: time::now() + keep,
        }
    }
}
