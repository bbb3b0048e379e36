//! All Codex processes: launching them, taking them over from an earlier daemon, and reaching them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use codexd_proto::Home;
use codexd_proto::ids::{ProcessId, WorkId};
use codexd_proto::keeper::{Empty, Launch, order};
use codexd_proto::replies::{CleanupMethod, Code, Exit, RateLimit};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{RwLock, watch};

use super::attendant::Attendant;
use super::cleanup::Cleanup;
use super::termination::{Capture, Termination};
use super::turn::{TURNS, Turn};
use super::{Handle, quota};
use crate::error::{Context, Error, Raise, Result};
use crate::process::link::{self, Link};
use crate::process::{Identity, Mark, sweep};
use crate::records::expiry::{Due, Kind};
use crate::settings::Settings;
use crate::store::{Read, Store, Table, Txn};
use crate::turns::claims::Claimant;
use crate::{fault, time};

/// A record lasts until its process's cleanup is confirmed.
pub const PROCESSES: Table<Record> = Table::new("processes");
pub const ENDED_RUNTIMES: Table<Record> = Table::new("ended_runtimes");

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub id: ProcessId,
    pub role: Role,
    pub claimant: Claimant,
    pub keeper: Identity,
    pub(super) mark: Mark,
    pub started_at: Timestamp,
    /// The number of the last report that has taken effect.
    pub(super) position: u64,
    pub works: BTreeSet<WorkId>,
    /// Known once an App Server has answered the handshake.
    pub version: Option<String>,
    pub(super) capture: Capture,
    pub exit: Option<Exit>,
    pub cleanup: Option<CleanupMethod>,
    /// Its cleanup is pending, which a later daemon must know before it admits work.
    pub(super) overdue: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// One `codex exec`, with one turn.
    Exec,
    /// A `codex app-server`. Callers with the same `sharing` use the newest `generation`.
    Runtime { sharing: String, generation: String },
}

impl Record {
    pub(super) fn new(
        id: ProcessId,
        role: Role,
        claimant: Claimant,
        keeper: Identity,
        mark: Mark,
    ) -> Self {
        Self {
            id,
            role,
            claimant,
            keeper,
            mark,
            started_at: time::now(),
            position: 0,
            works: BTreeSet::new(),
            version: None,
            capture: Capture::default(),
            exit: None,
            cleanup: None,
            overdue: false,
        }
    }

    /// Of a runtime that has been cleaned up, only a line of history stays.
    pub(super) fn retire(&self, txn: &Txn, keep: Duration) -> Result<()> {
        if self.role != Role::Exec {
            txn.put(
                ENDED_RUNTIMES,
                &self.id,
                &Self { capture: Capture::default(), ..self.clone() },
            )?;
            Due::new(time::now() + keep, Kind::Runtime, &self.id).schedule(txn)?;
        }
        txn.remove(PROCESSES, &self.id)
    }

    pub fn termination(&self) -> Option<Termination> {
        Some(Termination { exit: self.exit.clone()?, capture: self.capture.clone() })
    }
}

pub struct Supervisor {
    pub(super) home: Home,
    pub(super) settings: Arc<Settings>,
    pub(super) store: Store,
    pub cleanup: Cleanup,
    /// Changes after each commit of output.
    pub news: watch::Sender<()>,
    pub(super) processes: watch::Sender<BTreeMap<ProcessId, Handle>>,
    pub(super) turns: Mutex<HashMap<WorkId, watch::Receiver<Turn>>>,
    /// By Codex home.
    quotas: Mutex<HashMap<PathBuf, RateLimit>>,
    /// Held shared by each launch. It turns false when no more are wanted.
    open: RwLock<bool>,
}

impl Supervisor {
    /// Takes over the keepers of earlier daemons.
    pub fn recover(home: Home, settings: Arc<Settings>, store: Store) -> Result<Arc<Self>> {
        let snapshot = store.read()?;
        let supervisor = Arc::new(Self {
            home,
            settings,
            store,
            cleanup: Cleanup::default(),
            news: watch::Sender::default(),
            processes: watch::Sender::default(),
            turns: Mutex::default(),
            quotas: Mutex::default(),
            open: RwLock::new(true),
        });
        let records = snapshot.entries(PROCESSES)?;
        for socket in fs::read_dir(supervisor.home.keepers()).context("listing keepers")?.flatten()
        {
            let id = socket.file_name().to_string_lossy().into_owned();
            if records.iter().all(|(key, _)| *key != id) {
                tokio::spawn(dismiss(supervisor.home.clone(), ProcessId(id)));
            }
        }
        // A keeper whose record can't be read is left alone. It keeps its output for a daemon that
        // can, and stops Codex by itself if none comes.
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
            let process = Attendant::spawn(&supervisor, record, turns);
            if serves_nothing {
                process.stop();
            }
        }
        Ok(supervisor)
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
            grace_ms: self.settings.stop_grace.as_millis() as u64,
            abandon_after_ms: self.settings.abandon_after.as_millis() as u64,
            max_line_bytes: self.settings.max_line_bytes.get() as u64,
            ..launch
        };
        let task = tokio::spawn(async move {
            let open = this.open.read().await;
            if !*open {
                return Err(Error::stopping());
            }
            let mark = Mark::new(&this.home);
            let keeper = match link::spawn(&this.home, &id, mark, &launch).await {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    let cause = "Codex's keeper exited or was killed as it started. Nothing ran.";
                    return Err(Code::CodexFailed.error(cause));
                }
                keeper => keeper.context("starting a keeper")?,
            };
            let mut record = Record::new(id.clone(), role, claimant, keeper, mark);
            record.works.extend(turns.iter().map(|(work, _)| work.clone()));
            fault::point("keeper spawned").await;
            let intent = (record.clone(), turns.clone());
            let committed = this.store.write(move |txn| {
                also(txn)?;
                intent.1.iter().try_for_each(|(work, turn)| txn.put(TURNS, work, turn))?;
                txn.put(PROCESSES, &intent.0.id, &intent.0)
            });
            if let Err(error) = committed.await {
                dismiss(this.home.clone(), id).await;
                sweep::bury(&record.keeper).await;
                return Err(error);
            }
            fault::point("launch committed").await;
            Ok(Attendant::spawn(&this, record, turns))
        });
        task.await.context("launching Codex")?
    }

    pub fn process(&self, id: &ProcessId) -> Option<Handle> {
        self.processes.borrow().get(id).cloned()
    }

    pub fn processes(&self) -> Vec<Handle> {
        self.processes.borrow().values().cloned().collect()
    }

    /// The turn of some work, as it goes on or as it ended.
    pub fn turn(&self, work: &WorkId) -> Result<Option<watch::Receiver<Turn>>> {
        if let Some(live) = self.turns.lock().get(work) {
            return Ok(Some(live.clone()));
        }
        Ok(self.store.read()?.get(TURNS, work)?.map(|turn| watch::channel(turn).1))
    }

    /// The turns that are being followed, as they are now.
    pub fn turns(&self) -> Vec<(WorkId, Turn)> {
        self.turns.lock().iter().map(|(work, turn)| (work.clone(), turn.borrow().clone())).collect()
    }

    pub fn note_quota(&self, claimant: &Claimant, quota: RateLimit) {
        quota::update(self.quotas.lock().entry(claimant.codex_home.clone()).or_default(), quota);
    }

    pub fn quota(&self, claimant: &Claimant) -> Option<RateLimit> {
        self.quotas.lock().get(&claimant.codex_home).cloned().map(quota::judged)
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
        let _ = self.processes.subscribe().wait_for(BTreeMap::is_empty).await;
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
