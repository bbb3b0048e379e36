//! A live thread's setup: all that is needed to load it again with the same permissions.

mod params;

use std::path::Path;

use codexd_proto::Home;
use codexd_proto::replies::Profile;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use self::params::{Amended, ThreadParams};
use super::seal::Seal;
use crate::codex::managed::READ_ONLY;
use crate::codex::settings::UserSettings;
use crate::error::Result;
use crate::json::{self, members};
use crate::real_path::RealPath;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub cwd: RealPath,
    /// Codex's other parameters for opening the thread, such as `model` and `config`.
    pub params: Map<String, Value>,
    /// The least profile that may use the thread, apart from its sandbox. With `ReadOnly` the
    /// thread is sealed.
    pub floor: Profile,
    pub policy: SandboxPolicy,
    /// The least profile that may ask for that sandbox. What the user's own settings give counts as
    /// `Standard`.
    pub policy_needs: Profile,
    pub approval_policy: Value,
    pub reviewer: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SandboxPolicy {
    /// Codex's `sandboxPolicy`.
    Sandbox(Value),
    /// A permission profile.
    Named(String),
}

impl Setup {
    /// What a new thread gets in `codex exec`. Trust is that of the directory itself, or else of
    /// its repository's `main_tree`, and of nothing else above it.
    pub fn inherited(
        user: &UserSettings,
        cwd: RealPath,
        main_tree: Option<&Path>,
        held: Profile,
    ) -> Self {
        let config = &user.config;
        let trust = [Some(&*user.cwd), main_tree].into_iter().flatten().find_map(|project| {
            config["projects"][&*project.to_string_lossy()]["trust_level"].as_str()
        });
        let by_trust = if trust == Some("trusted") { "workspace-write" } else { "read-only" };
        let managed = &user.policy;
        let own = config["default_permissions"].as_str().filter(|it| managed.allows_profile(it));
        let mode = config["sandbox_mode"].as_str().unwrap_or(by_trust);
        let policy = match own.or(managed.default_profile()) {
            Some(name) => SandboxPolicy::Named(name.to_owned()),
            None if managed.allows("allowedSandboxModes", &mode.into()) => {
                SandboxPolicy::of_mode(mode, config)
            }
            None => SandboxPolicy::of_mode("read-only", config),
        };
        let asks = if trust == Some("untrusted") { "untrusted" } else { "on-request" };
        let or = |key: &str, default: &str| {
            Some(config[key].clone()).filter(|value| !value.is_null()).unwrap_or(default.into())
        };
        Self {
            cwd,
            params: Map::new(),
            floor: held.min(Profile::Standard),
            policy,
            policy_needs: Profile::Standard,
            approval_policy: managed
                .nearest("allowedApprovalPolicies", or("approval_policy", asks)),
            reviewer: managed
                .nearest("allowedApprovalsReviewers", or("approvals_reviewer", "user")),
        }
    }

    /// The setup of a thread that a sealed job has started.
    pub fn sealed(cwd: RealPath) -> Self {
        Self {
            cwd,
            params: Map::new(),
            floor: Profile::ReadOnly,
            policy: SandboxPolicy::of_mode("read-only", &Value::Null),
            policy_needs: Profile::ReadOnly,
            approval_policy: "never".into(),
            reviewer: "user".into(),
        }
    }

    pub fn permits_the_same(&self, other: &Self) -> bool {
        (&self.cwd, &self.policy, &self.approval_policy, &self.reviewer)
            == (&other.cwd, &other.policy, &other.approval_policy, &other.reviewer)
    }

    /// Adds the parameters that give a turn, and the turns after it, these permissions.
    pub fn impose(&self, params: &mut Value) {
        let (sandbox, profile) = match &self.policy {
            SandboxPolicy::Sandbox(policy) => (Some(policy), None),
            SandboxPolicy::Named(name) => (None, Some(name)),
        };
        json::set(params, "sandboxPolicy", sandbox);
        json::set(params, "permissions", profile);
        json::set(params, "cwd", &self.cwd);
        for name in ["model", "personality", "serviceTier"] {
            json::set(params, name, self.params.get(name));
        }
        json::set(params, "approvalPolicy", &self.approval_policy);
        json::set(params, "approvalsReviewer", &self.reviewer);
    }

    /// Adds the parameters that open a thread with this setup. `has_history` is for a resume or a
    /// fork.
    pub fn impose_on_opening(
        &self,
        params: &mut Value,
        has_history: bool,
        user: &UserSettings,
        home: &Home,
    ) -> Result<()> {
        for (name, value) in &self.params {
            json::set(params, name, value);
        }
        json::set(params, "cwd", &self.cwd);
        json::set(params, "runtimeWorkspaceRoots", [&self.cwd]);
        json::set(params, "approvalPolicy", &self.approval_policy);
        json::set(params, "approvalsReviewer", &self.reviewer);
        match &self.policy {
            SandboxPolicy::Named(name) if has_history => json::set(params, "permissions", name),
            // Under such a policy a `sandbox` would silently become its default.
            _ if user.policy.lists_profiles() => {
                if !has_history && !user.has_judged_project() {
                    user.policy.require_profile(READ_ONLY)?;
                }
                json::set(params, "permissions", READ_ONLY);
            }
            SandboxPolicy::Sandbox(_) if has_history => {
                json::set(params, "sandbox", self.policy.name())
            }
            // A writable start would mark the project as trusted. A resume or a fork does not.
            _ => json::set(params, "sandbox", "read-only"),
        }
        if self.is_sealed() {
            Seal::over(user, home)?.impose(params)?;
        }
        Ok(())
    }

    /// The directories below which its turns can write, as far as its sandbox names them.
    pub fn writable_directories(&self) -> Vec<&Path> {
        let roots = match &self.policy {
            policy if !policy.can_write() => return Vec::new(),
            SandboxPolicy::Sandbox(policy) => &policy["writableRoots"],
            SandboxPolicy::Named(_) => &Value::Null,
        };
        members(roots).filter_map(Value::as_str).map(Path::new).chain([&*self.cwd]).collect()
    }

    pub fn is_sealed(&self) -> bool {
        self.floor == Profile::ReadOnly
    }

    pub fn is_ephemeral(&self) -> bool {
        self.params.get("ephemeral").is_some_and(|ephemeral| *ephemeral == true)
    }
}

impl SandboxPolicy {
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
