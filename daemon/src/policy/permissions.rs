//! What a Codex would be allowed to do, and the profile that a caller needs to ask for that.

use std::fmt::{self, Display};

use codexd_proto::replies::Profile;

use super::need::Need;
use crate::real_path::RealPath;
use crate::text;

/// Settings that change how the model thinks, and nothing about what Codex may touch or run.
const HARMLESS: [&str; 18] = [
    "model",
    "model_reasoning_effort",
    "model_reasoning_summary",
    "model_verbosity",
    "model_context_window",
    "model_auto_compact_token_limit",
    "service_tier",
    "personality",
    "web_search",
    "developer_instructions",
    "compact_prompt",
    "project_doc_max_bytes",
    "tool_output_token_limit",
    "hide_agent_reasoning",
    "show_raw_agent_reasoning",
    "features.fast_mode",
    "features.goals",
    "features.view_image",
];

pub fn is_harmless_setting(key: &str) -> bool {
    HARMLESS.contains(&key)
}

/// Both an exec session's options and a thread's parameters are turned into this.
#[derive(Clone, Debug)]
pub struct Permissions {
    /// `session` or `thread`, for messages.
    pub(super) noun: &'static str,
    pub(super) cwd: RealPath,
    pub(super) sandbox: SandboxChoice,
    pub(super) privileges: Vec<Privilege>,
    /// A file that codexd writes for the work.
    pub(super) output_file: Option<RealPath>,
}

#[derive(Clone, Debug)]
pub enum SandboxChoice {
    ReadOnly,
    WorkspaceWrite,
    /// Whatever the user's own Codex settings give.
    Inherited {
        can_write: bool,
    },
    /// No sandbox, or one that the caller has described or named.
    Other {
        name: String,
        can_write: bool,
    },
}

/// Something beside the sandbox by which work can get out of it. Each needs the full profile.
#[derive(Clone, Debug)]
pub enum Privilege {
    /// A setting that is not known to be harmless.
    Setting(String),
    Bypass,
    AddedDirectory,
    LocalModel,
    UnknownCodexProfile,
    AutomaticReviewer,
    /// An earlier call has given the thread one of these.
    GivenEarlier,
    WiderHistory,
    UnreadableHistory,
}

impl Permissions {
    pub fn can_write(&self) -> bool {
        match self.sandbox {
            SandboxChoice::ReadOnly => false,
            SandboxChoice::WorkspaceWrite => true,
            SandboxChoice::Inherited { can_write } | SandboxChoice::Other { can_write, .. } => {
                can_write
            }
        }
    }

    pub fn need(&self) -> Need {
        let noun = self.noun;
        let mut need = match &self.sandbox {
            SandboxChoice::ReadOnly => Need::none(),
            SandboxChoice::WorkspaceWrite => {
                Need::new(Profile::Standard, "The sandbox workspace-write")
            }
            SandboxChoice::Inherited { .. } => Need::new(
                Profile::Standard,
                format_args!("A {noun} that does not ask for the sandbox read-only"),
            ),
            SandboxChoice::Other { name, .. } => {
                Need::new(Profile::Full, format_args!("The sandbox {name}"))
            }
        };
        for privilege in &self.privileges {
            need = need.and(Profile::Full, privilege);
        }
        if self.can_write() {
            need = need.owning("A writable working directory", [self.cwd.clone()]);
        }
        if let Some(file) = &self.output_file {
            need = need.owning("An output file", [file.clone()]);
        }
        need.entering(self.cwd.clone())
    }
}

/// The words are the subject of a sentence.
impl Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Setting(key) => return write!(f, "The setting `{}`", text::preview(key, 60)),
            Self::Bypass => "Bypassing the sandbox",
            Self::AddedDirectory => "Adding a writable directory",
            Self::LocalModel => "`oss`, for which Codex may run programs outside the sandbox,",
            Self::UnknownCodexProfile => {
                "A Codex profile that is not known to hold only harmless settings"
            }
            Self::AutomaticReviewer => "An automatic reviewer",
            Self::GivenEarlier => "This thread, by its settings,",
            Self::WiderHistory => "Resuming a thread that last ran with wider permissions",
            Self::UnreadableHistory => "Resuming a thread whose stored permissions can't be read",
        })
    }
}
