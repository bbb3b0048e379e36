//! The step `CleaningUp`.

use std::time::Duration;

use codexd_proto::replies::{CleanupMethod, JobKind};
use serde_json::json;
use tokio::time::timeout;

use super::{JobTask, check};
use crate::error::Result;
use crate::jobs::backend::{Backend, Launched};
use crate::jobs::live;
use crate::jobs::record::{JOBS, Job, UNFINISHED};
use crate::jobs::step::Event;
use crate::store::{Read, Txn};
use crate::turns::{TURNS, events};
use crate::{checks, fault, text};

const NAMING_WAIT: Duration = Duration::from_secs(1);

impl JobTask {
    pub(super) async fn clean_up(&mut self) -> Event {
        let _ = timeout(NAMING_WAIT, self.name_thread()).await;
        let method = self.end_processes().await;
        if let Some(delegation) = self.job.delegation.as_ref().filter(|_| self.has_worktree) {
            let environment = self.git_environment();
            self.log(delegation.release(&self.services, &environment, method.confirms()).await);
        }
        for part in &self.job.parts {
            let _ = live::progress(&self.services, part).wait_for(|part| part.is_closed).await;
        }
        fault::point("cleaned up").await;
        let job = self.job.clone();
        self.log(self.services.store.insist(move |txn| close(txn, &job, method)).await);
        Event::Done
    }

    /// Without a name, Codex lists a sealed job's thread by the start of our own instructions.
    async fn name_thread(&self) -> Option<()> {
        let Job { kind, preview, .. } = &self.job;
        let turn =
            self.launched.as_ref().filter(|_| self.job.thread.is_none())?.turn.borrow().clone();
        let verb = match kind {
            JobKind::Consult => "Ask",
            JobKind::Review => "Review",
            JobKind::Delegate => "Delegate",
            JobKind::Codex | JobKind::CodexReply => return None,
        };
        let params = json!({"threadId": turn.thread.as_ref()?, "name": format!("{verb}: {}", text::preview(preview, 80))});
        let runtime = self.runtime_for(&turn).await?;
        runtime.process.request("thread/name/set", params).await.ok().map(drop)
    }

    async fn end_processes(&mut self) -> CleanupMethod {
        if let Some(preparing) = self.unwanted.take()
            && let Ok(Ok(prepared)) = preparing.await
        {
            prepared.discard(&self.job).await;
        }
        let Some(Launched { turn, backend }) = self.launched.take() else {
            return if self.is_lost {
                CleanupMethod::Forgotten
            } else {
                CleanupMethod::NeverStarted
            };
        };
        // A live thread takes its next job while the commands of this one still run.
        if matches!(backend, Backend::Thread(_)) && !turn.borrow().was_cut_short() {
            self.writer = None;
        }
        backend.clean_up(&self.services, &self.job, turn, &self.live.cancelled).await
    }
}

/// Stores how the cleanup was confirmed, and deletes all that only an unfinished job needs.
fn close(txn: &Txn, job: &Job, mut method: CleanupMethod) -> Result<()> {
    let id = &job.id;
    for work in check::works_of(job) {
        let theirs = txn.get(TURNS, &work).ok().flatten().and_then(|turn| turn.cleanup);
        method = weaker(method, theirs);
        checks::forget(txn, &work)?;
    }
    for part in job.parts.iter().filter_map(|part| txn.get(JOBS, part).ok()?) {
        method = weaker(method, part.cleanup);
        part.delete(txn)?;
    }
    let is_still_there = Job::update(txn, id, |job| job.cleanup = Some(method))?;
    if !is_still_there {
        events::remove(txn, id)?;
    }
    txn.remove(TURNS, id)?;
    txn.remove(UNFINISHED, id)
}

/// What a job can say of its cleanup, given that of work which it has had beside its own turn.
fn weaker(own: CleanupMethod, other: Option<CleanupMethod>) -> CleanupMethod {
    other.filter(|it| !it.confirms() || own == CleanupMethod::NeverStarted).unwrap_or(own)
}
