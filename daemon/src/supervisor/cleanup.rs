//! Cleanup that is taking too long: the list of such cases, and the admission that they close.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use codexd_proto::ids::{ProcessId, Subject, ThreadId};
use codexd_proto::replies::{CleanupMethod, Code, PendingCleanup, ProcessView};
use jiff::Timestamp;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::error::{Raise, Result};
use crate::process::Process;
use crate::real_path::RealPath;
use crate::time::{self, Backoff};
use crate::turns::Turn;
use crate::{blocking, text};

#[derive(Default)]
pub struct Cleanup {
    cases: watch::Sender<BTreeMap<String, Case>>,
    retry: Notify,
}

/// Processes that must end before their work counts as cleaned up.
#[derive(Clone)]
pub struct Case {
    id: String,
    runtime_id: ProcessId,
    pub subject: Subject,
    /// The method that is being tried.
    method: CleanupMethod,
    since: Timestamp,
    workspaces: Vec<RealPath>,
    threads: Vec<ThreadId>,
    processes: Vec<Process>,
    written_off: CancellationToken,
}

impl Case {
    pub fn new<'a>(
        process: &ProcessId,
        subject: &Subject,
        method: CleanupMethod,
        turns: impl IntoIterator<Item = &'a Turn>,
    ) -> Self {
        let mut workspaces = Vec::new();
        let mut threads = Vec::new();
        for turn in turns {
            workspaces.push(turn.workspace.clone());
            threads.extend(turn.thread.clone());
        }
        workspaces.sort();
        workspaces.dedup();
        Self {
            id: if method == CleanupMethod::Attribution {
                format!("{process} {threads:?}")
            } else {
                process.to_string()
            },
            runtime_id: process.clone(),
            subject: subject.clone(),
            method,
            since: time::now(),
            workspaces,
            threads,
            processes: Vec::new(),
            written_off: CancellationToken::new(),
        }
    }

    pub fn view(&self) -> PendingCleanup {
        PendingCleanup {
            runtime_id: self.runtime_id.clone(),
            method: self.method,
            since: self.since,
            workspaces: self.workspaces.iter().map(|path| path.to_path_buf()).collect(),
            threads: self.threads.clone(),
            processes: describe(&self.processes),
        }
    }

    fn concerns(&self, workspace: &RealPath, thread: Option<&ThreadId>) -> bool {
        self.workspaces.iter().any(|ours| ours.overlaps(workspace))
            || thread.is_some_and(|id| self.threads.contains(id))
    }
}

impl Cleanup {
    /// Repeats `look` until it finds no process, and returns how the case was closed. After
    /// `patience` the case is pending.
    pub async fn confirm(
        &self,
        mut case: Case,
        patience: Duration,
        mut look: impl FnMut() -> io::Result<Vec<Process>>,
    ) -> CleanupMethod {
        let _listed = Listed(self, case.id.clone());
        // The kernel announces the end of a process only to its parent, so this loop has to poll.
        let overdue = Instant::now() + patience;
        let mut backoff = Backoff::new(2, 2000);
        loop {
            match blocking::run(&mut look) {
                Ok(left) if left.is_empty() => return case.method,
                Ok(left) => case.processes = left,
                Err(error) => tracing::warn!("cannot list processes: {error}"),
            }
            if Instant::now() >= overdue {
                self.cases.send_modify(|cases| {
                    if cases.insert(case.id.clone(), case.clone()).is_none() {
                        tracing::warn!(runtime = %case.runtime_id, "cleanup is pending");
                    }
                });
            }
            tokio::select! {
                () = backoff.pause() => {}
                () = self.retry.notified() => backoff = Backoff::new(2, 2000),
                () = case.written_off.cancelled() => return CleanupMethod::Forgotten,
            }
        }
    }

    /// Closes admission at once, for a case that `confirm` is about to take up.
    pub fn reopen_case(&self, case: Case) {
        self.cases.send_modify(|cases| _ = cases.insert(case.id.clone(), case));
    }

    /// Takes a process's cases off the list.
    pub fn close_cases(&self, process: &ProcessId) {
        self.cases.send_modify(|cases| cases.retain(|_, case| case.runtime_id != *process));
    }

    pub fn pending(&self) -> Vec<Case> {
        self.cases.borrow().values().cloned().collect()
    }

    /// Refuses new work where processes of earlier work may still be active.
    pub fn admit(&self, workspace: &RealPath, thread: Option<&ThreadId>) -> Result<()> {
        if !self.cases.borrow().values().any(|case| case.concerns(workspace, thread)) {
            return Ok(());
        }
        Err(Code::CleanupPending.error(
            "Processes of earlier work in this workspace or thread have not ended yet. It reopens \
             when they have. `codexctl status` lists them, and `codexctl cleanup` tries again.",
        ))
    }

    pub async fn admitted(&self, workspace: &RealPath, thread: Option<&ThreadId>) {
        let mut cases = self.cases.subscribe();
        let _ =
            cases.wait_for(|all| !all.values().any(|case| case.concerns(workspace, thread))).await;
    }

    /// Tries every case again now, or writes them all off, and waits a moment for the outcome.
    pub async fn retry(&self, forget: bool) {
        if forget {
            self.pending().iter().for_each(|case| case.written_off.cancel());
        }
        self.retry.notify_waiters();
        let mut cases = self.cases.subscribe();
        let _ =
            tokio::time::timeout(Duration::from_secs(1), cases.wait_for(BTreeMap::is_empty)).await;
    }
}

/// Takes a case off the list, however the wait for it ends.
struct Listed<'a>(&'a Cleanup, String);

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.cases.send_if_modified(|cases| cases.remove(&self.1).is_some());
    }
}

pub fn describe(processes: &[Process]) -> Vec<ProcessView> {
    let describe = |process: &Process| ProcessView {
        pid: process.pid,
        age_seconds: process.age().as_secs(),
        command: text::preview(&process.command(), 200),
    };
    blocking::run(|| processes.iter().map(describe).collect())
}
