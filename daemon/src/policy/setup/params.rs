//! From a call's parameters to a thread's setup, and to the permissions that the call asks for.

use codexd_proto::replies::Code;
use codexd_proto::replies::Profile::{self, Full, ReadOnly, Standard};
use serde_json::{Map, Value};

use super::{SandboxPolicy, Setup};
use crate::error::{Raise, Result};
use crate::json::{entries, members};
use crate::policy::need::Need;
use crate::policy::permissions::{Permissions, Privilege, SandboxChoice, is_harmless_setting};

/// Parameters that stay with the thread, and change nothing about what it may touch.
const OF_THE_THREAD: &str =
    "model ephemeral personality serviceTier baseInstructions developerInstructions";
/// Parameters of one call that change nothing about what the thread may touch.
const OF_THE_CALL: &str = "threadId excludeTurns lastTurnId beforeTurnId serviceName threadSource \
    sessionStartSource input effort summary outputSchema clientUserMessageId expectedTurnId target \
    delivery objective status tokenBudget items collaborationMode";

/// The parameters of a request that opens a thread or sets it to work, with their types checked.
pub struct ThreadParams(Map<String, Value>);

/// What a call's parameters make of a thread.
pub struct Amended {
    pub setup: Setup,
    pub need: Need,
    /// The parameters, without those that the setup now stands for.
    pub rest: Value,
}

impl ThreadParams {
    pub fn new(params: &Value) -> Result<Self> {
        let mut params = params.as_object().cloned().unwrap_or_default();
        params.retain(|_, value| !value.is_null());
        if params.contains_key("path") || params.contains_key("history") {
            return Err(Code::InvalidArguments
                .error("A thread is named by its threadId here, not by a path or a history."));
        }
        check_types(&params)?;
        Ok(Self(params))
    }

    pub fn cwd(&self) -> Option<&str> {
        self.0.get("cwd")?.as_str()
    }

    /// Whether `amend` takes anything from the user's Codex settings.
    pub fn need_user_config(&self) -> bool {
        self.0.get("sandbox").is_some_and(|mode| mode == "workspace-write")
    }

    /// Changes `setup` as the parameters say. It must have their `cwd` already.
    pub fn amend(self, mut setup: Setup, held: Profile, user_config: &Value) -> Amended {
        let Self(mut params) = self;
        params.remove("cwd");
        if let Some((policy, needs)) = take_sandbox(&mut params, user_config) {
            setup.policy = policy;
            setup.policy_needs = needs;
        }
        let mut privileges =
            Vec::from_iter((setup.floor == Full).then_some(Privilege::GivenEarlier));
        if let Some(policy) = params.remove("approvalPolicy") {
            // A caller that turns approvals on must not get them from Codex's automatic reviewer.
            if policy != setup.approval_policy && held < Full {
                setup.reviewer = "user".into();
            }
            setup.approval_policy = policy;
        }
        if let Some(reviewer) = params.remove("approvalsReviewer") {
            privileges.extend((reviewer != "user").then_some(Privilege::AutomaticReviewer));
            setup.reviewer = reviewer;
        }
        for (name, value) in &params {
            privileges.extend(harmful_setting(name, value).map(Privilege::Setting));
            if is_in(OF_THE_THREAD, name) || name == "config" || name == "modelProvider" {
                setup.params.insert(name.clone(), value.clone());
            }
        }
        let earlier = Need::new(setup.floor, Privilege::GivenEarlier);
        let for_settings = if privileges.is_empty() { setup.floor } else { Full };
        setup.floor = for_settings.max(setup.policy_needs.min(Standard));
        if setup.is_sealed() {
            setup.approval_policy = "never".into();
        }
        let permissions = Permissions {
            noun: "thread",
            cwd: setup.cwd.clone(),
            sandbox: sandbox_choice(&setup),
            privileges,
            output_file: None,
        };
        Amended { setup, need: earlier.with(permissions.need()), rest: params.into() }
    }
}

/// The sandbox that the parameters ask for, with the profile that it needs. Codex has three
/// parameters for that, of which the last one here wins.
fn take_sandbox(
    params: &mut Map<String, Value>,
    user_config: &Value,
) -> Option<(SandboxPolicy, Profile)> {
    let mode = params.remove("sandbox").map(|mode| {
        let policy = SandboxPolicy::of_mode(mode.as_str().unwrap_or_default(), user_config);
        let needs = match (policy.is_unconfined(), policy.can_write()) {
            (true, _) => Full,
            (false, true) => Standard,
            (false, false) => ReadOnly,
        };
        (policy, needs)
    });
    let described = params.remove("sandboxPolicy").map(|policy| {
        let needs = needs_of(&policy);
        (SandboxPolicy::Sandbox(policy), needs)
    });
    let named = params
        .remove("permissions")
        .map(|name| (SandboxPolicy::Named(name.as_str().unwrap_or_default().to_owned()), Full));
    named.or(described).or(mode)
}

fn sandbox_choice(setup: &Setup) -> SandboxChoice {
    let can_write = setup.policy.can_write();
    match (setup.policy_needs, setup.policy.name()) {
        (ReadOnly, _) => SandboxChoice::ReadOnly,
        (Standard, "workspace-write") => SandboxChoice::WorkspaceWrite,
        (Standard, _) => SandboxChoice::Inherited { can_write },
        (Full, name) => SandboxChoice::Other { name: name.to_owned(), can_write },
    }
}

/// The name of a parameter, or of a key in `config`, that is not known to be harmless.
fn harmful_setting(name: &str, value: &Value) -> Option<String> {
    if name == "config" {
        return first_harmful_key(value, "");
    }
    (!is_in(OF_THE_THREAD, name) && !is_in(OF_THE_CALL, name)).then(|| name.to_owned())
}

/// The first key of a `config` object that is not on the list of harmless ones.
fn first_harmful_key(config: &Value, prefix: &str) -> Option<String> {
    entries(config).find_map(|(name, value)| {
        let key = format!("{prefix}{name}");
        if key == "features" && value.is_object() {
            first_harmful_key(value, "features.")
        } else {
            (!is_harmless_setting(&key)).then_some(key)
        }
    })
}

/// Codex's schema of one method says nothing of the parameters that it lacks, and a setup takes
/// them from any.
fn check_types(params: &Map<String, Value>) -> Result<()> {
    for (name, value) in params {
        let (fits, kind) = match name.as_str() {
            "config" | "sandboxPolicy" => (value.is_object(), "an object"),
            "ephemeral" => (value.is_boolean(), "true or false"),
            "approvalPolicy" => (value.is_string() || value.is_object(), "a string or an object"),
            "cwd" | "sandbox" | "permissions" | "approvalsReviewer" | "modelProvider" => {
                (value.is_string(), "a string")
            }
            name if is_in(OF_THE_THREAD, name) => (value.is_string(), "a string"),
            _ => continue,
        };
        if !fits {
            return Err(Code::InvalidArguments
                .error(format_args!("Invalid arguments: {name} must be {kind}."))
                .detail("field", name));
        }
    }
    Ok(())
}

fn is_in(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|listed| listed == name)
}

fn needs_of(policy: &Value) -> Profile {
    let is_plain = matches!(policy["networkAccess"], Value::Null | Value::Bool(false))
        && members(&policy["writableRoots"]).next().is_none();
    match policy["type"].as_str() {
        Some("readOnly") if is_plain => ReadOnly,
        Some("workspaceWrite") if is_plain => Standard,
        _ => Full,
    }
}
