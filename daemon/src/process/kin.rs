//! Which processes are a keeper's, and which may be.
//!
//! With a subreaper they are its descendants. Without one an orphan leaves the family, and is known
//! by its mark. Where that can't be read, it is known by sharing a session with one that is ours.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use super::SUBREAPING;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::{Mark, Process, ProcessTable};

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
        self.clans(self.all().filter(is_ours), keeper.pid)
    }

    /// The families of `heads`, and without a subreaper also the orphans in their sessions. The
    /// keeper's own session says nothing of which command a process is from.
    pub fn clans<'a>(
        &'a self,
        heads: impl IntoIterator<Item = &'a Process>,
        keeper: i32,
    ) -> Vec<Process> {
        let family = self.families(heads);
        if SUBREAPING {
            return family;
        }
        // A mark can be carried into a stranger's session, whose leader is then none of ours.
        let is_ours = |session: &i32| {
            *session != keeper
                && (family.iter().any(|it| it.pid == *session) || self.has_ended(*session))
        };
        let sessions: HashSet<_> = family.iter().map(|it| it.session).filter(is_ours).collect();
        self.families(family.iter().chain(self.all().filter(|it| sessions.contains(&it.session))))
    }

    /// The orphans that could be ours, though nothing shows it: they hide their environment, are no
    /// older than `age`, and work in one of the `places`. They are waited for, and never signalled.
    pub fn suspects(&self, places: &[&Path], age: Duration) -> Vec<Process> {
        if SUBREAPING {
            return Vec::new();
        }
        let is_in_place =
            |directory: &Path| places.iter().any(|place| directory.starts_with(place));
        let is_suspect = |process: &&Process| {
            !process.dead
                && self.is_orphan(process)
                && process.age() <= age
                && process.directory().is_some_and(|directory| is_in_place(&directory))
                && process.hides_its_variables()
        };
        self.all().filter(is_suspect).cloned().collect()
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
