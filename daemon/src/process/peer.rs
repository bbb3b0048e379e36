//! Who may connect to the daemon or to a keeper.

use codexd_proto::Home;
use tokio::net::unix::UCred;

use super::{Mark, Process};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    OtherUser,
    /// The peer descends from a Codex that we supervise.
    Nested,
    /// The peer lives in another PID namespace, or can't be looked at.
    Sandboxed,
    /// The peer's token belongs to no subject.
    WrongToken,
}

/// A sandboxed command with network access can reach a Unix socket, so the uid is not enough.
pub fn screen(home: &Home, peer: Option<UCred>) -> Result<(), Refusal> {
    let peer = peer.filter(|peer| peer.uid() == rustix::process::geteuid().as_raw());
    let pid = peer.ok_or(Refusal::OtherUser)?.pid();
    let process = pid.and_then(|pid| Process::find(pid).ok()?).ok_or(Refusal::Sandboxed)?;
    if is_nested(home, &process) {
        return Err(Refusal::Nested);
    }
    if process.is_sandboxed() { Err(Refusal::Sandboxed) } else { Ok(()) }
}

/// Whether the peer may connect at all, and was started by the process with that pid.
pub fn is_started_by(home: &Home, peer: Option<UCred>, starter: Option<i32>) -> bool {
    let process = peer.and_then(|peer| Process::find(peer.pid()?).ok()?);
    screen(home, peer).is_ok()
        && process.is_some_and(|process| line_of(&process).any(|elder| Some(elder.pid) == starter))
}

pub fn is_nested(home: &Home, process: &Process) -> bool {
    line_of(process).any(|elder| Mark::is_from(home, &elder))
}

/// The process, and then its ancestors.
fn line_of(process: &Process) -> impl Iterator<Item = Process> {
    let parent = |child: &Process| {
        Process::find(child.parent).ok()?.filter(|parent| parent.pid != child.pid)
    };
    std::iter::successors(Some(process.clone()), parent)
}
