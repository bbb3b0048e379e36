//! Codex: finding it, running it under keepers, and understanding what it says.

mod ahead;
pub mod approval;
mod attendant;
pub mod catalog;
pub mod cleanup;
pub mod deltas;
mod environment;
pub mod exec;
mod failure;
mod fold;
mod handle;
mod helpers;
pub mod history;
mod last_message;
mod listener;
pub mod managed;
pub mod messages;
pub mod methods;
pub mod pool;
mod program;
pub mod quota;
pub mod readiness;
mod rollout;
pub mod rpc;
pub mod runtime;
pub mod seal;
pub mod strays;
pub mod supervisor;
pub mod termination;
mod track;
pub mod turn;
pub mod user;

pub use self::environment::Environment;
pub use self::failure::Failure;
pub use self::handle::Handle;
pub use self::program::Program;
