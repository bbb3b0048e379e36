//! The step `CleaningUp`.

use codexd_proto::ids::WorkId;
use codexd_proto::replies::CleanupMethod;

use super::JobTask;
use crate::error::Result;
use crate::fault;
use crate::jobs::backend::{Backend, Launched};
use crate::jobs::live;
use crate::jobs::record::{JOBS, Job, UNFINISHED};
use crate::jobs::step::Event;
use crate::store::{Read, Txn};
use crate::turns::{TURNS, events};

impl JobTask {
    pub(super) async fn clean_up(&mut self) -> Event {
        let method = self.end_processes().await;
        if let Some(delegation) = self.job.delegation.as_ref().filter(|_| self.has_worktree) {
            let environment = self.git_environment();
            self.log(delegation.release(&self.services, &environment, method.confirms()).await);
        }
        for part in &self.job.parts {
            let _ = live::progress(&self.services, part).wait_for(|part| part.is_closed).await;
        }
        fault::point("cleaned up").await;
        let id = self.job.id.clone();
        let parts = self.job.parts.clone();
        self.log(self.services.store.insist(move |txn| close(txn, &id, &parts, method)).await);
        Event::Done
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
fn close(txn: &Txn, id: &WorkId, parts: &[WorkId], mut method: CleanupMethod) -> Result<()> {
    for part in parts.iter().filter_map(|part| txn.get(JOBS, part).ok()?) {
        method = part.cleanup.filter(|theirs| !theirs.confirms()).unwrap_or(method);
        part.delete(txn)?;
    }
    let is_still_there = Job::update(txn, id, |job| job.cleanup = Some(method))?;
    if !is_still_there {
        events::remove(txn, id)?;
    }
    txn.remove(TURNS, id)?;
    txn.remove(UNFINISHED, id)
}
