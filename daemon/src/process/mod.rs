//! Processes: the keeper, the daemon's link to it, and all that differs between systems.

mod activation;
pub mod conditions;
pub mod helper;
pub mod keeper;
pub mod link;
mod mark;
pub mod peer;
pub mod sweep;
mod table;

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod system;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub use self::activation::Activation;
pub use self::mark::Mark;
pub use self::system::{
    PRIVATE_LOOPBACK, Removals, SUBREAPING, return_free_pages, return_large_blocks,
};
pub use self::table::{Identity, Process, ProcessTable};

/// Where this program was started from.
pub fn program() -> &'static Path {
    // Looked up once, at start: Linux renames the link when the file is replaced.
    static PROGRAM: LazyLock<PathBuf> =
        LazyLock::new(|| std::env::current_exe().unwrap_or_else(|_| "codexd".into()));
    &PROGRAM
}

/// Another run of `codexd`: the one now installed where this one was started from.
pub fn codexd() -> Command {
    Command::new(program())
}

/// Makes the daemon inherit the children of a dead keeper. Also marks the daemon, so that the
/// orphans of its own helpers can be told from those children.
pub fn adopt_orphans() -> std::io::Result<()> {
    system::wear(Some(Mark::OF_DAEMON));
    system::adopt_orphans()
}
