//! The step `Comparing`, and the result of a delegate that has several attempts.

use codexd_proto::replies::{Attempt, CheckStatus, Usage};
use futures_util::future::select_all;

use super::JobTask;
use crate::error::{Error, Result};
use crate::jobs::delegate::PATCHES;
use crate::jobs::live::{self, Progress};
use crate::jobs::outcome::Outcome;
use crate::jobs::record::{JOBS, Job};
use crate::jobs::state::{State, Transition};
use crate::jobs::step::Event;
use crate::settings::Settings;
use crate::store::{Read, Txn};
use crate::time;
use crate::turns::{Ending, events};

impl JobTask {
    pub(super) async fn compare(&mut self) -> Event {
        let parts = &self.job.parts;
        let mut watches = Vec::from_iter(parts.iter().map(|id| live::progress(&self.services, id)));
        loop {
            let now = Vec::from_iter(watches.iter_mut().map(|it| it.borrow_and_update().clone()));
            self.show_attempts(&now).await;
            if now.iter().all(Progress::has_ended) {
                return Event::Done;
            }
            let ended = parts.iter().zip(&now).filter(|(_, it)| it.has_ended());
            if ended
                .filter_map(|(id, _)| self.services.store.get(JOBS, id).ok()?)
                .any(|it| has_passed(&it))
            {
                parts.iter().for_each(|id| live::cancel(&self.services, id));
            }
            let open = watches.iter_mut().zip(&now).filter(|(_, it)| !it.has_ended());
            let _ = select_all(open.map(|(watch, _)| Box::pin(watch.changed()))).await;
        }
    }

    /// The job runs once each attempt has begun or must wait, so that a caller can leave then.
    async fn show_attempts(&self, attempts: &[Progress]) {
        let line = |(index, it): (usize, &Progress)| {
            format!(
                "attempt {}: {}",
                index + 1,
                if it.has_ended() { "ended" } else { &it.activity.text }
            )
        };
        self.live.tell(&Vec::from_iter(attempts.iter().enumerate().map(line)).join("; "));
        let is_queued = self.live.progress.borrow().state == State::Queued;
        if !is_queued || !attempts.iter().all(|it| it.has_waited || it.has_left_the_queue()) {
            return;
        }
        match attempts.iter().filter_map(|it| it.state.started_at()).min() {
            Some(since) => self.transition(Transition::Began(since), |_| ()).await,
            None => self.live.progress.send_modify(|progress| progress.has_waited = true),
        }
    }

    /// The first attempt that has passed, or else the first with an answer and a patch.
    pub(super) fn choose(&self) -> Result<(Job, Outcome)> {
        let store = &self.services.store;
        let load = |id| Some((store.get(JOBS, id).ok()??, Outcome::load(store, id).ok()?));
        let attempts: Vec<(Job, Outcome)> = self.job.parts.iter().filter_map(load).collect();
        let rank = |(job, outcome): &&(Job, Outcome)| {
            let passed_at = job.state.ended().filter(|_| has_passed(job)).map(|(at, _)| at);
            (passed_at.is_none(), passed_at, !job.has_unapplied_patch(), outcome.answer.is_err())
        };
        let best = attempts.iter().min_by_key(rank).cloned();
        let (chosen, mut outcome) =
            best.ok_or_else(|| Error::internal("No attempt is on record."))?;
        let outcomes = || attempts.iter().map(|(_, outcome)| outcome);
        // Only a pass cancels attempts from within.
        if let Some(cancelled) =
            outcomes().find(|it| it.ending == Ending::Cancelled && !has_passed(&chosen))
        {
            outcome.ending = cancelled.ending;
            outcome.answer = cancelled.answer.clone();
        }
        outcome.meta.usage = outcomes().filter_map(|it| it.meta.usage).reduce(Usage::plus);
        if let Some(since) = attempts.iter().filter_map(|(job, _)| job.state.started_at()).min() {
            outcome.meta.elapsed_ms = time::millis_between(since, time::now());
        }
        if let Some(check) = &mut outcome.check {
            let before = outcomes().find_map(|it| it.check.as_ref()?.passed_before);
            check.passed_before = before.filter(|_| check.status != CheckStatus::Passed);
            check.attempts =
                attempts.iter().map(|(job, it)| line_of(job, it, job.id == chosen.id)).collect();
        }
        Ok((chosen, outcome.adopted_by(&self.job)))
    }
}

/// Gives a job the patch, the thread and the events of the attempt that it has chosen.
pub(super) fn adopt(txn: &Txn, settings: &Settings, job: &Job, chosen: &Job) -> Result<()> {
    if let Some(patch) = txn.with_bytes(PATCHES, &chosen.id, <[u8]>::to_vec)? {
        txn.put_bytes(PATCHES, &job.id, &patch)?;
    }
    events::copy(txn, &chosen.id, &job.id, settings.into())?;
    if let Some((own, theirs)) = job.delegation.as_ref().zip(chosen.delegation.as_ref()) {
        own.remove_job(txn, &job.id)?;
        theirs.add_job(txn, settings, &job.id)?;
    }
    let adopted = Job::update(txn, &job.id, |job| {
        job.delegation = chosen.delegation.clone();
        job.thread_usage = chosen.thread_usage;
    });
    adopted.map(drop)
}

fn has_passed(attempt: &Job) -> bool {
    attempt.check_status == Some(CheckStatus::Passed)
}

fn line_of(job: &Job, outcome: &Outcome, chosen: bool) -> Attempt {
    Attempt {
        attempt: 1 + job.delegation.as_ref().map_or(0, |it| it.attempt),
        chosen,
        job_status: job.state.status(),
        status: job.check_status.unwrap_or(CheckStatus::NotRun),
        rounds: outcome.check.as_ref().map_or(0, |check| check.rounds),
    }
}
