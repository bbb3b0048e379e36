//! Storing what the task has folded, and then telling those who wait for it.

use std::sync::Arc;
use std::time::Duration;

use codexd_proto::ids::WorkId;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::{GATHER_BYTES, ProcessTask};
use crate::fault;
use crate::supervisor::record::{PROCESSES, ProcessRecord};
use crate::supervisor::shared::Shared;
use crate::time::Backoff;
use crate::turns::Turn;
use crate::turns::track::{Change, Track};

pub struct Commit {
    changes: Arc<[Change]>,
    record: ProcessRecord,
    waiters: Vec<Waiter>,
    task: JoinHandle<()>,
}

/// The sender of a message, who gets a reply once the message's effect is on disk.
pub enum Waiter {
    Follow {
        work: WorkId,
        stored: watch::Receiver<Turn>,
        reply: oneshot::Sender<watch::Receiver<Turn>>,
    },
    Unfollow {
        work: WorkId,
        reply: oneshot::Sender<()>,
    },
    Answer {
        was_pending: bool,
        reply: oneshot::Sender<bool>,
    },
}

impl Commit {
    pub async fn stored(&mut self) {
        let _ = (&mut self.task).await;
    }
}

impl ProcessTask {
    pub(super) fn commit_within(&mut self, wait: Duration) {
        let due = Instant::now() + wait;
        self.commit_at = Some(self.commit_at.map_or(due, |earlier| earlier.min(due)));
    }

    pub(super) fn after_next_commit(&mut self, waiter: Waiter) {
        self.waiters.push(waiter);
        self.commit_within(Duration::ZERO);
    }

    pub(super) fn after_present_commit(&mut self, waiter: Waiter) {
        match &mut self.committing {
            Some(commit) => commit.waiters.push(waiter),
            None => self.answer(waiter),
        }
    }

    /// When the next commit is to begin. `None` while a commit is under way, or if none is due.
    pub(super) fn next_commit(&self) -> Option<Instant> {
        let due = self.commit_at.filter(|_| self.committing.is_none())?;
        let is_urgent = self.gathered > GATHER_BYTES
            || self.listener.record.version != self.published.borrow().version
            || self.listener.record.exit.is_none()
                && self.listener.tracks.values().any(Track::is_urgent);
        Some(if is_urgent { Instant::now().min(due) } else { due })
    }

    pub(super) fn begin_commit(&mut self) {
        self.commit_at = None;
        self.gathered = 0;
        let tracks = self.listener.tracks.iter_mut();
        let changes: Arc<[_]> =
            tracks.filter_map(|(work, track)| track.take_change(work)).collect();
        let record = self.listener.record.clone();
        let task = tokio::spawn(store(self.shared.clone(), changes.clone(), record.clone()));
        let waiters = std::mem::take(&mut self.waiters);
        self.committing = Some(Commit { changes, record, waiters, task });
    }

    /// Returns when all that has been folded is stored and published.
    pub(super) async fn commit_now(&mut self) {
        self.finish_commit().await;
        self.begin_commit();
        self.finish_commit().await;
    }

    async fn finish_commit(&mut self) {
        if let Some(commit) = &mut self.committing {
            commit.stored().await;
            self.publish().await;
        }
    }

    /// Publishes the commit that has just been stored, and replies to its waiters.
    pub(super) async fn publish(&mut self) {
        let Some(Commit { changes, record, waiters, .. }) = self.committing.take() else { return };
        fault::point("output committed").await;
        if waiters.iter().any(|waiter| matches!(waiter, Waiter::Answer { .. })) {
            fault::point("answer committed").await;
        }
        for change in changes.iter() {
            if let Some(track) = self.listener.tracks.get(&change.work) {
                track.stored.send_replace(change.turn.clone());
            }
        }
        self.published.send_replace(record);
        waiters.into_iter().for_each(|waiter| self.answer(waiter));
        self.shared.news.send_replace(());
    }

    fn answer(&mut self, waiter: Waiter) {
        match waiter {
            Waiter::Follow { work, stored, reply } => {
                self.shared.turns.lock().insert(work, stored.clone());
                let _ = reply.send(stored);
            }
            Waiter::Unfollow { work, reply } => {
                self.listener.tracks.remove(&work);
                self.shared.turns.lock().remove(&work);
                self.published.send_modify(|record| _ = record.works.remove(&work));
                let _ = reply.send(());
            }
            Waiter::Answer { was_pending, reply } => _ = reply.send(was_pending),
        }
    }
}

/// Stores a commit, and retries after any error. The keeper keeps the output until this succeeds.
async fn store(shared: Arc<Shared>, changes: Arc<[Change]>, record: ProcessRecord) {
    let keep = shared.settings.keep_jobs;
    let limits = (&*shared.settings).into();
    let mut backoff = Backoff::new(1000, 60_000);
    loop {
        let changes = changes.clone();
        let saved = record.clone();
        let committed = shared.store.insist(move |txn| {
            changes.iter().try_for_each(|change| change.save(txn, limits))?;
            match saved.cleanup {
                Some(_) => saved.retire(txn, keep),
                None => txn.put(PROCESSES, &saved.id, &saved),
            }
        });
        let Err(error) = committed.await else { return };
        tracing::error!(process = %record.id, "output is not stored yet: {error}");
        backoff.pause().await;
    }
}
