//! Git, through the user's own `git` program.
//!
//! A repository may be hostile, since a sandboxed command can make one. So no command here runs a
//! hook, a filter, a diff tool or a monitor, or fetches anything. Only `linked` writes to the user's
//! repository.

pub mod changes;
mod command;
mod disarm;
mod files;
pub mod filters;
pub mod linked;
pub mod merge;
pub mod patch;
mod prune;
mod repository;
mod shadow;
mod shadows;
pub mod slot;

use std::path::Path;

use serde::{Deserialize, Serialize};

pub use self::command::Git;
pub use self::repository::Repository;
pub use self::shadow::Shadow;
pub use self::shadows::{Room, Shadows};
pub use crate::ids::Oid;

/// A file that something leaves out, which is never done silently.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Omitted {
    pub path: String,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Submodule,
    NestedRepository,
    Unreadable,
    OutsideSparseCheckout,
    Untracked,
    /// Or too large for git to compare as text.
    Binary,
    SecretFile,
    /// A git filter encrypts or replaces it.
    Filtered,
    /// Whole lines of it were masked as a secret.
    MaskedLines,
    TooManyParts,
    PartFailed,
    /// A follow-up continues the thread of the first part alone.
    OtherPart,
}

impl Reason {
    pub fn of(self, path: impl AsRef<Path>) -> Omitted {
        Omitted { path: path.as_ref().to_string_lossy().into_owned(), reason: self }
    }
}
