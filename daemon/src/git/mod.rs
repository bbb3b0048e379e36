//! Git, through the user's own `git` program.
//!
//! A repository may be hostile, since a sandboxed command can make one. So no command here runs a
//! hook, a filter, a diff tool or a monitor, or fetches anything. Only `linked` and `branch` write to the
//! user's repository.

mod branch;
pub mod changes;
mod command;
pub mod dependencies;
mod disarm;
mod files;
pub mod filters;
mod history;
pub mod hunks;
pub mod linked;
pub mod merge;
mod objects;
pub mod patch;
mod prune;
mod repository;
pub mod revisions;
mod scratch_index;
mod shadow;
mod shadows;
pub mod slot;

pub use self::command::Git;
pub use self::repository::Repository;
pub use self::shadow::Shadow;
pub use self::shadows::{Room, Shadows};
