//! The permissions that the options of an exec session ask for.

use codexd_proto::replies::Profile;
use serde_json::Value;

use super::permissions::{Permissions, Privilege, SandboxChoice, is_harmless_setting};
use crate::codex::exec::{ApprovalPolicy, Options, Sandbox};
use crate::codex::history::SavedPermissions;
use crate::codex::managed::{ManagedPolicy, READ_ONLY, WORKSPACE};
use crate::error::Result;
use crate::real_path::RealPath;

impl Permissions {
    /// `codex_profile` has the settings that `options.profile` names, if they could be read.
    pub fn of_exec(
        options: &Options,
        cwd: RealPath,
        output_file: Option<RealPath>,
        codex_profile: Option<&toml::Table>,
    ) -> Self {
        let sandbox = match options.sandbox {
            Some(Sandbox::ReadOnly) => SandboxChoice::ReadOnly,
            Some(Sandbox::WorkspaceWrite) => SandboxChoice::WorkspaceWrite,
            Some(Sandbox::DangerFullAccess) => {
                SandboxChoice::Other { name: "danger-full-access".to_owned(), can_write: true }
            }
            None => SandboxChoice::Inherited { can_write: true },
        };
        let has_unknown_profile =
            options.profile.is_some() && !codex_profile.is_some_and(is_harmless_profile);
        let privileges = [
            options.dangerously_bypass_approvals_and_sandbox.then_some(Privilege::Bypass),
            (!options.add_dirs.is_empty()).then_some(Privilege::AddedDirectory),
            options.oss.then_some(Privilege::LocalModel),
            first_harmful_setting(options).map(Privilege::Setting),
            has_unknown_profile.then_some(Privilege::UnknownCodexProfile),
        ];
        let privileges = privileges.into_iter().flatten().collect();
        Self { noun: "session", cwd, sandbox, privileges, output_file }
    }

    /// Codex gives a resumed thread the permissions that it last had. `saved` are those, if they
    /// could be read. They may be no more than the user's `config` would give a new session.
    pub fn resuming(mut self, saved: Option<&SavedPermissions>, config: &Value) -> Self {
        let is_inherited = matches!(self.sandbox, SandboxChoice::Inherited { .. });
        match saved {
            None => self.privileges.push(Privilege::UnreadableHistory),
            Some(saved) => {
                if saved.has_added_directories
                    || is_inherited && !has_default_sandbox(saved, config)
                    || !has_default_reviewer(saved, config)
                {
                    self.privileges.push(Privilege::WiderHistory);
                }
            }
        }
        self
    }
}

/// Whether the user's own Codex settings must be kept from widening the session's sandbox.
pub fn must_be_sealed(held: Profile) -> bool {
    held == Profile::ReadOnly
}

/// A caller that turns approvals on must not get them from Codex's automatic reviewer.
pub fn keep_approvals_with_the_user(options: &mut Options, held: Profile) {
    let asks = options.approval_policy.is_some_and(|policy| policy != ApprovalPolicy::Never);
    if asks && held < Profile::Full {
        options.config.push("approvals_reviewer=\"user\"".to_owned());
    }
}

/// Where a managed policy lists profiles, Codex takes its default in place of
/// `--sandbox read-only`. So the read-only profile is asked for by its name.
pub fn keep_read_only(options: &mut Options, managed: &ManagedPolicy) -> Result<()> {
    if options.sandbox == Some(Sandbox::ReadOnly) && managed.lists_profiles() {
        managed.require_profile(READ_ONLY)?;
        options.config.push(format!("default_permissions=\"{READ_ONLY}\""));
        options.sandbox = None;
    }
    Ok(())
}

fn first_harmful_setting(options: &Options) -> Option<String> {
    let key = |entry: &String| entry.split('=').next().unwrap_or_default().trim().to_owned();
    let features = options.enable.iter().chain(&options.disable);
    let features = features.map(|name| format!("features.{name}"));
    options.config.iter().map(key).chain(features).find(|key| !is_harmless_setting(key))
}

fn is_harmless_profile(settings: &toml::Table) -> bool {
    settings.iter().all(|(key, value)| match value.as_table() {
        Some(table) => table.keys().all(|inner| is_harmless_setting(&format!("{key}.{inner}"))),
        None => is_harmless_setting(key),
    })
}

fn has_default_sandbox(saved: &SavedPermissions, config: &Value) -> bool {
    let default = config["default_permissions"].as_str();
    if saved.unconfined {
        return config["sandbox_mode"] == "danger-full-access"
            || default == Some(":danger-full-access");
    }
    let profile = saved.profile.as_deref();
    matches!(profile, None | Some(READ_ONLY | WORKSPACE)) || profile == default
}

fn has_default_reviewer(saved: &SavedPermissions, config: &Value) -> bool {
    let reviewer = saved.reviewer.as_deref();
    reviewer.is_none_or(|it| it == "user" || config["approvals_reviewer"] == it)
}
