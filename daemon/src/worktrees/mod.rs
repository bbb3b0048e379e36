//! Several agents on one repository: who may write where, and the worktrees made for them.

pub mod managed;
pub mod record;
pub mod steps;
