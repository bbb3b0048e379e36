//! Sealing a `codex exec`, which does not say what sandbox it has been given.

use codexd_proto::Home;
use serde_json::{Value, json};

use super::{Rules, Seal, Writable};
use crate::codex::exec::{Options, Sandbox};
use crate::codex::managed::{self, READ_ONLY, WORKSPACE};
use crate::codex::settings::UserSettings;
use crate::error::Result;
use crate::json::{self, entries};
use crate::real_path::RealPath;

impl Seal {
    /// The seal for a `codex exec`, over those of the user's settings and rules that `options`
    /// leave in force.
    pub fn for_exec(user: &UserSettings, home: &Home, options: &Options) -> Result<Self> {
        if options.ignore_user_config {
            Self::without_settings(user, home, !options.ignore_rules)
        } else {
            Self::over(user, home)
        }
    }

    /// Takes the place of whatever the options said about the sandbox. Returns the warnings.
    /// `temporary` has the system's temporary directories.
    pub fn confine_exec(
        &mut self,
        user: &UserSettings,
        options: &mut Options,
        temporary: &[RealPath],
    ) -> Result<Vec<String>> {
        if self.must_ask() && self.policy.overrules("approvals_reviewer", &json!("user")) {
            let why = "has an automatic reviewer let commands of `codex exec` out of the sandbox";
            return Err(managed::refusal("approvals_reviewer", why));
        }
        let is_fixed = self.policy.fixes_sandbox();
        if is_fixed && self.rules == Rules::Contained && user.denied_paths().is_empty() {
            self.config.retain(|key, _| !key.contains("permissions"));
            self.rules = Rules::Skipped;
        }
        // A name that the policy lacks gets a warning from Codex, on which the work is stopped.
        let is_unsure = user.is_stand_in && !is_fixed && self.writable.is_none();
        let by_name = self.policy.lists_profiles() || is_unsure;
        let (mode, name) = match self.writable {
            Some(_) => (Sandbox::WorkspaceWrite, WORKSPACE),
            None => (Sandbox::ReadOnly, READ_ONLY),
        };
        options.sandbox = if self.has_profile() {
            None
        } else if by_name {
            self.set("default_permissions", name);
            None
        } else {
            Some(mode)
        };
        let mut warnings = self.warnings();
        if let Some(writable) = self.writable.clone() {
            self.open_up(&writable, options);
            let opens = |key| {
                self.policy.overrules(&format!("sandbox_workspace_write.{key}"), &json!(true))
            };
            if by_name || opens("exclude_slash_tmp") || opens("exclude_tmpdir_env_var") {
                warnings.push(share_temporary_directory(&writable, temporary)?);
            }
        }
        options.ignore_rules |= self.rules == Rules::Skipped;
        options.approval_policy = None;
        options.config.extend(self.overrides());
        Ok(warnings)
    }

    fn open_up(&mut self, Writable { tree, scratch, .. }: &Writable, options: &mut Options) {
        let places = [tree.clone(), scratch.clone()];
        if !self.let_profile_write(&places) {
            options.add_dirs = places.into();
        }
        // An old Codex trusts a project in which it may write, unless the project has a trust level
        // already.
        self.set("projects", json!({tree.to_string_lossy(): {"trust_level": "untrusted"}}));
    }

    /// The parameters of a `thread/start` that shows what `codex exec` will get. With no directory
    /// and no turn, it trusts nothing and leaves no trace. `None` if no managed policy can
    /// interfere.
    pub fn rehearsal(&self, user: &UserSettings, options: &Options) -> Option<Value> {
        if !self.policy.exists() {
            return None;
        }
        let mut config = Value::from(self.config.clone());
        let off =
            entries(&user.config["mcp_servers"]).map(|(it, _)| (it, json!({"enabled": false})));
        json::set(&mut config, "mcp_servers", off.collect::<Value>());
        Some(json!({"ephemeral": true, "sandbox": options.sandbox, "config": config}))
    }

    /// Checks Codex's reply to the rehearsal.
    pub fn check_rehearsal(&self, opened: &Value) -> Result<()> {
        let given = &opened["sandbox"];
        let profile = &opened["activePermissionProfile"]["id"];
        let is_named_right = self.config.get("default_permissions").is_none_or(|it| it == profile);
        let may_write = self.writable.is_some() && given["type"] == "workspaceWrite";
        let is_confined = (given["type"] == "readOnly" || may_write)
            && (given["networkAccess"] != true || self.is_proxied());
        let is_unattended =
            opened["approvalPolicy"] == "never" || opened["approvalsReviewer"] == "user";
        if is_named_right && is_confined && is_unattended {
            Ok(())
        } else {
            Err(self.not_given(opened))
        }
    }
}

/// Returns the warning for a delegate that can also write to `/tmp` and `TMPDIR`, as under
/// `:workspace`, which can't be narrowed. Fails if that would reach the user's tree.
fn share_temporary_directory(writable: &Writable, temporary: &[RealPath]) -> Result<String> {
    let source = &writable.source;
    match temporary.iter().find(|it| source.starts_with(it) || it.starts_with(source)) {
        Some(directory) => Err(managed::refusal(
            "workspace sandbox",
            format_args!(
                "would let this delegate write to {}, and so to \
                 your tree",
                directory.display()
            ),
        )),
        None => Ok("Under your managed Codex policy this delegate could also write to the \
             system's temporary directory."
            .to_owned()),
    }
}
