//! The end of a Codex process.

use std::fmt;

use codexd_proto::replies::Exit;
use serde::{Deserialize, Serialize};

use crate::{redact, text};

/// How a process ended, and what of its output was not kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Termination {
    pub exit: Exit,
    #[serde(flatten)]
    pub capture: Capture,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Capture {
    /// The end of standard error.
    pub stderr: String,
    pub stderr_dropped_bytes: u64,
    pub stdout_dropped_bytes: u64,
}

impl Capture {
    const STDERR_BYTES: usize = 16 << 10;

    /// Standard error from its first error on, or else its last few lines, less Codex's log.
    fn cause(&self) -> String {
        let is_logged = |line: &str| {
            let mut words = line.split_whitespace().take(2);
            words.next().is_some_and(|time| time.contains('T') && time.contains(':'))
                && words.any(|level| ["ERROR", "WARN", "INFO"].iter().any(|it| level.contains(it)))
        };
        let all = || self.stderr.lines().map(str::trim).filter(|line| !line.is_empty());
        let mut lines: Vec<_> = all().filter(|line| !is_logged(line)).collect();
        if lines.is_empty() {
            lines.extend(all().next_back());
        }
        let error = lines.iter().position(|line| line.to_lowercase().starts_with("error"));
        text::preview(&lines[error.unwrap_or(lines.len().saturating_sub(6))..].join(" "), 600)
    }

    pub fn add_stderr(&mut self, bytes: &[u8]) {
        // Redact the whole text again, since a secret may have come in two parts.
        self.stderr =
            redact::text(&[&*self.stderr, &String::from_utf8_lossy(bytes)].concat()).into_owned();
        let excess = self.stderr.len().saturating_sub(Self::STDERR_BYTES);
        let excess = self.stderr.ceil_char_boundary(excess);
        self.stderr.drain(..excess);
        self.stderr_dropped_bytes += excess as u64;
    }
}

impl fmt::Display for Termination {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.exit {
            Exit::Code(code) => {
                write!(f, "Codex exited with status {code}")?;
                let cause = self.capture.cause();
                if cause.is_empty() { Ok(()) } else { write!(f, ": {cause}") }
            }
            Exit::Signal(signal) => write!(f, "Codex was killed by signal {signal}"),
            Exit::NotStarted(cause) => write!(f, "Codex could not be started: {cause}"),
            Exit::Mute => f.write_str("Codex closed its output and was stopped"),
            Exit::Stuck => f.write_str("Codex was told to stop and has not exited"),
            Exit::Abandoned => f.write_str("Codex was stopped because codexd did not come back"),
            Exit::KeeperLost => f.write_str("the keeper of this Codex process was killed"),
            Exit::Reboot => f.write_str("the machine was restarted"),
        }
    }
}
