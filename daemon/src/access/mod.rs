//! Who may do what: profiles, subjects, the places where they may write, and the audit trail.

pub mod audit;
pub mod callers;
pub mod roots;
pub mod subjects;
pub mod workspace;

use std::fmt::Display;
use std::path::PathBuf;

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::{Code, Profile};

use crate::error::{Raise, Result};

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

/// The least profile that allows a call, what about the call makes it so, and what it works on.
pub struct Need {
    profile: Profile,
    cause: String,
    /// The real paths below which it can write, which a lease may forbid.
    pub writes: Vec<PathBuf>,
    /// The thread that it sets to work, which a spent budget may forbid.
    pub thread: Option<ThreadId>,
}

impl Need {
    pub fn new(profile: Profile, cause: impl Display) -> Self {
        Self { profile, cause: cause.to_string(), writes: Vec::new(), thread: None }
    }

    /// Adds one more thing that the call asks for.
    pub fn and(&mut self, profile: Profile, cause: impl Display) {
        if profile > self.profile {
            (self.profile, self.cause) = (profile, cause.to_string());
        }
    }

    pub fn max(mut self, other: Self) -> Self {
        self.and(other.profile, other.cause);
        self.writing(other.writes).working_on(other.thread)
    }

    pub fn writing(mut self, places: impl IntoIterator<Item = PathBuf>) -> Self {
        self.writes.extend(places);
        self
    }

    pub fn working_on(self, thread: Option<ThreadId>) -> Self {
        Self { thread: thread.or(self.thread), ..self }
    }

    pub fn profile(&self) -> Profile {
        self.profile
    }

    pub fn is_beyond(&self, profile: Profile) -> bool {
        self.profile > profile
    }

    pub fn check(&self, held: Profile, by_token: bool) -> Result<()> {
        let Self { profile, cause, .. } = self;
        if *profile <= held {
            return Ok(());
        }
        let grant = match by_token {
            true => {
                format!("`codexctl subject add NAME --profile {profile}` and that subject's token")
            }
            false => format!("`codexd-mcp --profile {profile}` in the editor's MCP settings"),
        };
        let message = format!(
            "{cause} needs the profile {profile}, and this connection has {held}. A person can grant it with {grant}."
        );
        Err(Code::PermissionDenied
            .error(message)
            .detail("required_profile", profile)
            .detail("profile", held))
    }
}
