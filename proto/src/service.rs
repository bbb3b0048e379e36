//! The service manager that runs the daemon, once `codexctl service install` has set that up.

use std::process::Command;
use std::{env, fs, io};

use crate::{Home, program};

pub const LAUNCHD_LABEL: &str = "codexd";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manager {
    Systemd,
    Launchd,
}

impl Manager {
    pub fn installed(home: &Home) -> Option<Self> {
        let name = fs::read_to_string(home.service_note()).ok()?;
        [Self::Systemd, Self::Launchd].into_iter().find(|manager| manager.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Systemd => "systemd",
            Self::Launchd => "launchd",
        }
    }

    /// Asks the manager to start the daemon, and does not wait for it. Call this only while no
    /// daemon runs.
    pub fn start(self) -> io::Result<()> {
        match self {
            // A daemon that ran without the service has deleted the socket that systemd listens on.
            Self::Systemd => {
                self.run(&["restart", "--no-block", "codexd.socket", "codexd.service"])
            }
            Self::Launchd => self.run(&["kickstart", &launchd_target()]),
        }
        .map(drop)
    }

    /// Runs the manager's own command, and returns what it printed.
    pub fn run(self, arguments: &[&str]) -> io::Result<String> {
        let (name, scope) = match self {
            Self::Systemd => ("systemctl", Some("--user")),
            Self::Launchd => ("launchctl", None),
        };
        let mut command = Command::new(name);
        command.args(scope).args(arguments).env("XDG_RUNTIME_DIR", runtime_directory());
        program::output(&mut command)
    }
}

pub fn launchd_domain() -> String {
    format!("gui/{}", rustix::process::getuid().as_raw())
}

pub fn launchd_target() -> String {
    format!("{}/{LAUNCHD_LABEL}", launchd_domain())
}

/// Where the user's own bus is. MCP clients strip the variable that says so.
pub fn runtime_directory() -> std::ffi::OsString {
    env::var_os("XDG_RUNTIME_DIR")
        .unwrap_or_else(|| format!("/run/user/{}", rustix::process::getuid().as_raw()).into())
}
