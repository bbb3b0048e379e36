//! A thread as codexd stores it: all that is needed to load it again just as it was.

use std::path::{Path, PathBuf};

use codexd_proto::ids::{Subject, ThreadId, WorkId};
use codexd_proto::replies::Profile;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::connection_runtimes::CONNECTION_RUNTIMES;
use crate::access::callers::Origin;
use crate::access::roots;
use crate::codex::settings::UserSettings;
use crate::error::Result;
use crate::json::members;
use crate::records::expiry::{Due, Kind};
use crate::store::{Read, Table, Txn};
use crate::turns::{TURNS, events};

pub const THREADS: Table<Thread> = Table::new("threads");

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub id: ThreadId,
    /// Of the last call that gave it work.
    #[serde(rename = "tether")]
    pub origin: Origin,
    pub setup: Setup,
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub cwd: PathBuf,
    /// Codex's other parameters for opening the thread, such as `model` and `config`.
    pub params: Map<String, Value>,
    /// The least profile for the thread apart from its sandbox. With `ReadOnly` it is sealed.
    pub floor: Profile,
    pub policy: Policy,
    /// The least profile for the policy. What the user's own settings give counts as `Standard`.
    pub policy_needs: Profile,
    pub approval_policy: Value,
    pub reviewer: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Policy {
    /// Codex's `sandboxPolicy`.
    Sandbox(Value),
    /// A permission profile.
    Named(String),
}

/// Names the thread's record, its latest turn and its events.
pub fn work_id(subject: &Subject, thread: &ThreadId) -> WorkId {
    WorkId::derive(subject, "thread", thread.as_ref())
}

impl Thread {
    pub fn find(store: &impl Read, subject: &Subject, id: &ThreadId) -> Result<Option<Self>> {
        store.get(THREADS, work_id(subject, id))
    }

    pub fn work(&self) -> WorkId {
        work_id(&self.origin.subject, &self.id)
    }

    pub fn save(&self, txn: &Txn) -> Result<()> {
        txn.get(THREADS, self.work())?.map_or(Ok(()), |before| before.due().cancel(txn))?;
        self.due().schedule(txn)?;
        txn.put(THREADS, self.work(), self)
    }

    pub fn remove(&self, txn: &Txn) -> Result<()> {
        self.due().cancel(txn)?;
        delete(txn, &self.work())
    }

    fn due(&self) -> Due {
        Due::new(self.expires_at, Kind::Thread, self.work())
    }
}

pub fn delete(txn: &Txn, work: &WorkId) -> Result<()> {
    events::remove(txn, work)?;
    txn.remove(TURNS, work)?;
    txn.remove(CONNECTION_RUNTIMES, work)?;
    txn.remove(THREADS, work)
}

impl Setup {
    /// What a new thread gets in `codex exec`. Trust is that of the directory itself, or else of
    /// its repository's `main_tree`, and of nothing else above it.
    pub fn inherited(user: &UserSettings, main_tree: Option<&Path>) -> Self {
        let config = &user.config;
        let trust = [Some(&*user.cwd), main_tree].into_iter().flatten().find_map(|project| {
            config["projects"][&*project.to_string_lossy()]["trust_level"].as_str()
        });
        let by_trust = if trust == Some("trusted") { "workspace-write" } else { "read-only" };
        let managed = &user.policy;
        let own = config["default_permissions"].as_str().filter(|it| managed.allows_profile(it));
        let mode = config["sandbox_mode"].as_str().unwrap_or(by_trust);
        let policy = match own.or(managed.default_profile()) {
            Some(name) => Policy::Named(name.to_owned()),
            None if managed.allows("allowedSandboxModes", &mode.into()) => {
                Policy::of_mode(mode, config)
            }
            None => Policy::of_mode("read-only", config),
        };
        let asks = if trust == Some("untrusted") { "untrusted" } else { "on-request" };
        let or = |key: &str, default: &str| {
            Some(config[key].clone()).filter(|value| !value.is_null()).unwrap_or(default.into())
        };
        Self {
            cwd: user.cwd.clone(),
            params: Map::new(),
            floor: Profile::Standard,
            policy,
            policy_needs: Profile::Standard,
            approval_policy: managed
                .nearest("allowedApprovalPolicies", or("approval_policy", asks)),
            reviewer: managed
                .nearest("allowedApprovalsReviewers", or("approvals_reviewer", "user")),
        }
    }

    /// What a consult has.
    pub fn sealed(cwd: PathBuf) -> Self {
        Self {
            cwd,
            params: Map::new(),
            floor: Profile::ReadOnly,
            policy: Policy::of_mode("read-only", &Value::Null),
            policy_needs: Profile::ReadOnly,
            approval_policy: "never".into(),
            reviewer: "user".into(),
        }
    }

    pub fn permits_the_same(&self, other: &Self) -> bool {
        (&self.cwd, &self.policy, &self.approval_policy, &self.reviewer)
            == (&other.cwd, &other.policy, &other.approval_policy, &other.reviewer)
    }

    /// The members that give a turn, and those after it, their permissions.
    pub fn impose(&self, params: &mut Value) {
        (params["sandboxPolicy"], params["permissions"]) = match &self.policy {
            Policy::Sandbox(policy) => (policy.clone(), Value::Null),
            Policy::Named(name) => (Value::Null, json!(name)),
        };
        (params["cwd"], params["model"]) = (json!(self.cwd), json!(self.params.get("model")));
        (params["approvalPolicy"], params["approvalsReviewer"]) =
            (self.approval_policy.clone(), self.reviewer.clone());
    }

    /// The real paths below which its turns can write, as far as its sandbox names them.
    pub fn writes(&self) -> Vec<PathBuf> {
        let roots = match &self.policy {
            policy if !policy.can_write() => return Vec::new(),
            Policy::Sandbox(policy) => &policy["writableRoots"],
            Policy::Named(_) => &Value::Null,
        };
        let roots =
            members(roots).filter_map(Value::as_str).map(Path::new).map(roots::resolve_configured);
        roots.chain([self.cwd.clone()]).collect()
    }

    pub fn is_ephemeral(&self) -> bool {
        self.params.get("ephemeral").is_some_and(|ephemeral| *ephemeral == true)
    }
}

impl Policy {
    /// A `sandbox` argument, with what the user's settings say about that sandbox.
    pub fn of_mode(mode: &str, config: &Value) -> Self {
        let setting = |key: &str, default| {
            Some(config["sandbox_workspace_write"][key].clone())
                .filter(|v| !v.is_null())
                .unwrap_or(default)
        };
        Self::Sandbox(match mode {
            "danger-full-access" => json!({"type": "dangerFullAccess"}),
            "workspace-write" => json!({
                "type": "workspaceWrite",
                "writableRoots": setting("writable_roots", json!([])),
                "networkAccess": setting("network_access", json!(false)),
                "excludeTmpdirEnvVar": setting("exclude_tmpdir_env_var", json!(false)),
                "excludeSlashTmp": setting("exclude_slash_tmp", json!(false)),
            }),
            _ => json!({"type": "readOnly", "networkAccess": false}),
        })
    }

    /// As `sandbox` spells it, or the profile's name.
    pub fn name(&self) -> &str {
        match self {
            Self::Named(name) => name.trim_start_matches(':'),
            Self::Sandbox(policy) if policy["type"] == "readOnly" => "read-only",
            Self::Sandbox(policy) if policy["type"] == "workspaceWrite" => "workspace-write",
            Self::Sandbox(_) => "danger-full-access",
        }
    }

    pub fn can_write(&self) -> bool {
        self.name() != "read-only"
    }

    pub fn is_unconfined(&self) -> bool {
        self.name() == "danger-full-access"
    }
}
