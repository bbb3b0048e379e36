//! The mark that a keeper's descendants carry, by which they are known when the keeper is gone.

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::str::FromStr;

use codexd_proto::{Home, ids};
use serde::{Deserialize, Serialize};

use super::Process;
use crate::error::Result;

/// A number whose upper half stands for one codexd home, and whose lower half for one keeper.
///
/// It is inherited as an environment variable and, on Linux, as a resource limit that the kernel no
/// longer enforces. The limit survives `env -i`, `setsid` and any number of forks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark(pub(super) u64);

impl Mark {
    pub const VARIABLE: &str = "CODEXD_MARK";

    /// The mark of the daemon and its helpers. Its upper half is that of no home.
    pub(super) const OF_DAEMON: Self = Self(1 << 61);

    pub fn new(home: &Home) -> Self {
        Self(home_half(home) << 32 | number(&ids::random()))
    }

    /// Whether the process carries the mark of any keeper of this home.
    pub fn is_from(home: &Home, process: &Process) -> bool {
        let home = home_half(home);
        marks(process).any(|mark| mark.0 >> 32 == home)
    }

    pub(super) fn in_variable(process: &Process) -> Option<Self> {
        process.variable(Self::VARIABLE)?.parse().ok()
    }

    pub fn is_on(self, process: &Process) -> bool {
        marks(process).any(|mark| mark == self)
    }
}

fn marks(process: &Process) -> impl Iterator<Item = Mark> {
    let variable = std::iter::once_with(|| Mark::in_variable(process));
    process.kernel_mark().into_iter().chain(variable.flatten())
}

/// The upper half of a home's marks. It is never zero and never all ones, which are the upper
/// halves of ordinary limits.
fn home_half(home: &Home) -> u64 {
    let state = home.state.canonicalize().unwrap_or_else(|_| home.state.clone());
    number(&ids::digest([state.as_os_str().as_bytes()])) >> 2 | 1 << 30
}

fn number(hex: &str) -> u64 {
    u64::from_str_radix(&hex[..8], 16).expect("digests are hexadecimal")
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Mark {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}
