//! The one table of the App Server's methods. A method that is not in it counts as the worst.

use schemars::JsonSchema;
use serde::Serialize;

/// The most that a method can do. Callers see it as the method's `risk`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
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

/// What codexd must know about a method beside its effect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trait {
    /// Loads a thread, with a setup that its parameters describe.
    Opens,
    /// Sets the model to work or adds to what it reads, under the thread's own setup. A resume
    /// does, because it sets an active Goal going.
    Works,
    /// Only stops something.
    Stops,
    /// Codex's reply is stored with the thread, so a crash neither loses nor repeats the request.
    SentOnce,
    /// Codex unloads the thread for it.
    Unloads,
    /// Changes the runtime that gets it, so it goes to the one that has the caller's threads.
    ChangesRuntime,
    /// Its reply is a page of history, which has a limit of its own.
    ReadsHistory,
    /// Without `cwds` it would describe the runtime's own, empty directory.
    PerDirectory,
    /// Opens or closes a watch, although it changes nothing.
    Watches,
    /// Can write in the project without naming a path.
    WritesProject,
    /// Acts on the link that this parameter names, and not on what the link leads to.
    OnLink(&'static str),
}

#[rustfmt::skip]
const TABLE: &[(Effect, &[Trait], &str)] = {
    use {Effect::*, Trait::*};
    &[
        (ReadOnly, &[], "
            thread/list thread/loaded/list thread/goal/get thread/attachment/list
            thread/attachmentOwner/list threadSection/list plugin/list plugin/installed plugin/read
            plugin/skill/read plugin/share/list app/read app/list app/installed fs/readFile
            fs/readDirectory model/list modelProvider/list modelProvider/capabilities/read
            experimentalFeature/list permissionProfile/list mcpServerStatus/list
            mcpServer/resource/read windowsSandbox/readiness account/read account/gatewayOAuth/read
            account/securitySetup/read account/rateLimits/read account/usage/read
            account/workspaceMessages/read config/read configRequirements/read
            externalAgentConfig/detect externalAgentConfig/import/readHistories fuzzyFileSearch
            collaborationMode/list thread/backgroundTerminals/list thread/items/read
            thread/queue/list account/bedrock/checkGovCloudRequirements"),
        (ReadOnly, &[OnLink("path")], "fs/getMetadata"),
        (ReadOnly, &[PerDirectory], "skills/list hooks/list"),
        (ReadOnly, &[ReadsHistory], "thread/read thread/turns/list thread/items/list"),
        (ReadOnly, &[Watches], "fs/watch fs/unwatch"),
        (WorkspaceWrite, &[], "
            thread/name/set thread/metadata/update thread/attachment/add thread/attachment/remove
            thread/section/move thread/unarchive thread/readState/update"),
        (WorkspaceWrite, &[Opens], "thread/start thread/fork"),
        (WorkspaceWrite, &[Opens, Works], "thread/resume"),
        (WorkspaceWrite, &[Stops], "thread/unsubscribe thread/goal/clear turn/interrupt"),
        (WorkspaceWrite, &[Unloads], "thread/archive"),
        (WorkspaceWrite, &[Works], "thread/goal/set thread/compact/start thread/inject_items"),
        (WorkspaceWrite, &[Works, SentOnce], "turn/start turn/steer review/start"),
        (ExternalWrite, &[], "
            threadSection/create threadSection/update skills/config/write marketplace/add
            marketplace/upgrade plugin/reconcile plugin/install plugin/share/save
            plugin/share/updateTargets plugin/share/checkout fs/writeFile fs/createDirectory
            account/gatewayOAuth/login account/gatewayOAuth/cancel account/login/start
            account/login/cancel account/rateLimitResetCredit/consume
            account/sendAddCreditsNudgeEmail modelProvider/config/write modelProvider/default/set
            mcpServer/oauth/login config/value/write config/batchWrite windowsSandbox/setupStart
            feedback/upload feedback/save externalAgentConfig/import/recordHistory"),
        (ExternalWrite, &[ChangesRuntime], "
            skills/extraRoots/set experimentalFeature/enablement/set config/mcpServer/reload"),
        (ExternalWrite, &[OnLink("sourcePath")], "fs/copy"),
        (ExternalWrite, &[Works], "mcpServer/tool/call"),
        (ExternalWrite, &[WritesProject], "externalAgentConfig/import"),
        (Destructive, &[], "
            thread/revert thread/rollback threadSection/delete marketplace/remove plugin/uninstall
            plugin/share/delete account/logout"),
        (Destructive, &[OnLink("path")], "fs/remove"),
        (Destructive, &[Unloads], "thread/delete"),
        (FullShell, &[], "
            thread/approveGuardianDeniedAction command/exec command/exec/write
            command/exec/terminate command/exec/resize"),
        (FullShell, &[Works], "thread/shellCommand"),
    ]
};

#[derive(Clone, Debug)]
pub struct Method {
    pub name: String,
    pub effect: Effect,
    /// Whether the table has the method.
    pub is_known: bool,
    traits: &'static [Trait],
}

impl Method {
    pub fn named(name: &str) -> Self {
        let row = TABLE.iter().find(|(.., names)| names.split_whitespace().any(|it| it == name));
        let (effect, traits) = row.map_or((Effect::FullShell, &[][..]), |row| (row.0, row.1));
        Self { name: name.to_owned(), effect, is_known: row.is_some(), traits }
    }

    pub fn has(&self, wanted: Trait) -> bool {
        self.traits.contains(&wanted)
    }

    pub fn acts_on_link(&self, parameter: &str) -> bool {
        self.traits.iter().any(|it| matches!(it, Trait::OnLink(name) if *name == parameter))
    }

    pub fn is_read_only(&self) -> bool {
        self.effect == Effect::ReadOnly
    }

    /// Whether the method needs the thread loaded with a setup.
    pub fn takes_setup(&self) -> bool {
        self.has(Trait::Opens) || self.has(Trait::Works)
    }

    /// Whether sending the request again after a crash does no more than sending it once.
    pub fn is_repeatable(&self) -> bool {
        self.is_read_only()
            || self.has(Trait::SentOnce)
            || self.has(Trait::Stops)
            || self.name == "thread/resume"
    }

    /// For a request about no thread: whether it could leave something open on its runtime.
    pub fn needs_own_runtime(&self) -> bool {
        !self.is_read_only() && !self.has(Trait::ChangesRuntime) || self.has(Trait::Watches)
    }

    /// The handshake is codexd's own, and verification is between Codex and the person.
    pub fn is_excluded(&self) -> bool {
        self.name == "initialize" || self.name.starts_with("userVerification/")
    }

    #[cfg(test)]
    pub(super) fn known_names() -> Vec<&'static str> {
        TABLE.iter().flat_map(|(.., names)| names.split_whitespace()).collect()
    }
}
