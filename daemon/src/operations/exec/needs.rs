//! The profile that an exec session needs, from all that it asks for.

use std::fs;
use std::path::Path;

use codexd_proto::replies::Profile::{Full, ReadOnly, Standard};
use serde_json::Value;

use crate::access::{Need, is_harmless_setting, roots};
use crate::codex::exec::Sandbox;
use crate::codex::history::Permissions;
use crate::error::{Context, Result};
use crate::exec::Start;
use crate::operations::Call;
use crate::text;

pub async fn of(call: &Call, start: &Start) -> Result<Need> {
    let options = &start.options;
    let mut need = Need::new(ReadOnly, "A session");
    match options.sandbox {
        Some(Sandbox::ReadOnly) => {}
        Some(Sandbox::WorkspaceWrite) => need.and(Standard, "The sandbox workspace-write"),
        Some(Sandbox::DangerFullAccess) => need.and(Full, "The sandbox danger-full-access"),
        None => need.and(Standard, "A session that does not ask for the sandbox read-only"),
    }
    if options.dangerously_bypass_approvals_and_sandbox {
        need.and(Full, "Bypassing the sandbox");
    }
    if !options.add_dirs.is_empty() {
        need.and(Full, "Adding a writable directory");
    }
    if options.oss {
        need.and(Full, "`oss`, for which Codex may run programs outside the sandbox,");
    }
    let overridden = options
        .config
        .iter()
        .map(|entry| entry.split('=').next().unwrap_or_default().trim().to_owned());
    let features =
        options.enable.iter().chain(&options.disable).map(|name| format!("features.{name}"));
    if let Some(key) = overridden.chain(features).find(|key| !is_harmless_setting(key)) {
        need.and(Full, format_args!("The setting `{}`", text::preview(&key, 60)));
    }
    if options
        .profile
        .as_ref()
        .is_some_and(|name| !is_harmless_profile(&start.program.codex_home, name))
    {
        need.and(Full, "A Codex profile that is not known to hold only harmless settings");
    }
    // The rest takes git and Codex to find out, and can only raise the need to full.
    if need.is_beyond(call.caller.profile) || call.caller.profile == Full {
        return Ok(need);
    }

    let writes = options.sandbox != Some(Sandbox::ReadOnly);
    let mut places = Vec::new();
    places.extend(writes.then(|| ("A writable working directory", start.cwd.clone())));
    places.extend(start.last_message.clone().map(|path| ("An output file", path)));
    need = need.max(call.need_to_enter(&start.cwd).await);
    if let Some(history) = start.history.clone().filter(|_| writes) {
        match tokio::task::spawn_blocking(move || Permissions::read(&history))
            .await
            .context("reading a thread")?
        {
            Ok(saved) => {
                if saved.has_added_directories || !is_within_settings(call, start, &saved).await? {
                    need.and(Full, "Resuming a thread that last ran with wider permissions");
                }
            }
            Err(_) => need.and(Full, "Resuming a thread whose stored permissions can't be read"),
        }
    }
    for (what, path) in places {
        let is_inside = call.granted(path.clone()).is_ok()
            && roots::contain(&call.roots().0, &path, &call.caller.environment).await;
        if is_inside {
            need.and(Standard, what);
        } else {
            let place =
                "outside this connection's workspaces (see --workspace), or in .git or .codex,";
            need.and(Full, format_args!("{what} {place}"));
        }
    }
    Ok(need)
}

/// Whether the thread gets back no more than a new session would get.
async fn is_within_settings(call: &Call, start: &Start, saved: &Permissions) -> Result<bool> {
    let runtime = call.services().pool.hold(call.subject(), &start.program).await?;
    let config = match start.options.ignore_user_config {
        true => Value::Null,
        false => runtime.user_settings(&start.cwd).await?.config,
    };
    let default = config["default_permissions"].as_str();
    let sandbox_fits = match (saved.unconfined, saved.profile.as_deref()) {
        _ if start.options.sandbox.is_some() => true,
        (true, _) => {
            config["sandbox_mode"] == "danger-full-access" || default == Some(":danger-full-access")
        }
        (false, profile) => {
            matches!(profile, None | Some(":read-only" | ":workspace")) || profile == default
        }
    };
    let reviewer = saved.reviewer.as_deref().filter(|reviewer| *reviewer != "user");
    Ok(sandbox_fits && reviewer.is_none_or(|reviewer| config["approvals_reviewer"] == reviewer))
}

fn is_harmless_profile(codex_home: &Path, name: &str) -> bool {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let text =
        fs::read_to_string(codex_home.join(format!("{name}.config.toml"))).ok().filter(|_| plain);
    let harmless = |(key, value): (&String, &toml::Value)| match value.as_table() {
        Some(table) => table.keys().all(|inner| is_harmless_setting(&format!("{key}.{inner}"))),
        None => is_harmless_setting(key),
    };
    text.and_then(|text| text.parse::<toml::Table>().ok())
        .is_some_and(|table| table.iter().all(harmless))
}
