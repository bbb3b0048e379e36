//! What an organisation has laid down for Codex, and no setting of ours can override.
//!
//! Codex does not refuse what its policy forbids. It silently takes the policy's default instead,
//! which may be a writable sandbox. So the policy is read first.

use std::fmt::Display;

use codexd_proto::replies::Code;
use serde_json::Value;

use crate::error::{Error, Raise, Result};
use crate::json::{entries, members};

pub const READ_ONLY: &str = ":read-only";
pub const WORKSPACE: &str = ":workspace";

#[derive(Clone, Debug, Default)]
pub struct ManagedPolicy {
    /// From `requirements.toml`, a device profile, or a business login.
    requirements: Value,
    /// Each `managed_config.toml`, whose settings win over those of a thread.
    overrides: Vec<Value>,
}

impl ManagedPolicy {
    /// Builds the policy from the results of `configRequirements/read` and `config/read`.
    pub fn new(requirements: Value, layers: &Value) -> Self {
        let is_managed = |layer: &&Value| {
            layer["name"]["type"].as_str().is_some_and(|kind| kind.starts_with("legacyManaged"))
        };
        let overrides = members(layers).filter(is_managed).map(|layer| layer["config"].clone());
        Self { requirements, overrides: overrides.collect() }
    }

    pub fn exists(&self) -> bool {
        !self.requirements.is_null() || !self.overrides.is_empty()
    }

    /// Whether the policy lists the allowed permission profiles. If so, a sandbox can be chosen
    /// only by a listed name, and codexd can't define its own.
    pub fn lists_profiles(&self) -> bool {
        self.requirements["allowedPermissionProfiles"].is_object()
    }

    /// Whether a managed setting chooses the sandbox, whatever a thread's own settings say.
    pub fn fixes_sandbox(&self) -> bool {
        ["sandbox_mode", "default_permissions"].iter().any(|key| self.fixed(key).is_some())
    }

    pub fn has_network_rules(&self) -> bool {
        !self.requirements["network"].is_null()
    }

    pub fn allows_profile(&self, name: &str) -> bool {
        !self.lists_profiles() || self.requirements["allowedPermissionProfiles"][name] == true
    }

    pub fn default_profile(&self) -> Option<&str> {
        self.requirements["defaultPermissions"].as_str()
    }

    /// Fails unless the policy allows the profile `name`, which is `READ_ONLY` or `WORKSPACE`.
    pub fn require_profile(&self, name: &str) -> Result<()> {
        let mode = if name == WORKSPACE { "workspace-write" } else { "read-only" };
        if self.requirements["allowLocal"] == false {
            Err(refusal("allow_local", "allows no work on this machine"))
        } else if !self.allows_profile(name) {
            Err(refusal("allowed_permission_profiles", format_args!("lacks `{name}`")))
        } else if !self.allows("allowedSandboxModes", &mode.into()) {
            Err(refusal("allowed_sandbox_modes", format_args!("lacks `{mode}`")))
        } else {
            Ok(())
        }
    }

    /// The approval policy under which commands run unasked, and none leaves the sandbox if we
    /// refuse every request.
    pub fn unattended_approvals(&self) -> Result<&'static str> {
        if self.allows("allowedApprovalPolicies", &"never".into()) {
            Ok("never")
        } else if !self.allows("allowedApprovalPolicies", &"on-request".into()) {
            Err(refusal("allowed_approval_policies", "needs a person to approve each command"))
        } else if !self.allows("allowedApprovalsReviewers", &"user".into()) {
            let why = "has an automatic reviewer let commands out of the sandbox";
            Err(refusal("allowed_approvals_reviewers", why))
        } else {
            Ok("on-request")
        }
    }

    /// What Codex takes in place of `wanted`, from the list of that name.
    pub fn nearest(&self, list: &str, wanted: Value) -> Value {
        if self.allows(list, &wanted) { wanted } else { self.requirements[list][0].clone() }
    }

    pub fn allows(&self, list: &str, value: &Value) -> bool {
        self.requirements[list].as_array().is_none_or(|allowed| allowed.contains(value))
    }

    /// The value that the setting with this dotted key has, whatever we say.
    pub fn fixed(&self, key: &str) -> Option<&Value> {
        let feature = key.strip_prefix("features.");
        let pinned = feature.and_then(|name| self.requirements["featureRequirements"].get(name));
        let in_layer = |layer| key.split('.').try_fold(layer, |it: &Value, step| it.get(step));
        pinned.or_else(|| self.overrides.iter().find_map(in_layer))
    }

    /// Whether any part of that setting is fixed to something else.
    pub fn overrules(&self, key: &str, ours: &Value) -> bool {
        if ours.is_object() {
            entries(ours).any(|(name, it)| self.overrules(&format!("{key}.{name}"), it))
        } else {
            self.fixed(key).is_some_and(|fixed| fixed != ours)
        }
    }
}

/// `why` follows the name of the policy's `key`.
pub fn refusal(key: &str, why: impl Display) -> Error {
    Code::CodexPolicyRefused
        .error(format_args!(
            "The work was not started, because it can't be confined under your managed Codex \
             policy (/etc/codex, or your organisation's login): its `{key}` {why}. \
             Ask your administrator."
        ))
        .detail("policy", key)
}
