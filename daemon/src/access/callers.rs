//! Who is connected, and what becomes of their work when they leave.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use codexd_proto::ids::{self, ApprovalId, ConnectionId, Subject, ThreadId, WorkId};
use codexd_proto::replies::{Pages, Profile, WorkspaceSource};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::subjects::Grant;
use crate::environment::Environment;
use crate::process::peer::Refusal;

/// How long clients get to come back to a new daemon.
const RETURN: Duration = Duration::from_secs(5);

pub struct Caller {
    pub id: ConnectionId,
    /// Calls on this connection must come from the process that opened it.
    pub pid: Option<i32>,
    /// Why this process may list tools but call none.
    pub refusal: Option<Refusal>,
    pub subject: Subject,
    /// The subject's grant, if the caller has shown a token.
    pub grant: Option<Grant>,
    pub profile: Profile,
    pub owner: bool,
    pub environment: Arc<Environment>,
    /// The index of the commit whose hook has started the client.
    pub git_index: Option<PathBuf>,
    /// The `codexd` beside the client. Empty if the client is too old to say.
    pub daemon_program: PathBuf,
    pub roots: Vec<PathBuf>,
    pub root_source: WorkspaceSource,
    pub tool_sets: Vec<String>,
    pub dotted_names: bool,
    pub cancel_after: Option<Duration>,
    pub connected_at: Instant,
    /// For each thread, the time of the latest aside that this caller has been given.
    pub heard_until: Mutex<HashMap<ThreadId, Timestamp>>,
    /// The requests that no form could settle, and that a task's result has told the model of. Each has
    /// that task's id, until a new wait takes the same id.
    pub told_of: Mutex<HashMap<ApprovalId, Option<String>>>,
    /// The requests that a task's form has left pending.
    pub dismissed: Mutex<Vec<ApprovalId>>,
    /// Those that the next reply is to tell of.
    pub interruptions: Mutex<Vec<Interruption>>,
    /// The result that the caller is reading page by page.
    pub open_result: Mutex<Option<OpenResult>>,
}

pub struct OpenResult {
    pub job: WorkId,
    pub has_raw_text: bool,
    pub pages: Pages,
}

/// A job whose call the person has interrupted.
#[derive(Clone)]
pub struct Interruption {
    pub job: WorkId,
    pub cancels: bool,
}

/// What work remembers of the connection that started it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub connection: ConnectionId,
    pub subject: Subject,
    /// A digest of the subject, the profile and the workspace that the work was allowed under.
    scope: String,
    root: Option<PathBuf>,
    cancel_after: Option<Duration>,
}

impl Caller {
    pub fn access_digest(&self, workspace: &Path) -> String {
        ids::digest([
            self.subject.as_ref(),
            &self.profile.to_string(),
            &workspace.to_string_lossy(),
        ])[..16]
            .to_owned()
    }

    pub fn origin(&self, workspace: &Path) -> Origin {
        Origin {
            scope: self.access_digest(workspace),
            connection: self.id.clone(),
            subject: self.subject.clone(),
            root: self.roots.first().cloned(),
            cancel_after: self.cancel_after,
        }
    }
}

pub struct Callers {
    present: watch::Sender<HashMap<ConnectionId, Arc<Caller>>>,
    /// Every environment that a connection or its queued work still holds.
    environments: Mutex<HashMap<ConnectionId, Weak<Environment>>>,
    return_by: Instant,
}

pub type Environments = HashMap<ConnectionId, Arc<Environment>>;

impl Callers {
    /// Keeps only weak references to `inherited`. An environment that no work has picked up is
    /// forgotten when `inherited` is dropped.
    pub fn new(inherited: &Environments) -> Self {
        let environments = inherited.iter().map(|(id, env)| (id.clone(), Arc::downgrade(env)));
        Self {
            present: watch::Sender::default(),
            environments: Mutex::new(environments.collect()),
            return_by: Instant::now() + RETURN,
        }
    }

    pub fn arrive(&self, caller: Arc<Caller>) {
        let mut environments = self.environments.lock();
        environments.retain(|_, environment| environment.strong_count() > 0);
        environments.insert(caller.id.clone(), Arc::downgrade(&caller.environment));
        self.present.send_modify(|present| _ = present.insert(caller.id.clone(), caller));
    }

    pub fn leave(&self, caller: &Arc<Caller>) {
        self.present.send_modify(|present| present.retain(|_, other| !Arc::ptr_eq(other, caller)));
    }

    pub fn find(&self, id: &ConnectionId) -> Option<Arc<Caller>> {
        self.present.borrow().get(id).cloned()
    }

    pub fn count(&self) -> usize {
        self.present.borrow().len()
    }

    pub fn environments(&self) -> Environments {
        let all = self.environments.lock();
        all.iter()
            .filter_map(|(id, environment)| Some((id.clone(), environment.upgrade()?)))
            .collect()
    }

    pub fn environment(&self, id: &ConnectionId) -> Option<Arc<Environment>> {
        self.environments.lock().get(id)?.upgrade()
    }

    /// After a crash, only the caller itself can supply its environment again.
    pub async fn await_return(&self, id: &ConnectionId) -> Option<Arc<Environment>> {
        let mut present = self.present.subscribe();
        let present =
            timeout_at(self.return_by, present.wait_for(|all| all.contains_key(id))).await;
        Some(present.ok()?.ok()?[id].environment.clone())
    }

    /// Returns when the connection has gone, and is not just on its way back to a new daemon.
    pub async fn gone(&self, origin: &Origin) {
        self.abandoned(&Origin { cancel_after: Some(Duration::ZERO), ..origin.clone() }).await;
    }

    /// Returns when the disconnect policy says to cancel. A client that opens the same workspace
    /// during the wait counts as the old one coming back.
    pub async fn abandoned(&self, origin: &Origin) {
        let Some(wait) = origin.cancel_after else { return std::future::pending().await };
        let mut present = self.present.subscribe();
        let mut current = origin.connection.clone();
        loop {
            let _ = present.wait_for(|all| !all.contains_key(&current)).await;
            let left_at = Instant::now();
            let successor = |caller: &&Arc<Caller>| {
                let same_place = caller.subject == origin.subject
                    && caller.roots.first() == origin.root.as_ref();
                let newcomer = !wait.is_zero() && !caller.owner && caller.connected_at >= left_at;
                caller.id == current || newcomer && same_place
            };
            let mut found = None;
            let back = present.wait_for(|all| {
                found = all.values().find(successor).map(|caller| caller.id.clone());
                found.is_some()
            });
            let _ = timeout_at(self.return_by.max(left_at + wait), back).await;
            let Some(found) = found else { return };
            current = found;
        }
    }
}
