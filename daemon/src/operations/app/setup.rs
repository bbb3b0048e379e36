//! From a call's parameters to a thread's setup, and the profile that the setup needs.

use std::path::Path;

use codexd_proto::ids::Subject;
use codexd_proto::replies::Code;
use codexd_proto::replies::Profile::{self, Full, ReadOnly, Standard};
use serde_json::{Map, Value};

use crate::access::{Need, is_harmless_setting, workspace};
use crate::codex::Program;
use crate::error::{Raise, Result};
use crate::git::Repository;
use crate::json::{entries, members};
use crate::operations::Call;
use crate::text;
use crate::threads::record::{Policy, Setup};

/// Parameters that stay with the thread, and change nothing about what it may touch.
const LASTING: &str =
    "model ephemeral personality serviceTier baseInstructions developerInstructions";
/// The same, for one call.
const PASSING: &str = "threadId excludeTurns lastTurnId beforeTurnId serviceName threadSource sessionStartSource \
    input effort summary outputSchema clientUserMessageId expectedTurnId target delivery objective status tokenBudget items";

/// Takes what concerns the setup out of `params`. Without a `base`, the user's Codex settings are.
pub async fn build(
    call: &Call,
    (subject, program): (&Subject, &Program),
    base: Option<Setup>,
    directory: &Path,
    params: &mut Map<String, Value>,
) -> Result<(Setup, Need)> {
    params.retain(|_, value| !value.is_null());
    if params.contains_key("path") || params.contains_key("history") {
        return Err(Code::InvalidArguments
            .error("A thread is named by its threadId here, not by a path or a history."));
    }
    check_types(params)?;
    let cwd = match (params.remove("cwd"), &base) {
        (Some(cwd), _) => directory.join(cwd.as_str().unwrap_or_default()),
        (None, Some(base)) => base.cwd.clone(),
        (None, None) => directory.to_owned(),
    };
    let cwd = call.granted(workspace::directory(&cwd, "The thread's cwd")?)?;
    let user = async || {
        let runtime = call.services().pool.hold(subject, program).await?;
        runtime.user_settings(&cwd).await
    };
    let mut setup = match base {
        Some(base) => Setup { cwd: cwd.clone(), ..base },
        None => {
            let main_tree = Repository::main_tree(&call.caller.environment, &cwd);
            let (user, main_tree) = tokio::join!(user(), main_tree);
            let inherited = Setup::inherited(&user?, main_tree.as_deref());
            Setup { floor: inherited.floor.min(call.caller.profile), ..inherited }
        }
    };
    let mut need = Need::new(setup.floor, "This thread, by its settings,");
    if let Some(mode) = params.remove("sandbox") {
        let mode = mode.as_str().unwrap_or_default();
        let config = if mode == "workspace-write" { user().await?.config } else { Value::Null };
        setup.policy = Policy::of_mode(mode, &config);
        setup.policy_needs = if setup.policy.is_unconfined() {
            Full
        } else if setup.policy.can_write() {
            Standard
        } else {
            ReadOnly
        };
    }
    if let Some(policy) = params.remove("sandboxPolicy") {
        (setup.policy_needs, setup.policy) = (needs_of(&policy), Policy::Sandbox(policy));
    }
    if let Some(name) = params.remove("permissions") {
        (setup.policy_needs, setup.policy) =
            (Full, Policy::Named(name.as_str().unwrap_or_default().to_owned()));
    }
    if let Some(policy) = params.remove("approvalPolicy") {
        // A caller that turns approvals on must not get them from Codex's automatic reviewer.
        if policy != setup.approval_policy && call.caller.profile < Full {
            setup.reviewer = "user".into();
        }
        setup.approval_policy = policy;
    }
    if let Some(reviewer) = params.remove("approvalsReviewer") {
        need.and(if reviewer == "user" { ReadOnly } else { Full }, "An automatic reviewer");
        setup.reviewer = reviewer;
    }
    for (name, value) in &*params {
        let keys = if name == "config" {
            unharmless(value, "")
        } else {
            (!is_in(LASTING, name) && !is_in(PASSING, name)).then(|| name.clone())
        };
        if let Some(key) = keys {
            need.and(Full, format_args!("The setting `{}`", text::preview(&key, 60)));
        }
        if is_in(LASTING, name) || name == "config" || name == "modelProvider" {
            setup.params.insert(name.clone(), value.clone());
        }
    }
    setup.floor = need.profile().max(setup.policy_needs.min(Standard));
    if setup.floor == ReadOnly {
        setup.approval_policy = "never".into();
    }
    need.and(
        setup.policy_needs,
        match setup.policy_needs {
            Standard if !setup.policy.can_write() => {
                "A thread that does not ask for the sandbox read-only".to_owned()
            }
            _ => format!("The sandbox {}", setup.policy.name()),
        },
    );
    if setup.policy.can_write() {
        need = need.max(call.need_to_own(&cwd, "A writable thread").await);
    }
    Ok((setup, need.max(call.need_to_enter(&cwd).await)))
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
            name if is_in(LASTING, name) => (value.is_string(), "a string"),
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

/// The first key of a `config` object that is not on the list of harmless ones.
fn unharmless(config: &Value, prefix: &str) -> Option<String> {
    entries(config).find_map(|(name, value)| {
        let key = format!("{prefix}{name}");
        if key == "features" && value.is_object() {
            unharmless(value, "features.")
        } else {
            (!is_harmless_setting(&key)).then_some(key)
        }
    })
}
