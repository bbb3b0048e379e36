//! Taking and ending leases, and making and removing managed worktrees.
mod git;
pub mod leases;
pub mod managed;
pub mod steps;
