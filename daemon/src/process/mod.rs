//! Processes: the keeper, the daemon's link to it, and all that differs between systems.

mod activation;
pub mod conditions;
pub mod helper;
pub mod keeper;
mod kin;
pub mod link;
mod mark;
pub mod peer;
pub mod program;
pub mod sweep;
mod table;

#[cfg(any(target_os = "macos", test))]
#[path = "system/procargs.rs"]
mod procargs;
#[cfg_attr(target_os = "linux", path = "system/linux.rs")]
#[cfg_attr(target_os = "macos", path = "system/darwin.rs")]
mod system;
#[cfg_attr(any(target_os = "macos", feature = "portable"), path = "tracking/portable.rs")]
#[cfg_attr(all(target_os = "linux", not(feature = "portable")), path = "tracking/kernel.rs")]
mod tracking;

pub use self::activation::Activation;
pub use self::mark::Mark;
pub use self::system::{PRIVATE_LOOPBACK, Removals, return_free_pages, return_large_blocks};
pub use self::table::{Identity, Process, ProcessTable};
pub use self::tracking::SUBREAPING;

/// Makes the daemon inherit the children of a dead keeper. Also marks the daemon, so that the
/// orphans of its own helpers can be told from those children.
pub fn adopt_orphans() -> std::io::Result<()> {
    tracking::wear(Some(Mark::OF_DAEMON));
    tracking::adopt_orphans()
}
