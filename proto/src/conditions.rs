//! What a process inherits beside its variables: its umask, its niceness and its limits.

use std::fmt;
use std::str::FromStr;

use rustix::fs::Mode;
use rustix::process::{Resource, getpriority_process, getrlimit, umask};

pub const UNLIMITED: u64 = u64::MAX;

pub const RESOURCES: [Resource; 8] = [
    Resource::Nofile,
    Resource::Cpu,
    Resource::Fsize,
    Resource::Data,
    Resource::As,
    Resource::Nproc,
    Resource::Stack,
    Resource::Core,
];

/// The soft limit of open files for work. Terminals have too few for a busy Codex, and Node raises
/// its own, which would otherwise keep an editor and a terminal from sharing a runtime.
const OPEN_FILES: u64 = 65_536;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Conditions {
    pub umask: u16,
    pub niceness: u8,
    /// In the order of `RESOURCES`.
    pub limits: [Limit; RESOURCES.len()],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    pub soft: u64,
    pub hard: u64,
}

impl Conditions {
    /// The variable in which a client sends its conditions. With the rest of its environment, they
    /// reach the keeper of its Codex.
    pub const VARIABLE: &str = "CODEXD_CONDITIONS";

    /// Changes the umask for an instant, which is the only way to read it.
    pub fn current() -> Self {
        let mask = umask(Mode::RWXG | Mode::RWXO);
        umask(mask);
        let limit = |resource| {
            let limit = getrlimit(resource);
            let hard = limit.maximum.unwrap_or(UNLIMITED);
            let soft = match resource {
                Resource::Nofile => hard.min(OPEN_FILES),
                _ => limit.current.unwrap_or(UNLIMITED),
            };
            Limit { soft, hard }
        };
        Self {
            umask: mask.bits() as _,
            niceness: getpriority_process(None).unwrap_or(0).try_into().unwrap_or(0),
            limits: RESOURCES.map(limit),
        }
    }

    /// Whether a process under `other` could not get these conditions, and the reverse is not so.
    /// Niceness and hard limits only ever get stricter.
    pub fn are_freer_than(&self, other: &Self) -> bool {
        self.can_become(other) && !other.can_become(self)
    }

    fn can_become(&self, other: &Self) -> bool {
        let mut limits = self.limits.iter().zip(&other.limits);
        self.niceness <= other.niceness && limits.all(|(ours, theirs)| ours.hard >= theirs.hard)
    }
}

impl fmt::Display for Conditions {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.umask, self.niceness)?;
        self.limits.iter().try_for_each(|limit| write!(f, " {} {}", limit.soft, limit.hard))
    }
}

impl FromStr for Conditions {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut numbers = text.split(' ');
        let mut next = || numbers.next().unwrap_or_default();
        let umask = next().parse()?;
        let niceness = next().parse()?;
        let mut limits = [Limit { soft: 0, hard: 0 }; RESOURCES.len()];
        for limit in &mut limits {
            *limit = Limit { soft: next().parse()?, hard: next().parse()? };
        }
        Ok(Self { umask, niceness, limits })
    }
}
