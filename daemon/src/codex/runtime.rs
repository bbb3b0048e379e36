//! One warm `codex app-server`, and the holds that keep it running.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::Code;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::timeout;

use super::ahead::Ahead;
use super::user::Readings;
use super::{Handle, failure};
use crate::error::Result;

const UNLOAD_WAIT: Duration = Duration::from_secs(1);

pub struct Runtime {
    pub process: Handle,
    pub ahead: Ahead,
    pub(super) readings: Readings,
    /// Known from its first caller on, since an environment is never stored.
    pub(super) secret_variables: OnceLock<Vec<String>>,
    pub(super) state: watch::Sender<State>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct State {
    pub users: usize,
    /// It gets no new work, and stops when its last user has left.
    pub draining: bool,
    /// Threads that an earlier daemon left loaded are gone.
    pub tidy: bool,
    logged_in: bool,
    last_left: Option<Instant>,
}

impl State {
    pub fn idle_since(&self) -> Option<Instant> {
        self.last_left.filter(|_| self.users == 0 && !self.draining)
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Idle,
    Running,
    Draining,
    Stopping,
}

/// Keeps a runtime from being stopped as idle.
pub struct Hold(pub(super) Arc<Runtime>);

impl Runtime {
    pub(super) fn new(process: Handle, tidy: bool) -> Self {
        let state = watch::Sender::new(State { tidy, ..State::default() });
        Self {
            process,
            ahead: Ahead::default(),
            readings: Readings::default(),
            secret_variables: OnceLock::new(),
            state,
        }
    }

    pub fn has_other_users(&self) -> bool {
        self.state.borrow().users > 1
    }

    pub fn drain(&self) {
        self.state.send_if_modified(|state| !std::mem::replace(&mut state.draining, true));
    }

    /// A runtime that leaves a request unanswered gets no new work. What runs on it goes on.
    pub async fn request(&self, method: &str, params: Value) -> Result<Value> {
        let answer = self.process.request(method, params).await;
        answer.inspect_err(|error| {
            if !error.is_rejection() {
                self.drain()
            }
        })
    }

    /// Fails if Codex needs a login and has none, rather than let it retry against the service.
    pub async fn require_login(&self) -> Result<()> {
        if self.state.borrow().logged_in {
            return Ok(());
        }
        let account = self.request("account/read", json!({})).await.map_err(|error| {
            let error = failure::of_account(error);
            if error.code == Code::CodexAuthRequired {
                self.drain();
            }
            error
        })?;
        if account["requiresOpenaiAuth"] == true && account["account"].is_null() {
            // A login in the system's keyring changes no file, so only a new runtime would see it.
            self.drain();
            return Err(failure::login_required(
                "Codex is not logged in (its App Server takes an API key only from `codex login \
                 --with-api-key`, and from no variable)",
            ));
        }
        self.state.send_modify(|state| state.logged_in = true);
        Ok(())
    }

    /// Whether a turn runs on the thread, or Codex does not say.
    pub async fn is_active(&self, thread: &ThreadId) -> bool {
        let read = self.process.request("thread/read", json!({"threadId": thread}));
        let read = timeout(UNLOAD_WAIT, read).await.ok().and_then(Result::ok);
        read.is_none_or(|read| read["thread"]["status"]["type"] == "active")
    }

    /// Returns whether Codex has let go of the thread. Old versions take a minute over it.
    pub async fn unload(&self, thread: &ThreadId) -> bool {
        let closed = self.process.unloaded(thread);
        let unsubscribe = async {
            match self.process.request("thread/unsubscribe", json!({"threadId": thread})).await {
                Ok(answer) if answer["status"] == "unsubscribed" => std::future::pending().await,
                answer => answer.is_ok_and(|answer: Value| answer["status"] == "notLoaded"),
            }
        };
        tokio::select! {
            biased;
            () = closed => true,
            unloaded = timeout(UNLOAD_WAIT, unsubscribe) => unloaded.unwrap_or(false),
        }
    }
}

impl Hold {
    pub(super) fn new(runtime: &Arc<Runtime>) -> Self {
        runtime.state.send_modify(|state| state.users += 1);
        Self(runtime.clone())
    }
}

impl std::ops::Deref for Hold {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        &self.0
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.state.send_modify(|state| {
            state.users -= 1;
            state.last_left = Some(Instant::now());
        });
    }
}
