//! Several agents on one repository: who may write where, and the worktrees made for them.

pub mod lease;
pub mod managed;
pub mod receipt;
pub mod steps;
pub mod turnstile;
