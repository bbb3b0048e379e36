//! What Codex is: its program, its command line, its protocol, its settings and its errors.

pub mod catalog;
pub mod exec;
pub mod failure;
pub mod history;
pub mod last_message;
pub mod managed;
mod program;
pub mod quota;
pub mod rpc;
pub mod settings;

pub use self::failure::Failure;
pub use self::program::Program;
