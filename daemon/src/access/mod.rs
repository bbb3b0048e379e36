//! Who is calling: connections, subjects and their tokens, and the audit trail.
pub mod audit;
pub mod callers;
pub mod subjects;
pub mod workspace;
