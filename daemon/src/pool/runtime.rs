//! One warm `codex app-server`, and the holds that keep it running.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::json::members;
use codexd_proto::ids::ThreadId;
use codexd_proto::replies::Code;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, watch};
use tokio::time::timeout;

use crate::codex::settings::UserSettings;
use crate::codex::{failure, history};
use crate::error::{Error, Raise, Result};
use crate::locks::Locks;
use crate::supervisor::Handle;

const UNLOAD_WAIT: Duration = Duration::from_secs(1);

pub struct Runtime {
    pub process: Handle,
    /// The latest reading of the settings for each directory, while somebody waits for one.
    readings: Locks<PathBuf, Option<(Instant, Result<UserSettings>)>>,
    /// The names of the secret variables in the runtime's environment. The first caller supplies
    /// them, since an environment is never stored.
    pub(super) secret_variables: OnceLock<Vec<String>>,
    pub(super) state: watch::Sender<State>,
    has_proxy: OnceCell<bool>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct State {
    pub users: usize,
    /// The runtime gets no new work, and stops when its last user has left.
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

/// Keeps a runtime from being stopped as idle.
pub struct Hold(pub(super) Arc<Runtime>);

impl Runtime {
    pub(super) fn new(process: Handle, tidy: bool) -> Self {
        let state = watch::Sender::new(State { tidy, ..State::default() });
        Self {
            process,
            readings: Locks::default(),
            secret_variables: OnceLock::new(),
            state,
            has_proxy: OnceCell::new(),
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

    /// Reads the user's settings for `cwd`. Concurrent callers share a reading, but no caller gets
    /// a reading that began before it asked.
    pub async fn user_settings(&self, cwd: &Path) -> Result<UserSettings> {
        let wanted_at = Instant::now();
        let mut latest = self.readings.of(&cwd.to_owned()).lock_owned().await;
        match &*latest {
            Some((began, reading)) if *began > wanted_at => reading.clone(),
            _ => latest.insert((Instant::now(), self.read_settings(cwd).await)).1.clone(),
        }
    }

    async fn read_settings(&self, cwd: &Path) -> Result<UserSettings> {
        let rejected = |error: Error| {
            if !error.is_rejection() {
                return error;
            }
            let advice = "Mend your Codex settings. Over MCP, a consult, a review or a delegate \
                          can skip them with isolation \"ignore-config\".";
            Code::UserConfigRejected.error(format_args!("{}. {advice}", error.message.trim_end()))
        };
        let (read, required) = tokio::join!(
            self.request("config/read", json!({"cwd": cwd, "includeLayers": true})),
            self.request("configRequirements/read", Value::Null),
        );
        let read = read.map_err(rejected)?;
        let requirements = required?["requirements"].clone();
        let codex_home = self.process.record.borrow().claimant.codex_home.clone();
        let secrets = self.secret_variables.get().cloned().unwrap_or_default();
        Ok(UserSettings::new(read, requirements, cwd, codex_home, secrets))
    }

    /// Whether this Codex has the proxy that gives commands a network of their own. It would ignore
    /// the setting of a feature that it lacks.
    pub async fn has_proxy(&self) -> bool {
        let ask = || async {
            let features =
                self.process.request("experimentalFeature/list", json!({"limit": 1000})).await?;
            let is_it = |it: &Value| it["name"] == "network_proxy" && it["stage"] != "removed";
            Ok::<_, Error>(members(&features["data"]).any(is_it))
        };
        self.has_proxy.get_or_try_init(ask).await.is_ok_and(|has_proxy| *has_proxy)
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

    /// The thread's history file. Fails if there is no such thread.
    pub async fn history_file(&self, thread: &ThreadId) -> Result<PathBuf> {
        // `codex exec` treats anything but a UUID as a name, and starts a new thread if it does not
        // know the name.
        if !thread.is_canonical() {
            return Err(history::unknown_thread());
        }
        let read = self.request("thread/read", json!({"threadId": thread})).await;
        let read =
            read.map_err(
                |error| if error.is_rejection() { history::unknown_thread() } else { error },
            )?;
        Ok(read["thread"]["path"].as_str().unwrap_or_default().into())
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
