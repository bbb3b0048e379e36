//! What only the person at the command line can change.
pub mod storage;
pub mod subjects;
