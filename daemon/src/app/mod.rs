//! Callers' requests to the App Server: threads, turns, approvals, and every native method.

pub mod approvals;
pub mod client;
pub mod follow;
pub mod forms;
pub mod own_runtime;
mod paths;
pub mod person;
pub mod recent;
pub mod release;
mod reply;
pub mod request;
mod route;
pub mod runtimes;
mod transfer;

use std::sync::Arc;

use self::own_runtime::OwnRuntimes;
pub use self::request::Request;
use crate::threads::Threads;

pub struct App {
    pub threads: Arc<Threads>,
    pub own_runtimes: Arc<OwnRuntimes>,
}
