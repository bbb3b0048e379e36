//! Which processes are a keeper's.
//!
//! With a subreaper they are its descendants. Without one an orphan leaves the family, and is known
//! by its mark. Where that can't be read, it is known by sharing a session with one that is ours.

use std::collections::HashSet;

use super::SUBREAPING;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::{Identity, Mark, Process, ProcessTable};

impl ProcessTable {
    /// All that a living keeper answers for.
    pub fn kin_of(&self, keeper: &Process) -> Vec<Process> {
        if SUBREAPING {
            return self.descendants(keeper.pid);
        }
        let mark = Mark::in_variable(keeper);
        let is_ours = |process: &&Process| {
            process.pid != keeper.pid
                && process.started >= keeper.started
                && (process.parent == keeper.pid
                    || process.session == keeper.pid
                    || mark.is_some_and(|mark| mark.is_on(process)))
        };
        self.clans(self.all().filter(is_ours), &keeper.identity())
    }

    /// The families of `heads`, and without a subreaper also the orphans in their sessions. The
    /// keeper's own session says nothing of which command a process is from.
    pub fn clans<'a>(
        &'a self,
        heads: impl IntoIterator<Item = &'a Process>,
        keeper: &Identity,
    ) -> Vec<Process> {
        let family = self.families(heads);
        if SUBREAPING {
            return family;
        }
        // A mark can be carried into a stranger's session. That has a leader who is none of ours, or
        // a member from before the keeper.
        let is_ours = |session: &i32| {
            *session != keeper.pid
                && (family.iter().any(|it| it.pid == *session) || self.has_ended(*session))
                && self.all().all(|it| it.session != *session || it.started >= keeper.started)
        };
        let mut sessions: HashSet<_> = family.iter().map(|it| it.session).collect();
        sessions.retain(is_ours);
        self.families(family.iter().chain(self.all().filter(|it| sessions.contains(&it.session))))
    }

    /// The living processes that have lost their parent, where no subreaper takes them in.
    pub fn orphans(&self) -> impl Iterator<Item = &Process> {
        self.all().filter(|process| !SUBREAPING && !process.dead && self.is_orphan(process))
    }

    /// A process in the session of somebody's living shell does not count.
    fn is_orphan(&self, process: &Process) -> bool {
        if process.pid == process.session {
            return process.parent == 1;
        }
        self.has_ended(process.session)
            && !self.all().any(|it| it.pid == process.parent && it.session == process.session)
    }

    /// The table may lack another user's process, such as the `login` that leads a terminal.
    fn has_ended(&self, pid: i32) -> bool {
        self.all().any(|it| it.pid == pid && it.dead)
            || Pid::from_raw(pid).is_some_and(|it| test_kill_process(it) == Err(Errno::SRCH))
    }
}

impl Process {
    /// As the system's own programs do on macOS, such as its shells.
    pub fn hides_its_variables(&self) -> bool {
        self.variables().is_none_or(|variables| variables.is_empty())
    }
}
