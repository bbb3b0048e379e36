//! What each of the App Server's requests can do. One that isn't listed counts as the worst.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    ReadOnly,
    /// Changes a thread, or has the model work within its sandbox.
    WorkspaceWrite,
    /// Changes files, settings, accounts or plugins, or reaches another service.
    ExternalWrite,
    Destructive,
    FullShell,
}

const READ_ONLY: &str = "
    thread/list thread/loaded/list thread/read thread/turns/list thread/items/list thread/goal/get
    thread/attachment/list thread/attachmentOwner/list threadSection/list skills/list hooks/list
    plugin/list plugin/installed plugin/read plugin/skill/read plugin/share/list app/read app/list
    app/installed fs/readFile fs/getMetadata fs/readDirectory fs/watch fs/unwatch model/list
    modelProvider/list modelProvider/capabilities/read experimentalFeature/list permissionProfile/list
    mcpServerStatus/list mcpServer/resource/read windowsSandbox/readiness account/read
    account/gatewayOAuth/read account/securitySetup/read account/rateLimits/read account/usage/read
    account/workspaceMessages/read config/read configRequirements/read externalAgentConfig/detect
    externalAgentConfig/import/readHistories fuzzyFileSearch
    collaborationMode/list thread/backgroundTerminals/list thread/items/read thread/queue/list";

const WORKSPACE_WRITE: &str = "
    thread/start thread/resume thread/fork thread/unsubscribe thread/name/set thread/goal/set
    thread/goal/clear thread/metadata/update thread/attachment/add thread/attachment/remove
    thread/section/move thread/archive thread/unarchive thread/compact/start thread/inject_items
    turn/start turn/steer turn/interrupt review/start";

const EXTERNAL_WRITE: &str = "
    threadSection/create threadSection/update skills/extraRoots/set skills/config/write
    marketplace/add marketplace/upgrade plugin/reconcile plugin/install plugin/share/save
    plugin/share/updateTargets plugin/share/checkout fs/writeFile fs/createDirectory fs/copy
    account/gatewayOAuth/login account/gatewayOAuth/cancel account/login/start account/login/cancel
    account/rateLimitResetCredit/consume account/sendAddCreditsNudgeEmail modelProvider/config/write
    modelProvider/default/set experimentalFeature/enablement/set mcpServer/oauth/login
    mcpServer/tool/call config/mcpServer/reload config/value/write config/batchWrite
    windowsSandbox/setupStart feedback/upload feedback/save externalAgentConfig/import
    externalAgentConfig/import/recordHistory";

const DESTRUCTIVE: &str = "
    thread/delete thread/revert thread/rollback threadSection/delete marketplace/remove
    plugin/uninstall plugin/share/delete fs/remove account/logout";

const FULL_SHELL: &str = "
    thread/shellCommand thread/approveGuardianDeniedAction command/exec command/exec/write
    command/exec/terminate command/exec/resize";

/// Nothing, for a method that this release doesn't know.
pub fn classified(method: &str) -> Option<Effect> {
    let table = [
        (READ_ONLY, Effect::ReadOnly),
        (WORKSPACE_WRITE, Effect::WorkspaceWrite),
        (EXTERNAL_WRITE, Effect::ExternalWrite),
        (DESTRUCTIVE, Effect::Destructive),
        (FULL_SHELL, Effect::FullShell),
    ];
    table
        .into_iter()
        .find(|(names, _)| names.split_whitespace().any(|name| name == method))
        .map(|(_, risk)| risk)
}

pub fn risk(method: &str) -> Effect {
    classified(method).unwrap_or(Effect::FullShell)
}

/// The handshake is codexd's own, and verification is between Codex and the person.
pub fn is_excluded(method: &str) -> bool {
    method == "initialize" || method.starts_with("userVerification/")
}
