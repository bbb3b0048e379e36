//! Reaping and ending the keeper's descendants.

use std::io;
use std::time::Duration;

use codexd_proto::keeper::Empty;
use codexd_proto::keeper::exit::Exit;
use rustix::process::{Pid, Signal, WaitOptions};
use tokio::signal::unix as signals;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::process::{Identity, Process, ProcessTable, SUBREAPING};
use crate::time::Backoff;

/// How long the program's exit may take after KILL before it is reported as stuck.
const STUCK: Duration = Duration::from_secs(2);
/// How often the members are noted, where orphans don't come to the keeper.
const CENSUS: Duration = Duration::from_secs(1);

/// The program and all that descends from it.
pub struct Family {
    pub program: i32,
    /// The members at the last look. Without a subreaper, one that is orphaned may show no tie.
    pub known: Vec<Identity>,
    /// SIGCHLD.
    pub deaths: signals::Signal,
    pub exit: watch::Sender<Option<Exit>>,
}

impl Family {
    pub async fn program_exit(&mut self) {
        while self.reap() && self.exit.borrow().is_none() {
            tokio::select! {
                _ = self.deaths.recv() => {}
                () = sleep(CENSUS), if !SUBREAPING => drop(self.note(|table, keeper| table.descendants(keeper.pid))),
            }
        }
    }

    /// TERM, a grace period, then KILL until nothing is left. `cause` replaces the exit status.
    pub async fn end(&mut self, grace: Duration, cause: Option<Exit>) {
        if let Some(cause) = cause {
            self.set_exit(cause);
        }
        if self.is_gone() {
            return;
        }
        for process in self.members().unwrap_or_default() {
            process.signal(Signal::TERM);
            process.signal(Signal::CONT);
        }
        if timeout(grace, self.until_gone(|_| ())).await.is_err()
            && timeout(STUCK, self.until_gone(Process::kill)).await.is_err()
        {
            self.set_exit(Exit::Stuck(Empty {}));
            self.until_gone(Process::kill).await;
        }
    }

    async fn until_gone(&mut self, treat: fn(&Process)) {
        // The death of a grandchild, and the birth of one, are not signalled to us.
        let mut backoff = Backoff::new(10, 2000);
        while !self.is_gone() {
            self.members().unwrap_or_default().iter().for_each(treat);
            tokio::select! {
                _ = self.deaths.recv() => {}
                () = backoff.pause() => {}
            }
        }
    }

    fn is_gone(&mut self) -> bool {
        let none_alive = |members: Vec<Process>| members.iter().all(|process| process.dead);
        !self.reap() && (SUBREAPING || self.members().is_ok_and(none_alive))
    }

    fn members(&mut self) -> io::Result<Vec<Process>> {
        self.note(ProcessTable::kin_of)
    }

    /// Adds those that `find` gives to the known members, and returns all that are left of them.
    fn note(
        &mut self,
        find: fn(&ProcessTable, &Process) -> Vec<Process>,
    ) -> io::Result<Vec<Process>> {
        let (table, keeper) = (ProcessTable::read()?, Process::this()?);
        let found = find(&table, &keeper);
        let known = table.all().filter(|process| self.known.contains(&process.identity()));
        let members = table.clans(found.iter().chain(known), &keeper.identity());
        self.known = members.iter().map(Process::identity).collect();
        Ok(members)
    }

    /// Collects dead children, and returns whether any child is left.
    fn reap(&self) -> bool {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if Some(pid) == Pid::from_raw(self.program) => {
                    let killed = status.terminating_signal().map(Exit::Signal);
                    self.set_exit(killed.unwrap_or(Exit::Code(status.exit_status().unwrap_or(-1))));
                }
                Ok(Some(_)) => {}
                Err(rustix::io::Errno::CHILD) => return false,
                Ok(None) | Err(_) => return true,
            }
        }
    }

    fn set_exit(&self, exit: Exit) {
        self.exit.send_modify(|first| _ = first.get_or_insert(exit));
    }
}
