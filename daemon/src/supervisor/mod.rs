//! All Codex processes: launching them, taking them over from an earlier daemon, and reaching them.

pub mod cleanup;
mod handle;
mod listener;
pub mod record;
mod shared;
pub mod strays;
mod taps;
mod task;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fs, io};

use codexd_proto::Home;
use codexd_proto::ids::{ProcessId, ThreadId, WorkId};
use codexd_proto::keeper::{Empty, Launch, order};
use codexd_proto::replies::{Code, RateLimit};
use tokio::sync::{RwLock, watch};

use self::cleanup::Cleanup;
pub use self::handle::Handle;
use self::record::{PROCESSES, ProcessRecord, Role};
use self::shared::Shared;
pub use self::taps::Taps;
use self::task::ProcessTask;
use crate::codex::quota;
use crate::error::{Context, Error, Raise, Result};
use crate::fault;
use crate::process::link::{self, Link};
use crate::process::{Mark, sweep};
use crate::settings::Settings;
use crate::store::{Read, Store, Txn};
use crate::turns::claims::Claimant;
use crate::turns::{Halt, TURNS, Turn};

pub struct Supervisor {
    shared: Arc<Shared>,
    /// Whether launches are still allowed. Each launch holds the read lock.
    open: RwLock<bool>,
}

impl Supervisor {
    /// Takes over the keepers of earlier daemons.
    pub fn recover(home: Home, settings: Arc<Settings>, store: Store) -> Result<Arc<Self>> {
        let snapshot = store.read()?;
        let shared = Arc::new(Shared::new(home, settings, store));
        let records = snapshot.entries(PROCESSES)?;
        for socket in fs::read_dir(shared.home.keepers()).context("listing keepers")?.flatten() {
            let id = socket.file_name().to_string_lossy().into_owned();
            if records.iter().all(|(key, _)| *key != id) {
                tokio::spawn(dismiss(shared.home.clone(), ProcessId(id)));
            }
        }
        // A keeper whose record can't be read is left alone. It keeps its output for a daemon that
        // can read the record, and stops Codex by itself if no such daemon comes.
        let records: Vec<_> = records.into_iter().filter_map(|(_, record)| record.ok()).collect();
        records.iter().for_each(|record| sweep::adopt(&record.keeper));
        for record in records {
            let stored = |work: &WorkId| Some((work.clone(), snapshot.get(TURNS, work).ok()??));
            let turns: Vec<_> = record
                .works
                .iter()
                .filter_map(stored)
                .filter(|(_, turn): &(_, Turn)| turn.process == record.id)
                .collect();
            let serves_nothing = record.role == Role::Exec && turns.is_empty();
            let process = ProcessTask::spawn(&shared, record, turns);
            if serves_nothing {
                process.stop();
            }
        }
        Ok(Arc::new(Self { shared, open: RwLock::new(true) }))
    }

    /// Starts a process at most once: it is on record, in one commit with its turns and with
    /// `also`, before its keeper is told to go. Dropping the future does not stop it half way.
    pub async fn launch(
        self: &Arc<Self>,
        id: ProcessId,
        role: Role,
        claimant: Claimant,
        launch: Launch,
        turns: Vec<(WorkId, Turn)>,
        also: impl FnOnce(&Txn) -> Result<()> + Send + 'static,
    ) -> Result<Handle> {
        let this = self.clone();
        let launch = Launch {
            interactive: role != Role::Exec,
            grace_ms: self.shared.settings.stop_grace.as_millis() as u64,
            abandon_after_ms: self.shared.settings.abandon_after.as_millis() as u64,
            max_line_bytes: self.shared.settings.max_line_bytes.get() as u64,
            ..launch
        };
        let task = tokio::spawn(async move {
            let open = this.open.read().await;
            if !*open {
                return Err(Error::stopping());
            }
            let mark = Mark::new(&this.shared.home);
            let keeper = match link::spawn(&this.shared.home, &id, mark, &launch).await {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    let cause = "Codex's keeper exited or was killed as it started. Nothing ran.";
                    return Err(Code::CodexFailed.error(cause));
                }
                keeper => keeper.context("starting a keeper")?,
            };
            let mut record = ProcessRecord::new(id.clone(), role, claimant, keeper, mark);
            record.works.extend(turns.iter().map(|(work, _)| work.clone()));
            fault::point("keeper spawned").await;
            let intent = (record.clone(), turns.clone());
            let committed = this.shared.store.write(move |txn| {
                also(txn)?;
                intent.1.iter().try_for_each(|(work, turn)| txn.put(TURNS, work, turn))?;
                txn.put(PROCESSES, &intent.0.id, &intent.0)
            });
            if let Err(error) = committed.await {
                dismiss(this.shared.home.clone(), id).await;
                sweep::bury(&record.keeper).await;
                return Err(error);
            }
            fault::point("launch committed").await;
            Ok(ProcessTask::spawn(&this.shared, record, turns))
        });
        task.await.context("launching Codex")?
    }

    /// Like `launch`, for a process that does one piece of work and then exits.
    pub async fn launch_one(
        self: &Arc<Self>,
        work: &WorkId,
        turn: Turn,
        launch: Launch,
        also: impl FnOnce(&Txn) -> Result<()> + Send + 'static,
    ) -> Result<watch::Receiver<Turn>> {
        let id = turn.process.clone();
        let claimant = turn.claimant.clone();
        self.launch(id, Role::Exec, claimant, launch, vec![(work.clone(), turn)], also).await?;
        self.turn(work)?.ok_or_else(|| Error::internal("The turn is not on record."))
    }

    pub fn cleanup(&self) -> &Cleanup {
        &self.shared.cleanup
    }

    pub fn taps(&self) -> &Taps {
        &self.shared.taps
    }

    /// Changes after each commit of any process's output.
    pub fn news(&self) -> watch::Receiver<()> {
        self.shared.news.subscribe()
    }

    pub fn process(&self, id: &ProcessId) -> Option<Handle> {
        self.shared.processes.borrow().get(id).cloned()
    }

    fn process_of(&self, work: &WorkId) -> Option<Handle> {
        let id = self.shared.turns.lock().get(work)?.borrow().process.clone();
        self.process(&id)
    }

    pub fn processes(&self) -> Vec<Handle> {
        self.shared.processes.borrow().values().cloned().collect()
    }

    pub fn records(&self) -> Vec<ProcessRecord> {
        self.processes().iter().map(|process| process.record.borrow().clone()).collect()
    }

    /// The turn of some work, as it goes on or as it ended.
    pub fn turn(&self, work: &WorkId) -> Result<Option<watch::Receiver<Turn>>> {
        if let Some(live) = self.shared.turns.lock().get(work) {
            return Ok(Some(live.clone()));
        }
        Ok(self.shared.store.read()?.get(TURNS, work)?.map(|turn| watch::channel(turn).1))
    }

    /// The turn of some work as it is now.
    pub fn current_turn(&self, work: &WorkId) -> Option<Turn> {
        Some(self.turn(work).ok()??.borrow().clone())
    }

    /// Stops the turn of some work, if that is being followed.
    pub fn halt(&self, work: &WorkId, why: Halt) {
        if let Some(process) = self.process_of(work) {
            process.halt(work, why);
        }
    }

    /// Like `halt`, for work from `launch_one`, which is on record a moment before it is followed.
    pub async fn halt_launched(&self, work: &WorkId, why: Halt) {
        if self.process_of(work).is_none() {
            drop(self.pause_launching().await);
        }
        self.halt(work, why);
    }

    /// The turns that are being followed, as they are now.
    pub fn turns(&self) -> Vec<(WorkId, Turn)> {
        self.shared
            .turns
            .lock()
            .iter()
            .map(|(work, turn)| (work.clone(), turn.borrow().clone()))
            .collect()
    }

    /// The work that is being followed on a thread.
    pub fn turns_on(&self, thread: &ThreadId) -> impl Iterator<Item = (WorkId, Turn)> {
        let is_on_it =
            move |turn: &Turn| turn.thread.as_ref() == Some(thread) && turn.termination.is_none();
        self.turns().into_iter().filter(move |(_, turn)| is_on_it(turn))
    }

    pub fn note_quota(&self, claimant: &Claimant, quota: RateLimit) {
        self.shared.note_quota(claimant, quota);
    }

    pub fn quota(&self, claimant: &Claimant) -> Option<RateLimit> {
        self.shared.quotas.lock().get(&claimant.codex_home).cloned().map(quota::judged)
    }

    /// Waits for the launches under way, and refuses later ones.
    pub async fn stop_launching(&self) {
        *self.open.write().await = false;
    }

    /// Waits for the launches under way, and holds up later ones for as long as the guard lives.
    pub async fn pause_launching(&self) -> impl Sized {
        self.open.write().await
    }

    /// Stops every process, and returns once all of them are confirmed gone.
    pub async fn stop_all(&self) {
        self.processes().iter().for_each(Handle::stop);
        let _ = self.shared.processes.subscribe().wait_for(BTreeMap::is_empty).await;
    }
}

/// Sends away a keeper that is not on record, and so has started nothing or has finished.
async fn dismiss(home: Home, id: ProcessId) {
    if let Ok(mut link) = Link::attach(&home, &id, u64::MAX).await {
        link.order(order::Order::Dismiss(Empty {}));
        while link.report().await.is_ok() {}
    }
    let _ = fs::remove_file(link::socket_path(&home, &id));
}
