//! Several agents on one repository: the records of who may write where, and the gate that keeps
//! to them.
pub mod gate;
pub mod lease;
pub mod worktree;
