//! What operations reply. The daemon writes these types, and `codexctl` reads them.
//!
//! Stored records contain some of them, so a member that is added needs a default, and none may be
//! renamed on the wire.

mod access;
mod approvals;
mod checks;
mod daemon;
mod error;
mod events;
mod jobs;
mod pages;
mod processes;
mod result;
mod review;
mod runs;
mod sessions;
mod tasks;
mod tools;
mod usage;
mod worktrees;

pub use self::access::*;
pub use self::approvals::*;
pub use self::checks::*;
pub use self::daemon::*;
pub use self::error::*;
pub use self::events::*;
pub use self::jobs::*;
pub use self::pages::*;
pub use self::processes::*;
pub use self::result::*;
pub use self::review::*;
pub use self::runs::*;
pub use self::sessions::*;
pub use self::tasks::*;
pub use self::tools::*;
pub use self::usage::*;
pub use self::worktrees::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The operations that have dots in their names put their replies under `result`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Wrapped<T> {
    pub result: T,
}

/// The members that any reply can have beside its own.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Envelope {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<ErrorBody>,
    /// Says that a damaged record was passed over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub store_warning: Option<String>,
}
