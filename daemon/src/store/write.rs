//! Committing. The changes that come during one sync share the next.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use codexd_proto::replies::Code;
use tokio::sync::oneshot;

use super::{Store, Txn, format, row};
use crate::error::{Context, Result};
use crate::time::Backoff;

const COMMIT_KEY: &str = "commit";
/// After a crash redb reads the whole file, at about 1 ms a megabyte, unless each commit has saved
/// the allocator's state. That takes a second sync, which only a larger file is worth.
const SMALL_BYTES: u64 = 32 << 20;
/// If a failed commit has taken more room than this, it is worth a compaction to give that back.
const WASTE_BYTES: u64 = 1 << 20;

/// A change in the queue. Calling it makes the change, and returns the change's outcome and a
/// function that reports the commit's outcome.
pub(super) type Queued = Box<dyn FnOnce(Result<&Txn>) -> (Result<()>, Report) + Send>;
type Report = Box<dyn FnOnce(Result<()>) + Send>;

impl Store {
    /// Makes all of a change or none of it. It goes ahead even if the caller stops waiting.
    pub async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Txn) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (queued, outcome) = prepare(change);
        let is_first = {
            let mut queue = self.0.queue.lock();
            queue.push(queued);
            queue.len() == 1
        };
        if is_first {
            tokio::spawn(self.clone().commit_queue());
        }
        outcome.await.context("storing")?
    }

    /// Writes what has already happened and must not be lost, waiting out a full disk.
    pub async fn insist<T: Send + 'static>(
        &self,
        change: impl Fn(&Txn) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let change = Arc::new(change);
        let mut backoff = Backoff::new(50, 2000);
        loop {
            let change = change.clone();
            match self.write(move |txn| change(txn)).await {
                Err(error) if error.code == Code::StoreUnavailable => backoff.pause().await,
                outcome => return outcome,
            }
        }
    }

    /// Finishes the write under way, and holds up later ones for as long as the guard lives.
    pub async fn pause(&self) -> impl Sized {
        self.0.writer.lock().await
    }

    async fn commit_queue(self) {
        let turn = self.0.writer.clone().lock_owned().await;
        tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let changes = std::mem::take(&mut *self.0.queue.lock());
            self.commit(changes);
        });
    }

    /// A change that fails is taken back alone. A failure of the disk fails them all.
    pub(super) fn commit(&self, changes: Vec<Queued>) {
        let mut changes = changes.into_iter();
        let mut reports = Vec::new();
        let bytes = (self.0.bytes)();
        let committed = self.with_database(|database| {
            let mut txn = Txn::new(database.begin_write()?, self.0.damage.clone());
            let number = self.last_commit(&txn.inner)?.wrapping_add(1);
            for change in changes.by_ref() {
                let (made, report) = change(Ok(&txn));
                reports.push(report);
                txn.conclude(made)?;
            }
            let Txn { mut inner, written, .. } = txn;
            if !written.is_empty() {
                inner.set_quick_repair(bytes > SMALL_BYTES);
                format::set_number(&inner, COMMIT_KEY, number)?;
                inner.commit()?;
                self.0.confirmed.store(number, Relaxed);
                self.announce(&written);
            }
            Ok(())
        });
        if let Err(error) = &committed {
            let _ = self.with_database(|database| self.last_commit(&database.begin_write()?));
            if (self.0.bytes)() > bytes + WASTE_BYTES {
                let _ = self.try_compact();
            }
            reports.extend(changes.map(|change| change(Err(error.clone())).1));
        }
        reports.into_iter().for_each(|report| report(committed.clone()));
    }

    /// Panics if a commit that failed has taken effect all the same. Whoever made it would believe
    /// otherwise and repeat it, so only a new daemon can go on from there.
    fn last_commit(&self, write: &redb::WriteTransaction) -> Result<u32> {
        let last = commit_number(write)?;
        assert_eq!(last, self.0.confirmed.load(Relaxed), "a failed commit has taken effect");
        Ok(last)
    }
}

pub(super) fn commit_number(write: &redb::WriteTransaction) -> Result<u32> {
    format::number(&write.open_table(row::definition(format::META))?, COMMIT_KEY)
}

pub(super) fn prepare<T: Send + 'static>(
    change: impl FnOnce(&Txn) -> Result<T> + Send + 'static,
) -> (Queued, oneshot::Receiver<Result<T>>) {
    let (reply, outcome) = oneshot::channel();
    let make = move |txn: Result<&Txn>| -> (Result<()>, Report) {
        let value = txn.and_then(change);
        let made = value.as_ref().map(drop).map_err(Clone::clone);
        (made, Box::new(move |committed| _ = reply.send(committed.and(value))))
    };
    (Box::new(make), outcome)
}
