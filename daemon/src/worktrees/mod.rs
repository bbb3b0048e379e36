//! Taking and ending leases, and making and removing managed worktrees.
pub mod git;
pub mod leases;
pub mod managed;
pub mod steps;
